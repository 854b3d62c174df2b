"""Python stacks and owners in an unmodified PyTorch, attached to while it runs."""

import json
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
        saved = self.directory / "trace.jsonl"
        saved.write_text("".join(json.dumps(record) + "\n" for record in tracer.stop().records))
        source = SERVER.read_text().splitlines()
        (line,) = (number for number, text in enumerate(source, 1) if text.endswith("# the leak"))
        text = self.run_tracer("report", "--top", 0, saved).stdout
        first = text.partition("Suspects, worst first\n")[2].splitlines()[1:]
        self.assertRegex(first[0], r"TORCH_CPU +800\.00 KiB +50 ")
        frames = [row.strip() for row in first if re.search(r"\.py:\d+$", row)]
        self.assertEqual(frames[0], f"infer  {SERVER}:{line}")

        tracer = self.attach(server)
        self.assertEqual(server.ask("train"), "done")
        trace = tracer.stop()
        momenta = trace.block_records(state="live", owner="TORCH_CPU@optimizer_state")
        sizes = [4 * count for count in (64 * 256, 256, 256 * 512, 512)]
        self.assertEqual([block["size"] for block in momenta], sizes)
