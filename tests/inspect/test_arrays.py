"""numpy's arrays, alone and with PyTorch, and what the paths say about tensors."""

from holder_case import HolderCase, home, rows_of
from inspector import inspect

MIB = 1 << 20


def figures(inspection, kind, *keys):
    return {
        path.removeprefix("__main__."): tuple(row[key] for key in keys)
        for path, row in rows_of(inspection, kind).items()
        if row["bytes"] >= 4096
    }


class Arrays(HolderCase):
    def inspect(self, source):
        return inspect(self.run_source(home("real") / "bin/python", source).pid)

    def test_each_counts_as_the_buffer_that_it_keeps_alive(self):
        inspection = self.inspect("""
            import ctypes, gc, mmap, numpy
            gc.disable()
            MIB = 1 << 20
            kept = [numpy.ones((256, 256)) for _ in range(3)] + [numpy.ones(8, "int8")]
            pinning = [numpy.ones(MIB, "uint8")[:8] for _ in range(4)]
            whole = [[numpy.ones(MIB, "float16")]]
            part = whole[0][0][::-2]
            parsed = numpy.frombuffer(bytes(2 * MIB), "int32", count=10)
            writable = numpy.frombuffer(bytearray(MIB), "uint8")
            stretched = numpy.broadcast_to(numpy.ones(1024), (1000, 1024))
            objects = numpy.array([bytearray(MIB), None], object)
            memory = mmap.mmap(-1, MIB)
            shared = [numpy.ndarray(MIB, "uint8", memory) for _ in range(2)]
            with open(numpy.__file__, "rb") as file:
                of_a_file = numpy.memmap(file, mode="r")
            ctypes.pythonapi.Py_IncRef(ctypes.py_object([numpy.ones(3 * MIB, "bool")]))
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(numpy.ones(5 * MIB, "bool")))

            class Node:
                def __init__(self):
                    self.me, self.image = self, numpy.ones(MIB, "uint8")

            Node()
        """)
        arrays = figures(inspection, "array", "bytes", "blocks", "used_bytes", "dtype", "shape")
        # numpy itself keeps an array of one number.
        self.assertEqual(arrays.pop("<native>.<numpy.ndarray>")[0] // 4096 * 4096, 5 * MIB)
        self.assertEqual(
            arrays,
            {
                "kept[*]": (3 * MIB // 2 + 8, 4, 3 * MIB // 2 + 8, "float64", [256, 256]),
                "pinning[*]": (4 * MIB, 4, 32, "uint8", [8]),
                "whole[*][*]": (2 * MIB, 1, 2 * MIB, "float16", [MIB // 2]),
                "parsed": (2 * MIB, 1, 40, "int32", [10]),
                "writable": (MIB, 1, MIB, "uint8", [MIB]),
                "stretched": (8192, 1, 8192, "float64", [1000, 1024]),
                "shared[*]": (MIB, 1, MIB, "uint8", [MIB]),
                "<native>.<list>[*]": (3 * MIB, 1, 3 * MIB, "bool", [3 * MIB]),
                "<garbage>.<Node>.image": (MIB, 1, MIB, "uint8", [MIB]),
            },
        )
        self.assertEqual(rows_of(inspection, "array")["__main__.shared[*]"]["shared_bytes"], MIB)
        # Bytes that an array stands for are not counted again.
        large = {
            path
            for path, (size,) in figures(inspection, "python", "bytes").items()
            if size >= MIB and path[0] != "<"
        }
        self.assertEqual(large, {"objects[*]"})

    def test_with_pytorch(self):
        inspection = self.inspect("""
            import functools, gc, numpy, torch
            gc.disable()
            torch.set_num_threads(1)
            lent_by_torch = torch.ones(1 << 18).numpy()[:4]
            lent_by_numpy = torch.from_numpy(numpy.ones(1 << 18))[:4]

            class Attention(torch.nn.Module):
                def __init__(self):
                    super().__init__()
                    self.project = torch.nn.Linear(64, 64, bias=False)
                    self.kv_cache = [torch.zeros(2, 1024)]

                def forward(self, x):
                    return self.project(x)

            class Request:
                def __init__(self):
                    self.view = torch.ones(128, 1024)[:1]
                    self.hasher = functools.partial(id, self)

            model = torch.nn.Sequential(torch.nn.Sequential(Attention(), Attention()))
            optimizer = torch.optim.Adam(model.parameters())
            model(torch.ones(64)).sum().backward()
            optimizer.step()
            for _ in range(3):
                Request()
        """)
        self.assertEqual(
            figures(inspection, "tensor", "bytes", "label", "cycle"),
            {
                "lent_by_torch": (MIB, None, None),
                "model._modules[*]._parameters[*]": (32768, "weights", None),
                "model._modules[*]._parameters[*].grad": (32768, "gradients", None),
                "model._modules[*].kv_cache[*]": (16384, "kv_cache", None),
                "optimizer.state[*][*]": (65536 + 8, "optimizer_state", None),
                "<garbage>.<Request>.view": (
                    3 * MIB // 2,
                    None,
                    "Request, functools.partial, tuple",
                ),
            },
        )
        self.assertEqual(figures(inspection, "array", "bytes"), {"lent_by_numpy": (2 * MIB,)})
