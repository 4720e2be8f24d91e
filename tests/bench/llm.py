"""Quantizes a GGUF model beside llama.cpp's own recipes, and lets llama.cpp judge every file.

Each recipe's file gives a size, and quantplan gets that as its limit. The first size is planned
from nothing, and the others from its cache.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from seeds import SEEDS, with_spread

WINDOW = "-c 256 -b 256"
FITTED_WINDOWS = 64
JUDGED_WINDOWS = 16
JUDGING_TRIES = 3
# The best that llama.cpp was found to have at three sizes, as flags and a type for llama-quantize.
RECIPES = {
    "IQ4_NL": ["--pure", "--token-embedding-type", "iq4_nl"],
    "IQ4_XS": [],
    "Q4_K_M": [],
}
SIZE_STEP = 100_000


@dataclass
class Run:
    output: str
    cpu_seconds: float
    peak_bytes: int


def run(*command: str | Path) -> Run:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        log.seek(0)
        output = log.read()
    if status != 0:
        raise SystemExit(f"{command[0]} failed:\n{output[-2000:]}")
    return Run(output, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss)


class Judge:
    """llama-perplexity's KL from the float model, on the first windows of a text."""

    def __init__(self, model: Path, text: Path, windows: int, threads: int, folder: Path) -> None:
        base = folder / f"{text.name}.{windows}.kld"
        self.name = f"KL on {text.name}"
        self.command = f"llama-perplexity {WINDOW} -t {threads}".split()
        self.command += ["--kl-divergence-base", str(base)]
        run(*self.command, "-m", model, "-f", text, "--chunks", str(windows))

    def __call__(self, model: Path) -> float:
        # The program logs from a thread that it does not wait for, so the end can be lost.
        for _ in range(JUDGING_TRIES):
            judged = run(*self.command, "-m", model, "--kl-divergence")
            if found := re.search(r"Mean +KLD: +(\S+) ", judged.output):
                return float(found[1])
        raise SystemExit(f"llama-perplexity gave no KL:\n{judged.output[-2000:]}")


def tokens_a_second(model: Path, threads: int) -> dict[str, float]:
    command = f"llama-bench -t {threads} -p 256 -n 32 --repetitions 6 --output json".split()
    command += ["-m", str(model)]
    reading, writing = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return {
        "tokens/s read": max(reading["samples_ts"]),
        "tokens/s written": max(writing["samples_ts"]),
    }


def show(label: str, runs: list[dict[str, float]]) -> None:
    values = defaultdict(list)
    for figures in runs:
        for name, value in figures.items():
            values[name].append(value)
    print(label)
    for name, own in values.items():
        print(f"  {name}: {with_spread(own, '.4g')}", flush=True)


class Comparison:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.binary: Path = arguments.binary
        self.model: Path = arguments.model
        self.calib: Path = arguments.calib
        self.threads: int = arguments.threads
        self.folder = folder
        self.out = folder / "out"
        self.judges = [self.judge_on(text, JUDGED_WINDOWS) for text in arguments.texts]
        self.imatrix = folder / "imatrix.gguf"
        flags = f"{WINDOW} -t {self.threads} --chunks {FITTED_WINDOWS} --no-ppl".split()
        self.gathering = run(
            "llama-imatrix", *flags, "-m", self.model, "-f", self.calib, "-o", self.imatrix
        )

    def judge_on(self, text: Path, windows: int) -> Judge:
        return Judge(self.model, text, windows, self.threads, self.folder)

    def figures(self, file: Path) -> dict[str, float]:
        errors = {judge.name: judge(file) for judge in self.judges}
        return {"MB": file.stat().st_size / 1e6} | errors

    def plan(self, limit: int, seed: int, *more: str | Path) -> Run:
        flags = f"--max-size {limit} --seed {seed} --threads {self.threads}".split()
        paths = ("--calib", self.calib, "--cache", self.folder / "cache", "-o", self.out)
        return run(self.binary, "plan", self.model, *flags, *paths, *more)

    def against(self, recipe: str) -> int:
        """Shows a recipe's figures, and quantplan's at its size. Returns that size."""
        peer, ours = self.folder / "peer.gguf", self.out / "model.gguf"
        operands = [*RECIPES[recipe], str(self.model), str(peer), recipe, str(self.threads)]
        made = run("llama-quantize", "--imatrix", self.imatrix, *operands)
        peer_seconds = self.gathering.cpu_seconds + made.cpu_seconds
        limit = math.ceil(peer.stat().st_size / SIZE_STEP) * SIZE_STEP
        seeds = []
        for seed in SEEDS:
            planned = self.plan(limit, seed)
            costs = {
                "CPU time, of the peer's": planned.cpu_seconds / peer_seconds,
                "peak GB": planned.peak_bytes / 1e9,
            }
            seeds.append(self.figures(ours) | costs)
        peer_figures = self.figures(peer) | {"CPU s": peer_seconds}
        show(f"llama.cpp's {recipe}", [peer_figures, tokens_a_second(peer, self.threads)])
        show(f"quantplan --max-size {limit}", [*seeds, tokens_a_second(ours, self.threads)])
        return limit

    def check_report(self, limit: int, text: Path) -> None:
        """Shows the KL that a plan reports beside llama.cpp's, on the very same windows."""
        self.plan(limit, SEEDS[0], "--eval", text)
        measured = json.loads((self.out / "plan.json").read_text())["accuracy"]["measured"]
        figures = {name: measured[name] for name in ("kl", "kl_with_8_bit_inputs")}
        judge = self.judge_on(text, measured["samples"])
        figures["llama.cpp's KL"] = judge(self.out / "model.gguf")
        show(f"quantplan --max-size {limit} --eval {text.name}", [figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("model", type=Path, help="a float GGUF file")
    parser.add_argument("calib", type=Path, help="the text to calibrate on")
    parser.add_argument("texts", type=Path, nargs="+", help="texts to judge on")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(arguments, Path(folder))
        limits = [comparison.against(recipe) for recipe in RECIPES]
        comparison.check_report(statistics.median_low(limits), arguments.texts[0])


if __name__ == "__main__":
    main()
