"""Small ONNX models with many kinds of operator and attribute, each damaged in one way."""

import random
from collections.abc import Callable, Iterator

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper, numpy_helper, parser

from support.damage import REALS, WIDE_INTEGERS, Damaged, damage_bytes, damage_list

# Each has its opset, its text, and the shapes of its weights.
MODELS: dict[str, tuple[int, str, dict[str, tuple[int, ...]]]] = {
    "windows": (
        17,
        """g (float[N, 2, 6, 6] x) => (float[N, 3] y) {
        a = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [1, 1]>(x, stem, bias)
        b = BatchNormalization<epsilon = 0.001>(a, gain, bias, bias, gain)  c = Relu(b)
        d = Conv<group = 4, dilations = [2, 2], pads = [1, 1, 1, 1]>(c, depthwise)
        e = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(d)
        f = ConvTranspose<strides = [2, 2], output_padding = [1, 1], group = 1>(e, up)
        h = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 0>(f)
        i = GlobalAveragePool(h)  j = Flatten<axis = 1>(i)
        k = Gemm<transB = 1, alpha = 0.5>(j, head)  y = Softmax<axis = 1>(k) }""",
        dict(stem=(4, 2, 3, 3), bias=(4,), gain=(4,), depthwise=(4, 1, 2, 2), up=(4, 2, 2, 2),
             head=(3, 2)),
    ),
    "layout": (
        21,
        """g (float[1, 4, 4, 4] x) => (float[1, 3] y)
        <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[4] scales = {1, 1, 2, 2},
         int64[1] start = {1}, int64[1] end = {5}, int64[1] axis = {2}, int64[2] sides = {2, 3},
         int64[4] repeats = {1, 2, 1, 1}> {
        a = Pad<mode = "constant">(x, pads)  b = Conv(a, first)
        c, d = Split<axis = 1, num_outputs = 2>(b)  e = Concat<axis = 1>(d, c)
        f = DepthToSpace<blocksize = 2>(e)  h = Resize<mode = "nearest">(f, "", scales)
        i = Slice(h, start, end, axis)  j = SpaceToDepth<blocksize = 2>(i)  k = Tile(j, repeats)
        l = Transpose<perm = [0, 1, 3, 2]>(k)  m = ReduceMean<keepdims = 0>(l, sides)
        n = MatMul(m, head)  y = LogSoftmax<axis = -1>(n) }""",
        dict(first=(4, 4, 3, 3), head=(8, 3)),
    ),
    "attention": (
        18,
        """g (int64[1, 4] x) => (float[1, 4, 8] y, int64[1, 4] best)
        <int64[4] heads = {1, 4, 2, 4}, int64[3] joined = {1, 4, 8}> {
        a = Gather<axis = 0>(table, x)  b = LayerNormalization<axis = -1, epsilon = 0.001>(a, gain)
        c = MatMul(b, query)  d = Reshape(c, heads)  e = Transpose<perm = [0, 2, 1, 3]>(d)
        f = Transpose<perm = [0, 2, 3, 1]>(d)  h = MatMul(e, f)  i = Softmax<axis = 3>(h)
        j = Einsum<equation = "bhqk,bhkd->bqhd">(i, e)  k = Reshape(j, joined)  l = Add(k, a)
        y = MatMul(l, head)  best = ArgMax<axis = 2, keepdims = 0>(y) }""",
        dict(table=(32, 8), gain=(8,), query=(8, 8), head=(8, 8)),
    ),
    "old": (
        9,
        """g (float[1, 2, 4, 4] x) => (float[1, 3] y) <float[4] scales = {1, 1, 2, 2}> {
        a = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1]>(x)  b = Conv(a, first)  c = LRN<size = 3>(b)
        d = Clip<min = 0.0, max = 6.0>(c)  e = Upsample<mode = "nearest">(d, scales)
        f = Slice<starts = [1], ends = [3], axes = [2]>(e)
        h, i = Split<axis = 1, split = [1, 3]>(f)
        j = ReduceSum<axes = [2, 3]>(i)  k = Squeeze<axes = [2, 3]>(j)  l = Gemm(k, head, bias)
        m = Unsqueeze<axes = [1]>(l)  n = Softmax<axis = 1>(m)  y = Flatten<axis = 1>(n) }""",
        dict(first=(4, 2, 3, 3), head=(3, 3), bias=(3,)),
    ),
    "control": (
        17,
        """g (float[3, 1, 4] x) => (float[1, 3] y) <int64 trips = {2}, float zero = {0}> {
        "", a = LSTM<hidden_size = 4>(x, inputs, states)  b = Flatten<axis = 2>(a)
        c = ReduceMax<axes = [0, 1], keepdims = 0>(b)  go = Greater(c, zero)
        d = If<then_branch = t () => (float[1, 4] p) { o = MatMul(b, w)  p = Softmax<axis = 1>(o) },
               else_branch = e () => (float[1, 4] q) {
                 r = Transpose<perm = [1, 0]>(b)  q = Flatten<axis = 0>(r) }>(go)
        f = Loop<body = l (int64 i, bool on, float[1, 4] s) => (bool still, float[1, 4] next) {
                   still = Identity(on)  u = Concat<axis = 0>(s, d)
                   next = ReduceMean<axes = [0]>(u) }>(trips, "", d)
        y = MatMul(f, head) }""",
        dict(inputs=(1, 16, 4), states=(1, 16, 4), w=(4, 4), head=(4, 3)),
    ),
}  # fmt: skip
TARGETS = ["onnx", "onnx", "generic", "tflite"]
ATTRIBUTES = "axis axes perm kernel_shape strides pads dilations group output_shape transA layout"
OPERATORS = "Add Concat Conv ConvTranspose Gather Gemm MatMul MaxPool Relu Reshape Softmax Split"


def whole(name: str) -> ModelProto:
    opset, text, shapes = MODELS[name]
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>' + text)
    noise = np.random.default_rng(0)
    for weight, shape in shapes.items():
        values = 0.3 * noise.normal(size=shape) + (weight == "gain")
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), weight))
    return model


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def nodes_of(model: ModelProto) -> list:
    return [node for graph in _graphs(model.graph) for node in graph.node]


def _attribute_value(draw: random.Random, model: ModelProto) -> str:
    held = [(n, a) for n in nodes_of(model) for a in n.attribute if not a.HasField("g")]
    node, attribute = draw.choice(held)
    if attribute.type == AttributeProto.INT:
        attribute.i = draw.choice(WIDE_INTEGERS)
    elif attribute.type == AttributeProto.INTS:
        attribute.ints[:] = damage_list(draw, list(attribute.ints), WIDE_INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = draw.choice(REALS)
    else:
        attribute.s = attribute.s[: draw.randrange(len(attribute.s))]
    return f"{node.op_type} has {attribute.name} = {helper.get_attribute_value(attribute)!r}"


def _attribute_set(draw: random.Random, model: ModelProto) -> str:
    """Takes an attribute away, or gives one that may be of another type or operator."""
    node = draw.choice(nodes_of(model))
    name = draw.choice(ATTRIBUTES.split())
    if node.attribute and draw.random() < 0.7:
        name = node.attribute.pop(draw.randrange(len(node.attribute))).name
        if draw.random() < 0.5:
            return f"{node.op_type} lacks {name}"
    number = draw.choice(WIDE_INTEGERS)
    value = draw.choice([number, [number], [number] * 2, 1.5, "text"])
    node.attribute.append(helper.make_attribute(name, value))
    return f"{node.op_type} is given {name} = {value!r}"


def _constant_value(draw: random.Random, model: ModelProto) -> str:
    constant = draw.choice(model.graph.initializer)
    values = numpy_helper.to_array(constant).copy()
    value = draw.choice(REALS) if values.dtype.kind == "f" else draw.choice(WIDE_INTEGERS)
    values.flat[draw.randrange(values.size)] = value
    constant.CopyFrom(numpy_helper.from_array(values, constant.name))
    return f"{constant.name} holds {value}"


def _constant_shape(draw: random.Random, model: ModelProto) -> str:
    """Mostly with as many values as the new shape calls for, which a reader cannot tell by."""
    constant = draw.choice(model.graph.initializer)
    if draw.random() < 0.25:
        constant.dims[:] = damage_list(draw, list(constant.dims), WIDE_INTEGERS)
    else:
        shape = damage_list(draw, list(constant.dims), [0, 1, 2, 3, 5])
        values = np.resize(numpy_helper.to_array(constant), shape)
        constant.CopyFrom(numpy_helper.from_array(values, constant.name))
    return f"{constant.name} has shape {list(constant.dims)}"


def _constant_type(draw: random.Random, model: ModelProto) -> str:
    constant = draw.choice(model.graph.initializer)
    if draw.random() < 0.5:
        constant.data_type = draw.randrange(-1, 30)
    else:
        dtype = draw.choice(["float16", "float64", "int8", "int32", "int64", "bool"])
        values = numpy_helper.to_array(constant).astype(dtype)
        constant.CopyFrom(numpy_helper.from_array(values, constant.name))
    return f"{constant.name} has type {constant.data_type}"


def _port(draw: random.Random, model: ModelProto) -> str:
    port = draw.choice([p for g in _graphs(model.graph) for p in (*g.input, *g.output)])
    tensor = port.type.tensor_type
    sizes = [size.dim_value or 1 for size in tensor.shape.dim]
    element = TensorProto.FLOAT if draw.random() < 0.1 else tensor.elem_type
    if draw.random() < 0.3:
        element = draw.randrange(30)
    else:
        sizes = damage_list(draw, sizes, WIDE_INTEGERS)
    port.CopyFrom(helper.make_tensor_value_info(port.name, element, sizes))
    return f"{port.name} has type {element} and shape {sizes}"


def _wiring(draw: random.Random, model: ModelProto) -> str:
    nodes = nodes_of(model)
    node = draw.choice(nodes)
    tensors = ["", "unknown", *(name for other in nodes for name in other.input)]
    names = node.input if draw.random() < 0.7 else node.output
    indices = [tensors.index(name) if name in tensors else 0 for name in names]
    damaged = damage_list(draw, indices, list(range(len(tensors))))
    names[:] = [
        names[i] if indices[i : i + 1] == [index] else tensors[index]
        for i, index in enumerate(damaged)
    ]
    return f"{node.op_type} reads {list(node.input)} and writes {list(node.output)}"


def _operator(draw: random.Random, model: ModelProto) -> str:
    node = draw.choice(nodes_of(model))
    before, node.op_type = node.op_type, draw.choice(OPERATORS.split())
    if draw.random() < 0.5:
        del node.attribute[:]
    return f"{before} becomes {node.op_type}, with {len(node.attribute)} attributes"


def _metadata(draw: random.Random, model: ModelProto) -> str:
    model.opset_import[0].version = draw.choice([*range(27), *WIDE_INTEGERS])
    model.ir_version = draw.choice([8, draw.choice(WIDE_INTEGERS)])
    model.producer_name = draw.choice(["", "quantplan"])
    return f"opset {model.opset_import[0].version}, IR {model.ir_version}, {model.producer_name!r}"


DAMAGES: list[Callable[[random.Random, ModelProto], str]] = [
    *[_attribute_value] * 4,
    *[_constant_value, _wiring] * 2,
    *[_attribute_set, _constant_shape, _constant_type, _port, _operator, _metadata],
]


def make(seed: int) -> Damaged:
    draw = random.Random(seed)
    name = draw.choice(list(MODELS))
    model = whole(name)
    if draw.random() < 0.25:
        data, how = damage_bytes(draw, model.SerializeToString())
    else:
        how = draw.choice(DAMAGES)(draw, model)
        data = model.SerializeToString()
    flags = [f"--target={draw.choice(TARGETS)}", f"--effort={draw.choice(['fast', 'normal'])}"]
    return Damaged("damaged.onnx", data, f"{name}: {how}", flags)
