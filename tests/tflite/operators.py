"""A small TFLite model for each operator that quantplan reads, which sits between two layers."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "examples" / "fashion"))
from to_tflite import Graph, table  # noqa: E402

Case = Callable[[Graph, int], int]  # Its input has the shape [1, 8, 6, 4].
random = np.random.default_rng(0)
SAME, VALID, RELU6, TANH = 0, 1, 3, 4
PAIRS = [[0, 0], [1, 2], [2, 1], [0, 0]]


def reseed() -> None:
    """Some cases draw their weights as they are built, and tests may run in any order."""
    random.bit_generator.state = np.random.default_rng(1).bit_generator.state


def noise(*shape: int) -> np.ndarray:
    return random.normal(size=shape, scale=0.4).astype(np.float32)


def one(code: str, *constants: Any, options: str = "", **fields: Any) -> Case:
    arrays = [np.asarray(constant) for constant in constants]
    return lambda g, x: g.op(code, [x, *arrays], options, **fields)


def chain(*cases: Case) -> Case:
    return lambda g, x: chain(*cases[1:])(g, cases[0](g, x)) if cases else x


def window(stride: int, padding: int = SAME, **fields: int) -> dict[str, Any]:
    return {"strideW": stride, "strideH": stride, "padding": padding, **fields}


def conv(outputs: int, size: int = 1, inputs: int = 4, stride: int = 1, **fields: int) -> Case:
    weights = noise(outputs, size, size, inputs)
    return one("CONV_2D", weights, noise(outputs), options="Conv2D", **window(stride, **fields))


def pair(code: str, options: str = "", **fields: Any) -> Case:
    return lambda g, x: g.op(code, [x, conv(4)(g, x)], options, **fields)


def pool(code: str, height: int, width: int, stride: int, padding: int) -> Case:
    return one(
        code, options="Pool2D", **window(stride, padding, filterHeight=height, filterWidth=width)
    )


def upsample(size: int, padding: int, shape: list[int], computed: bool = False) -> Case:
    def build(g: Graph, x: int) -> int:
        wanted: Any = shape
        if computed:
            wanted = g.op(
                "MUL", [g.op("SHAPE", [x], "Shape", **INT32), [1, 2, 2, 1]], "Mul", dtypes=["int32"]
            )
        inputs = [wanted, noise(shape[3], size, size, 4), x, noise(shape[3])]
        return g.op("TRANSPOSE_CONV", inputs, "TransposeConv", **window(2, padding))

    return build


def second(code: str, inputs: Callable[[int], list[Any]], options: str, **fields: Any) -> Case:
    return lambda g, x: g.op(code, inputs(x), options, dtypes=["float32"] * 2, **fields) + 1


def choose(code: str) -> Case:
    return lambda g, x: g.op("SELECT_V2", [pair(code, dtypes=["bool"])(g, x), x, noise(4)])


def look_up(code: str) -> Case:
    def build(g: Graph, x: int) -> int:
        # The indices come from the input, so that no rounding can change them.
        indices = g.op(
            "ARG_MAX",
            [g.op("FLOOR", [g.input]), np.array(3)],
            "ArgMax",
            outputType=2,
            dtypes=["int32"],
        )
        indices = g.op("RESHAPE", [indices, [48]], dtypes=["int32"])
        inputs = [noise(4, 8), indices]
        rows = g.op(code, inputs, "Gather") if code == "GATHER" else g.op(code, inputs[::-1])
        return g.op("ADD", [g.op("RESHAPE", [conv(8)(g, x), [48, 8]]), rows], "Add")

    return build


def state(g: Graph, size: int) -> int:
    return g.tensor("", shape=[1, size], isVariable=True)


def lstm_weights(width: int, extras: bool) -> list[Any]:
    """With extras: no input gate, peepholes, and a projection from 5 units to 3."""

    def gates(*shape: int) -> list[Any]:
        return [-1 if extras else noise(*shape), *(noise(*shape) for _ in range(3))]

    peepholes: list[Any] = [-1, noise(5), noise(5)] if extras else [-1] * 3
    projection: list[Any] = [noise(3, 5), noise(3)] if extras else [-1] * 2
    return [*gates(5, width), *gates(5, 3 if extras else 5), *peepholes, *gates(5), *projection]


def recurrent(code: str, options: str, extras: bool = False, **fields: Any) -> Case:
    def build(g: Graph, x: int) -> int:
        ways = 2 if code.startswith("BI") else 1
        shape = [1, 192] if "SEQ" not in code else [8, 1, 24] if fields["timeMajor"] else [1, 8, 24]
        inputs: list[Any] = [g.op("RESHAPE", [x, shape])]
        for _ in range(ways):
            plain = [noise(5, shape[-1]) / 2, noise(5, 5), noise(5), state(g, 5)]
            inputs += lstm_weights(shape[-1], extras) if "LSTM" in code else plain
        for _ in range(ways if "LSTM" in code else 0):
            inputs += [state(g, 3 if extras else 5), state(g, 5)]
        if extras:
            inputs += [-1, noise(5), noise(5), noise(5)]
        if ways == 2:
            inputs += [-1] * (9 if "LSTM" in code else 3)
        return g.op(code, inputs, options, fusedActivationFunction=TANH, **fields)

    return build


def svdf(g: Graph, x: int) -> int:
    inputs = [g.op("RESHAPE", [x, [1, 192]]), noise(6, 192), noise(6, 3), noise(3), state(g, 18)]
    return g.op("SVDF", inputs, "SVDF", rank=2)


def spectrum(part: str) -> Case:
    complex64: dict[str, Any] = {"dtypes": ["complex64"]}
    return chain(
        one("RESHAPE", [4, 2, 24]),
        one("RFFT2D", [2, 32], **complex64),
        one("RESHAPE", [8, 17], **complex64),
        one(part),
    )


def float16_weights(g: Graph, x: int) -> int:
    weights = g.op("DEQUANTIZE", [noise(3, 1, 1, 4).astype(np.float16)])
    return g.op("CONV_2D", [x, weights, noise(3)], "Conv2D", **window(1))


def sparse_weights(g: Graph, x: int) -> int:
    """Of a 4 by 4 matrix in blocks of 1 by 2, five blocks are stored."""
    packed = g.constant(noise(10))
    dense = [table("DimensionMetadata", denseSize=size) for size in (4, 2)]
    blocks = table("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1)
    blocks.arraySegments = table("Int32Vector", values=[0, 2, 3, 4, 5])
    blocks.arrayIndices = table("Int32Vector", values=[0, 1, 1, 0, 1])
    levels = [dense[0], blocks, dense[1]]
    g.main.tensors[packed].shape = [4, 4]
    g.main.tensors[packed].sparsity = table(
        "SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels
    )
    return g.op("FULLY_CONNECTED", [x, g.op("DENSIFY", [packed]), -1], "FullyConnected")


def volume(code: str, shape: list[int] | None = None, **fields: int) -> Case:
    """The 3-D convolution of a [1, 4, 4, 6, 2] volume. A transposed one is given its shape."""

    def build(g: Graph, x: int) -> int:
        inputs: list[Any] = [g.op("RESHAPE", [x, [1, 4, 4, 6, 2]]), noise(2, 3, 3, 2, 3), noise(3)]
        if shape:
            inputs = [shape, noise(2, 3, 3, 3, 2), inputs[0], noise(3)]
        strides: dict[str, Any] = {"strideD": 1, "strideH": 1, "strideW": 1}
        return g.op(code, inputs, "Conv3D", **(strides | fields))

    return build


def steady(g: Graph) -> int:
    """Whole numbers in the input's shape, which no rounding of an activation can change."""
    return g.op("FLOOR", [g.input])


def shifted(indices: Callable[[Graph], int]) -> Case:
    """Adds a case's integer result, which has the input's shape or broadcasts to it."""
    return lambda g, x: g.op("ADD", [x, g.op("CAST", [indices(g)])], "Add")


def segments(code: str, *rest: Any) -> Case:
    return chain(one("RESHAPE", [6, 32]), one(code, *rest))


def shape_of(g: Graph, x: int) -> int:
    return g.op("SHAPE", [x], "Shape", **INT32)


def largest_half(g: Graph, x: int) -> int:
    channels = g.op("GATHER", [shape_of(g, x), np.array(3)], "Gather", dtypes=["int32"])
    count = g.op("FLOOR_DIV", [channels, np.array(2)], dtypes=["int32"])
    return g.op("TOPK_V2", [x, count], dtypes=["float32", "int32"])


def differing_bits(g: Graph) -> int:
    index: dict[str, Any] = {"outputType": 2, "dtypes": ["int32"]}
    least = g.op("ARG_MIN", [steady(g), np.array(1)], "ArgMin", **index)
    return g.op("BITWISE_XOR", [least, [5, 6, 1, 3]], dtypes=["int32"])


INT32: dict[str, Any] = {"outType": 2, "dtypes": ["int32"]}
positive = chain(one("ABS"), one("ADD", 0.5, options="Add"))
UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH L2_NORMALIZATION LOGISTIC LOG_SOFTMAX NEG
ROUND SIGN SIN SQUARE TANH"""
CLAMPS = "RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1"
CASES: dict[str, Case] = {
    **{code: one(code) for code in UNARY.split()},
    **{code: chain(pool("MAX_POOL_2D", 2, 2, 2, VALID), one(code)) for code in CLAMPS.split()},
    **{code: chain(positive, one(code)) for code in ("LOG", "SQRT", "RSQRT")},
    **{code: pair(code, code.title()) for code in ("ADD", "SUB", "MUL")},
    **{code: pair(code) for code in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "ADD_N")},
    **{
        code: choose(code)
        for code in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "NOT_EQUAL")
    },
    **{code: one(code, [1, 2], options="Reducer") for code in ("MEAN", "SUM", "REDUCE_MAX")},
    **{
        code: one(code, -1, options="Reducer", keepDims=True)
        for code in ("REDUCE_MIN", "REDUCE_PROD")
    },
    **{code: one(code, [0.7]) for code in ("FLOOR_DIV", "FLOOR_MOD")},
    **{code: spectrum(code) for code in ("COMPLEX_ABS", "REAL", "IMAG")},
    **{code: look_up(code) for code in ("GATHER", "EMBEDDING_LOOKUP")},
    "CONV_2D strided": conv(5, 3, stride=2, fusedActivationFunction=RELU6),
    "CONV_2D dilated": conv(5, 3, dilationHFactor=2),
    "CONV_2D dilated and strided": conv(5, 3, stride=2, dilationWFactor=2),
    "CONV_2D grouped": conv(6, 3, inputs=2, padding=VALID),
    "CONV_2D and RELU": chain(conv(3), one("ADD", noise(3), options="Add"), one("RELU")),
    "DEQUANTIZE": float16_weights,
    "DENSIFY": sparse_weights,
    "DEPTHWISE_CONV_2D": one(
        "DEPTHWISE_CONV_2D",
        noise(1, 3, 2, 8),
        noise(8),
        options="DepthwiseConv2D",
        **window(2, depthMultiplier=2),
    ),
    "TRANSPOSE_CONV": upsample(3, SAME, [1, 16, 12, 3]),
    "TRANSPOSE_CONV odd": upsample(4, SAME, [1, 15, 11, 3]),
    "TRANSPOSE_CONV valid": upsample(3, VALID, [1, 18, 13, 3]),
    "TRANSPOSE_CONV computed": upsample(3, SAME, [1, 16, 12, 4], computed=True),
    "FULLY_CONNECTED": one("FULLY_CONNECTED", noise(7, 192), noise(7), options="FullyConnected"),
    "FULLY_CONNECTED odd": chain(
        conv(3), one("FULLY_CONNECTED", noise(5, 3), options="FullyConnected", keepNumDims=True)
    ),
    "BATCH_MATMUL": pair("BATCH_MATMUL", "BatchMatMul", adjY=True),
    "BATCH_MATMUL by a matrix": one("BATCH_MATMUL", noise(4, 5), options="BatchMatMul"),
    "BATCH_MATMUL by a stack": one(
        "BATCH_MATMUL", noise(8, 5, 4), options="BatchMatMul", adjY=True
    ),
    "AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D", 3, 3, 2, SAME),
    "AVERAGE_POOL_2D global": pool("AVERAGE_POOL_2D", 8, 6, 1, VALID),
    "MAX_POOL_2D": pool("MAX_POOL_2D", 3, 2, 3, SAME),
    "L2_POOL_2D": pool("L2_POOL_2D", 2, 2, 1, SAME),
    "RESIZE_BILINEAR": one("RESIZE_BILINEAR", [16, 12], options="ResizeBilinear"),
    "RESIZE_BILINEAR centred": one(
        "RESIZE_BILINEAR", [16, 9], options="ResizeBilinear", halfPixelCenters=True
    ),
    "RESIZE_BILINEAR corners": one(
        "RESIZE_BILINEAR", [15, 11], options="ResizeBilinear", alignCorners=True
    ),
    "RESIZE_NEAREST_NEIGHBOR": one(
        "RESIZE_NEAREST_NEIGHBOR", [16, 7], options="ResizeNearestNeighbor"
    ),
    "RESIZE_NEAREST_NEIGHBOR centred": one(
        "RESIZE_NEAREST_NEIGHBOR", [4, 12], options="ResizeNearestNeighbor", halfPixelCenters=True
    ),
    "LOCAL_RESPONSE_NORMALIZATION": one(
        "LOCAL_RESPONSE_NORMALIZATION",
        options="LocalResponseNormalization",
        radius=1,
        bias=1.0,
        alpha=0.3,
        beta=0.75,
    ),
    "SOFTMAX": one("SOFTMAX", options="Softmax", beta=0.7),
    "SOFTMAX of long flat rows": chain(
        conv(16), one("RESHAPE", [1, 768]), one("SOFTMAX", options="Softmax", beta=0.05)
    ),
    "LEAKY_RELU": one("LEAKY_RELU", options="LeakyRelu", alpha=0.2),
    "PRELU": one("PRELU", noise(1, 1, 4)),
    "MUL by a constant": one("MUL", noise(6, 1), options="Mul", fusedActivationFunction=RELU6),
    "MAXIMUM of a constant": one("MAXIMUM", 0.25),
    "DIV": one("DIV", [1.0, 2.0, 3.0, 4.0], options="Div"),
    "POW": chain(positive, one("POW", 1.5)),
    "CUMSUM": one("CUMSUM", 2, options="Cumsum", reverse=True),
    "TOPK_V2": one("TOPK_V2", 2, dtypes=["float32", "int32"]),
    "CONCATENATION": pair("CONCATENATION", "Concatenation", axis=-1),
    "CONCATENATION of a constant": one(
        "CONCATENATION", noise(1, 1, 6, 4), options="Concatenation", axis=1
    ),
    "CONCATENATION of many": lambda g, x: g.op(
        "CONCATENATION", [conv(1)(g, x) for _ in range(21)], "Concatenation", axis=-1
    ),
    "PACK": pair("PACK", "Pack", valuesCount=2, axis=1),
    "UNPACK": lambda g, x: g.op("UNPACK", [x], "Unpack", num=4, axis=3, dtypes=["float32"] * 4) + 2,
    "SPLIT": second("SPLIT", lambda x: [np.array(3), x], "Split", numSplits=2),
    "SPLIT_V": second("SPLIT_V", lambda x: [x, [3, -1], np.array(1)], "SplitV", numSplits=2),
    "SLICE": one("SLICE", [0, 1, 2, 1], [1, 4, -1, 2]),
    "STRIDED_SLICE": one(
        "STRIDED_SLICE",
        [0, 6, 1, 0],
        [0, 0, -1, 3],
        [1, -2, 2, 1],
        options="StridedSlice",
        beginMask=1,
        endMask=3,
    ),
    "STRIDED_SLICE masks": one(
        "STRIDED_SLICE",
        [0, 0, -2],
        [0, 0, -1],
        [1, 1, 1],
        options="StridedSlice",
        ellipsisMask=1,
        newAxisMask=2,
        shrinkAxisMask=4,
    ),
    "PAD": one("PAD", PAIRS),
    "PADV2": one("PADV2", PAIRS, 0.5),
    "MIRROR_PAD": one("MIRROR_PAD", PAIRS, options="MirrorPad"),
    "MIRROR_PAD symmetric": one("MIRROR_PAD", PAIRS, options="MirrorPad", mode=1),
    "GATHER of activations": one("GATHER", [3, 0, 3], options="Gather", axis=2),
    "GATHER_ND": one("GATHER_ND", [[0, 3], [0, 1]]),
    "TRANSPOSE": one("TRANSPOSE", [0, 2, 3, 1]),
    "SQUEEZE": chain(one("SQUEEZE", options="Squeeze", squeezeDims=[0]), one("EXPAND_DIMS", -1)),
    "TILE": one("TILE", [1, 2, 1, 1]),
    "REVERSE_V2": one("REVERSE_V2", [2]),
    "DEPTH_TO_SPACE": chain(conv(8), one("DEPTH_TO_SPACE", options="DepthToSpace", blockSize=2)),
    "SPACE_TO_DEPTH": one("SPACE_TO_DEPTH", options="SpaceToDepth", blockSize=2),
    "SPACE_TO_BATCH_ND": chain(
        one("SPACE_TO_BATCH_ND", [2, 3], [[1, 1], [3, 0]]),
        conv(4, 3),
        one("BATCH_TO_SPACE_ND", [2, 3], [[2, 0], [0, 1]]),
    ),
    "FILL": lambda g, x: g.op(
        "MUL", [x, g.op("FILL", [g.op("SHAPE", [x], "Shape", **INT32), np.array(2.0)])], "Mul"
    ),
    "ZEROS_LIKE": lambda g, x: g.op("MAXIMUM", [x, g.op("ZEROS_LIKE", [x])]),
    "CONV_3D": volume("CONV_3D", strideH=2, fusedActivationFunction=RELU6),
    "CONV_3D dilated": volume("CONV_3D", strideW=2, dilationHFactor=2),
    "CONV_3D_TRANSPOSE": volume("CONV_3D_TRANSPOSE", [1, 8, 4, 11, 3], strideD=2, strideW=2),
    "CONV_3D_TRANSPOSE dilated": volume(
        "CONV_3D_TRANSPOSE", [1, 5, 8, 14, 3], padding=VALID, strideW=2, dilationHFactor=2
    ),
    "ATAN2": lambda g, x: g.op("MUL", [x, g.op("ATAN2", [steady(g), noise(1, 8, 6, 4)])], "Mul"),
    "BITWISE_XOR": shifted(differing_bits),
    "BUCKETIZE": shifted(
        lambda g: g.op(
            "BUCKETIZE", [steady(g)], "Bucketize", boundaries=[-1, 0.5], dtypes=["int32"]
        )
    ),
    "RANK": shifted(lambda g: g.op("RANK", [g.input], dtypes=["int32"])),
    "BROADCAST_ARGS": shifted(
        lambda g: g.op("BROADCAST_ARGS", [shape_of(g, g.input), [2, 1, 6, 1]], dtypes=["int32"])
    ),
    "DYNAMIC_UPDATE_SLICE": lambda g, x: g.op(
        "DYNAMIC_UPDATE_SLICE", [x, conv(2, stride=2)(g, x), [0, 1, 5, -1]]
    ),
    "GATHER by sample": chain(
        one("RESHAPE", [2, 4, 6, 4]),
        one("GATHER", [[5, 0, 2], [1, 1, 4]], options="Gather", axis=2, batchDims=1),
    ),
    "MATRIX_DIAG": one("MATRIX_DIAG"),
    "MATRIX_SET_DIAG": one("MATRIX_SET_DIAG", noise(1, 8, 4)),
    "REVERSE_SEQUENCE": one(
        "REVERSE_SEQUENCE", [3, 8, 1, 5], options="ReverseSequence", seqDim=1, batchDim=3
    ),
    "SCATTER_ND": lambda g, x: g.op(
        "SCATTER_ND", [[[4], [0], [4]], g.op("RESHAPE", [x, [3, 64]]), [5, 64]]
    ),
    "SPARSE_TO_DENSE": lambda g, x: g.op(
        "SPARSE_TO_DENSE",
        [np.arange(192) * 2, [400], g.op("RESHAPE", [x, [192]]), np.array(0.5)],
        "SparseToDense",
    ),
    "SEGMENT_SUM": segments("SEGMENT_SUM", [0, 0, 1, 2, 2, 2]),
    **{
        code: segments(code, [2, 0, -1, 1, 2, 0], np.array(3))
        for code in (f"UNSORTED_SEGMENT_{kind}" for kind in ("SUM", "PROD", "MAX", "MIN"))
    },
    "TOPK_V2 of a computed count": largest_half,
    "RNN": recurrent("RNN", "RNN"),
    "LSTM": recurrent("LSTM", "LSTM"),
    "SVDF": svdf,
    "SEQUENCE_RNN": recurrent("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", timeMajor=True),
    "SEQUENCE_RNN both ways": recurrent(
        "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN", timeMajor=False, mergeOutputs=True
    ),
    "SEQUENCE_LSTM": recurrent(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", timeMajor=False, cellClip=0.8
    ),
    "SEQUENCE_LSTM extras": recurrent(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        "UnidirectionalSequenceLSTM",
        extras=True,
        timeMajor=True,
        projClip=0.5,
    ),
    "SEQUENCE_LSTM both ways": recurrent(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        "BidirectionalSequenceLSTM",
        timeMajor=True,
        mergeOutputs=True,
    ),
}


def build(case: Case) -> bytes:
    graph = Graph("x", (1, 8, 6, 4))
    column = graph.op("RESHAPE", [case(graph, conv(4)(graph, graph.input)), [-1, 1]])
    gains = np.array([[1.0], [-0.6]])
    return graph.finish(
        graph.op("FULLY_CONNECTED", [column, gains, noise(2)], "FullyConnected", "y")
    )
