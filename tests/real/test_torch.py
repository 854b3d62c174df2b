"""An unmodified PyTorch, attached to while it runs."""

from pathlib import Path

from harness import TraceTest
from programs import program
from traces import Block

IMPOSSIBLE = 1 << 60


def tensor(address, size, state):
    return Block("TORCH_CPU", None, int(address), size, state)


class PyTorch(TraceTest):
    def setUp(self):
        super().setUp()
        self.worker = self.program(program("python"), Path(__file__).with_name("torch_worker.py"))

    def test_tensor_sizes_are_exact(self):
        older = self.worker.ask("empty float32 64")
        tracer = self.attach(self.worker)
        left = self.worker.ask("empty float32 300 70")
        right = self.worker.ask("empty float32 70 11")
        odd = self.worker.ask("empty uint8 1000003")
        half = self.worker.ask("empty bfloat16 3 5 7")
        product = self.worker.ask(f"multiply {left} {right}")
        for address in (older, left, odd):
            self.assertEqual(self.worker.ask(f"drop {address}"), "dropped")

        trace = tracer.stop()
        self.assertEqual([line["probes"] for line in trace.of_type("process")], [["torch-cpu"]])
        self.assertEqual(
            trace.blocks(),
            [
                tensor(left, 300 * 70 * 4, "freed"),
                tensor(right, 70 * 11 * 4, "live"),
                tensor(odd, 1000003, "freed"),
                tensor(half, 3 * 5 * 7 * 2, "live"),
                tensor(product, 300 * 11 * 4, "live"),
            ],
        )
        first, *_, last = blocks = trace.block_records()
        self.assertIn("at::detail::empty_cpu", trace.functions(first))
        self.assertIn("at::native::matmul", trace.functions(last))
        for block in blocks:
            self.assertFalse(trace.stack(block)["truncated"])
            self.assertIn("Py_RunMain", trace.functions(block))
            self.assertIn("__libc_start_main", trace.functions(block))

    def test_a_caught_out_of_memory_error_leaves_it_alive(self):
        tracer = self.attach(self.worker)
        # More exceptions than a thread may have pending calls, so that stale ones would show.
        for _ in range(40):
            answer = self.worker.ask(f"empty uint8 {IMPOSSIBLE}")
            self.assertRegex(answer, r"\Acaught .*can't allocate memory")
        after = self.worker.ask("empty int64 1000")

        self.assertEqual(tracer.stop().blocks(), [tensor(after, 8000, "live")])
        self.assertEqual(self.worker.ask(f"drop {after}"), "dropped")
        self.assertEqual(self.worker.finish(), 0)
