"""Plans kinds of ONNX model that users export, and runs the results in the real runtimes."""

from pathlib import Path

import boards
import numpy as np
import onnx
import pytest
from runtimes import plan, run_litert, run_onnx, sqnr

BINARY = Path(__file__).parents[2] / "build" / "quantplan"

# The text, the shapes of its weights, and how many TRANSPOSEs it cannot do without.
NETWORKS = {
    "perceptron": (
        """(float[N, 24] x) => (float[N, 5] y) {
          a = Gemm<transB = 1>(x, w, b)  r = Tanh(a)  p = MatMul(r, v)  y = Softmax(p) }""",
        {"w": (16, 24), "b": (16,), "v": (16, 5)},
        0,
    ),
    "audio": (
        """(float[N, 6, 40] x) => (float[N, 4] y) {
          a = Conv<pads = [2, 2], strides = [2]>(x, w)  r = Relu(a)
          d = Conv<group = 8, dilations = [2], pads = [4, 0]>(r, k)  s = Add(d, r)
          m = MaxPool<kernel_shape = [2], strides = [2]>(s)  f = Flatten(m)
          y = Gemm<transB = 1>(f, v) }""",
        {"w": (8, 6, 5), "k": (8, 1, 3), "v": (4, 80)},
        1,
    ),
    "detector": (
        """(float[1, 3, 8, 8] x) => (float[1, 80, 4] y, float[1, 4, 8, 8] mask)
        <int64[3] rows = {1, -1, 4}, float[4] twice = {1, 1, 2, 2}> {
          a = Conv<pads = [1, 1, 1, 1]>(x, w)  fine = HardSwish(a)
          coarse = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(fine, v)
          s = Transpose<perm = [0, 2, 3, 1]>(fine)  t = Transpose<perm = [0, 2, 3, 1]>(coarse)
          p = Reshape(s, rows)  q = Reshape(t, rows)  y = Concat<axis = 1>(p, q)
          up = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
            coarse, , twice)
          sum = Add(up, fine)  mask = Sigmoid(sum) }""",
        {"w": (4, 3, 3, 3), "v": (4, 4, 3, 3)},
        0,
    ),
    "equal axes": (
        """(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) {
          a = Conv(x, w)  m = Mul(a, gain)  t = Transpose<perm = [0, 2, 1, 3]>(m)
          y = Conv(t, v) }""",
        {"w": (4, 4, 1, 1), "gain": (4,), "v": (4, 4, 1, 1)},
        1,
    ),
}


@pytest.mark.parametrize(
    ("options", "least"),
    [("tflite", 24), ("tflite-micro", 24), ("tflite-micro --activation-bits 16", 34)],
)
@pytest.mark.parametrize("name", NETWORKS)
def test_the_file_computes_what_the_source_does(tmp_path, name, options, least):
    text, shapes, transposes = NETWORKS[name]
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> network {text}')
    random = np.random.default_rng(0)
    for key, shape in shapes.items():
        values = random.normal(size=shape, scale=0.3).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, key))
    source, calibration = tmp_path / "source.onnx", tmp_path / "calib.npy"
    onnx.save(model, source)
    sizes = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    samples, unseen = random.normal(size=(2, 64, *sizes)).astype(np.float32)
    np.save(calibration, samples)
    flags = ["--calib", calibration, "--effort", "fast", "--threads", 1, "--target"]

    report = plan(BINARY, source, tmp_path, *flags, *options.split())

    written = tmp_path / "model.tflite"
    assert [op for op, _ in boards.operators(written)].count("TRANSPOSE") == transposes
    runs = [boards.run_as_source(report, written, unseen, run_litert)]
    if "micro" in options:
        runs.append(boards.run_as_source(report, written, unseen))
        assert boards.fits(written, report["totals"]["ram_bytes"])
        assert boards.vector_misses(BINARY, tmp_path, calibration, samples[0]) == []
    for output, reference in run_onnx(source, unseen).items():
        assert min(sqnr(reference, run[output]) for run in runs) > least
