import json

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from support import networks


def plan(cli, *flags):
    done = cli("plan", "model.onnx", "--calib", "calib.npy", "-o", "out", *flags)
    assert done.returncode == 0, done.stderr


def test_the_runtimes_quantizer_makes_our_integers_from_the_overrides(cli, folder):
    plan(cli, "--weight-bits", "8", "--activation-bits", "8")
    assert cli("export", "out").returncode == 0
    overrides = json.loads((folder / "out/export/ort-overrides.json").read_text())
    for entries in overrides.values():
        kind = quantization.QuantType[entries[0]["quant_type"]]
        stored = onnx.helper.tensor_dtype_to_np_dtype(kind.tensor_type)
        for entry in entries:
            entry["quant_type"] = kind
            entry["scale"] = np.array(entry["scale"], np.float32)
            entry["zero_point"] = np.array(entry["zero_point"], stored)
    feed = {networks.small().graph.input[0].name: networks.samples()}
    feeds = iter([feed])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(
        folder / "out/export/adjusted_float.onnx",
        folder / "theirs.onnx",
        Reader(),
        op_types_to_quantize=["Conv", "Gemm", "MatMul"],
        extra_options={"TensorQuantOverrides": overrides},
    )

    theirs, ours = (
        {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(folder / path).graph.initializer}
        for path in ("theirs.onnx", "out/model.onnx")
    )
    weights = [key[7:] for key in np.load(folder / "out/weights.npz") if key[:7] == "weight/"]
    assert weights
    for name in weights:
        assert np.array_equal(theirs[f"{name}_quantized"], ours[f"{name}/integers"])
    outputs = [
        onnxruntime.InferenceSession(folder / path).run(None, feed)[0]
        for path in ("theirs.onnx", "out/model.onnx")
    ]
    assert np.abs(outputs[0] - outputs[1]).max() < 0.05 * np.abs(outputs[1]).max()


def test_a_printed_target_is_a_target_file(cli, folder):
    assert "ethos-u55" in cli("targets").stdout
    (folder / "chip.json").write_text(cli("targets", "tidl").stdout)

    plan(cli, "--target", "chip.json")

    assert cli("check", "out").returncode == 0
    assert cli("plan", "out/profile.json", "--target", "chip.json").returncode == 0
    broken = cli("check", "out", "--target", "ethos-u55", "--json")
    assert broken.returncode == 3
    assert "sign" in {violation["rule"] for violation in json.loads(broken.stdout)["violations"]}


def test_raw_vectors_hold_what_the_manifest_says(cli, folder):
    plan(cli, "--target", "imx500")

    assert cli("vectors", "out", "--calib", "calib.npy", "--sample", 2, "--float").returncode == 0

    vectors = folder / "out/vectors"
    first = json.loads((vectors / "manifest.json").read_text())["steps"][0]["tensors"]["ip"]
    integers = np.fromfile(vectors / first["file"], first["dtype"]).reshape(first["shape"])
    sample = networks.samples()[2:3]
    assert np.array_equal(np.clip(np.rint(sample / first["scale"][0]), -128, 127), integers)
    assert np.array_equal(np.fromfile(vectors / first["float_file"], "f4"), sample.ravel())
