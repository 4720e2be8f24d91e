"""Runs the code of docs/exports.md as it is printed, and compares the models that come of it."""

import contextlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization

MANUAL = Path(__file__).parents[2] / "docs/exports.md"
Feed = dict[str, np.ndarray]
Run = Callable[[None, Feed], Sequence[np.ndarray]]  # As a session's `run`.


def printed(heading: str) -> str:
    """The first block of Python under a heading."""
    section = MANUAL.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", section, re.DOTALL)[0]


def follow(code: str, folder: Path, **names: object) -> dict[str, Any]:
    """Run code in the folder that holds `out`, and return its variables."""
    with contextlib.chdir(folder):
        exec(code, names)
    return names


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantize_by_overrides(folder: Path, feed: Feed) -> Path:
    follow(printed("ONNX Runtime's quantizer"), folder, reader=OneSample(feed))
    return folder / "q.onnx"


def outputs(run: Run, feeds: list[Feed]) -> list[np.ndarray]:
    """Each output's values for all the feeds."""
    by_output = zip(*(run(None, feed) for feed in feeds), strict=True)
    return [np.concatenate([np.ravel(v) for v in values]).astype(float) for values in by_output]


def sqnr(exact: list[np.ndarray], rounded: list[np.ndarray]) -> float:
    """In dB, of the worst output."""
    noise = max(np.sum((a - b) ** 2) / np.sum(a**2) for a, b in zip(exact, rounded, strict=True))
    return float(-10 * np.log10(noise))
