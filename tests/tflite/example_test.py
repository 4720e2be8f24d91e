"""Plans the example for the TFLite targets, and gives the results to LiteRT, Micro and Vela."""

import re
import shutil
import subprocess
from pathlib import Path

import boards
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from runtimes import KERNELS, output_of, plan, run_litert, run_micro, run_onnx, sqnr

ROOT = Path(__file__).parents[2]
BINARY = ROOT / "build" / "quantplan"
EXAMPLE = ROOT / "examples" / "fashion"
OUTPUT = "probabilities"
SAMPLES = np.load(EXAMPLE / "test.npy")[:300]
WITHOUT_VELA = ""


@pytest.fixture
def planned(tmp_path):
    """Plans into `tmp_path`/out, and measures on SAMPLES."""
    np.save(tmp_path / "eval.npy", SAMPLES)
    data = ["--calib", EXAMPLE / "calib.npy", "--eval", tmp_path / "eval.npy", "--effort", "fast"]

    def run(options, model="model.onnx", **how):
        flags = [*data, "--threads", 1, *options.split()]
        return plan(BINARY, EXAMPLE / model, tmp_path / "out", *flags, **how)

    return run


def nearest(planned, options):
    with pytest.raises(RuntimeError, match="the nearest value that can be met is") as refusal:
        planned(options)
    return int(str(refusal.value).split("can be met is ")[1].split(".")[0])


@pytest.mark.parametrize(
    ("target", "options", "dtype", "least"),
    [
        ("tflite", "--weight-bits 8", "float32", 28),
        ("tflite", "--max-weights 60% --io integer", "int8", 18),
        (
            "tflite",
            "--pin sum=16 --pin down.output=float --pin branch1.weight=float",
            "float32",
            28,
        ),
        ("tflite-micro", "--weight-bits 4", "int8", 12),
        ("ethos-u55", "", "int8", 28),
        ("ethos-u55", "--activation-bits 16", "int16", 33),
        ("ethos-u55", "--pin down.output=16", "int8", 28),
    ],
)
def test_a_tflite_source_runs_as_reported(planned, tmp_path, target, options, dtype, least):
    source, written = EXAMPLE / "model.tflite", tmp_path / "out" / "model.tflite"

    report = planned(f"--target {target} {options}", source)

    runtime = Interpreter(str(written))
    assert runtime.get_signature_list() == Interpreter(str(source)).get_signature_list()
    assert np.dtype(runtime.get_input_details()[0]["dtype"]) == dtype
    reference = run_litert(source, SAMPLES)[OUTPUT]
    said = report["accuracy"]["measured"]["sqnr_db"][OUTPUT]
    assert said >= least
    for kernels in KERNELS:
        found = sqnr(reference, run_litert(written, SAMPLES, kernels)[OUTPUT])
        assert found == pytest.approx(said, abs=2)
    if target != "tflite":
        found = sqnr(reference, run_micro(written, SAMPLES)[OUTPUT])
        assert found == pytest.approx(said, abs=0.01)
    if target == "ethos-u55":
        assert report["vela"]["cpu_operators"] == []


@pytest.mark.parametrize(
    "options",
    ["", "--weight-bits 4", "--activation-bits 16", "--activation-bits 8,16 --max-ram 150%"],
)
def test_an_onnx_source_takes_the_flash_and_the_arena_that_are_reported(planned, tmp_path, options):
    folder = tmp_path / "out"
    written = folder / "model.tflite"

    report = planned(f"--target tflite-micro {options}")

    totals = report["totals"]
    assert totals["flash_bytes"] == written.stat().st_size
    assert sum(report["memory"]["flash"].values()) == totals["flash_bytes"]
    assert sum(report["memory"]["ram"].values()) == totals["ram_bytes"]
    assert boards.fits(written, totals["ram_bytes"])
    assert not boards.fits(written, int(0.8 * totals["ram_bytes"]))
    assert "TRANSPOSE" not in dict(boards.operators(written))
    found = sqnr(
        run_onnx(EXAMPLE / "model.onnx", SAMPLES)[OUTPUT],
        boards.run_as_source(report, written, SAMPLES)[OUTPUT],
    )
    assert found == pytest.approx(report["accuracy"]["measured"]["sqnr_db"][OUTPUT], abs=0.01)
    calibration = EXAMPLE / "calib.npy"
    assert boards.vector_misses(BINARY, folder, calibration, np.load(calibration)[0]) == []


@pytest.mark.parametrize("size", ["flash", "ram"])
def test_the_least_flash_or_arena_that_is_offered_can_be_had(planned, tmp_path, size):
    options = f"--target tflite-micro --activation-bits 8,16 --max-{size}"
    least = nearest(planned, f"{options} 100")

    report = planned(f"{options} {least}")

    assert report["totals"][f"{size}_bytes"] <= least
    assert boards.fits(tmp_path / "out" / "model.tflite", report["totals"]["ram_bytes"])
    assert nearest(planned, f"{options} {least - 1}") == least
    assert least <= nearest(planned, f"--target tflite-micro --max-{size} 100")


@pytest.mark.parametrize("target", ["tflite-micro", "ethos-u55"])
def test_more_widths_to_choose_from_never_take_more_ram(planned, target):
    at_8_bits = planned(f"--target {target}")["totals"]["ram_bytes"]

    least = planned(f"--target {target} --activation-bits 8,16 --minimize ram")
    within = planned(f"--target {target} --activation-bits 8,16 --max-ram 100%")

    assert least["totals"]["ram_bytes"] <= at_8_bits == within["limits"]["max_ram"]


def test_the_arena_that_an_accuracy_limit_is_said_to_need_is_enough(planned):
    options = "--target tflite-micro --activation-bits 8,16 --min-sqnr 35 --max-ram"
    with pytest.raises(RuntimeError) as refusal:
        planned(f"{options} 16000")
    needed = int(re.findall(r"--max-ram 16000; .*? is (\d+)", str(refusal.value))[0])

    assert planned(f"{options} {needed}")["totals"]["ram_bytes"] <= needed


def test_a_limit_on_flash_is_filled_after_vela(planned, tmp_path):
    folder = tmp_path / "out"
    limit = int(0.85 * planned("--target ethos-u55")["totals"]["flash_bytes"])

    report = planned(f"--target ethos-u55 --max-flash {limit}")

    compiled, summary = boards.compile_again(report, folder, tmp_path / "again")
    assert compiled == (folder / "model_vela.tflite").read_bytes()
    assert 0.95 * limit <= len(compiled) == report["totals"]["flash_bytes"] <= limit
    assert report["vela"]["cycles"] == int(summary["cycles_total"])
    assert report["vela"]["sram_bytes"] == 1024 * float(summary["sram_memory_used"])
    assert report["vela"]["sram_bytes"] <= report["totals"]["ram_bytes"]
    assert min(tensor["bits"] for tensor in report["tensors"]) < 8


def test_without_vela_the_figures_are_estimates_and_say_so(planned, tmp_path):
    real = planned("--target ethos-u55 --weight-bits 5")["totals"]
    shutil.rmtree(tmp_path / "out")

    report = planned("--target ethos-u55 --weight-bits 5", path=WITHOUT_VELA)

    assert report["memory"]["kind"] == "estimate"
    assert any("estimates" in warning for warning in report["warnings"])
    assert not (tmp_path / "out" / "model_vela.tflite").exists()
    assert report["totals"]["flash_bytes"] == pytest.approx(real["flash_bytes"], rel=0.15)
    assert report["totals"]["ram_bytes"] >= real["ram_bytes"]


def test_a_target_file_sets_the_flags_of_vela(planned, tmp_path):
    chip = tmp_path / "chip.json"
    chip.write_text('{"extends": "ethos-u55", "vela": {"accelerator_config": "ethos-u55-32"}}')
    assert (
        planned(f"--target {chip}")["vela"]["cycles"]
        > planned("--target ethos-u55")["vela"]["cycles"]
    )

    chip.write_text('{"extends": "ethos-u55", "vela": {"memory_mode": "Misspelt"}}')
    report = planned(f"--target {chip}")
    assert report["memory"]["kind"] == "estimate"
    assert any("Vela failed" in text and "Misspelt" in text for text in report["warnings"])


FIRMWARE = """
#include <cstdio>
#include "model_data.h"

struct Resolver {
  int count = 0;
#define REGISTERS(method) int method() { return ++count, 0; }
  METHODS
};

int main() {
  Resolver resolver;
  if (!RegisterOperators(resolver) || resolver.count != kNumberOfOperators) return 1;
  if (reinterpret_cast<std::size_t>(g_model_data) % 16 != 0) return 2;
  std::fwrite(g_model_data, 1, g_model_data_len, stdout);
  std::fprintf(stderr, "%d %.9g %d", int(kTensorArenaSize), kInputScale, int(kInputZeroPoint));
}
"""


@pytest.mark.parametrize(
    ("target", "flashed", "methods"),
    [
        (
            "tflite-micro",
            "model.tflite",
            "Conv2D DepthwiseConv2D Add Pad Mean Reshape FullyConnected Softmax",
        ),
        ("ethos-u55", "model_vela.tflite", "EthosU"),
    ],
)
def test_the_firmware_files_compile(planned, tmp_path, target, flashed, methods):
    report, exported = planned(f"--target {target}"), tmp_path / "out" / "export"
    output_of(BINARY, "export", tmp_path / "out")
    registers = " ".join(f"REGISTERS(Add{method})" for method in methods.split())
    (tmp_path / "main.cc").write_text(FIRMWARE.replace("METHODS", registers))

    strict = ["-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I", exported]
    sources = [tmp_path / "main.cc", exported / "model_data.cc"]
    output_of("g++", *strict, *sources, "-o", tmp_path / "firmware")
    ran = subprocess.run([tmp_path / "firmware"], capture_output=True, check=True)

    assert ran.stdout == (tmp_path / "out" / flashed).read_bytes()
    arena, scale, zero_point = ran.stderr.split()
    held = Interpreter(str(tmp_path / "out" / "model.tflite")).get_input_details()[0]
    assert (np.float32(scale), int(zero_point)) == held["quantization"]
    assert int(arena) == report["totals"]["ram_bytes"]
