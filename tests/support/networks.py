"""Small ONNX models for the tests of the server and its clients."""

import io

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, parser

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


def _random_weights(**shapes: tuple[int, ...]) -> list[TensorProto]:
    random = np.random.default_rng(0)
    return [
        numpy_helper.from_array((0.2 * random.normal(size=shape)).astype(np.float32), name)
        for name, shape in shapes.items()
    ]


def _parsed(text: str, weights: list[TensorProto]) -> ModelProto:
    model = parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    model.graph.initializer.extend(weights)
    return model


def convolutional() -> ModelProto:
    """Convolutions of each kind, a shortcut and a dense head, on [N, 3, 8, 8]."""
    text = """g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, stem, stem_b)  b = Relu(a)
        c = Conv<group = 8, pads = [1, 1, 1, 1]>(b, depthwise)  d = Relu(c)
        e = Conv(d, pointwise, pointwise_b)  f = Add(e, b)
        g = ConvTranspose(f, up, up_b)  h = Conv<strides = [4, 4]>(g, down)
        i = Flatten(h)  y = Gemm<transB = 1>(i, head, head_b) }"""
    weights = _random_weights(
        stem=(8, 3, 3, 3), stem_b=(8,), depthwise=(8, 1, 3, 3), pointwise=(8, 8, 1, 1),
        pointwise_b=(8,), up=(8, 4, 2, 2), up_b=(4,), down=(4, 4, 3, 3), head=(5, 16), head_b=(5,),
    )  # fmt: skip
    return _parsed(text, weights)


def perceptron() -> ModelProto:
    """Two products on [N, 64], the first with a bias of its own."""
    text = """g (float[N, 64] x) => (float[N, 16] y) {
        a = MatMul(x, first)  b = Add(a, bias)  c = Relu(b)  y = MatMul(c, second) }"""
    return _parsed(text, _random_weights(first=(64, 32), bias=(32,), second=(32, 16)))


def sequence() -> ModelProto:
    """The same for each of six positions."""
    text = """g (float[N, 6, 64] x) => (float[N, 6, 16] y) {
        a = MatMul(x, first)  b = Add(a, bias)  c = Relu(b)  y = MatMul(c, second) }"""
    return _parsed(text, _random_weights(first=(64, 32), bias=(32,), second=(32, 16)))


def gated() -> ModelProto:
    """Operators with no integer form here between two convolutions, on [N, 3, 8, 8]."""
    text = """g (float[N, 3, 8, 8] x) => (float[N, 4, 16, 16] y) <float[4] twice = {1, 1, 2, 2}> {
        a = Conv(x, first)  b = HardSigmoid(a)  c = Mul(a, b)  d = Sub(c, shift)
        e = LeakyRelu(d)  f = HardSwish(e)  g = Resize<mode = "linear">(f, , twice)
        h = Conv(g, second)  y = Softmax<axis = 1>(h) }"""
    weights = _random_weights(first=(8, 3, 1, 1), shift=(8, 1, 1), second=(4, 8, 1, 1))
    return _parsed(text, weights)


def embedding() -> ModelProto:
    """Looks up three of 2,048 rows."""
    text = """g (int64[N, 3] x) => (float[N, 3, 8] y) {
        rows = Gather(table, x)  y = MatMul(rows, head) }"""
    return _parsed(text, _random_weights(table=(2048, 40), head=(40, 8)))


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
