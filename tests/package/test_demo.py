"""The README's first command."""

import subprocess

from harness import TraceTest
from settings import BUILD, ROOT, TIMEOUT


class Demo(TraceTest):
    def test_the_closing_table_shows_the_leak(self):
        demo = subprocess.run(
            [ROOT / "user/packaging/demo", BUILD], capture_output=True, text=True, timeout=TIMEOUT
        )
        self.assertEqual(demo.returncode, 0, demo.stderr)
        self.assertIn("leak_kv_cache_block", demo.stderr)
