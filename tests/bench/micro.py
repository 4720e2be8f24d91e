"""Plans ONNX models for a microcontroller, and measures the results in TFLite Micro and Vela.

Each folder has one .onnx file, and samples as for tflite.py. FOLDER=SIZE also plans that model for
an Ethos-U55 within so much flash. Figures are means of three seeds, and a check must hold for each.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from seeds import SEEDS, cells, print_heading, print_row, with_spread

sys.path.append(str(Path(__file__).parents[1] / "tflite"))
import boards  # noqa: E402
from runtimes import divergence, plan, run_onnx, sample_files, sqnr  # noqa: E402

SETTINGS = ("--weight-bits 8", "--weight-bits 4", "--activation-bits 16")
MOST_SAMPLES = 300  # TFLite Micro's reference kernels are slow.


class Model:
    def __init__(self, binary: Path, folder: Path, scratch: Path) -> None:
        self.binary, self.name, self.scratch = binary, folder.name, scratch
        self.source, self.out = next(folder.glob("*.onnx")), scratch / "out"
        self.calibration, scored = sample_files(folder, scratch)
        self.samples = np.load(scored)[:MOST_SAMPLES].astype(np.float32)
        self.reference = run_onnx(self.source, self.samples)

    def plans(self, options: str) -> Iterator[Any]:
        for seed in SEEDS:
            flags = ["--calib", self.calibration, "--seed", seed, *options.split()]
            yield plan(self.binary, self.source, self.out, *flags)

    def run(self, report: Any) -> boards.Outputs:
        return boards.run_as_source(report, self.out / "model.tflite", self.samples)


def micro_row(model: Model, setting: str) -> list[str]:
    written = model.out / "model.tflite"
    figures, holds = [], True
    for report in model.plans(f"--target tflite-micro {setting}"):
        actual, totals = model.run(report), report["totals"]
        least = min(sqnr(values, actual[name]) for name, values in model.reference.items())
        arena = totals["ram_bytes"]
        needed = boards.least_arena(written, 2 * arena)
        transposes = [name for name, _ in boards.operators(written)].count("TRANSPOSE")
        figures.append((least, totals["flash_bytes"], arena, needed, transposes))
        sample = np.load(model.calibration)[0]
        holds &= (
            totals["flash_bytes"] == written.stat().st_size and 0.8 * arena < needed <= arena + 15
        )
        holds &= boards.fits(written, arena)
        holds &= not boards.vector_misses(model.binary, model.out, model.calibration, sample)
    means = cells(figures, [".1f", *[",.0f"] * 4])
    return [model.name, f"`{setting}`", *means, "yes" if holds else "NO"]


def npu_row(model: Model, size: str) -> list[str]:
    figures, holds = [], True
    for report in model.plans(f"--target ethos-u55 --max-flash {size}"):
        compiled, summary = boards.compile_again(report, model.out, model.scratch)
        limit, arena = report["limits"]["max_flash"], report["totals"]["ram_bytes"]
        sram = 1024 * float(summary["sram_memory_used"])
        error = divergence(model.reference, model.run(report))
        cycles = int(summary["cycles_total"])
        figures.append((error, len(compiled) / limit, len(compiled), sram, arena, cycles))
        left = boards.operators(model.scratch / "vela" / "model_vela.tflite")
        holds &= len(compiled) <= limit and sram <= arena and len(left) == 1
    means = cells(figures, [".4f", ".1%", *[",.0f"] * 4])
    return [model.name, size, *means, "yes" if holds else "NO"]


def verifying_time(model: Model, setting: str, seed: int) -> float:
    """Verifying also runs the float model, and a second copy for the KL before a Softmax."""
    np.save(model.scratch / "timed.npy", model.samples)
    data = ["--calib", model.calibration, "--eval", model.scratch / "timed.npy", "--effort", "fast"]
    words = [model.binary, "plan", model.source, *data, "--threads", 1, "--json", "-o", model.out]
    command = [*map(str, words), f"--seed={seed}", "--target", "tflite-micro", *setting.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    ours = float(re.findall(r"Verifying: ([\d.]+) s", done.stderr)[-1])
    start = time.perf_counter()
    model.run(json.loads(done.stdout))
    return ours / (time.perf_counter() - start)


def speed_row(model: Model, setting: str) -> list[str]:
    ratios = [verifying_time(model, setting, seed) for seed in SEEDS]
    return [model.name, f"`{setting}`", with_spread(ratios, ".3f")]


def print_table(header: str, rows: list[list[str]]) -> None:
    print_heading(*header.split(" | "))
    for row in rows:
        print_row(*row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", metavar="FOLDER[=SIZE]")
    parser.add_argument("--binary", type=Path, required=True)
    arguments = parser.parse_args()
    micro, npu, speed = [], [], []
    for argument in arguments.folders:
        folder, _, size = argument.partition("=")
        print(folder, file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            model = Model(arguments.binary, Path(folder), Path(scratch))
            micro += [micro_row(model, setting) for setting in SETTINGS]
            npu += [npu_row(model, size)] if size else []
            if len(model.samples) == MOST_SAMPLES:
                speed += [speed_row(model, setting) for setting in SETTINGS[::2]]
    print_table("Model | Widths | dB | Flash | Arena | Least arena | `TRANSPOSE` | Holds", micro)
    print_table("Model | Limit | KL | Filled | Flash | Vela's SRAM | Arena | Cycles | Holds", npu)
    print_table("Model | Widths | Time to verify, against TFLite Micro's", speed)


if __name__ == "__main__":
    main()
