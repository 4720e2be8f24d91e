import html.parser
import json
import os
import signal
import sys

import distributed
import numpy as np
import onnx
import pytest

import quantplan
from quantplan.inputs import option_fields
from quantplan.progress import ProgressReader
from support import networks
from support.service import BINARY, PROBLEMS, ROOT, children_of, eventually


@pytest.fixture(params=["binary", "server"])
def where(request, server):
    return {"binary": BINARY} if request.param == "binary" else {"server": server.url}


def test_plan_takes_arrays_and_gives_a_model_and_a_profile(where, tmp_path):
    model, calib = networks.small(), networks.samples()
    options = {"target": "generic", "weight_bits": [3, 5], "max_weights": "50%", "seed": None}
    data = {"eval": {"x": calib[:8]}, "labels": [0] * 8}

    plan = quantplan.plan(model, calib=calib, **data, pin={"dense0": 5}, **options, **where)

    bits = [tensor["bits"] for tensor in plan["tensors"] if tensor["kind"] == "weight"]
    assert bits[0] == 5 and sorted(bits) == [3, 3, 5, 5]
    assert plan["accuracy"]["measured"]["samples"] == 8
    onnx.checker.check_model(plan.model)
    plan.save(tmp_path / "out")
    assert json.loads((tmp_path / "out/plan.json").read_text()) == plan
    assert quantplan.plan(plan.profile, max_weights=400, **where)["totals"]["weight_bytes"] == 384


def test_save_replaces_an_earlier_result_and_never_a_float_model(small, folder):
    quantplan.plan(**small, max_weights="60%", binary=BINARY).save(folder / "out")
    plan = quantplan.plan(**small, binary=BINARY)
    source = (folder / "model.onnx").read_bytes()

    plan.save(folder / "out")
    with pytest.raises(quantplan.InputError, match="model.onnx"):
        plan.save(folder)

    assert (folder / "out/model.onnx").read_bytes() == plan.model
    assert (folder / "model.onnx").read_bytes() == source


def test_plan_takes_a_folder_and_a_target_file(where, server, small, tmp_path):
    (tmp_path / "samples").mkdir()
    for i, sample in enumerate(networks.samples(12)):
        np.save(tmp_path / f"samples/{i}.npy", sample)
    (tmp_path / "chip.json").write_text(server.own_target())

    plan = quantplan.plan(
        **small, eval=tmp_path / "samples", target=tmp_path / "chip.json", **where
    )

    assert (plan["target"], plan["accuracy"]["measured"]["samples"]) == ("own", 12)


def test_sweep_and_solve(where, folder):
    sweep = quantplan.sweep(folder / "model.onnx", str(folder / "calib.npy"), points=3, **where)
    assert [point["totals"]["weight_bytes"] for point in sweep["points"]][:2] == [256, 640]

    solution = quantplan.solve("minimize x + 4/x\nlimit: x <= 10\n", **where)
    assert solution["cost"] == pytest.approx(4)
    can = json.loads((PROBLEMS / "can.json").read_text())
    assert quantplan.solve(can, **where)["status"] == "optimal"


def test_errors_are_exceptions(where, small):
    with pytest.raises(quantplan.Infeasible, match="256") as refusal:
        quantplan.plan(**small, max_weights=10, **where)
    assert refusal.value.conflicts[0]["limit"] == "max_weights"
    with pytest.raises(quantplan.Infeasible, match="infeasible"):
        quantplan.solve(PROBLEMS / "fence.gp", **where)
    with pytest.raises(quantplan.InputError, match="NaN"):
        quantplan.plan(small["model"], networks.samples() * np.nan, **where)
    with pytest.raises(quantplan.InputError, match="max.rom"):
        quantplan.plan(**small, max_rom=1, **where)
    with pytest.raises(quantplan.InputError, match="no.onnx"):
        quantplan.plan("no.onnx", **where)


def test_what_cannot_be_reached_says_so(serve, small, tmp_path):
    server = serve("--job-seconds=0.001", token="open-sesame")
    with pytest.raises(quantplan.Unavailable, match="token"):
        quantplan.plan(**small, server=server.url)
    with pytest.raises(quantplan.JobFailed, match="limit"):
        quantplan.plan(**small, server=server.url, token=server.token)
    server.kill()
    with pytest.raises(quantplan.Unavailable, match="cannot reach"):
        quantplan.plan(**small, server=server.url)
    with pytest.raises(quantplan.Unavailable, match="QUANTPLAN_BINARY"):
        quantplan.plan(**small, binary=tmp_path / "absent")


def test_a_job_is_followed_through_a_restart_and_cancelled_on_ctrl_c(serve):
    server = serve()
    stages = []

    def watch(stage, done, total):
        stages.append(stage)
        if len(stages) > 1:
            raise KeyboardInterrupt
        server.kill()
        server.start()

    with pytest.raises(KeyboardInterrupt):
        quantplan.plan(networks.laborious(), server=server.url, progress=watch)

    assert server.http.get("/jobs").json() == {"jobs": []}


def test_a_local_run_reports_each_stage_from_its_start_to_its_end(small):
    reports = []

    quantplan.plan(**small, binary=BINARY, progress=lambda *report: reports.append(report))

    steps = [(done, total) for stage, done, total in reports if stage == "Rounding weights"]
    assert steps[0] == (0, 4) and steps[-1] == (4, 4) and steps == sorted(set(steps))
    with pytest.raises(quantplan.InputError, match="^[^\r]*NaN[^\r]*$"):
        quantplan.plan(small["model"], networks.samples() * np.nan, binary=BINARY, progress=print)


def test_a_local_run_reports_as_it_goes_and_ends_on_ctrl_c():
    others = children_of(os.getpid())

    def watch(stage, done, total):
        if 0 < done < total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quantplan.plan(networks.laborious(), binary=BINARY, progress=watch)

    assert set(children_of(os.getpid())) <= set(others)


def test_progress_is_read_wherever_the_stream_is_cut():
    stream = b"\r\033[KA [  ] 0/30\r\033[KA [# ] 15/30, 2 s left\r\033[KA: 4.00 s\nwarning\n"
    for cut in range(len(stream)):
        reports = []
        reader = ProgressReader(lambda *report, reports=reports: reports.append(report))
        reader.feed(stream[:cut])
        reader.feed(stream[cut:])

        assert [done for _, done, _ in reports if done] == [15, 30]
        assert reports[-1] == ("A", 30, 30)
        assert reader.text == b"A: 4.00 s\nwarning\n"


def test_a_notebook_shows_the_report_in_a_frame_of_its_own(small):
    def elements(page):
        found = []
        reader = html.parser.HTMLParser()
        reader.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
        reader.feed(page)
        return found

    model = networks.residual(['"></iframe><script>alert(1)</script>', "b"])
    plan = quantplan.plan(model, small["calib"], binary=BINARY)

    ((tag, frame),) = elements(plan._repr_html_())

    assert (tag, frame["sandbox"]) == ("iframe", None)
    base = '<base href="about:srcdoc">'
    assert base in frame["srcdoc"]
    assert frame["srcdoc"].replace(base, "") == plan.files["report.html"].decode()
    assert "script" not in dict(elements(frame["srcdoc"]))
    assert quantplan.solve(PROBLEMS / "box.gp", binary=BINARY)._repr_html_() is None
    assert plan.score is None


def test_each_pattern_of_outputs_is_an_option_of_its_own():
    assert option_fields({"outputs": "a,b"}) == [("outputs", "a,b")]
    assert option_fields({"outputs": ["a*", "b"]}) == [("outputs", "a*"), ("outputs", "b")]


def test_outputs_chooses_what_is_measured(where, small):
    model = networks.small()
    for name in ("a0", "a1"):
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, ["N", 16]))

    plan = quantplan.plan(model, small["calib"], outputs=["y", "a1"], **where)

    assert plan["accuracy"]["measured"]["sqnr_db"].keys() == {"y", "a1"}


def test_a_batch_file_runs_on_threads(folder):
    job = {"name": "net", "model": "model.onnx", "max_weights": [10, 600, 800]}
    (folder / "jobs.json").write_text(json.dumps({"jobs": [job]}))

    outcomes = quantplan.batch(folder / "jobs.json", output=folder / "out", binary=BINARY)

    assert isinstance(outcomes.pop("net-10"), quantplan.Infeasible)
    assert sorted(plan["measurement"] for plan in outcomes.values()) == ["cached", "fresh"]
    assert (folder / "out/net-800/model.onnx").read_bytes() == outcomes["net-800"].model


def test_a_dask_batch_survives_the_loss_of_a_worker(folder, small, monkeypatch):
    """The binary is wrapped, so that the third job kills the worker that has started it."""
    wrapper = folder / "wrapper"
    wrapper.write_text(f"""#!/bin/sh
case "$*" in *--max-weights=700*)
  mkdir '{folder}/killed' && kill -{signal.SIGKILL.value} $PPID && exit
esac
exec '{BINARY}' "$@"
""")
    wrapper.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "clients/python"), *sys.path]))
    budgets = [10, 600, 700, 800, 900, 1000]
    jobs = [{"name": f"at{budget}", "max_weights": budget} for budget in budgets]
    defaults = {"model": folder / "model.onnx", "calib": networks.samples(), "threads": 1}
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, local_directory=str(folder)
    ) as cluster:
        first_workers = set(cluster.scheduler.workers)

        outcomes = quantplan.batch(
            jobs, defaults=defaults, scheduler=cluster.scheduler_address, binary=wrapper
        )

        assert eventually(lambda: first_workers - set(cluster.scheduler.workers))
    assert outcomes.pop("at10").conflicts[0]["nearest"] == 256
    assert [plan["limits"]["max_weights"] for plan in outcomes.values()] == budgets[1:]
    undisturbed = quantplan.plan(**small, max_weights=700, threads=1, binary=BINARY)
    assert outcomes["at700"].model == undisturbed.model


def test_a_file_size_is_held_and_swept_on_a_server(server):
    files = {"model": networks.perceptron(), "calib": np.tile(networks.samples(), 4)}
    limit = len(quantplan.plan(**files, server=server.url).model) - 1

    plan = quantplan.plan(**files, server=server.url, max_size=limit, max_latency="1s", opset=13)
    sweep = quantplan.sweep(plan.profile, server=server.url, over="size")

    assert plan["totals"]["file_bytes"] == len(plan.model) <= limit
    assert plan["sensitivities"]["limits"].keys() == {"max_size", "max_latency"}
    errors = [point["predicted"]["error"] for point in sweep["points"]]
    assert len(errors) > 2 and errors == sorted(errors, reverse=True)
