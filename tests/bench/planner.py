"""Runs quantplan, MCT and ONNX Runtime's quantizer on a corpus, and prints one table.

Each folder of CORPUS holds a classifier: model.onnx, calib.npy, eval.npy and eval_labels.npy. Every
quantizer gets one thread and the calibration samples alone, and is scored here on the others.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from matplotlib.figure import Figure
from onnxruntime import quantization

SHARES = (1.0, 0.75, 0.5, 0.375)
ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
SAME_WIDTHS = "--target generic --weight-bits 2,4,8 --activation-bits 8 --metric kl --threads 1"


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

    def score(self, logits: np.ndarray, seconds: float) -> Result:
        change = self.reference - log_softmax(logits.astype(np.float64))
        right = logits.argmax(axis=1) == np.load(self.folder / "eval_labels.npy")
        kl = np.sum(np.exp(self.reference) * change, axis=1).mean()
        return Result(kl, 100 * right.mean(), seconds / self.pass_seconds)


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), env=ONE_THREAD, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def by_quantplan(net: Classifier, share: float, scratch: Path, binary: Path, effort: str) -> Result:
    flags = f"{SAME_WIDTHS} --effort {effort} --max-weights {100 * share}%".split()
    start = time.perf_counter()
    run(binary, "plan", net.model, "--calib", net.folder / "calib.npy", "-o", scratch, *flags)
    seconds = time.perf_counter() - start
    return net.score(net.logits(scratch / "model.onnx"), seconds)


def by_mct(net: Classifier, share: float, scratch: Path, settings: list[str]) -> Result:
    """Return the least KL of the settings, with the time of the first."""
    results = []
    for setting in settings:
        script, scores = Path(__file__).with_name("planner_mct.py"), scratch / "scores.npy"
        last_line = run(sys.executable, script, net.folder, share, setting, scores).splitlines()[-1]
        results.append(net.score(np.load(scores), json.loads(last_line)["seconds"]))
    best = min(results, key=lambda result: result.kl)
    return Result(best.kl, best.top1, results[0].passes)


def by_runtime(net: Classifier, share: float, scratch: Path) -> Result | None:
    """It cannot mix widths, so it has only all weights at 8 bits and all at 4."""
    weight_type = {1.0: quantization.QuantType.QInt8, 0.5: quantization.QuantType.QInt4}.get(share)
    if weight_type is None:
        return None
    feeds = iter(net.calibration)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    start = time.perf_counter()
    quantization.quantize_static(
        onnx.version_converter.convert_version(onnx.load(net.model), 21),
        scratch / "runtime.onnx",
        Reader(),
        op_types_to_quantize=["Conv", "Gemm", "MatMul", "Add", "Relu"],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=weight_type,
    )
    seconds = time.perf_counter() - start
    return net.score(net.logits(scratch / "runtime.onnx"), seconds)


def plot(results: dict[str, dict[float, dict[str, Result | None]]], path: Path) -> None:
    figure = Figure(figsize=(3.6 * len(results), 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, squeeze=False)[0]
    for panel, (name, rows) in zip(panels, results.items(), strict=True):
        for tool, style in zip(rows[SHARES[0]], ("o-", "o:", "s--", "^"), strict=True):
            points = [(100 * share, cell.kl) for share in rows if (cell := rows[share][tool])]
            panel.semilogy(*zip(*points, strict=True), style, label=tool)
        panel.set(title=name, xlabel="Weight bytes, % of 8-bit")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("KL from float, nats")
    panels[-1].legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--plot", type=Path, help="draw the frontiers into this image file")
    parser.add_argument("--mct", default="default,hessian", help="MCT's settings to try")
    arguments = parser.parse_args()
    models = sorted(arguments.corpus.glob("*/model.onnx"))
    if not models:
        sys.exit(f"no folder of {arguments.corpus} holds a model.onnx")

    print("Cells are KL in nats, top-1 in %, and time in float passes.\n")
    print("| Model | Weights | quantplan | quantplan, fast | MCT | ONNX Runtime |")
    print("|---" * 6 + "|")
    results: dict[str, dict[float, dict[str, Result | None]]] = {}
    for model in models:
        net = Classifier(model.parent)
        for share in SHARES:
            with tempfile.TemporaryDirectory() as folder:
                scratch = Path(folder)
                row = {
                    "quantplan": by_quantplan(net, share, scratch, arguments.binary, "normal"),
                    "quantplan, fast": by_quantplan(net, share, scratch, arguments.binary, "fast"),
                    "MCT": by_mct(net, share, scratch, arguments.mct.split(",")),
                    "ONNX Runtime": by_runtime(net, share, scratch),
                }
            results.setdefault(net.folder.name, {})[share] = row
            cells = [r and f"{r.kl:.4f}, {r.top1:.1f}, {r.passes:.0f}" or "" for r in row.values()]
            print(f"| {net.folder.name} | {100 * share:g}% | {' | '.join(cells)} |", flush=True)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
