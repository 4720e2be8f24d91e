"""Small ONNX models for the tests of the server and its clients."""

import io

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

WIDTH = 16


def npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def samples(count: int = 32, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(count, WIDTH)).astype(np.float32)


def _model(nodes: list, weights: list, shape: list) -> ModelProto:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph(nodes, "network", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def residual(names: list[str]) -> ModelProto:
    """A dense layer of each name, with a shortcut around every two."""
    random = np.random.default_rng(0)
    nodes, weights, last, shortcut = [], [], "x", "x"
    for i, name in enumerate(names):
        values = random.normal(size=(WIDTH, WIDTH)) * random.uniform(0.02, 0.2)
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"{name}.weight"))
        nodes.append(helper.make_node("Gemm", [last, f"{name}.weight"], [f"p{i}"], name))
        if i % 2 == 0:
            nodes.append(helper.make_node("Relu", [f"p{i}"], [last := f"a{i}"]))
        else:
            nodes.append(helper.make_node("Add", [f"p{i}", shortcut], [last := f"a{i}"], f"add{i}"))
            shortcut = last
    nodes.append(helper.make_node("Softmax", [last], ["y"], "softmax"))
    return _model(nodes, weights, ["N", WIDTH])


def small() -> ModelProto:
    return residual([f"dense{i}" for i in range(4)])


def laborious() -> bytes:
    """A small file that takes minutes and hundreds of megabytes, and reports progress early."""
    kernel = np.random.default_rng(0).normal(size=(16, 16, 7, 7)).astype(np.float32) / 28
    tensors = ["x", *(f"t{i}" for i in range(7)), "y"]
    nodes = [
        helper.make_node("Conv", [source, "kernel"], [result], pads=[3] * 4)
        for source, result in zip(tensors, tensors[1:], strict=False)
    ]
    weights = [numpy_helper.from_array(kernel, "kernel")]
    return _model(nodes, weights, [1, 16, 256, 256]).SerializeToString()
