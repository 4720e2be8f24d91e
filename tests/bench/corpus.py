"""The classifiers of a corpus, and how a quantized one is scored, apart from quantplan's own code.

Each folder of a corpus holds model.onnx, calib.npy, eval.npy and eval_labels.npy.
"""

import argparse
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@dataclass
class Result:
    kl: float
    top1: float
    passes: float


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def load(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options)


def least_seconds(calls: Sequence[Callable[[], object]], budget: float) -> list[float]:
    """The least time of each call. They take turns, so that a busy machine slows all alike."""
    best, turns, end = [math.inf] * len(calls), 0, time.perf_counter() + budget
    while turns < 12 or time.perf_counter() < end:
        turns += 1
        for i, call in enumerate(calls):
            call()  # This brings the model back into the processor's caches.
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def time_ratios(calls: Sequence[Callable[[], object]]) -> list[float]:
    """The time of each call after the first, as a share of the first's."""
    first, *others = least_seconds(calls, 4)
    return [seconds / first for seconds in others]


class Reader(quantization.CalibrationDataReader):
    """Hands samples to ONNX Runtime's quantizer."""

    def __init__(self, feeds: list[dict[str, np.ndarray]]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


class Classifier:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = folder / "model.onnx"
        graph = onnx.load(self.model).graph
        self.input = graph.input[0].name
        self.ends_in_softmax = graph.node[-1].op_type == "Softmax"
        self.calibration = self.feeds("calib.npy")
        self.reference = log_softmax(self.logits(self.model))
        self.pass_seconds = min(self.time_float_pass() for _ in range(5))

    def feeds(self, name: str) -> list[dict[str, np.ndarray]]:
        return [{self.input: x[None].astype(np.float32)} for x in np.load(self.folder / name)]

    def time_float_pass(self) -> float:
        session = load(self.model)
        start = time.perf_counter()
        for feed in self.calibration:
            session.run(None, feed)
        return time.perf_counter() - start

    def logits(self, model: Path) -> np.ndarray:
        session = load(model)
        rows = np.concatenate([session.run(None, feed)[0] for feed in self.feeds("eval.npy")])
        return np.log(np.maximum(rows, 1e-12)) if self.ends_in_softmax else rows

    def kl(self, logits: np.ndarray) -> float:
        change = self.reference - log_softmax(logits.astype(np.float64))
        return np.sum(np.exp(self.reference) * change, axis=1).mean()

    def score(self, logits: np.ndarray, seconds: float) -> Result:
        right = logits.argmax(axis=1) == np.load(self.folder / "eval_labels.npy")
        return Result(self.kl(logits), 100 * right.mean(), seconds / self.pass_seconds)


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), env=ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--binary", type=Path, required=True)
    return parser


def classifiers(corpus: Path, folders: str = "*") -> list[Classifier]:
    models = sorted(corpus.glob(f"{folders}/model.onnx"))
    if not models:
        sys.exit(f"no folder of {corpus} holds a model.onnx")
    return [Classifier(model.parent) for model in models]
