"""The written files in the runtimes that users have, which are newer than the one we link."""

import json

import numpy as np
import onnx
import onnxruntime
import openvino
import pytest

from support import networks

RANDOM = np.random.default_rng(1)
NETWORKS = {
    "convolutional": (networks.convolutional(), RANDOM.normal(size=(192, 3, 8, 8)).astype("f")),
    "perceptron": (networks.perceptron(), RANDOM.normal(size=(192, 64)).astype("f")),
    "embedding": (networks.embedding(), RANDOM.integers(2048, size=(192, 3))),
}


def decibels(reference, actual):
    return 10 * np.log10(np.sum(reference**2) / np.sum((reference - actual) ** 2))


def run(path, x, rewrites=True):
    options = onnxruntime.SessionOptions()
    if not rewrites:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


@pytest.fixture
def quantize(cli, folder):
    """Returns the plan, the written file, unseen inputs and the float model's outputs for them."""

    def plan(model, x, flags):
        onnx.save(model, folder / "model.onnx")
        np.save(folder / "calib.npy", x[:128])
        np.save(folder / "eval.npy", x[128:])
        files = ["model.onnx", "--calib", "calib.npy", "--eval", "eval.npy", "-o", "out"]
        done = cli("plan", *files, "--effort", "fast", "--json", *flags.split())
        assert done.returncode == 0, done.stderr
        written = folder / "out/model.onnx"
        onnx.checker.check_model(written, full_check=True)
        return json.loads(done.stdout), written, x[128:], run(folder / "model.onnx", x[128:])

    return plan


def said(plan):
    return plan["accuracy"]["measured"]["sqnr_db"]["y"]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "flags",
    [
        "--max-weights 60%",
        "--max-weights 60% --activation-bits 8",
        "--max-weights 60% --activation-bits 8 --opset 13",
        "--weight-bits 8 --activation-bits 8",
        "--weight-bits 8 --activation-bits 16",
        "--weight-bits 16 --activation-bits 8",
        "--weight-bits 4 --activation-bits float",
        "--weight-bits 4 --activation-bits float --block-size 16",
        "--weight-bits 6 --activation-bits 8 --block-size 6",
        *(f"--target {name}" for name in ("generic", "tflite", "tidl", "ascend", "imx500")),
        "--target analog",
        "--target openvino",
    ],
)
def test_the_newest_onnx_runtime_gives_the_accuracy_that_was_said(quantize, network, flags):
    plan, written, x, reference = quantize(*NETWORKS[network], flags)

    assert decibels(reference, run(written, x)) == pytest.approx(said(plan), abs=0.5)


def test_no_kernel_rounds_the_float_input_of_quantized_weights(quantize):
    model, x = networks.perceptron(), NETWORKS["perceptron"][1].copy()
    # One input in each row dwarfs the others, and the model ignores it.
    x[:, 0] *= 1000
    first = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    first[0] = 0
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(first, "first"))

    _, written, x, reference = quantize(model, x, "--weight-bits 8 --activation-bits float")

    assert decibels(reference, run(written, x)) > 35


def test_packed_weights_reach_the_integer_kernels_with_nothing_left_to_unpack(quantize, folder):
    flags = "--weight-bits 3,5,7 --max-weights 60% --activation-bits 8"
    plan, written, _, _ = quantize(*NETWORKS["convolutional"], flags)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "loaded.onnx")

    onnxruntime.InferenceSession(written, options)

    operators = [node.op_type for node in onnx.load(folder / "loaded.onnx").graph.node]
    assert operators.count("QLinearConv") == 4
    assert not {"Cast", "Gather", "MatMul"} & set(operators)
    stored = {tensor.name: tensor for tensor in onnx.load(written).graph.initializer}
    for weight in (tensor for tensor in plan["tensors"] if tensor["kind"] == "weight"):
        packed_bytes = np.ceil(np.prod(weight["shape"]) * weight["bits"] / 8)
        assert len(stored[weight["name"] + "/integers"].raw_data) == packed_bytes


@pytest.mark.parametrize("opset", [13, 15, 19, 21, 25])
def test_an_opset_comes_with_its_ir_version(quantize, opset):
    _, written, _, _ = quantize(*NETWORKS["perceptron"], f"--opset {opset}")

    model = onnx.load(written)

    assert [(each.domain, each.version) for each in model.opset_import] == [("", opset)]
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


@pytest.mark.parametrize("network", NETWORKS)
def test_openvino_runs_its_target_on_integers_with_the_accuracy_that_was_said(quantize, network):
    plan, written, x, reference = quantize(*NETWORKS[network], "--target openvino")

    compiled = openvino.Core().compile_model(written, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    assert decibels(reference, compiled(x)[0]) == pytest.approx(said(plan), abs=1)
    if network == "convolutional":
        nodes = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
        layers = [info for info in nodes if info["layerType"].astype(str) == "Convolution"]
        assert {info["runtimePrecision"].astype(str) for info in layers} <= {"u8", "i8"}
        assert len(layers) >= 3


@pytest.mark.parametrize("target", ["tensorrt", "qnn"])
def test_a_file_for_a_runtime_that_is_not_here_is_plain_qdq_by_its_rules(quantize, target):
    plan, written, x, reference = quantize(*NETWORKS["convolutional"], f"--target {target}")

    graph = onnx.load(written).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    added = {node.op_type for node in graph.node}
    added -= {node.op_type for node in NETWORKS["convolutional"][0].graph.node}
    zero_points = [stored[n.input[2]] for n in graph.node if n.op_type == "QuantizeLinear"]
    assert added == {"QuantizeLinear", "DequantizeLinear"}
    assert stored["stem/integers"].dtype == np.int8
    if target == "tensorrt":
        assert all(zero.dtype == np.int8 and zero == 0 for zero in zero_points)
        assert stored["stem_b"].dtype == np.float32
    else:
        assert all(zero.dtype == np.uint8 for zero in zero_points)
    # Node by node, since ONNX Runtime's own kernels can saturate on these weights.
    assert decibels(reference, run(written, x, False)) == pytest.approx(said(plan), abs=0.5)
