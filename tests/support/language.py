"""What the tests of language models share: llama.cpp's view of a file, and the gguf package's."""

import re
import subprocess
from pathlib import Path
from typing import Any

import gguf

CONTEXT = 32
# Flags for a plan of the tiny model in a fraction of a second.
QUICK = (f"--context={CONTEXT}", "--threads=1")


def types_in(path: Path) -> dict[str, str]:
    """Of the matrices."""
    tensors = gguf.GGUFReader(path).tensors
    return {tensor.name: tensor.tensor_type.name for tensor in tensors if len(tensor.shape) == 2}


def metadata_of(path: Path) -> dict[str, Any]:
    fields = gguf.GGUFReader(path).fields
    return {key: (field.types, field.contents()) for key, field in fields.items()}


def llama(program: str, *arguments: object) -> str:
    command = [f"llama-{program}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def _figures(patterns: dict[str, str], *arguments: object) -> dict[str, float]:
    """llama-perplexity logs from a thread that it does not wait for, so the end can be lost."""
    for _ in range(20):
        log = llama("perplexity", "-c", CONTEXT, "-b", CONTEXT, "-t", 1, "--no-warmup", *arguments)
        found = {name: re.search(text + r" *([\d.]+) ", log) for name, text in patterns.items()}
        if all(found.values()):
            break
    assert all(found.values()), log
    return {name: float(match[1]) for name, match in found.items()}


def judge(source: Path, quantized: Path, text: Path) -> dict[str, float]:
    """llama-perplexity's figures, under their names in plan.json."""
    base = ("--kl-divergence-base", quantized.with_suffix(".kld"))
    in_float = _figures({"float_perplexity": "estimate: PPL ="}, "-m", source, "-f", text, *base)
    compared = {"kl": "Mean +KLD:", "perplexity": r"Mean PPL\(Q\) +:"}
    return in_float | _figures(compared, "-m", quantized, "--kl-divergence", *base)
