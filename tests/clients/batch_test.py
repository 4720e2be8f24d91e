import csv
import json
import shutil
import signal
import subprocess

import numpy as np
import onnx
import pytest

from support import networks
from support.service import (
    BINARY,
    ROOT,
    children_of,
    eventually,
    has_ended,
    read_folder,
    repeatable,
)

NET = {"name": "net", "model": "model.onnx", "calib": "calib.npy"}


@pytest.fixture
def batch(cli, folder):
    """Returns the exit code, and the summary's rows by name."""

    def run(jobs, *flags, **defaults):
        (folder / "jobs.json").write_text(json.dumps({"defaults": defaults, "jobs": jobs}))
        done = cli("batch", "jobs.json", "-o", "out", "--json", *flags)
        assert done.stdout == (folder / "out/summary.json").read_text(), done.stderr
        return done.returncode, {row["name"]: row for row in json.loads(done.stdout)["jobs"]}

    return run


def test_the_summary_has_each_files_size_and_time(batch, folder):
    code, rows = batch([NET], max_size=["4kB", "1kB"], max_latency="1s")

    assert (code, rows["net-1kB"]["status"]) == (3, "infeasible")
    assert rows["net-4kB"]["file_bytes"] == (folder / "out/net-4kB/model.onnx").stat().st_size
    assert 0 < rows["net-4kB"]["latency_ms"] < 1000


def test_ten_budgets_measure_once(batch):
    budgets = list(range(550, 1050, 50))

    code, rows = batch([NET], "--parallel=3", max_weights=budgets)

    assert code == 0
    assert sorted(row["measurement"] for row in rows.values()) == ["cached"] * 9 + ["fresh"]
    assert all(rows[f"net-{budget}"]["weight_bytes"] <= budget for budget in budgets)


def test_lists_multiply_but_for_widths_and_pins(cli, folder):
    defaults = {"target": ["onnx", "generic"], "max-weights": ["60%", "80%"], "pin": ["a=8", "b=4"]}
    jobs = [{**NET, "weight_bits": [4, 8]}, {"model": "sub/b.onnx", "target": None, "pin": None}]
    (folder / "jobs.json").write_text(json.dumps({"defaults": defaults, "jobs": jobs}))

    listed = json.loads(cli("batch", "jobs.json", "--list").stdout)["jobs"]

    assert [job["name"] for job in listed] == [
        *(f"net-{target}-{size}" for target in ("onnx", "generic") for size in ("60pct", "80pct")),
        *("b-60pct", "b-80pct"),
    ]
    assert (listed[0]["weight_bits"], listed[0]["pin"]) == ("4,8", ["a=8", "b=4"])
    assert listed[5] == {"name": "b-80pct", "model": f"{folder}/sub/b.onnx", "max_weights": "80%"}


def test_the_example_names_files_that_exist(cli):
    listed = json.loads(cli("batch", ROOT / "examples/batch.json", "--list").stdout)["jobs"]
    assert len(listed) == 6
    assert all((ROOT / listed[0][part]).is_file() for part in ("model", "calib", "eval", "labels"))


def test_a_failure_spares_the_rest_and_sets_the_exit_code(batch, folder):
    tight = {**NET, "name": '=tight,"one"', "max_weights": 10}
    broken = [{**NET, "name": "lost", "model": "no.onnx"}, {**NET, "name": "typo", "max_rom": 1}]

    assert batch([tight, NET])[0] == 3
    code, rows = batch([tight, *broken, NET])

    assert code == 2
    assert [row["status"] for row in rows.values()] == ["infeasible", *["bad_input"] * 2, "ok"]
    assert "No such file" in rows["lost"]["message"] and "max_rom" in rows["typo"]["message"]
    assert [path.parent.name for path in folder.glob("out/*/model.onnx")] == ["net"]
    with (folder / "out/summary.csv").open() as file:
        table = list(csv.DictReader(file))
    assert table[0]["name"] == "'" + tight["name"]
    assert int(table[3]["flash_bytes"]) == rows["net"]["flash_bytes"]


def test_a_rerun_skips_only_what_is_done_and_unchanged(batch, folder):
    shutil.copy(folder / "calib.npy", folder / "own.npy")
    jobs = {name: {**NET, "name": name} for name in ("same", "option", "data", "damaged")}
    jobs["data"]["calib"] = "own.npy"
    first = batch(list(jobs.values()))[1]
    jobs["option"]["max_weights"] = "70%"
    np.save(folder / "own.npy", networks.samples(seed=1))
    (folder / "out/damaged/model.onnx").write_bytes(b"")

    code, rows = batch(list(jobs.values()))

    assert (code, [name for name in rows if rows[name]["skipped"]]) == (0, ["same"])
    assert rows["same"]["kl"] == first["same"]["kl"] > 0
    assert (folder / "out/damaged/model.onnx").stat().st_size > 0
    assert not batch([jobs["same"]], "--force")[1]["same"]["skipped"]


def test_a_rerun_notices_new_weights_in_an_external_file(batch, folder):
    external = {"save_as_external_data": True, "location": "tensors", "size_threshold": 0}
    onnx.save(networks.small(), folder / "model.onnx", **external)
    assert batch([NET])[0] == 0
    assert batch([NET])[1]["net"]["skipped"]

    (np.fromfile(folder / "tensors", np.float32) * 2).tofile(folder / "tensors")

    assert not batch([NET])[1]["net"]["skipped"]


def test_a_job_does_not_overwrite_its_own_model(batch, folder, small):
    (folder / "out/net").mkdir(parents=True)
    shutil.copy(folder / "model.onnx", folder / "out/net")

    assert batch([{**NET, "model": "out/net/model.onnx"}])[0] == 2
    assert (folder / "out/net/model.onnx").read_bytes() == small["model"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"jobs": [\n{"model": "m"},]}', "line 2"),
        ('{"jobs": [{"model": "m", "name": "../up"}]}', "job 1: '../up' cannot be"),
        ('{"jobs": [{"model": "a/m.onnx"}, {"model": "b/m.onnx"}]}', "also called 'm'"),
        ('{"jobs": [{"model": "m", "seed": 1, "seed": 2}]}', '"seed" is given twice'),
        ('{"default": {}, "jobs": [{"model": "m"}]}', "no key 'default'"),
        ('{"format": 2, "jobs": [{"model": "m"}]}', "format 2"),
        ('{"jobs": [{"name": "a"}]}', 'no "model"'),
        (json.dumps({"jobs": [{**NET, "seed": [0] * 200, "max_ram": [0] * 200}]}), "10000 jobs"),
    ],
    ids=range(8),
)
def test_a_fault_in_the_file_is_named_and_nothing_runs(cli, folder, text, cause):
    (folder / "jobs.json").write_text(text)

    done = cli("batch", "jobs.json", "-o", "out")

    assert done.returncode == 2 and cause in done.stderr
    assert not (folder / "out").exists()


def test_a_server_gives_the_same_files_however_short_its_queue(batch, serve, cli, folder):
    server = serve("--workers=1", "--queue=0", token="open-sesame")
    jobs = [{**NET, "threads": 1}, {**NET, "name": "tight", "max_weights": 10}]
    batch(jobs)
    (folder / "out").rename(folder / "local")
    assert "token" in cli("batch", "jobs.json", "-o", "out", "--server", server.url).stderr

    code, rows = batch(jobs, "--server", server.url, "--token", server.token, "--parallel=2")

    assert (code, rows["tight"]["status"]) == (3, "infeasible")
    remote, local = (repeatable(read_folder(folder / name / "net")) for name in ("out", "local"))
    assert remote == local
    assert server.http.get("/jobs").json() == {"jobs": []}
    server.kill()
    assert "cannot reach" in cli("batch", "jobs.json", "-o", "out", "--server", server.url).stderr


def test_folders_and_target_files_reach_a_server_as_they_do_a_worker(batch, server, folder):
    for i, sample in enumerate(networks.samples(16)):
        (folder / f"samples/class {i % 2}").mkdir(parents=True, exist_ok=True)
        np.save(folder / f"samples/class {i % 2}/{i}.npy", sample)
    (folder / "chip.json").write_text(server.own_target())
    jobs = [{**NET, "calib": "samples", "target": "chip.json", "threads": 1}]
    assert batch(jobs)[1]["net"]["target"] == "own"
    local = (folder / "out/net/model.onnx").read_bytes()

    assert batch(jobs, "--force", "--server", server.url)[0] == 0

    assert (folder / "out/net/model.onnx").read_bytes() == local


def test_ctrl_c_keeps_the_finished_jobs_and_nothing_of_the_others(folder):
    (folder / "slow.onnx").write_bytes(networks.laborious())
    (folder / "jobs.json").write_text(json.dumps({"jobs": [NET, {"model": "slow.onnx"}]}))
    command = [BINARY, "batch", "jobs.json", "-o", "out", "--parallel=1"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        eventually((folder / "out/net/.receipt").exists)
        (worker,) = eventually(lambda: children_of(process.pid))

        process.send_signal(signal.SIGINT)

        assert process.wait(20) == -signal.SIGINT and has_ended(worker)
        assert b"1 of 2 jobs are done" in process.stdout.read()
    left = {path.name for path in (folder / "out").iterdir()}
    assert left == {".cache", "net", "summary.csv", "summary.json"}
