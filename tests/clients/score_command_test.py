"""--score on the command line, in a batch and on a server."""

import json

import pytest

from support.language import QUICK

SMALL = ("model.onnx", "--calib=calib.npy", "--effort=fast")

# Its score is a file's size, which a test can check. It logs each one.
SIZE_OF_FILE = """sh -c 'wc -c < "$1" | tee -a sizes' sh"""


@pytest.mark.parametrize(
    ("model", "written"),
    [(SMALL, "model.onnx"), (("tiny.gguf", "--calib=text.txt", *QUICK), "model.gguf")],
    ids=["onnx", "gguf"],
)
def test_the_command_scores_the_float_file_and_then_the_one_that_is_written(
    cli, language, model, written
):
    smallest = json.loads(cli("plan", *model, "--minimize=size", "--json").stdout)
    limit = smallest["totals"]["file_bytes"] + 200

    done = cli(
        "plan", *model, "--score", SIZE_OF_FILE, f"--min-score={limit}", "-o", "out", "--json"
    )

    score = json.loads(done.stdout)["accuracy"]["score"]
    sizes = [int(size) for size in (language / "sizes").read_text().split()]
    assert score["float"] == sizes[0] == (language / model[0]).stat().st_size
    assert score["value"] == (language / "out" / written).stat().st_size >= limit
    assert score["runs"] == len(sizes) <= 10


def test_a_command_that_fails_ends_the_run_with_its_output(cli, folder):
    command = "echo loading; echo 'no data' >&2; false"

    done = cli("plan", *SMALL, "--score", command, "--min-score=1", "-o", "out")

    assert done.returncode == 2
    assert done.stderr.endswith("It printed:\nloading\nno data\n")
    assert not (folder / "out").exists()


def test_a_local_batch_runs_the_command(cli, folder):
    job = {"model": "model.onnx", "calib": "calib.npy", "score": SIZE_OF_FILE, "min_score": 1}
    (folder / "jobs.json").write_text(json.dumps({"jobs": [job]}))

    assert cli("batch", "jobs.json", "-o", "out").returncode == 0
    assert json.loads((folder / "out/model/plan.json").read_text())["limits"]["min_score"] == 1


@pytest.mark.parametrize("route", ["/plan", "/report", "/sweep"])
def test_a_server_runs_no_command(server, small, tmp_path, route):
    command = f"touch {tmp_path / 'ran'}; echo 1; true"

    as_part = server.post(route, **small, score=command, min_score="0")
    in_query = server.http.post(route, params={"score": command}, content=small["model"])

    assert (as_part.status_code, in_query.status_code) == (400, 400)
    assert "never runs a command" in as_part.json()["detail"]
    assert not (tmp_path / "ran").exists()
