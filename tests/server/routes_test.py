import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import networks
from support.service import PROBLEMS, eventually, read_folder, repeatable


def test_a_plan_and_its_files_are_those_of_the_command_line(serve, small, cli, folder):
    server = serve()
    response = server.post("/plan", **small, threads="1", pin=["dense*=8", "dense1=4"])
    flags = ["--threads=1", "--pin=dense*=8", "--pin=dense1=4", "-o", "out"]
    assert cli("plan", "model.onnx", "--calib=calib.npy", *flags).returncode == 0

    served = server.files(server.job(response.headers["Location"]))
    assert response.content == served["plan.json"]
    assert repeatable(served) == repeatable(read_folder(folder / "out"))


def test_a_profile_can_be_the_body_with_options_in_the_query(server, profile):
    plan = server.http.post("/plan?pin=dense*%3D8&pin=dense1%3D3", content=profile).json()

    weights = {t["name"]: t["bits"] for t in plan["tensors"] if t["kind"] == "weight"}
    assert weights == {f"dense{i}.weight": 3 if i == 1 else 8 for i in range(4)}
    assert plan["accuracy"]["measured"] is None


def test_new_limits_reuse_the_measurement_and_new_data_does_not(serve, small):
    server = serve()
    other = {**small, "calib": networks.npy(networks.samples(seed=1))}

    plans = [
        server.post("/plan", **parts, max_weights=limit).json()
        for parts, limit in ((small, "90%"), (small, "70%"), (other, "70%"))
    ]

    assert [plan["measurement"] for plan in plans] == ["fresh", "cached", "fresh"]
    assert plans[1]["totals"]["weight_bytes"] < plans[0]["totals"]["weight_bytes"]


def test_the_cache_keeps_within_its_size(serve, small):
    server = serve("--max-cache=1")
    assert [server.post("/plan", **small).json()["measurement"] for _ in "ab"] == ["fresh"] * 2


def test_a_sweep_falls_as_the_size_grows(server, small):
    sweep = server.post("/sweep", **small, target="generic", over="flash", points="5").json()

    errors = [point["predicted"]["error"] for point in sweep["points"]]
    assert (sweep["over"], len(errors)) == ("flash", 5)
    assert errors == sorted(errors, reverse=True)


def test_solve_answers_as_the_command_does(server, cli):
    solved = server.http.post("/solve", content=(PROBLEMS / "box.gp").read_bytes())
    refused = server.post("/solve", problem=(PROBLEMS / "fence.gp").read_bytes())

    printed = json.loads(cli("solve", PROBLEMS / "box.gp", "--json").stdout)
    assert solved.json()["variables"] == pytest.approx(printed["variables"])
    assert (refused.status_code, refused.json()["solver_status"]) == (422, "infeasible")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": networks.small().SerializeToString()[:999]}, "truncated"),
        ({"model": b'{"format": 1, "structure": 3}'}, "profile is damaged"),
        ({"calib": b"1,2,3"}, "the part 'calib'"),
        ({"max_ram": "lots"}, "'lots'"),
        ({"cache": "/tmp"}, "no option 'cache'"),
        ({"callib": bytes(100_000)}, "none of the files"),
    ],
)
def test_bad_input_gets_a_problem_that_names_the_cause(server, small, change, cause):
    response = server.post("/plan", **{**small, **change})

    assert response.status_code == 400
    assert response.headers["Content-Type"] == "application/problem+json"
    assert cause in response.json()["detail"]


def test_other_refusals(server, small):
    infeasible = server.post("/plan", **small, max_weights="10")
    twice = server.http.post("/plan", files=[("model", small["model"])] * 2)
    wrong_method = server.http.get("/plan")

    assert (infeasible.status_code, infeasible.json()["conflicts"][0]["nearest"]) == (422, 256)
    assert "sent twice" in twice.json()["detail"]
    assert "no model" in server.post("/plan", calib=small["calib"]).json()["detail"]
    assert (wrong_method.status_code, wrong_method.headers["Allow"]) == (405, "POST")
    assert server.http.get("/nowhere").status_code == 404


def test_every_listed_target_can_be_asked_for(server, small):
    names = [target["name"] for target in server.http.get("/targets").json()["targets"]]

    assert {"onnx", "generic"} <= set(names)
    assert all(server.submit(**small, target=name) for name in names)


def test_each_request_is_counted_and_logged_in_one_line(serve, small):
    server = serve()
    server.post("/plan", **small)
    server.http.get("/jobs/a%0Ab")
    text = server.http.get("/metrics").text

    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert values["quantplan_requests_total", "POST /plan", "200"] == 1
    assert values["quantplan_requests_total", "GET /jobs/{id}", "404"] == 1
    assert values["quantplan_jobs_ended_total", "done"] == 1
    assert values["process_resident_memory_bytes",] > 1e6
    eventually(lambda: "/metrics" in server.log.read_text())
    lines = server.log.read_text().splitlines()[1:]
    assert [re.fullmatch(r"\S+Z 127.0.0.1 (.*) [\d.]+ms.*", line)[1] for line in lines] == [
        "POST /plan 200",
        "GET /jobs/a?b 404",
        "GET /metrics 200",
    ]
