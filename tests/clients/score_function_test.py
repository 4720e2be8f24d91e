"""score= in the Python client."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import quantplan
from support import networks
from support.fake_torch import Tensor
from support.service import BINARY, ROOT, children_of, eventually, has_ended


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder, with a name that a shell would misread."""
    folder = tmp_path / "it's $(a) folder"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def probabilities(model):
    return onnxruntime.InferenceSession(model).run(None, {"x": networks.samples(64, seed=1)})[0]


def test_a_function_judges_the_candidates_on_the_calling_thread(small, scratch):
    reference = probabilities(small["model"])
    threads, stages = [], []

    def closeness(path):
        threads.append(threading.current_thread())
        return -np.abs(probabilities(path) - reference).max()

    plan = quantplan.plan(
        **small,
        score=closeness,
        min_score=-0.02,
        progress=lambda stage, *_: stages.append(stage),
        binary=BINARY,
    )

    score = plan["accuracy"]["score"]
    assert threads == [threading.current_thread()] * score["runs"]
    assert (score["float"], score["limit"]) == (0, -0.02)
    assert plan.score == pytest.approx(closeness(plan.model)) and plan.score >= -0.02
    assert stages
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("value", [2, np.float16(2), np.array([2.0]), Tensor(np.array(2.0), True)])
def test_scalars_of_any_library_are_numbers(small, value):
    assert quantplan.plan(**small, score=lambda _: value, min_score=1, binary=BINARY).score == 2


@pytest.mark.parametrize("value", [None, "2", np.nan, np.inf, np.ones(2), {"map": 2}])
def test_what_is_no_number_is_named(small, value):
    with pytest.raises(
        quantplan.InputError, match="score returned .*, which is not a finite number"
    ):
        quantplan.plan(**small, score=lambda _: value, min_score=1, binary=BINARY)


@pytest.mark.parametrize("error", [FileNotFoundError("annotations"), KeyboardInterrupt()])
def test_an_exception_reaches_the_caller_as_itself_and_leaves_nothing(small, scratch, error):
    started = []

    def metric(path):
        if not started:
            started.extend(set(children_of(os.getpid())) - others)
            return 1
        started.extend(children_of(started[0]))
        raise error

    others = set(children_of(os.getpid()))
    with pytest.raises(type(error)) as raised:
        quantplan.plan(**small, score=metric, min_score=0, binary=BINARY)

    assert raised.value is error and raised.traceback[-1].name == "metric"
    assert len(started) == 2 and eventually(lambda: all(map(has_ended, started)), 10)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_binary_ends_with_a_caller_that_is_stopped_in_its_function(folder, number):
    script = """import quantplan, time
def metric(path):
    print(flush=True)
    time.sleep(60)
quantplan.plan("model.onnx", "calib.npy", score=metric, min_score=0)"""
    settings = {"PYTHONPATH": ROOT / "clients/python", "QUANTPLAN_BINARY": BINARY, "TMPDIR": folder}
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=folder,
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        # A shell starts its background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as caller:
        caller.stdout.readline()
        (binary,) = children_of(caller.pid)

        caller.send_signal(number)

        assert caller.wait(10) == -number
    assert eventually(lambda: has_ended(binary), 10)


def test_a_string_is_a_command_and_a_path_or_a_list_is_a_program(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = Path("my metric")
    program.write_text('#!/bin/sh\ntest -s "$1" && echo the score is 3\n')
    program.chmod(0o755)

    for score in ("./'my metric'", program, ["sh", program]):
        assert quantplan.plan(**small, score=score, min_score=1, binary=BINARY).score == 3
    with pytest.raises(quantplan.InputError, match="no annotations"):
        quantplan.plan(**small, score="echo no annotations; false", min_score=1, binary=BINARY)


def test_a_score_out_of_reach_is_infeasible(small):
    with pytest.raises(quantplan.Infeasible, match="min_score") as refusal:
        quantplan.plan(**small, score=lambda _: 0.5, min_score=0.9, binary=BINARY)
    assert refusal.value.conflicts[0]["limit"] == "min_score"


@pytest.mark.parametrize("score", ["echo 1", lambda _: 1])
def test_a_server_is_never_asked_for_a_score(small, server, score):
    with pytest.raises(quantplan.InputError, match="score= needs the binary on this machine"):
        quantplan.plan(**small, score=score, min_score=0, server=server.url)


def test_each_job_of_a_batch_has_its_own_function(small):
    jobs = [{"name": value, "score": lambda _, value=value: value} for value in (1, 2)]

    outcomes = quantplan.batch(jobs, defaults={**small, "min_score": 0}, binary=BINARY)

    assert [plan.score for plan in outcomes.values()] == [1, 2]
