"""Holds /openapi.json against what the server really answers."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import CHECKS, load_all_checks

from support.service import ASYNC, PROBLEMS

load_all_checks()
CONFORMANCE = CHECKS.get_by_names(
    [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_headers_conformance",
        "response_schema_conformance",
    ]
)


@pytest.fixture(scope="module")
def schema(server):
    loaded = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    loaded.validate()
    return loaded


def test_generated_requests_get_documented_answers(schema):
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) == 13
    for operation in operations:

        @given(operation.as_strategy())
        @settings(
            max_examples=8,
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        def call(case):
            case.call_and_validate(checks=CONFORMANCE)

        call()


def test_real_answers_are_as_documented(schema, server, small, profile, tiny):
    """Generated uploads are never models, so these are the answers that they do not reach."""
    done = server.submit(**small, max_kl="0.1")
    failed = server.submit(**small, max_weights="1")
    box, fence = ((PROBLEMS / name).read_bytes() for name in ("box.gp", "fence.gp"))
    gguf = {"model": (tiny / "tiny.gguf").read_bytes(), "calib": (tiny / "text.txt").read_bytes()}
    http = server.http
    answers = [
        ("/plan", 200, server.post("/plan", **small, max_weights=1700, pin="dense0=float")),
        ("/plan", 200, server.post("/plan", model=profile)),
        ("/plan", 200, server.post("/plan", **gguf, context=32, max_size="60%")),
        ("/plan", 202, server.post("/plan", ASYNC, model=profile)),
        ("/plan", 422, server.post("/plan", model=profile, max_ram="1")),
        ("/report", 200, server.post("/report", model=profile)),
        ("/sweep", 200, server.post("/sweep", model=profile)),
        ("/solve", 200, server.post("/solve", problem=box)),
        ("/solve", 200, server.post("/solve", problem=box, sweep="A_wall=100,200")),
        ("/solve", 422, server.post("/solve", problem=fence)),
        ("/jobs/{id}", 200, http.get(f"{done}?wait=60")),
        ("/jobs/{id}", 200, http.get(f"{failed}?wait=60")),
        ("/jobs", 200, http.get("/jobs")),
        ("/jobs/{id}/result", 200, http.get(f"{done}/result")),
        ("/jobs/{id}/result", 422, http.get(f"{failed}/result")),
        ("/jobs/{id}/files/{name}", 200, http.get(f"{done}/files/model.onnx")),
        ("/jobs/{id}/cancel", 200, http.post(f"{done}/cancel")),
        ("/jobs/{id}", 204, http.delete(done)),
    ]
    for path, status, response in answers:
        assert response.status_code == status, response.text
        response.request.read()
        case = schema[path][response.request.method].Case(
            path_parameters=dict.fromkeys(re.findall(r"{(\w+)}", path), "x")
        )
        case.validate_response(response, checks=CONFORMANCE)


def test_every_option_is_documented(server, profile):
    refusal = server.post("/plan", model=profile, unknown="1").json()["detail"]
    operation = server.http.get("/openapi.json").json()["paths"]["/plan"]["post"]

    documented = [p["name"] for p in operation["parameters"] if p["in"] == "query"]
    assert documented == refusal.split("choose from ")[1].split(", ")
