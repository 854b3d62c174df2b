"""Habits of Python programs that use no tensors."""

import collections
import itertools
from typing import Any

import numpy
from pace import LEAKS, Requests, serve

kept: collections.deque[Any] = collections.deque(maxlen=None if LEAKS else 8)
states: collections.deque[Any] = collections.deque(maxlen=None if LEAKS else 6000)


def arrays() -> Requests:
    while True:
        kept.append(numpy.ones(65536))
        yield 0.1


def small_objects() -> Requests:
    """The larger list is always freed, but it is the one that makes pymalloc map each arena."""
    for base in itertools.count(1000):
        len([(base + i, i) for i in range(4000)])
        states.extend((base + i, None) for i in range(1500))
        yield 0.05


def onnx_outputs() -> Requests:
    """ONNX Runtime's arena hides the outputs from malloc."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    onnxruntime.disable_telemetry_events()
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 64])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 512])],
        [numpy_helper.from_array(numpy.ones((64, 512), "f"), "w")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    while True:
        kept.append(session.run(None, {"x": numpy.ones((64, 64), "f")})[0])
        yield 0.2


if __name__ == "__main__":
    serve(globals())
