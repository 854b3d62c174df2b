"""Storages and autograd's graphs in real PyTorch, against what the process itself says of them.

MEMSCOPE_TORCH_PYTHON names another PyTorch's interpreter, to try in place of the newer of the two.
"""

import os

from torch_case import TorchCase, environment

MIB = 1 << 20


class Tensors(TorchCase):
    def python(self):
        return os.environ.get("MEMSCOPE_TORCH_PYTHON") or environment("real") / "bin/python"

    def setUp(self):
        super().setUp()
        self.start_torch(self.python())

    def storages_of(self, tensors):
        return sorted(self.value(f"[storage_of(each) for each in {tensors}]"))

    def test_every_storage_is_found_with_its_dtype_and_shape(self):
        expected = self.do("""
            dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
            kept = [torch.empty(3, 5, dtype=d) for d in dtypes if not str(d).startswith("torch.q")]
            kept += [torch.ones([2] * rank) for rank in range(11)]
            kept.append(torch.quantize_per_tensor(torch.ones(7), 0.1, 0, torch.qint32))
            result = [(*storage_of(t), str(t.dtype)[6:], t.dim(), t.shape[:8]) for t in kept]
        """)
        found = self.read()
        self.assertEqual(found.storages, sorted(each[:2] for each in expected))
        for address, size, dtype, rank, shape in expected:
            self.assertEqual(
                found.at(address, "used", "dtype", "rank", "shape", "device", "backing"),
                (size, dtype, rank, shape, "cpu:-1", "private"),
            )

    def test_views_count_once_with_the_bytes_that_they_use(self):
        cases = {
            "[new()[:2]]": (8, 1, [2]),
            "[new().view(512, 512)[:, -1]]": (2048, 1, [512]),
            "[new()[:4].expand(1000, 4)]": (16, 1, [1000, 4]),
            "[new()[:0]]": (0, 1, [0]),
            "(lambda t: [t[:10], t[5:20], t[100:101]])(new())": (84, 3, [15]),
            "(lambda t: [t[::4], t[::4]])(new())": (MIB // 4, 2, [65536]),
            "(lambda t: [t, t[:2]])(new())": (MIB, 2, [MIB // 4]),
            "[torch.inference_mode()(lambda: new()[:3])()]": (12, 1, [3]),
            "[new().requires_grad_()[:5].detach()]": (20, 1, [5]),
            "[torch.nested.nested_tensor([new()[:9], new()[9:]])]": (MIB, 1, []),
            "[new().untyped_storage()]": (MIB, 0, []),
        }
        self.do(f"new = lambda: torch.zeros({MIB // 4}); kept = [{', '.join(cases)}]")
        addresses = self.value(
            "[(storage_of(t)[0] if torch.is_tensor(t) else t.data_ptr()) for t, *_ in kept]"
        )
        found = self.read(self.value("id(kept[-1][0])"))
        large = [storage for storage in found.storages if storage[1] > 16]  # not the nested sizes
        self.assertEqual(large, sorted([address, MIB] for address in addresses))
        for address, (case, expected) in zip(addresses, cases.items(), strict=True):
            self.assertEqual(found.at(address, "used", "views", "shape"), expected, case)

    def test_memory_that_is_borrowed_or_absent_is_not_counted(self):
        self.do("""
            import numpy
            from torch.utils import dlpack
            array, buffer, owner = numpy.ones(1000), bytearray(4000), torch.ones(1000)
            lent = [torch.from_numpy(array), torch.frombuffer(buffer, dtype=torch.uint8)]
            again = [torch.from_numpy(owner.numpy()), dlpack.from_dlpack(dlpack.to_dlpack(owner))]
            absent = [torch.empty(1000, device="meta"), torch.empty(0), torch.ones(9)]
            absent[2].untyped_storage().resize_(0)
            piece = torch.empty(0).set_(owner.untyped_storage()[40:80])
            clone = owner._lazy_clone() if hasattr(owner, "_lazy_clone") else owner
        """)
        *lent, piece, clone = self.value("[id(each) for each in (*lent, piece, clone)]")
        found = self.read(*lent, piece, clone)
        self.assertEqual(found.storages, self.value("[[again[0].data_ptr(), 4000]]"))
        self.assertEqual(found.kept_by(piece, "own"), found.storages)
        self.assertEqual(found.kept_by(clone, "own"), found.storages)
        self.assertEqual(
            [found.objects_of(each) for each in lent],
            [{lender} for lender in self.value("[id(array), id(buffer)]")],
        )

    def test_shared_and_mapped_storages_say_so(self):
        path = self.directory / "weights.pt"
        shared, mapped, loaded = self.do(f"""
            import gc
            shared = torch.ones(1000).share_memory_()
            torch.save([torch.ones(5000), torch.ones(3000)], "{path}")
            gc.collect()  # in some releases, save() leaves its storages to a cycle
            mapped = torch.load("{path}", mmap=True, weights_only=True)
            loaded = torch.load("{path}", weights_only=True)[0]
            result = shared.data_ptr(), id(mapped[1]), loaded.data_ptr()
        """)
        found = self.read(mapped)
        ((file, _),) = found.kept_by(mapped, "own")
        self.assertEqual(len(found.storages), 3)
        self.assertEqual(found.at(shared, "backing", "bytes"), ("shared", 4000))
        self.assertEqual(found.at(loaded, "backing", "bytes"), ("private", 20000))
        self.assertEqual(
            found.at(file, "backing", "bytes", "used"), ("file", path.stat().st_size, 32000)
        )

    def test_the_freed_and_their_copies_are_no_phantoms(self):
        self.check_phantoms()

    def check_phantoms(self):
        self.do("""
            import ctypes
            from torch.multiprocessing.reductions import StorageWeakRef
            kept = [torch.ones(100 + i) for i in range(4000)]
            def copy(t):
                objects = t._cdata, t.untyped_storage()._cdata
                return [bytes(pad) + ctypes.string_at(at, 192) for at in objects for pad in (0, 8)]
            copies = [copy(t) for t in kept[:100]]
            weak = [StorageWeakRef(t.untyped_storage()) for t in kept[100:200]]
            kept = kept[::7]
        """)
        self.assertEqual(self.read().storages, self.storages_of("kept"))

    def test_an_object_keeps_its_storage_and_its_gradient(self):
        objects = self.do("""
            weight = torch.nn.Parameter(torch.ones(300))
            (weight * 2).sum().backward()
            view, storage = torch.ones(50)[3:], torch.ones(60).untyped_storage()
            table = torch.nn.Embedding(100, 8, sparse=True).weight
            torch.nn.functional.embedding(torch.tensor([1, 2]), table, sparse=True).sum().backward()
            rows = torch.eye(4).to_sparse_csr()
            result = [id(each) for each in (weight, view, storage, table, rows, sys)]
        """)
        found = self.read(*objects)
        self.assertEqual(
            [(found.kept_by(each, "own"), found.kept_by(each, "grad")) for each in objects],
            [
                (self.storages_of("[weight]"), self.storages_of("[weight.grad]")),
                (self.storages_of("[view]"), []),
                (self.value("[[storage.data_ptr(), 240]]"), []),
                (
                    self.storages_of("[table]"),
                    self.storages_of("(table.grad._indices(), table.grad._values())"),
                ),
                (self.storages_of("(rows.crow_indices(), rows.col_indices(), rows.values())"), []),
                ([], []),
            ],
        )

    def test_a_graph_keeps_what_its_nodes_saved(self):
        losses = self.do("""
            from torch import nn
            class Custom(torch.autograd.Function):
                @staticmethod
                def forward(context, x):
                    context.save_for_backward(x + 1, None, x + 2)
                    return x * 2
            def leaf(*shape):
                return torch.rand(*shape, requires_grad=True)
            def deep():
                total = 0
                for _ in range(5000):
                    total = total + leaf(3).exp()
                return total
            image = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
            losses = [
                nn.TransformerEncoderLayer(16, 2, 32)(torch.rand(5, 2, 16)).sum(),
                image(torch.rand(2, 3, 8, 8)).sum(),
                nn.functional.cross_entropy(leaf(4, 9), torch.tensor([1, 2, 3, 4])),
                leaf(9, 9)[torch.tensor([1, 2]), torch.tensor([3, 4])].sum(),
                Custom.apply(leaf(7).sin()).sum(),
                deep().sum(),
            ]
            bystanders = [torch.ones(i + 1) for i in range(1000)]
            result = [id(loss) for loss in losses]
        """)
        found = self.read(*losses)
        for i, loss in enumerate(losses):
            self.assertEqual(found.kept_by(loss, "saved"), self.value(f"saved_by(losses[{i}])"), i)

    def test_graphs_that_python_cannot_look_into(self):
        (sliced, node, packed, spent, custom), kept, objects = self.do("""
            class Custom(torch.autograd.Function):
                @staticmethod
                def forward(context, x):
                    return x * 2
            x = torch.ones(10, requires_grad=True)
            y, z = torch.ones(4), torch.ones(5, requires_grad=True)
            sliced = x + 1
            sliced[:4].mul_(y)
            node = (z * z).grad_fn
            box = []
            with torch.autograd.graph.saved_tensors_hooks(lambda t: box, print):
                packed = torch.ones(3, requires_grad=True).sin()
            w = torch.ones(6, requires_grad=True)
            spent = w.exp().exp().sum()
            spent.backward()
            custom = Custom.apply(torch.ones(2, requires_grad=True))
            result = (
                [id(each) for each in (sliced, node, packed, spent, custom)],
                [sorted(map(storage_of, each)) for each in ((x, y), [z], (w, w.grad))],
                [id(box), id(print), id(custom.grad_fn)],
            )
        """)
        found = self.read(sliced, node, packed, spent, custom)
        self.assertEqual([found.kept_by(each, "saved") for each in (sliced, node, spent)], kept)
        self.assertLessEqual(set(objects[:2]), found.objects_of(packed))
        self.assertIn(objects[2], found.objects_of(custom))


class OldestTensors(Tensors):
    def python(self):
        return environment("torch-2.1") / "bin/python"

    def test_there_are_no_phantoms_under_jemalloc(self):
        self.environment["LD_PRELOAD"] = str(environment("torch-2.1") / "lib/libjemalloc.so.2")
        self.start_torch(self.python())
        self.check_phantoms()


class Scan(TorchCase):
    def setUp(self):
        super().setUp()
        self.start_torch(environment("real") / "bin/python")

    def test_the_scan_passes_over_large_buffers(self):
        before = self.read().lines["scan"][0]["bytes"]
        self.do(f"kept = [torch.ones(size * {MIB // 4}) for size in [64] * 4 + [1] * 256]")
        found = self.read()
        self.assertEqual(found.storages, sorted(self.value("list(map(storage_of, kept))")))
        self.assertLess(found.lines["scan"][0]["bytes"] - before, 64 * MIB)

    def test_threads_that_churn_change_nothing_that_is_steady(self):
        self.do("""
            import random, threading
            kept = [torch.ones(1000 + i) for i in range(300)]
            def churn(seed):
                choice = random.Random(seed)
                while True:
                    batch = [torch.ones(choice.randrange(1, 900))[1:] for _ in range(20)]
                    (batch[0].requires_grad_() * 2).sum()
            for seed in range(3):
                threading.Thread(target=churn, args=[seed], daemon=True).start()
        """)
        steady = sorted(self.value("list(map(storage_of, kept))"))
        for _ in range(3):
            storages = self.read().storages
            self.assertEqual([each for each in storages if each[1] >= 4000], steady)
