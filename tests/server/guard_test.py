import io
import socket
import zipfile

import onnx
import pytest

from support import networks


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_sites_are_refused(server, profile, headers, status):
    assert server.post("/plan", headers, model=profile).status_code == status


def test_a_proxys_name_can_be_allowed(serve):
    server = serve("--allow-host=Plans.example")
    headers = {"Host": "plans.example", "Origin": "https://plans.example"}
    assert server.http.get("/targets", headers=headers).status_code == 200


def test_other_addresses_need_a_token(cli):
    refused = cli("serve", "--host=0.0.0.0", "--port=0")
    assert refused.returncode == 2 and "QUANTPLAN_TOKEN" in refused.stderr


def test_the_token_guards_all_but_the_page_and_the_health_check(serve, small):
    server = serve(token="open-sesame")
    job = server.post("/plan", **small).headers["Location"]
    del server.http.headers["Authorization"]

    for path in (job, f"{job}/files/model.onnx", "/jobs", "/metrics"):
        assert server.http.get(path).headers["WWW-Authenticate"] == "Bearer"
    for wrong in ("Bearer open-sesamE", "Bearer open", "open-sesame"):
        assert server.post("/plan", {"Authorization": wrong}, **small).status_code == 401
    assert [server.http.get(path).status_code for path in ("/", "/healthz")] == [200, 200]


def test_an_upload_past_the_limit_is_refused_before_it_is_sent(serve):
    server = serve("--max-upload=1MiB")
    for expect in ("", "Expect: 100-continue\r\n"):
        with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
            head = f"POST /plan HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2000000\r\n{expect}"
            connection.sendall(f"{head}\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 413"

    unannounced = server.http.post("/plan", content=(bytes(1 << 16) for _ in range(17)))
    assert unannounced.status_code == 413 and "1048576 bytes" in unannounced.json()["detail"]
    assert not list(server.data.glob("scratch/*"))


def test_a_large_upload_goes_to_disk_and_not_to_memory(serve):
    server = serve()

    response = server.http.post("/plan?max_ram=x", content=(bytes(1 << 20) for _ in range(200)))

    assert "'x'" in response.json()["detail"]
    with open(f"/proc/{server.process.pid}/status") as status:
        peak_kib = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak_kib < 120_000


def test_a_model_cannot_name_a_file_on_the_server(server, small, tmp_path):
    model = networks.small()
    weight = model.graph.initializer[0]
    (tmp_path / "secret").write_bytes(weight.raw_data)
    # The part 'calib' lies beside the model, where external data would be looked for.
    for location in (str(tmp_path / "secret"), "../../../jobs.db", "calib"):
        weight.raw_data = (tmp_path / "secret").read_bytes()
        onnx.external_data_helper.set_external_data(weight, location, 0, len(weight.raw_data))
        weight.ClearField("raw_data")

        response = server.post("/plan", model=model.SerializeToString(), calib=small["calib"])

        assert response.status_code == 400 and "external" in response.json()["detail"]


def test_nor_can_a_target_an_archive_or_a_name(server, small, tmp_path):
    (tmp_path / "target.json").write_text(server.own_target())
    (tmp_path / "x.npy").write_bytes(small["calib"])
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as entries:
        entries.writestr(f"../../../../../..{tmp_path}/x.npy", b"")
    escape = f"calib/../../../../../../../..{tmp_path}/written"
    job = server.post("/plan", **small).headers["Location"]

    for change in (
        {"target": str(tmp_path / "target.json")},
        {"target_file": str(tmp_path / "target.json")},
        {"calib": archive.getvalue()},
        {"calib": str(tmp_path / "x.npy")},
        {escape: b"text"},
    ):
        assert server.post("/plan", **{"model": small["model"], **change}).status_code == 400
    assert not (tmp_path / "written").exists()
    assert server.http.get(f"{job}/files/..%2F..%2F..%2Fjobs.db").status_code == 404
    assert server.http.delete("/jobs/%2E%2E").status_code == 404
