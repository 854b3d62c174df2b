"""The owner labels of FSDP, in an unmodified PyTorch."""

from pathlib import Path

from harness import TraceTest
from programs import program

TRAINER = Path(__file__).with_name("fsdp_trainer.py").resolve()
WEIGHT = 4 * 64 * 256
SHARD = WEIGHT // 2
OUTPUT = 4 * 8 * 256


class Fsdp(TraceTest):
    def check(self, version, expected):
        trainer = self.program(program("python"), TRAINER)
        tracer = self.attach(trainer)
        self.assertEqual(trainer.ask(version), "done")
        sizes: dict[str, set[int]] = {}
        for block in tracer.stop().block_records():
            if block["owner"] and block["size"] >= OUTPUT:
                label = block["owner"].removeprefix(f"TORCH_CPU@{version}@")
                sizes.setdefault(label, set()).add(block["size"])
        self.assertEqual(sizes, expected)

    def test_fsdp1(self):
        expected = {
            "sharded_weight": {WEIGHT, SHARD},
            # The first forward pass also makes the padded copy that later ones gather into.
            "activation": {OUTPUT, WEIGHT},
            "activation@all_gather": {WEIGHT},
            "backward@gradient": {SHARD},
        }
        self.check("fsdp1", expected)

    def test_fsdp2(self):
        expected = {
            "sharded_weight": {SHARD},
            "activation@all_gather_output": {WEIGHT},
            "backward@gradient": {WEIGHT, SHARD},
        }
        self.check("fsdp2", expected)
