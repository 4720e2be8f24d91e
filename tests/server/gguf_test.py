"""Language models through the server, batches and the Python client."""

import json
import pickle

import numpy as np
import pytest

import quantplan
from support.language import CONTEXT, types_in
from support.service import BINARY

OPTIONS = {"context": CONTEXT, "threads": 1}


def test_a_job_takes_a_gguf_and_text_and_gives_the_file(server, tiny, tmp_path):
    parts = {"model": (tiny / "tiny.gguf").read_bytes(), "calib": (tiny / "text.txt").read_bytes()}

    answer = server.post("/plan", **parts, **OPTIONS, max_size="60%")

    files = server.files(server.job(answer.headers["Location"]))
    (tmp_path / "model.gguf").write_bytes(files["model.gguf"])
    planned = {tensor["name"]: tensor["format"] for tensor in answer.json()["tensors"]}
    assert types_in(tmp_path / "model.gguf") == planned
    assert len(files["model.gguf"]) == answer.json()["totals"]["file_bytes"]
    assert server.post("/sweep", model=files["profile.json"], points=2).json()["over"] == "size"


@pytest.mark.parametrize("remote", [False, True])
def test_a_batch_measures_once_and_is_not_run_again(cli, language, server, remote):
    job = {"model": "tiny.gguf", "calib": "text.txt", "max_size": ["55%", "70%"], **OPTIONS}
    (language / "jobs.json").write_text(json.dumps({"jobs": [job]}))
    command = ["batch", "jobs.json", "-o", "out", "--json"] + [f"--server={server.url}"] * remote

    first, second = (json.loads(cli(*command).stdout)["jobs"] for _ in "ab")

    assert "cached" in [row["measurement"] for row in first]
    assert first[0]["kl"] > first[1]["kl"] and first[0]["perplexity"] > 1
    for row in second:
        assert row["skipped"]
        assert (language / "out" / row["name"] / "model.gguf").stat().st_size == row["file_bytes"]


@pytest.mark.parametrize("remote", [False, True])
def test_python_keeps_the_model_on_disk_while_its_result_lives(language, server, remote):
    where = {"server": server.url} if remote else {"binary": BINARY}
    calib = np.random.default_rng(0).integers(256, size=1000) if remote else language / "text.txt"
    model = language / "tiny.gguf"

    result = quantplan.plan(model, calib, pin={"*attn_v*": "Q5_K"}, **OPTIONS, **where)

    for _ in "ab":
        result.save(language / "out")
    assert types_in(language / "out/model.gguf")["blk.0.attn_v.weight"] == "Q5_K"
    assert pickle.loads(pickle.dumps(result)).model == (language / "out/model.gguf").read_bytes()
    assert quantplan.sweep(result.profile, points=2, **where)["over"] == "size"
    model.replace(language / "out/model.gguf")
    with pytest.raises(quantplan.InputError, match="model.gguf"):
        result.save(language / "out")
    folder = result.files.folder
    del result
    assert not folder.exists()
