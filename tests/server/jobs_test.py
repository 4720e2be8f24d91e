import contextlib
import os
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest

from support import networks
from support.service import ASYNC, children_of, eventually, has_ended

LABORIOUS = {"model": networks.laborious(), "threads": "1"}


def test_a_job_can_be_watched_fetched_and_deleted(server, small):
    accepted = server.post("/plan", ASYNC, **small, max_weights="75%")
    path = accepted.headers["Location"]
    assert (accepted.status_code, accepted.json()["url"]) == (202, path)

    job = server.job(path, wait=60)

    assert job["state"] == "done"
    assert job["created"] <= job["started"] <= job["finished"] < job["expires"]
    assert {"model.onnx", "profile.json", "report.html"} <= job["files"].keys()
    assert server.http.get(f"{path}/result").json()["totals"]["weight_bytes"] <= 768
    assert server.http.get("/jobs").json()["jobs"][0] == job
    assert server.http.delete(path).status_code == 204
    assert server.http.get(job["files"]["model.onnx"]).status_code == 404
    assert not (server.data / "jobs" / job["id"]).exists()


def test_a_failed_job_gives_what_the_plain_call_does(server, small):
    path = server.submit(**small, max_weights="10")

    job = server.job(path, wait=60)

    assert (job["state"], job["files"]) == ("failed", {})
    assert job["error"] == server.post("/plan", **small, max_weights="10").json()
    assert server.http.get(f"{path}/result").status_code == 422


def test_a_full_queue_refuses_until_a_job_is_cancelled(serve, small, profile):
    server = serve("--workers=1", "--queue=1")
    running, queued = server.submit(**LABORIOUS), server.submit(**small)
    worker = server.worker_of(running)

    refused = server.post("/plan", ASYNC, **small)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
    assert server.post("/plan", **small).status_code == 503
    assert server.post("/plan", model=profile).status_code == 200
    assert server.http.get(f"{running}/files/plan.json").status_code == 409

    assert server.http.post(f"{queued}/cancel").json()["state"] == "cancelled"
    assert server.http.post(f"{running}/cancel").json()["state"] == "cancelled"
    assert has_ended(worker)
    assert server.post("/plan", **small).status_code == 200


def test_a_caller_who_leaves_takes_the_job_along(serve):
    server = serve()
    with pytest.raises(httpx.ReadTimeout):
        server.http.post("/plan?threads=1", content=LABORIOUS["model"], timeout=0.5)

    eventually(lambda: 'state="cancelled"} 1' in server.http.get("/metrics").text)
    assert not children_of(server.process.pid)
    assert not list((server.data / "jobs").iterdir())


def test_a_crash_fails_its_job_alone(serve, small):
    server = serve("--workers=1")
    doomed, spared = server.submit(**LABORIOUS), server.submit(**small)

    os.kill(server.worker_of(doomed), signal.SIGSEGV)

    error = server.job(doomed, wait=60)["error"]
    assert error["cause"] == "crash" and "Segmentation fault" in error["detail"]
    assert server.job(spared, wait=60)["state"] == "done"


def test_a_worker_that_died_while_idle_is_replaced(serve, profile):
    server = serve()
    server.post("/plan", model=profile)
    (worker,) = children_of(server.process.pid)
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: has_ended(worker) and len(os.listdir(f"/proc/{worker}/task")) == 1)

    assert server.post("/plan", model=profile).status_code == 200


@pytest.mark.parametrize(
    ("flag", "cause"), [("--job-seconds=0.3", "time_limit"), ("--job-memory=90MiB", "memory_limit")]
)
def test_a_job_past_a_limit_is_stopped(serve, flag, cause):
    server = serve(flag)

    response = server.post("/plan", **LABORIOUS)

    assert (response.status_code, response.json()["cause"]) == (422, cause)
    assert not children_of(server.process.pid)


def test_a_kill_loses_no_job_and_leaves_no_litter(serve, small):
    server = serve("--workers=1")
    done = server.job(server.submit(**small), wait=60)
    model = server.http.get(done["files"]["model.onnx"]).content
    running, queued = server.submit(**LABORIOUS), server.submit(**small, pin=["*=8", "dense2=4"])
    worker = server.worker_of(running)

    server.kill()
    eventually(lambda: has_ended(worker))
    # As if the kill had come between a rename and the row that speaks of it.
    for litter in (server.data / running[1:] / "out", server.data / "jobs/unrecorded"):
        litter.mkdir()
        (litter / "model.onnx").write_bytes(b"half")
    server.start()

    assert server.http.get(done["files"]["model.onnx"]).content == model
    server.worker_of(running)
    assert server.http.post(f"{running}/cancel").json()["files"] == {}
    assert server.job(queued, wait=60)["state"] == "done"
    assert server.http.get(f"{queued}/result").json()["totals"]["weight_bytes"] == 896
    assert all(path.read_bytes() != b"half" for path in server.data.rglob("model.onnx"))
    assert not list(server.data.glob("jobs/*/in")) + list(server.data.glob("scratch/*"))


def test_sigterm_lets_the_work_under_way_finish(serve, small):
    server = serve("--workers=1")
    running = server.submit(**LABORIOUS)
    server.worker_of(running)
    queued = server.submit(**small)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(server.post, "/plan", **small)
        eventually(lambda: 'jobs{state="queued"} 2' in server.http.get("/metrics").text)

        server.process.terminate()

        eventually(lambda: server.http.get("/healthz").status_code == 503)
        assert server.post("/plan", ASYNC, **small).status_code == 503
        assert server.job(running)["state"] == "running"
        server.http.post(f"{running}/cancel")
        assert waiting.result().status_code == 200
    assert server.process.wait(60) == 0
    stopped = datetime.now().timestamp()
    server.start()
    job = server.job(queued, wait=60)
    assert job["state"] == "done" and datetime.fromisoformat(job["started"]).timestamp() > stopped


def test_a_job_that_outlasts_the_drain_runs_at_the_next_start(serve):
    server = serve("--drain-seconds=0.1")
    path = server.submit(**LABORIOUS)
    worker = server.worker_of(path)

    server.process.terminate()

    assert server.process.wait(60) == 0 and has_ended(worker)
    server.start()
    assert server.worker_of(path) != worker


def test_ended_jobs_expire(serve, small):
    server = serve("--keep-hours=0.0001")
    path = server.post("/plan", **small).headers["Location"]

    eventually(lambda: server.http.get(path).status_code == 404)

    assert not list((server.data / "jobs").iterdir())


def test_a_data_folder_that_is_not_ours_to_use_is_refused(serve, cli, folder):
    server = serve()
    assert "in use" in cli("serve", "--port=0", "--data", server.data).stderr
    assert "the port is taken" in cli("serve", "--port", server.port).stderr
    server.kill()
    with contextlib.closing(sqlite3.connect(server.data / "jobs.db")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "has format 99" in cli("serve", "--port=0", "--data", server.data).stderr

    (folder / "mine/jobs/thesis").mkdir(parents=True)
    assert cli("serve", "--port=0", "--data", "mine").returncode == 2
    assert (folder / "mine/jobs/thesis").exists()


def test_a_full_disk_gives_a_clear_error_and_passes(serve, small, tmp_path):
    private = ("unshare", "--map-root-user", "--mount")
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    data = tmp_path / "server0/data"
    data.mkdir(parents=True)
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    server = serve("--workers=1", wrapper=(*private, "sh", "-c", mount, str(data)))
    blocker = server.submit(**LABORIOUS)
    queued = server.submit(**small)
    server.worker_of(blocker)
    filler = f"/proc/{server.process.pid}/root{data}/filler"
    with contextlib.suppress(OSError), open(filler, "wb") as file:
        file.write(bytes(1 << 20))

    refused = server.post("/plan", ASYNC, **small)
    assert (refused.status_code, refused.json()["cause"]) == (507, "disk_full")
    server.http.post(f"{blocker}/cancel")
    job = server.job(queued, wait=60)
    assert (job["error"]["cause"], job["files"]) == ("disk_full", {})

    os.remove(filler)
    assert server.job(server.submit(**small), wait=60)["state"] == "done"


def test_an_end_that_cannot_be_recorded_is_still_final_after_a_restart(serve, small):
    server = serve("--workers=1")
    blocker = server.submit(**LABORIOUS)
    queued = server.submit(**small)
    server.worker_of(blocker)
    with contextlib.closing(sqlite3.connect(server.data / "jobs.db")) as database:
        refuse = "BEFORE INSERT ON jobs BEGIN SELECT RAISE(ABORT, 'no room'); END"
        database.execute(f"CREATE TRIGGER refuse {refuse}")
        server.http.post(f"{blocker}/cancel")
        assert [server.job(path, wait=60)["state"] for path in (blocker, queued)] == ["failed"] * 2

        for change in ("SELECT 1", "DROP TRIGGER refuse", "SELECT 1"):
            server.kill()
            database.execute(change)
            server.start()

            for job in map(server.job, (blocker, queued)):
                assert (job["state"], job["files"]) == ("failed", {})
