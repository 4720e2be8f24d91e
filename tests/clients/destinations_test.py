"""Results that have nowhere to go: a full standard output, and folders that cannot be written."""

import json
import os
import subprocess

import pytest

from support.service import BINARY, PROBLEMS, ROOT

STORED = ROOT / "tests/released/1"
# Each would fail later for another reason, so a refusal of the folder came before the work.
WRITERS = [
    ("plan", "missing.onnx", "-o"),
    ("plan", "missing.onnx", "--cache"),
    ("sweep", "missing.onnx", "-o"),
    ("sweep", "missing.onnx", "--cache"),
    ("export", "missing", "-o"),
    ("vectors", "missing", "-o"),
    ("batch", "jobs.json", "-o"),
    ("batch", "jobs.json", "-o", "out", "--cache"),
    ("serve", "--port=0", "--data"),
]
BAD_FOLDERS = {
    "": "name is empty",
    "n" * 300: "File name too long",
    "new/" + "n" * 300: "File name too long",
    "deep/" * 810: "File name too long",
    "loop": "Too many levels of symbolic links",
    "loop/out": "Too many levels of symbolic links",
    "dangling": "is a link to nothing",
    "calib.npy": "is a file, not a folder",
    "calib.npy/out": "is a file, not a folder",
    "/proc/out": "cannot write in /proc",  # Not even root can.
}


@pytest.mark.parametrize("command", WRITERS, ids=" ".join)
def test_a_folder_that_cannot_be_written_is_refused_before_the_work(cli, folder, command):
    (folder / "jobs.json").write_text(json.dumps({"jobs": [{"model": "missing.onnx"}]}))
    (folder / "loop").symlink_to("loop")
    (folder / "dangling").symlink_to("nowhere")
    before = sorted(os.listdir(folder))
    for name, cause in BAD_FOLDERS.items():
        if not name and command[-1] != "-o":
            continue  # That means no cache, or a temporary folder.
        done = cli(*command, name)

        assert done.returncode == 2 and command[-1] in done.stderr and cause in done.stderr
        assert sorted(os.listdir(folder)) == before


def test_a_new_folder_may_lie_behind_a_link_and_in_other_new_ones(cli, folder):
    (folder / "link").symlink_to(".")
    assert cli("plan", STORED / "profile.json", "-o", "link/a/b/").returncode == 0
    assert (folder / "a/b/plan.json").exists()


@pytest.mark.parametrize(
    "command",
    [
        ("plan", STORED / "profile.json", "--json"),
        ("plan", STORED / "profile.json"),
        ("sweep", STORED / "profile.json", "--points=2", "--csv"),
        ("inspect", "model.onnx", "--json"),
        ("check", STORED, "--json"),
        ("targets", "--json"),
        ("targets", "onnx"),
        ("solve", PROBLEMS / "box.gp", "--json"),
        ("batch", "jobs.json", "--list"),
        ("batch", "jobs.json", "-o", "out", "--json"),
        ("--help",),
        ("--version",),
    ],
    ids=lambda command: f"{command[0]} {os.path.basename(command[-1])}",
)
def test_a_result_that_is_lost_on_a_full_disk_is_a_failure(folder, command):
    jobs = [{"name": "again", "model": str(STORED / "profile.json")}]
    (folder / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [BINARY, *command], cwd=folder, stdout=full, stderr=subprocess.PIPE, text=True
        )

    assert done.returncode == 1
    assert "cannot write to standard output: No space left on device" in done.stderr
