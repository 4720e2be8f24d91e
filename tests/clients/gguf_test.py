"""Language models on the command line, judged by llama.cpp and by the gguf package."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

from support import tiny_gguf
from support.language import QUICK, judge, llama, metadata_of, types_in
from support.service import BINARY
from support.tiny_gguf import TinyModel

MODEL = ("tiny.gguf", "--calib=text.txt", *QUICK)
FILES = ["model.gguf", "plan.json", "profile.json", "report.html"]


@pytest.fixture
def plan(cli, language):
    def run(*arguments):
        done = cli("plan", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    "model",
    [
        TinyModel("llama", "F16", blocks=1, head_size=16),
        TinyModel("qwen2", "BF16", tied=False, add_bos=True, width=96, head_size=24),
        TinyModel("qwen3", "F32", width=96, head_size=32, feed_forward=256),
    ],
    ids=lambda model: model.architecture,
)
def test_the_file_fills_its_size_and_llama_cpp_agrees_with_the_report(plan, language, model):
    source, written = model.write(language / "tiny.gguf"), language / "out/model.gguf"
    (language / "eval.txt").write_text(tiny_gguf.text(200, seed=1))

    result = plan(*MODEL, "--eval=eval.txt", "--max-size=65%", "-o", "out")

    limit = result["limits"]["max_size"]
    assert 0.98 * limit < written.stat().st_size == result["totals"]["file_bytes"] <= limit
    assert sorted(os.listdir(language / "out")) == FILES
    assert types_in(written) == {tensor["name"]: tensor["format"] for tensor in result["tensors"]}
    before, after = metadata_of(source), metadata_of(written)
    changed = {key for key in before if before[key] != after[key]}
    assert changed == {"general.file_type", "GGUF.kv_count"}
    ours, theirs = result["accuracy"]["measured"], judge(source, written, language / "eval.txt")
    assert ours["kl"] == pytest.approx(theirs["kl"], rel=0.1)
    assert ours["perplexity"] == pytest.approx(theirs["perplexity"], rel=0.02)
    assert ours["float_perplexity"] == pytest.approx(theirs["float_perplexity"], rel=0.005)


def test_pins_and_other_limits_hold_from_one_measurement(plan, language):
    pins = ("--pin=*attn_k*=q6_k", "--pin=*ffn_down*=f16", "--pin=token_embd*=5")

    pinned = plan(*MODEL, *pins, "--max-bits-per-weight=7", "--cache=cache", "-o", "out")
    types = types_in(language / "out/model.gguf")
    accurate = plan(*MODEL, "--max-kl=0.05", "--cache=cache", "-o", "out")

    assert (types["blk.0.attn_k.weight"], types["blk.0.ffn_down.weight"]) == ("Q6_K", "F16")
    assert types["token_embd.weight"].startswith("Q5")
    assert 6.9 < pinned["totals"]["bits_per_weight"] <= pinned["limits"]["max_bits_per_weight"]
    assert (accurate["measurement"], accurate["minimize"]) == ("cached", "size")
    assert 0.02 < accurate["accuracy"]["measured"]["bounds"]["kl"] <= 0.05
    assert (language / "out/model.gguf").stat().st_size == accurate["totals"]["file_bytes"]


def test_a_sweep_and_a_profile_predict_the_files_that_are_written(cli, plan, language):
    sweep = json.loads(cli("sweep", *MODEL, "--points=4", "--json", "-o", "swept").stdout)
    point = sweep["points"][1]
    limit = f"--max-size={point['totals']['file_bytes']}"

    predicted = plan("swept/profile.json", limit)
    plan(*MODEL, limit, "-o", "out")

    assert (sweep["over"], len(sweep["points"])) == ("size", 4)
    assert types_in(language / "out/model.gguf") == point["formats"]
    assert (language / "out/model.gguf").stat().st_size == predicted["totals"]["file_bytes"]
    assert ".quantplan-work" not in os.listdir(language / "swept")


def test_a_killed_run_goes_on_in_its_output_folder(cli, language):
    command = ("plan", *MODEL, "--max-size=60%", "--json", "-o")
    assert cli(*command, "whole").returncode == 0
    with subprocess.Popen([BINARY, *command, "out"], cwd=language, stderr=subprocess.PIPE) as run:
        next(line for line in run.stderr if line.startswith(b"Measuring blocks"))
        run.kill()
    assert os.listdir(language / "out") == [".quantplan-work"]

    again = cli(*command, "out")

    assert "Running the float model" not in again.stderr
    assert sorted(os.listdir(language / "out")) == FILES
    whole, resumed = (language / name / "model.gguf" for name in ("whole", "out"))
    assert resumed.read_bytes() == whole.read_bytes()


def test_token_ids_and_text_as_windows_saves_it_are_the_same_calibration(plan, language):
    log = llama("tokenize", "-m", language / "tiny.gguf", "-f", language / "text.txt", "--ids")
    np.save(language / "ids.npy", np.array(json.loads(re.search(r"\[.*\]", log)[0]), np.uint16))
    text = (language / "text.txt").read_text()
    (language / "saved.txt").write_text(text + " \n" * 99, encoding="utf-8-sig", newline="\r\n")

    plans = [
        plan("tiny.gguf", f"--calib={name}", *QUICK, "--cache=cache")
        for name in ("text.txt", "ids.npy", "saved.txt")
    ]

    assert [each["measurement"] for each in plans] == ["fresh", "cached", "cached"]
    assert plans[0]["accuracy"] == plans[1]["accuracy"] == plans[2]["accuracy"]


def test_bad_input_is_refused_by_name_and_leaves_nothing(cli, language, monkeypatch):
    whole = (language / "tiny.gguf").read_bytes()
    (language / "cut.gguf").write_bytes(whole[: len(whole) // 2])
    (language / "damaged.gguf").write_bytes(whole[:8] + b"\xff" * 16 + whole[24:])
    TinyModel("gemma", blocks=1).write(language / "gemma.gguf")
    TinyModel(type="Q8_0", blocks=1).write(language / "q8.gguf")

    def refusal(*arguments, code=2):
        done = cli(*arguments, "-o", "out")
        assert done.returncode == code and not (language / "out").exists()
        return done.stdout + done.stderr

    assert "cut.gguf is cut short" in refusal("plan", "cut.gguf", *MODEL[1:])
    assert "damaged.gguf is damaged" in refusal("plan", "damaged.gguf", *MODEL[1:])
    assert "the architecture 'gemma'" in refusal("plan", "gemma.gguf", *MODEL[1:])
    assert "already quantized" in refusal("plan", "q8.gguf", *MODEL[1:])
    assert "--opset does not apply" in refusal("plan", *MODEL, "--opset=17")
    assert "--over ram does not apply" in refusal("sweep", *MODEL, "--over=ram")
    assert "needs a multiple of 256" in refusal("plan", *MODEL, "--pin=*=Q4_K")
    assert "the nearest value" in refusal("plan", *MODEL, "--max-size=1kB", code=3)
    monkeypatch.setenv("PATH", "")
    assert "conda install -c conda-forge llama.cpp" in refusal("plan", *MODEL)


def test_a_stored_plan_is_checked_and_exported_and_no_other_gguf_is_replaced(cli, plan, language):
    result = plan(*MODEL, "--max-size=60%", "--pin=*attn_q*=Q4_K", "-o", "out")
    written = language / "out/model.gguf"

    assert cli("check", "out").returncode == 0
    assert cli("export", "out", "--model=tiny.gguf").returncode == 0
    solution = json.loads(cli("solve", "out/export/program.gp", "--json").stdout)
    assert solution["cost"] == pytest.approx(result["accuracy"]["predicted"]["error"], rel=0.3)
    assert "another model" in cli("export", "out", "--model", written).stderr
    assert "no test vectors" in cli("vectors", "out").stderr

    plan_file = language / "out/plan.json"
    text = plan_file.read_text()
    plan_file.write_text(text.replace('"format": "Q4_K"', '"format": "Q4_0"', 1))
    assert "plan again with --pin" in cli("export", "out").stderr
    plan_file.write_text(text)

    assert "is from an earlier plan" in cli("plan", "out/profile.json", "-o", "out").stderr
    plan(*MODEL, "-o", "out")
    written.write_bytes((language / "tiny.gguf").read_bytes())
    assert "breaks the rule 'file_bytes'" in cli("check", "out").stdout
    assert "which quantplan did not write" in cli("plan", *MODEL, "-o", "out").stderr
