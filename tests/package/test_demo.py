"""The README's first command."""

import subprocess

from harness import TraceTest
from settings import BUILD, ROOT, TIMEOUT


class Demo(TraceTest):
    def test_it_ends_with_the_conclusion(self):
        demo = subprocess.run(
            [ROOT / "user/packaging/demo", BUILD], capture_output=True, text=True, timeout=TIMEOUT
        )
        self.assertEqual(demo.returncode, 0, demo.stderr)
        last = " ".join(demo.stdout.rpartition("\n\n")[2].split())
        self.assertRegex(last, r"\ALeak: .* leak_kv_cache_block at \S*server\.c:\d+")
