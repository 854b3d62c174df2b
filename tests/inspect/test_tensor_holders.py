"""Whole inspections of programs that keep tensors in the ways that real servers do by mistake.

With no GPU, PyTorch cannot plan a reduction or draw random numbers. So weights are made on the CPU,
and a loss is one element of a result.
"""

import collections

from inspector import inspect
from torch_case import TorchCase, environment

KIB, MIB = 1 << 10, 1 << 20
SERVER = """
    import collections, functools, threading
    from torch import nn

    class Session:
        def __init__(self):
            self.past = [(torch.empty(1, 4, 512, 16, dtype=torch.float16),) for _ in range(2)]

    @functools.cache
    def mask(length):
        return torch.empty(length, length, dtype=torch.bool)

    def fill():
        engine.sessions = {f"user-{user}": Session() for user in range(300)}
        engine.recent.extend(torch.empty(1 << 20, dtype=torch.uint8)[:8] for _ in range(40))
        engine.losses += [engine.model(torch.empty(64, 256))[0, 0].clone() for _ in range(30)]
        for length in range(200, 250):
            mask(length)

    def serve():
        while True:
            with torch.no_grad():
                batch = {str(i): [torch.empty(8, device=device)] for i in range(50)}
                engine.model(torch.empty(4, 256, device=device))

    class Engine:
        def __init__(self):
            self.recent, self.losses = collections.deque(), []
            self.model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(4))).to(device)

    engine = Engine()
    with torch.device(device):
        fill()
    threading.Thread(target=serve, daemon=True).start()
"""


class OnCuda(TorchCase):
    device = "cuda:1"
    place: tuple[str, int | None] = ("cuda", 1)

    def start_target(self):
        self.start_cuda()

    def setUp(self):
        super().setUp()
        self.start_target()
        self.do(f"device = '{self.device}'")

    def tensors(self):
        inspection = inspect(self.target.pid)
        self.assertEqual(inspection["declined"], {})
        rows = [row for row in inspection["retained"] if row["kind"] == "tensor"]
        rows = [row for row in rows if (row["device_type"], row["device"]) == self.place]
        return {row["path"].removeprefix("__main__."): row for row in rows}

    def test_a_busy_server_with_five_holders(self):
        self.do(SERVER)
        expected = {
            "engine.recent[*]": (41_943_040, 40),
            "engine.sessions[*].past[*][*]": (39_321_600, 600),
            "engine.losses[*].grad_fn": (7_864_320, 120),
            "mask.<cache>[*]": (2_530_425, 50),
            "engine.model._modules[*]._parameters[*]": (1_052_672, 8),
            "engine.losses[*]": (120, 30),
        }
        for _ in range(2):
            rows = self.tensors()
            steady = {
                path: row for path, row in rows.items() if path.startswith(("engine", "mask"))
            }
            self.assertEqual({p: (r["bytes"], r["blocks"]) for p, r in steady.items()}, expected)
        self.assertEqual(rows["engine.recent[*]"]["used_bytes"], 40 * 8)
        past = rows["engine.sessions[*].past[*][*]"]
        self.assertEqual((past["dtype"], past["shape"]), ("float16", [1, 4, 512, 16]))

    def test_a_running_total_keeps_every_steps_graph(self):
        self.do("""
            from torch import nn
            layers = [layer for _ in range(8) for layer in (nn.Linear(256, 256), nn.ReLU())]
            net, total = nn.Sequential(*layers, nn.Linear(256, 256)).to(device), 0
            with torch.device(device):
                for step in range(20):
                    out = net(torch.empty(64, 256))
                    loss = nn.functional.mse_loss(out, torch.empty(64, 256), reduction="none")
                    total = total + loss[0, 0]
            del layers, out, loss
        """)
        rows = self.tensors()
        largest = next(iter(rows.values()))
        self.assertEqual(
            (largest["path"], largest["bytes"], largest["saved_by_autograd"]),
            ("__main__.total.grad_fn", 20 * 11 * 64 * KIB, True),
        )
        self.assertEqual(rows["net._modules[*]._parameters[*]"]["bytes"], 9 * 257 * KIB)
        self.assertNotIn("<native>", rows)

    def test_a_running_total_is_named_while_it_runs(self):
        self.do("""
            import threading, time
            weight = torch.ones(16, 256).to(device).requires_grad_()
            def step():
                global total
                total = total + (weight * torch.empty(16, 256, device=device))[0, 0]
            def train():
                while True:
                    step()
                    time.sleep(0.1)
            total = 0
            for _ in range(200):
                step()
            threading.Thread(target=train, daemon=True).start()
        """)
        rows = self.tensors()
        self.assertEqual(next(iter(rows)), "total.grad_fn")
        self.assertGreaterEqual(rows["total.grad_fn"]["bytes"], 200 * 16 * KIB)
        self.assertEqual(rows["weight"]["bytes"], 16 * KIB)

    def test_results_that_are_replaced_at_every_step_keep_their_names(self):
        self.do("""
            import threading, time, numpy
            def evaluate():
                global results, scores
                while True:
                    results = torch.empty(len(results) + 1, 256, device=device)
                    scores = numpy.empty(len(scores) + 4096)
                    time.sleep(0.05)
            results, scores = torch.empty(4096, 256, device=device), numpy.empty(5 << 20)
            threading.Thread(target=evaluate, daemon=True).start()
        """)
        # A reading can still fall on the very moment of a change.
        seen = collections.Counter(
            (row["path"], row["blocks"])
            for _ in range(4)
            for row in inspect(self.target.pid)["retained"]
            if row["kind"] != "python" and row["bytes"] >= 4096 * KIB
        )
        for name in "results", "scores":
            self.assertGreaterEqual(seen[f"__main__.{name}", 1], 3, seen)

    def test_cached_views_pin_their_batches(self):
        self.do("""
            import collections
            encoder = torch.nn.Linear(64, 256).to(device)
            cache = collections.OrderedDict()
            cache.update((i, torch.empty(16, 256, device=device)) for i in range(512))
            for step in range(100):
                with torch.inference_mode():
                    batch = encoder(torch.empty(512, 64, device=device))
                cache.popitem(last=False)
                cache[512 + step] = batch.split(16)[0]
            del batch
        """)
        row = self.tensors()["cache[*]"]
        self.assertEqual(
            (row["bytes"], row["used_bytes"], row["blocks"]),
            (412 * 16 * KIB + 100 * 512 * KIB, 8 * MIB, 512),
        )


class OnTheCpu(OnCuda):
    device, place = "cpu", ("cpu", None)

    def start_target(self):
        self.start_torch(environment("real") / "bin/python")

    def test_a_checkpoint_keeps_its_inputs(self):
        self.do("""
            from torch.utils.checkpoint import checkpoint
            weight = torch.ones(256).to(device).requires_grad_()
            def step():
                batch = torch.empty(100, 256, device=device)
                return checkpoint(weight.mul, batch, use_reentrant=False, preserve_rng_state=False)
            losses = [step()[0, 0].clone() for _ in range(10)]
        """)
        path, row = next(iter(self.tensors().items()))
        self.assertRegex(path, r"^losses\[\*\]\.grad_fn")
        self.assertEqual(row["bytes"], 1000 * KIB)


class OnTheOldestRelease(OnTheCpu):
    def start_target(self):
        self.start_torch(environment("torch-2.1") / "bin/python")
