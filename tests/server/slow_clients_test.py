"""No client may keep others out, or hold up a shutdown. The benchmark `service` has the times."""

import os
import signal
import time

import pytest

from support import loads, networks
from support.loads import CROWD, answer_of, answered, crowd, head, trickling
from support.service import children_of, eventually

UNFINISHED = {
    "request line": b"GET /heal",
    "headers": b"GET /healthz HTTP/1.1\r\nX-Note: ",
    "body": head("POST", "/plan", 1_000_000),
}


def assert_serves_others(server):
    assert server.http.get("/healthz", headers={"Connection": "close"}).status_code == 200
    solution = server.http.post("/solve", content=loads.SMALL_PROBLEM, timeout=20)
    assert solution.json()["cost"] == pytest.approx(2)


def threads_of(server):
    return len(os.listdir(f"/proc/{server.process.pid}/task"))


def endless_job(server):
    path = server.submit(model=networks.laborious(), threads="1")
    worker = server.worker_of(path)
    os.kill(worker, signal.SIGSTOP)
    return path, worker


def test_waits_past_the_limit_are_refused_and_the_rest_end_when_their_callers_go(serve):
    server = serve()
    path, _ = endless_job(server)
    at_rest = threads_of(server)

    with crowd(server, head("GET", f"{path}?wait=60")) as clients:
        eventually(lambda: len(answered(clients)) >= CROWD - 350)
        assert {answer_of(client)[0] for client in answered(clients)} == {503}
        assert_serves_others(server)

    eventually(lambda: threads_of(server) <= at_rest + 1, seconds=20)
    assert server.job(path, wait=0.1)["state"] == "running"
    server.http.post(f"{path}/cancel")


@pytest.mark.parametrize("part", UNFINISHED)
def test_slow_clients_past_the_limit_get_503_and_make_room(serve, part):
    server = serve()

    with crowd(server, UNFINISHED[part]) as clients, trickling(clients):
        eventually(lambda: len(answered(clients)) >= CROWD - 400, seconds=20)

        assert_serves_others(server)
        for status, problem in map(answer_of, answered(clients)):
            assert status == 503 and "400 connections" in problem["detail"]


@pytest.mark.parametrize("part", UNFINISHED)
def test_a_request_that_trickles_has_a_deadline(serve, part):
    server = serve("--client-seconds=1")

    with crowd(server, UNFINISHED[part], 1) as clients, trickling(clients):
        status, problem = answer_of(clients[0])

    assert status == 408 and "--client-seconds" in problem["detail"]
    assert not list(server.data.glob("scratch/*"))


def test_a_slow_link_that_keeps_up_has_no_deadline(serve):
    def slowly():
        for _ in range(25):
            yield b"#" * 999 + b"\n"
            time.sleep(0.1)
        yield loads.SMALL_PROBLEM.encode()

    assert serve("--client-seconds=2").http.post("/solve", content=slowly()).status_code == 200


def large_file(server, small):
    """The path of a file that no socket's buffer holds."""
    path = server.post("/plan", **small).headers["Location"]
    os.truncate(server.data / path[1:] / "out/model.onnx", 200 << 20)
    return f"{path}/files/model.onnx"


def test_a_download_that_is_not_read_has_a_deadline(serve, small):
    server = serve("--client-seconds=1")
    at_rest = threads_of(server)

    with crowd(server, head("GET", large_file(server, small)), 1) as clients:
        eventually(lambda: answered(clients))
        eventually(lambda: threads_of(server) <= at_rest, seconds=20)


def test_long_sweeps_leave_the_quick_lane_free_and_end_when_their_callers_go(serve):
    server = serve("--workers=1", "--queue=2")

    # Three run and two wait, so a sixth finds the queue full.
    with crowd(server, loads.long_sweep(), 6) as clients:
        (refused,) = eventually(lambda: answered(clients))
        assert answer_of(refused)[0] == 503
        eventually(lambda: len(workers_with_low_priority(server)) == 3)
        assert_serves_others(server)

    eventually(lambda: not workers_with_low_priority(server), seconds=20)


def workers_with_low_priority(server):
    def is_low(pid):
        try:
            return os.getpriority(os.PRIO_PROCESS, pid) > os.getpriority(os.PRIO_PROCESS, 0)
        except ProcessLookupError:
            return False

    return list(filter(is_low, children_of(server.process.pid)))


def test_a_long_task_that_had_to_queue_is_answered(serve):
    server = serve("--workers=1")
    query = f"/solve?{loads.LONG_QUERY}&max_seconds=2"
    request = head("POST", query, len(loads.LONG_PROBLEM)) + loads.LONG_PROBLEM.encode()

    with crowd(server, request, 4) as clients:
        assert [answer_of(client)[0] for client in clients] == [200] * 4


def test_no_client_outlasts_the_drain(serve, small):
    server = serve("--drain-seconds=0.2", "--client-seconds=600", "--workers=1")
    download = head("GET", large_file(server, small))
    path, _ = endless_job(server)
    with (
        crowd(server, UNFINISHED["body"], 1) as stalled,
        crowd(server, UNFINISHED["headers"], 1) as tricklers,
        trickling(tricklers),
        crowd(server, loads.long_sweep(), 1) as solvers,
        crowd(server, head("GET", f"{path}?wait=60"), 1),
        crowd(server, download, 1) as readers,
    ):
        eventually(lambda: answered(readers))

        server.process.terminate()

        assert server.process.wait(20) == 0
        for status, problem in map(answer_of, stalled + tricklers + solvers):
            assert status == 503 and "shutting down" in problem["detail"]


def test_a_download_under_way_is_finished_before_a_shutdown(serve, small):
    server = serve()
    with server.http.stream("GET", large_file(server, small)) as response:
        server.process.terminate()
        eventually(lambda: server.http.get("/healthz").status_code == 503)
        time.sleep(1.5)  # Longer than a connection that is cut off may still write.

        assert sum(map(len, response.iter_raw())) == 200 << 20
    assert server.process.wait(20) == 0
