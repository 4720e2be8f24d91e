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

SEEDS = (0, 1, 2)
WINDOW = ["-c", "256", "-b", "256"]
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
    """llama-perplexity's KL from the float model, on the first 16 windows of each text."""

    def __init__(self, model: Path, texts: list[Path], folder: Path, threads: list[str]) -> None:
        self.command = ["llama-perplexity", *WINDOW, *threads]
        self.bases = {text.name: folder / f"{i}.kld" for i, text in enumerate(texts)}
        for text in texts:
            base = ("--kl-divergence-base", self.bases[text.name])
            run(*self.command, "-m", model, "-f", text, "--chunks", "16", *base)

    def __call__(self, model: Path) -> dict[str, float]:
        figures = {}
        for name, base in self.bases.items():
            judged = run(
                *self.command, "-m", model, "--kl-divergence-base", base, "--kl-divergence"
            )
            figures[f"KL on {name}"] = float(re.findall(r"Mean +KLD: +(\S+)", judged.output)[0])
        return figures


def tokens_a_second(model: Path, threads: list[str]) -> dict[str, float]:
    command = ["llama-bench", "-m", str(model), *threads, "-p", "256", "-n", "32"]
    command += ["--repetitions", "3", "--output", "json"]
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
        spread = f" ({min(own):.4g} to {max(own):.4g})" if len(own) > 1 else ""
        print(f"  {name}: {statistics.mean(own):.4g}{spread}", flush=True)


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    model, calib = arguments.model, arguments.calib
    threads = ["-t", str(arguments.threads)]
    judge = Judge(model, arguments.texts, folder, threads)
    imatrix = folder / "imatrix.gguf"
    gathering = run(
        "llama-imatrix",
        "-m",
        model,
        "-f",
        calib,
        *WINDOW,
        *threads,
        "--chunks",
        "64",
        "--no-ppl",
        "-o",
        imatrix,
    )
    for recipe, flags in RECIPES.items():
        peer = folder / "peer.gguf"
        made = run("llama-quantize", "--imatrix", imatrix, *flags, model, peer, recipe, threads[1])
        peer_seconds = gathering.cpu_seconds + made.cpu_seconds
        peer_figures = {"MB": peer.stat().st_size / 1e6, "CPU s": peer_seconds} | judge(peer)
        limit = math.ceil(peer.stat().st_size / SIZE_STEP) * SIZE_STEP
        ours = []
        out = folder / "out"
        for seed in SEEDS:
            planned = run(
                *(arguments.binary, "plan", model, "--calib", calib, "--max-size", str(limit)),
                *(
                    "--seed",
                    str(seed),
                    "--threads",
                    threads[1],
                    "--cache",
                    folder / f"cache{seed}",
                    "-o",
                    out,
                ),
            )
            figures = {
                "MB": (out / "model.gguf").stat().st_size / 1e6,
                "CPU time, of the peer's": planned.cpu_seconds / peer_seconds,
                "peak GB": planned.peak_bytes / 1e9,
            }
            ours.append(figures | judge(out / "model.gguf"))
        show(f"llama.cpp's {recipe}", [peer_figures | tokens_a_second(peer, threads)])
        show(f"quantplan --max-size {limit}", [*ours, tokens_a_second(out / "model.gguf", threads)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("model", type=Path, help="a float GGUF file")
    parser.add_argument("calib", type=Path, help="the text to calibrate on")
    parser.add_argument("texts", type=Path, nargs="+", help="texts to judge on")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    with tempfile.TemporaryDirectory() as folder:
        compare(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
