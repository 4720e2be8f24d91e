"""Malformed models, and crashes. `./dev bench damaged` tries many more of the models."""

import json
import os
import signal
import subprocess

import pytest
from onnx import helper

from support import damaged_gguf, damaged_onnx, networks
from support.damage import Outcome, check_seeds, try_commands
from support.service import BINARY, children_of, eventually


@pytest.mark.parametrize(("make", "count"), [(damaged_onnx.make, 24), (damaged_gguf.make, 8)])
def test_a_damaged_model_is_accepted_or_refused(make, count, tmp_path):
    check_seeds(BINARY, make, range(count), tmp_path)


@pytest.mark.parametrize(
    ("name", "op", "attribute", "value", "cause"),
    [
        ("windows", "Softmax", "axis", 2**40, "has 1099511627776 in its axis"),
        ("windows", "Softmax", "axis", 2, "names axis 2, but its input has 2 axes"),
        ("windows", "Flatten", "axis", -5, "names axis -5, but its input has 4 axes"),
        ("windows", "ConvTranspose", "group", 0, "has 0 in its group"),
        ("windows", "Conv", "strides", [1], "its window has 2 axes"),
        ("windows", "Conv", "pads", [1, 1, -1, 1], "none may be negative"),
        ("windows", "Conv", "pads", [2**20] * 4, "the limit is 2147483647 elements"),
        ("windows", "Conv", "kernel_shape", [3, 2], "its weights are [4, 2, 3, 3]"),
        ("windows", "ConvTranspose", "output_padding", [1, 2], "less than its stride of 2"),
        ("layout", "Transpose", "perm", [0, 1, 2, 2], "no order of its input's 4 axes"),
        ("layout", "ReduceMean", "keepdims", 2, "which must be from 0 to 1"),
        ("old", "ReduceSum", "axes", [2, 4], "names axis 4, but its input has 4 axes"),
        ("old", "Unsqueeze", "axes", [3], "names axis 3, but its input has 2 axes"),
        ("control", "Softmax", "axis", 2**32, "has 4294967296 in its axis"),
        ("control", "Transpose", "perm", [0], "no order of its input's 2 axes"),
    ],
)
def test_an_attribute_that_cannot_hold_is_named(cli, folder, name, op, attribute, value, cause):
    model = damaged_onnx.whole(name)
    node = next(node for node in damaged_onnx.nodes_of(model) if node.op_type == op)
    given = next(given for given in node.attribute if given.name == attribute)
    given.CopyFrom(helper.make_attribute(attribute, value))
    (folder / "bad.onnx").write_bytes(model.SerializeToString())

    done = cli("inspect", "bad.onnx")

    assert done.returncode == 2
    assert f"the {op} that makes '{node.output[0]}'" in done.stderr and cause in done.stderr


def test_an_attribute_of_another_type_does_not_reach_the_converter(cli, folder):
    model = damaged_onnx.whole("old")
    upsample = next(node for node in model.graph.node if node.op_type == "Upsample")
    upsample.attribute[0].CopyFrom(helper.make_attribute("mode", 1.5))
    (folder / "bad.onnx").write_bytes(model.SerializeToString())

    done = cli("inspect", "bad.onnx")

    assert done.returncode == 2 and "is FLOAT, and must be STRING" in done.stderr


def test_weights_whose_statistics_overflow_are_bad_input(tmp_path):
    # This seed changes bytes of the attention model's weights, and makes one enormous.
    _, (_, outcome, message) = try_commands(BINARY, damaged_onnx.make(1102), tmp_path)
    assert outcome == Outcome.REFUSED and "is NaN or infinite" in message


def test_a_loop_that_does_not_end_is_refused(cli, folder):
    model = damaged_onnx.whole("control")
    trips = next(constant for constant in model.graph.initializer if constant.name == "trips")
    trips.int64_data[0] = 2**62
    (folder / "bad.onnx").write_bytes(model.SerializeToString())

    done = cli("inspect", "bad.onnx")

    assert done.returncode == 2 and "does not end within 200000 iterations" in done.stderr


def test_a_layers_input_whose_rank_changes_is_refused(cli, folder):
    model = damaged_onnx.whole("control")
    softmax = next(node for node in damaged_onnx.nodes_of(model) if node.op_type == "Softmax")
    softmax.input[0] = "a"  # It has three axes, and the other branch's result has two.
    (folder / "bad.onnx").write_bytes(model.SerializeToString())

    done = cli("plan", "bad.onnx")

    assert done.returncode == 2 and "its rank must be fixed" in done.stderr


@pytest.mark.parametrize("name", ["ABRT", "BUS", "FPE", "ILL", "SEGV"])
def test_a_crash_ends_with_a_message_and_leaves_nothing(folder, name):
    # While the score's command runs, there are scratch folders. The shell's parent is quantplan.
    flags = ["--calib=calib.npy", f"--score=kill -{name} $PPID; true", "--min-score=1"]
    (folder / "tmp/.quantplan-of-another-run").mkdir(parents=True)

    done = subprocess.run(
        [BINARY, "plan", "model.onnx", *flags, "--json", "-o", "out"],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1 and done.stdout == ""
    assert f"quantplan: crashed ({signal.strsignal(signal.Signals['SIG' + name])})" in done.stderr
    assert os.listdir(folder / "tmp") == [".quantplan-of-another-run"]
    assert not (folder / "out").exists()


def test_a_crash_in_a_batch_fails_its_job_alone(folder):
    (folder / "slow.onnx").write_bytes(networks.laborious())
    jobs = [{"name": "slow", "model": "slow.onnx"}, {"name": "small", "model": "model.onnx"}]
    (folder / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    command = [BINARY, "batch", "jobs.json", "-o", "out", "-j", "1"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as batch:
        (worker,) = eventually(lambda: children_of(batch.pid))
        os.kill(worker, signal.SIGSEGV)
        summary, _ = batch.communicate(timeout=300)

    assert batch.returncode == 1 and "Segmentation fault" in summary
    assert not (folder / "out/slow").exists() and (folder / "out/small/model.onnx").exists()
