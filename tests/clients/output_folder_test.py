import json
import shutil

import numpy as np
import onnx
import pytest

from support import networks
from support.service import ROOT

FAST = ("--calib", "calib.npy", "--effort", "fast")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def refused(cli, folder):
    """Asserts that a command is refused, names the file, and changes nothing."""

    def run(name, *arguments):
        before = snapshot(folder)
        done = cli(*arguments)
        assert done.returncode == 2 and name in done.stderr, done.stderr
        assert snapshot(folder) == before

    return run


@pytest.fixture
def succeeds(cli):
    def run(*arguments):
        done = cli(*arguments)
        assert done.returncode == 0, done.stderr

    return run


def test_a_float_model_in_the_folder_is_never_replaced(succeeds, refused, folder):
    shutil.copy(folder / "model.onnx", folder / "v2.onnx")
    (folder / "link").symlink_to(".")
    succeeds("plan", "model.onnx", *FAST, "-o", "out")

    refused("model.onnx", "export", "out", "-o", ".")
    for model in ("model.onnx", "v2.onnx"):
        for output in (".", "new/..", "link"):
            refused("model.onnx", "plan", model, "-o", output)
    assert not (folder / "new").exists()


def test_external_weights_are_an_input(succeeds, refused, folder):
    (folder / "e").mkdir()
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(networks.small(), folder / "e/net.onnx", **external)

    refused("weights.bin, which is an input", "plan", "e/net.onnx", "--target=generic", "-o", "e")
    succeeds("plan", "e/net.onnx", *FAST, "-o", "e")
    refused("weights.bin", "plan", "model.onnx", "--target=generic", "-o", "e")


def test_a_file_of_the_users_in_an_earlier_folder_is_kept(succeeds, refused, folder):
    plan = ("plan", "model.onnx", *FAST, "--target=generic", "-o", "out")
    succeeds(*plan)
    succeeds("export", "out")
    succeeds("vectors", "out")
    commands = dict.fromkeys(("report.html", "weights.bin", "weights.npz", "plan.json"), plan)
    commands["export/tidl.json"] = ("export", "out")
    commands["vectors/manifest.json"] = ("vectors", "out")
    commands["profile.json"] = ("sweep", "model.onnx", "-o", "out")
    for name, command in commands.items():
        ours = (folder / "out" / name).read_bytes()
        (folder / "out" / name).write_text('{"mine": 1}')
        refused(name, *command)
        (folder / "out" / name).write_bytes(ours)


def test_the_refusal_comes_before_the_samples_are_read(refused, folder):
    np.savez(folder / "weights.npz", mine=[1])
    (folder / "model.onnx").rename(folder / "net.onnx")
    refused("weights.npz", "plan", "net.onnx", "--calib", "missing.npy", "-o", ".")


def test_every_command_can_write_over_its_own_files(succeeds):
    for target in ("generic", "analog", "onnx", "generic"):
        succeeds("plan", "model.onnx", *FAST, "--target", target, "-o", "out")
        succeeds("export", "out")
        succeeds("vectors", "out")
        succeeds("plan", "out/profile.json", "--max-weights=80%", "-o", "out")
    succeeds("sweep", "model.onnx", "-o", "out")
    succeeds("plan", "model.onnx", *FAST, "--target=generic", "--max-weights=50%", "-o", "out")


def test_a_folder_of_the_first_release_can_be_planned_into(succeeds, folder):
    shutil.copytree(ROOT / "tests/released/1", folder / "out")
    succeeds("export", "out")
    (folder / "out/export/.receipt").unlink()

    succeeds("plan", "model.onnx", *FAST, "-o", "out")
    succeeds("export", "out")


def test_a_batch_keeps_the_users_files(cli, refused, folder):
    (folder / "jobs.json").write_text(json.dumps({"jobs": [{"name": "a", "model": "model.onnx"}]}))
    (folder / "out/a").mkdir(parents=True)
    (folder / "out/summary.csv").write_text("mine")
    refused("summary.csv", "batch", "jobs.json", "-o", "out")
    (folder / "out/summary.csv").rename(folder / "out/a/report.html")

    done = cli("batch", "jobs.json", "-o", "out")

    assert done.returncode == 2 and "report.html" in done.stdout
    assert (folder / "out/a/report.html").read_text() == "mine"
