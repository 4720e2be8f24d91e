"""Holds each operator to LiteRT and to TFLite Micro, at 4, 8 and 16 bits."""

import boards
import numpy as np
import pytest
from operators import CASES, ROOT, Graph, build, conv, one, reseed
from runtimes import ARENA_BYTES, KERNELS, plan, run_litert, run_micro, run_onnx, sqnr

BINARY = ROOT / "build" / "quantplan"
SAMPLES = np.random.default_rng(1).normal(size=(48, 8, 6, 4)).astype(np.float32)


@pytest.fixture
def planned(tmp_path):
    """Plans a model's bytes into `tmp_path`, and measures on the samples that it calibrates on."""
    calibration = tmp_path / "calib.npy"
    np.save(calibration, SAMPLES)
    reseed()

    def run(model, options):
        (tmp_path / "source.tflite").write_bytes(model)
        flags = ["--calib", calibration, "--effort", "fast", "--threads", 1, *options.split()]
        return plan(BINARY, tmp_path / "source.tflite", tmp_path, *flags)

    return run


@pytest.mark.parametrize("name", CASES)
def test_litert_computes_what_the_simulation_does(planned, tmp_path, name):
    model = build(CASES[name])
    # LiteRT's built-in MEAN of an image rounds its offset to a whole step, which costs up to 6 dB.
    tolerance = 6 if name == "AVERAGE_POOL_2D global" else 2

    def scores(options):
        planned(model, f"--target tflite {options}")
        reference = run_litert(tmp_path / "source.tflite", SAMPLES, "builtin")["y"]
        written = [run_litert(tmp_path / "model.tflite", SAMPLES, kernels) for kernels in KERNELS]
        simulated = run_onnx(tmp_path / "model.onnx", SAMPLES)
        return sqnr(reference, simulated["y"]), [sqnr(reference, run["y"]) for run in written]

    simulated, written = scores("--pin *=float")
    assert min(simulated, *written) > 80
    for options in (
        "--weight-bits 8 --io integer",
        "--activation-bits 16 --io integer",
        "--weight-bits 4,8 --minimize weights",
    ):
        simulated, written = scores(options)
        assert written == pytest.approx([simulated] * len(written), abs=tolerance), options


@pytest.mark.parametrize("options", ["--weight-bits 8", "--activation-bits 16", "--weight-bits 4"])
@pytest.mark.parametrize("name", CASES)
def test_tflite_micro_runs_as_planned_or_the_plan_says_why_not(planned, tmp_path, name, options):
    written = tmp_path / "model.tflite"

    report = planned(build(CASES[name]), f"--target tflite-micro {options}")

    named = {violation["value"] for violation in report["violations"]}
    assert named == {f"its {op} runs in float" for op in boards.float_operators(written)}
    if any("TFLite Micro has no kernel" in warning for warning in report["warnings"]):
        assert not boards.fits(written, ARENA_BYTES)
        return
    assert boards.fits(written, report["totals"]["ram_bytes"])
    assert boards.vector_misses(BINARY, tmp_path, tmp_path / "calib.npy", SAMPLES[0]) == []
    # The vectors show that the integers are the runtime's. This shows that they are good ones.
    reference = run_litert(tmp_path / "source.tflite", SAMPLES, "builtin")["y"]
    simulated = sqnr(reference, run_onnx(tmp_path / "model.onnx", SAMPLES)["y"])
    assert sqnr(reference, run_micro(written, SAMPLES)["y"]) > min(simulated, 45) - 2


def test_no_16_bit_dense_layer_has_the_scales_that_cmsis_nn_refuses(planned, tmp_path):
    planned(build(CASES["FULLY_CONNECTED"]), "--target tflite-micro --activation-bits 16")

    layers = [op for op in boards.operators(tmp_path / "model.tflite") if len(op[1]) == 4]
    assert [name for name, _ in layers] == ["CONV_2D"] * 3
    assert [len(tensors[1].quantization.scale) for _, tensors in layers] == [4, 7, 2]


@pytest.mark.parametrize(
    "options", ["--activation-bits 16", "--pin *=16 --pin conv*=8", "--io float"]
)
@pytest.mark.parametrize("before", ["RELU", "SIN"])
def test_vela_compiles_an_arg_max(planned, before, options):
    graph = Graph("x", (1, 8, 6, 4))
    scores = conv(4)(graph, graph.input)
    index = {"outputType": 2, "dtypes": ["int32"]}
    best = graph.op("ARG_MAX", [one(before)(graph, scores), np.array(3)], "ArgMax", **index)
    graph.finish(scores)
    graph.main.outputs.append(best)
    graph.main.tensors[scores].name, graph.main.tensors[best].name = "scores", "best"

    report = planned(graph.pack(), f"--target ethos-u55 {options}")

    assert "ARG_MAX" not in report["vela"]["cpu_operators"]


def test_an_operator_with_no_16_bit_kernel_stays_on_the_npu(planned, tmp_path):
    report = planned(build(CASES["PRELU"]), "--target ethos-u55 --activation-bits 16")

    assert boards.float_operators(tmp_path / "model.tflite") == []
    assert report["vela"]["cpu_operators"] == []
    assert any(tensor["why"] == "PRELU has no 16-bit kernel" for tensor in report["tensors"])


@pytest.mark.parametrize("name", ["EXP", "RSQRT", "SQUARED_DIFFERENCE", "LOG"])
def test_float_ports_leave_no_float_operator_unlisted_between_layers(planned, tmp_path, name):
    report = planned(build(CASES[name]), "--target tflite-micro --activation-bits 16 --io float")

    in_float = boards.float_operators(tmp_path / "model.tflite")
    assert in_float == (["LOG"] if name == "LOG" else [])
    assert [v["value"] for v in report["violations"]] == [
        f"its {op} runs in float" for op in in_float
    ]


def test_a_model_of_3d_layers_alone_is_pointed_to_the_target_that_quantizes_them(planned):
    graph = Graph("x", (1, 8, 6, 4))
    model = graph.finish(CASES["CONV_3D"](graph, graph.input))

    with pytest.raises(RuntimeError, match=r"CONV_3D stays float .* --target onnx"):
        planned(model, "--target tflite")
    assert planned(model, "--target onnx --weight-bits 8")["totals"]["weight_bytes"] == 108
