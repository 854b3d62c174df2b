"""Python stacks and owners in an unmodified PyTorch, attached to while it runs."""

import re
from pathlib import Path

from harness import TraceTest
from programs import program

SERVER = Path(__file__).with_name("torch_server.py").resolve()


class PyTorchFromPython(TraceTest):
    def test_the_leaking_line_comes_first_and_optimizer_state_is_labelled(self):
        server = self.program(program("python"), SERVER)
        tracer = self.attach(server)
        self.assertEqual(server.ask("infer"), "done")
        tracer.stop()
        source = SERVER.read_text().splitlines()
        (line,) = (number for number, text in enumerate(source, 1) if text.endswith("# the leak"))
        first = r"\n  1\. 800\.00 KiB in 50 blocks, TORCH_CPU.*\n +"
        self.assertRegex(tracer.stderr, first + re.escape(f"infer  {SERVER}:{line}\n"))

        tracer = self.attach(server)
        self.assertEqual(server.ask("train"), "done")
        trace = tracer.stop()
        momenta = trace.block_records(state="live", owner="TORCH_CPU@optimizer_state")
        sizes = [4 * count for count in (64 * 256, 256, 256 * 512, 512)]
        self.assertEqual([block["size"] for block in momenta], sizes)
