"""Fits a target's `kernel_times` to this machine, and prints them as JSON.

It times random chains of operators, in float and on integers. Each chain's time is a sum of counts
times rates, and non-negative least squares finds the rates with the least relative error. The
counts are those of src/plan/time_model.cc.
"""

import argparse
import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import openvino
from corpus import least_seconds
from onnx import helper, numpy_helper
from scipy.optimize import nnls

LANES = 16  # Output channels are computed in whole vectors.
MOST_MACS = 6e7  # Of one layer, which keeps a chain within milliseconds.
FAMILIES = ("conv", "pointwise", "unaligned", "depthwise", "dense", "add", "map", "pool", "copy")

# By kernel, arithmetic and rate.
Counts = dict[tuple[str, str, str], float]


class Chain:
    """A model under construction. `arithmetic` is that of the operators to come."""

    def __init__(self, shape: list[int]) -> None:
        self.input_shape, self.shape, self.last = shape, shape, "x"
        self.arithmetic = "float"
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.counts: Counts = defaultdict(float)

    def constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def node(self, op: str, inputs: list[str], **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def count(self, kernel: str, arithmetic: str, **counts: float) -> None:
        for rate, count in {"call": 1, **counts}.items():
            self.counts[kernel, arithmetic, rate] += count

    def round(self) -> None:
        if self.arithmetic == "float":
            return
        grid = [self.constant(np.float32(0.02)), self.constant(np.uint8(0))]
        integers = self.node("QuantizeLinear", [self.last, *grid])
        self.last = self.node("DequantizeLinear", [integers, *grid])

    def switch(self, arithmetic: str) -> None:
        """Both directions are counted as one kernel, since no chain can tell them apart."""
        if arithmetic == self.arithmetic:
            return
        kernel = "convert_image" if len(self.shape) > 3 else "convert"
        self.count(kernel, "signed", output=math.prod(self.shape))
        self.arithmetic = arithmetic
        self.round()

    def weights(self, shape: list[int], axis: int) -> list[str]:
        """A layer's weights and bias."""
        random, channels = np.random.default_rng(len(self.nodes)), shape[axis]
        codes = random.integers(-63, 64, shape)
        scales = random.uniform(0.02, 0.03, channels).astype(np.float32)
        scales /= math.sqrt(math.prod(shape) / channels)
        if self.arithmetic == "float":
            values = codes * scales[0]
            return [self.constant(a.astype(np.float32)) for a in (values, scales)]
        zero, kind = (0, np.int8) if self.arithmetic == "signed" else (128, np.uint8)
        weight = [(codes + zero).astype(kind), scales, np.full(channels, zero, kind)]
        bias = [np.ones(channels, np.int32), scales * np.float32(0.02)]
        return [
            self.node("DequantizeLinear", list(map(self.constant, weight)), axis=axis),
            self.node("DequantizeLinear", list(map(self.constant, bias)), axis=0),
        ]

    def layer(self, kernel: str, weight: list[int], shape: list[int], channels: int) -> None:
        rows = math.prod(shape) / channels
        padded = math.ceil(channels / LANES) * LANES
        self.count(
            kernel,
            self.arithmetic,
            mac=rows * math.prod(weight) / channels * padded,
            tap=rows * math.prod(weight[2:]),
            input=math.prod(self.shape),
            output=math.prod(shape),
            weight=0 if "depthwise" in kernel else math.prod(weight),  # Too few to tell.
        )
        self.shape = shape
        self.round()

    def conv(self, channels: int, side: int, stride: int = 1, depthwise: bool = False) -> None:
        inputs = 1 if depthwise else self.shape[1]
        weight = [channels, inputs, side, side]
        operands = [self.last, *self.weights(weight, 0)]
        group = channels if depthwise else 1
        self.last = self.node(
            "Conv", operands, pads=[side // 2] * 4, strides=[stride] * 2, group=group
        )
        self.last = self.node("Relu", [self.last])
        if depthwise:
            kernel = "unaligned_depthwise" if channels % LANES else "depthwise"
        elif inputs % 4 or channels % 8:
            kernel = "unaligned_conv"
        else:
            kernel = "conv" if side > 1 else "pointwise"
        sides = [math.ceil(size / stride) for size in self.shape[2:]]
        self.layer(kernel, weight, [1, channels, *sides], channels)

    def dense(self, channels: int) -> None:
        weight = [self.shape[-1], channels]
        self.last = self.node("MatMul", [self.last, self.weights(weight, 1)[0]])
        self.layer("dense", weight, [*self.shape[:-1], channels], channels)

    def other(self, kernel: str, op: str, inputs: list[str], **attributes: Any) -> None:
        self.last = self.node(op, inputs, **attributes)
        arithmetic = "float" if self.arithmetic == "float" else "signed"
        self.count(kernel, arithmetic, input=len(inputs) * math.prod(self.shape))
        self.round()

    def model(self) -> bytes:
        # What any run costs. It is fitted so that it is not laid to the kernels, and then dropped.
        ports = math.prod(self.input_shape) + math.prod(self.shape)
        self.count("run", "float", input=ports if len(self.shape) > 3 else 0)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.input_shape)
        y = helper.make_tensor_value_info(self.last, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "chain", [x], [y], self.constants)
        opsets = [helper.make_opsetid("", 21)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def log_uniform(random: np.random.Generator, least: int, most: int, multiple: int = 1) -> int:
    return round(math.exp(random.uniform(math.log(least), math.log(most))) / multiple) * multiple


def dense_chain(random: np.random.Generator, arithmetic: str) -> Chain:
    wide, narrow = (log_uniform(random, 16, 1536, 8) for _ in range(2))
    rows = min(log_uniform(random, 1, 512), int(MOST_MACS / wide / narrow))
    chain = Chain([1, rows, narrow])
    leaves_integers = random.random() < 0.5  # After each layer, as a transformer does.
    for channels in [wide, narrow] * random.integers(1, 5):
        chain.switch(arithmetic)
        chain.dense(channels)
        if leaves_integers:
            chain.switch("float")
            chain.other("add", "Neg", [chain.last])
    chain.switch("float")
    return chain


def add_block(chain: Chain, family: str, random: np.random.Generator) -> None:
    channels, before = chain.shape[1], chain.last
    if family in ("conv", "pointwise"):
        for width in (max(8, round(channels * random.choice([0.5, 1, 2]) / 8) * 8), channels):
            chain.conv(width, 3 if family == "conv" else 1)
    elif family == "depthwise":
        stride = int(random.choice([1, 1, 1, 2])) if chain.shape[2] > 12 else 1
        chain.conv(channels, int(random.choice([3, 5])), stride, depthwise=True)
        if random.random() < 0.5:  # As in a mobile network.
            chain.conv(channels, 1)
    else:
        chain.conv(channels, 1)
    if family == "add":
        chain.other("add", "Add", [chain.last, before])
    elif family == "map":
        chain.other("map", "Sigmoid", [chain.last])
    elif family == "pool":
        chain.other("pool", "MaxPool", [chain.last], kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    elif family == "copy":
        chain.other("copy", "Concat", [chain.last, before], axis=1)
        chain.shape = [1, 2 * channels, *chain.shape[2:]]
        chain.conv(channels, 1)


def draw_chain(family: str, seed: int, arithmetic: str) -> Chain:
    random = np.random.default_rng([FAMILIES.index(family), seed])
    if family == "dense":
        return dense_chain(random, arithmetic)
    is_stem = family == "unaligned"
    channels = log_uniform(random, 12, 64 if is_stem else 320, 8)
    window = 9 if family in ("conv", "unaligned") else 1
    side = min(log_uniform(random, 4, 128), int(math.sqrt(MOST_MACS / window) / channels))
    if is_stem:
        chain = Chain([1, int(random.choice([1, 3, 3])), 2 * side, 2 * side])
        chain.switch(arithmetic)
        chain.conv(channels, int(random.choice([3, 3, 5, 7])), int(random.choice([1, 2])))
    else:
        chain = Chain([1, channels, side, side])
        chain.conv(channels, 1)
        chain.switch(arithmetic)
        for _ in range(random.integers(1, 7)):
            add_block(chain, family, random)
    chain.switch("float")
    chain.conv(channels, 1)
    return chain


def load(runtime: str, chain: Chain) -> Callable[[], object]:
    feed = {"x": np.random.default_rng(0).random(chain.input_shape, np.float32)}
    if runtime == "openvino":
        core = openvino.Core()
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        compiled = core.compile_model(core.read_model(chain.model()), "CPU", settings)
        request = compiled.create_infer_request()
        return lambda: request.infer(feed)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(chain.model(), options)
    return lambda: session.run(None, feed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", help="not used")
    parser.add_argument("--runtime", choices=("onnxruntime", "openvino"), default="onnxruntime")
    parser.add_argument("--chains", type=int, default=100, help="of each family")
    arguments = parser.parse_args()
    kinds = ["float", "signed"] + ["unsigned"] * (arguments.runtime == "onnxruntime")
    counts, times = [], []
    for family in FAMILIES:
        for seed in range(arguments.chains):
            chains = [draw_chain(family, seed, arithmetic) for arithmetic in kinds]
            calls = [load(arguments.runtime, chain) for chain in chains]
            times += [1e9 * seconds for seconds in least_seconds(calls, 0)]
            counts += [chain.counts for chain in chains]
    keys = sorted({key for chain in counts for key, count in chain.items() if count})
    matrix = np.array([[chain[key] for key in keys] for chain in counts]) / np.c_[times]
    norms = np.linalg.norm(matrix, axis=0)
    rates = nnls(matrix / norms, np.ones(len(times)))[0] / norms
    table: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for (kernel, arithmetic, rate), value in zip(keys, rates, strict=True):
        if kernel != "run" and value > 0:
            table[kernel][arithmetic][rate] = float(f"{value:.3g}")
    print(json.dumps(table))
    fitted = (matrix @ rates).reshape(-1, len(kinds))
    misses = np.abs(np.log(fitted[:, 1:] / fitted[:, :1]))
    median, worst = 100 * np.expm1(np.quantile(misses, [0.5, 0.9]))
    print(f"Ratios to float are off by {median:.0f}%, and 1 in 10 by {worst:.0f}%", file=sys.stderr)


if __name__ == "__main__":
    main()
