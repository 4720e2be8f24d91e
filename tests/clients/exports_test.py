import json

import numpy as np
import onnx
import onnxruntime
import pytest

from support import networks, recipes


def plan(cli, *flags):
    done = cli("plan", "model.onnx", "--calib", "calib.npy", "-o", "out", *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def export(cli, folder, network, flags):
    """Plans and exports a network, and returns unseen feeds for it."""
    onnx.save(network, folder / "model.onnx")
    (port,) = network.graph.input
    shape = [size.dim_value for size in port.type.tensor_type.shape.dim[1:]]
    samples = np.random.default_rng(0).normal(size=(320, *shape)).astype(np.float32)
    np.save(folder / "calib.npy", samples[:64])
    plan(cli, "--effort", "fast", *flags.split())
    assert cli("export", "out").returncode == 0
    return [{port.name: samples[64:]}]


def sqnr(folder, model, feeds):
    # The sums of signed weights would saturate on a processor without VNNI.
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    exact, rounded = (
        recipes.outputs(onnxruntime.InferenceSession(path, options).run, feeds)
        for path in (folder / "model.onnx", model)
    )
    return recipes.sqnr(exact, rounded)


@pytest.mark.parametrize(
    ("network", "flags"),
    [
        (networks.small, "--weight-bits 8 --activation-bits 8"),
        (networks.convolutional, "--max-weights 70% --activation-bits 8"),
        (networks.convolutional, "--weight-bits 8 --activation-bits 16"),
        (networks.convolutional, "--weight-bits 4 --activation-bits float"),
        (networks.convolutional, "--activation-bits 8 --pin stem=float --pin down=float"),
        (networks.convolutional, "--target tidl-asymmetric --pin head=16"),
        (networks.perceptron, "--weight-bits 4 --block-size 16 --activation-bits 8"),
        (networks.sequence, "--weight-bits 8 --activation-bits float"),
        (networks.sequence, "--weight-bits 8 --activation-bits 16"),
        (networks.sequence, "--target tidl"),
        (networks.sequence, "--target imx500 --weight-bits 4"),
    ],
)
def test_the_manuals_recipe_for_the_overrides_is_as_accurate_as_our_model(
    cli, folder, network, flags
):
    feeds = export(cli, folder, network(), flags)

    theirs = recipes.quantize_by_overrides(folder, feeds[0])

    onnx.checker.check_model(theirs)
    ours = sqnr(folder, folder / "out/model.onnx", feeds)
    assert sqnr(folder, theirs, feeds) == pytest.approx(ours, abs=1)


def test_the_runtimes_quantizer_makes_our_integers_from_the_overrides(cli, folder):
    feeds = export(cli, folder, networks.small(), "--weight-bits 8 --activation-bits 8")

    theirs, ours = (
        {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}
        for path in (recipes.quantize_by_overrides(folder, feeds[0]), folder / "out/model.onnx")
    )

    weights = [key[7:] for key in np.load(folder / "out/weights.npz") if key[:7] == "weight/"]
    assert weights
    for name in weights:
        assert np.array_equal(theirs[f"{name}_quantized"], ours[f"{name}/integers"])


def test_aimets_first_format_leaves_out_scales_whose_axis_it_cannot_name(cli, folder):
    onnx.save(networks.embedding(), folder / "model.onnx")
    np.save(folder / "calib.npy", np.random.default_rng(0).integers(2048, size=(64, 3)))
    plan(cli, "--weight-bits", "8", "--effort", "fast")

    assert "cannot name the axis of 1 weights" in cli("export", "out").stdout

    first, second = (
        json.loads((folder / f"out/export/aimet-{version}.0.0.encodings").read_text())
        for version in (1, 2)
    )
    assert [entry["name"] for entry in first["param_encodings"]] == ["head"]
    assert "table" in [entry["name"] for entry in second["encodings"]]


def test_imx500_says_everywhere_that_sonys_converter_will_not_take_the_file(cli, folder):
    (row,) = (line for line in cli("targets").stdout.splitlines() if "imx500" in line)
    assert "only MCT's" in row

    texts = [plan(cli, "--target", "imx500"), cli("export", "out").stdout]

    texts += [(folder / "out" / name).read_text() for name in ("plan.json", "report.html")]
    for text in texts:
        assert "converter refuses any file but" in " ".join(text.split())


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
