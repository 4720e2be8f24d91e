"""Ranges of files, and codings of bodies."""

import email
import gzip
import json
import socketserver
import threading

import httpx
import onnx
import pytest

import quantplan
from support import loads

PROBLEM = loads.SMALL_PROBLEM.encode()
# RFC 8878: the magic number, a frame of one segment with its size, and a last block that is raw.
IN_ZSTD = bytes([0x28, 0xB5, 0x2F, 0xFD, 0x20, len(PROBLEM), len(PROBLEM) << 3 | 1, 0, 0]) + PROBLEM


@pytest.fixture(scope="module")
def file(server, small):
    """A job's file: its path and its bytes."""
    path = server.post("/plan", **small).headers["Location"] + "/files/model.onnx"
    return path, server.http.get(path).content


@pytest.mark.parametrize(
    ("asked", "part"),
    [
        ("10-19", slice(10, 20)),
        ("100-", slice(100, None)),
        ("-7", slice(-7, None)),
        ("5-99999999", slice(5, None)),
        ("-99999999", slice(None)),
        ("0-0, 99999999-", slice(1)),
    ],
)
def test_a_range_of_a_file_is_answered_with_that_part(server, file, asked, part):
    path, whole = file

    response = server.http.get(path, headers={"Range": f"bytes={asked}"})

    places = range(len(whole))[part]
    assert (response.status_code, response.content) == (206, whole[part])
    assert response.headers["Content-Range"] == f"bytes {places[0]}-{places[-1]}/{len(whole)}"


def test_several_ranges_come_as_parts(server, file):
    path, whole = file

    response = server.http.get(path, headers={"Range": "bytes=0-3,100-109"})

    head = f"Content-Type: {response.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + response.content).get_payload()
    assert [part.get_payload(decode=True) for part in parts] == [whole[:4], whole[100:110]]


def test_a_range_past_the_end_is_refused_with_the_size(server, file):
    path, whole = file
    response = server.http.get(path, headers={"Range": f"bytes={len(whole)}-"})
    assert response.status_code == 416
    assert response.headers["Content-Range"] == f"bytes */{len(whole)}"


def test_a_range_holds_only_for_the_file_that_the_client_has_begun(server, file):
    path, whole = file
    tag = server.http.head(path).headers["ETag"]
    for condition, expected in ((tag, whole[10:]), ('"another"', whole)):
        headers = {"Range": "bytes=10-", "If-Range": condition}
        assert server.http.get(path, headers=headers).content == expected


@pytest.mark.parametrize("asked", ["bytes=10-19", "bytes=99999999-"])
def test_an_answer_that_is_no_file_ignores_a_range(server, asked):
    headers = {"Range": asked}
    assert server.http.get("/healthz", headers=headers).json()["status"] == "ok"
    assert server.http.post("/solve", content=PROBLEM, headers=headers).json()["cost"] > 0
    assert server.http.get("/jobs/none/files/x", headers=headers).json()["status"] == 404


@pytest.mark.parametrize("coding", ["gzip", "br", "zstd, gzip", "rot13"])
def test_a_coding_that_is_not_read_is_named(server, coding):
    headers = {"Content-Encoding": coding}
    response = server.http.post("/solve", content=gzip.compress(PROBLEM), headers=headers)
    assert (response.status_code, response.headers["Accept-Encoding"]) == (415, "zstd")
    assert f"'{coding}'" in response.json()["detail"]


def test_so_is_a_transfer_coding(server):
    request = b"POST /solve HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"
    with loads.crowd(server, request, 1) as (client,):
        status, problem = loads.answer_of(client)
    assert status == 501 and "'gzip, chunked'" in problem["detail"]


@pytest.mark.parametrize(("coding", "body"), [("identity", PROBLEM), ("Zstd", IN_ZSTD)])
def test_the_codings_that_are_read(server, coding, body):
    response = server.http.post("/solve", content=body, headers={"Content-Encoding": coding})
    assert response.json()["cost"] == pytest.approx(2)


@pytest.fixture
def flaky_url(server):
    """A proxy that drops each download of a model after 500 bytes, so only resuming can end it."""

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            method, path, _ = self.rfile.readline().decode().split()
            lines = iter(self.rfile.readline, b"\r\n")
            headers = dict(line.decode().strip().split(": ", 1) for line in lines)
            body = self.rfile.read(int(headers.get("Content-Length", 0)))
            if headers.pop("Transfer-Encoding", None):
                while size := int(self.rfile.readline(), 16):
                    body += self.rfile.read(size + 2)[:size]
                self.rfile.readline()
            for name in ("Expect", "Accept-Encoding"):
                headers.pop(name, None)
            answer = server.http.request(method, path, headers=headers, content=body)
            kept = httpx.Headers({**answer.headers, "connection": "close"})
            kept.pop("content-encoding", None)
            kept["content-length"] = str(len(answer.content))
            head = "".join(f"{name}: {value}\r\n" for name, value in kept.items())
            content = answer.content[:500] if path.endswith("model.onnx") else answer.content
            self.wfile.write(f"HTTP/1.1 {answer.status_code} OK\r\n{head}\r\n".encode() + content)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()


def test_both_clients_resume_a_download(flaky_url, cli, folder):
    job = {"model": "model.onnx", "calib": "calib.npy", "name": "net"}
    (folder / "jobs.json").write_text(json.dumps({"jobs": [job]}))

    assert cli("batch", "jobs.json", "-o", "batch", "--server", flaky_url).returncode == 0
    quantplan.plan(folder / "model.onnx", folder / "calib.npy", server=flaky_url).save(
        folder / "py"
    )

    model = (folder / "py/model.onnx").read_bytes()
    assert len(model) > 1000 and model == (folder / "batch/net/model.onnx").read_bytes()
    onnx.checker.check_model(model)
