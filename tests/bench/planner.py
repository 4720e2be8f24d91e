"""Runs quantplan, MCT and ONNX Runtime's quantizer on a corpus, and prints one table.

Every quantizer gets one thread and the calibration samples alone, and is scored on the others.
"""

import json
import sys
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np
import onnx
from corpus import SEEDS, Classifier, Reader, Result, classifiers, parser_for, run
from matplotlib.figure import Figure
from onnxruntime import quantization

SHARES = (1.0, 0.75, 0.5, 0.375)
SAME_WIDTHS = "--target generic --weight-bits 2,4,8 --activation-bits 8 --metric kl --threads 1"


def by_quantplan(net: Classifier, share: float, scratch: Path, binary: Path, effort: str) -> Result:
    flags = f"{SAME_WIDTHS} --effort {effort} --max-weights {100 * share}%".split()
    files = [net.model, "--calib", net.folder / "calib.npy", "-o", scratch]
    results = []
    for seed in SEEDS:
        start = time.perf_counter()
        run(binary, "plan", *files, *flags, "--seed", seed)
        seconds = time.perf_counter() - start
        results.append(astuple(net.score(net.logits(scratch / "model.onnx"), seconds)))
    return Result(*np.mean(results, axis=0))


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
    # Signed 8-bit weights would saturate on x86 without VNNI.
    weight_type = {1.0: quantization.QuantType.QUInt8, 0.5: quantization.QuantType.QInt4}.get(share)
    if weight_type is None:
        return None
    start = time.perf_counter()
    quantization.quantize_static(
        onnx.version_converter.convert_version(onnx.load(net.model), 21),
        scratch / "runtime.onnx",
        Reader(net.calibration),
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
    parser = parser_for(__doc__)
    parser.add_argument("--plot", type=Path, help="draw the frontiers into this image file")
    parser.add_argument("--mct", default="default,hessian", help="MCT's settings to try")
    arguments = parser.parse_args()

    print("Cells are KL in nats, top-1 in %, and time in float passes.\n")
    print("| Model | Weights | quantplan | quantplan, fast | MCT | ONNX Runtime |")
    print("|---" * 6 + "|")
    results: dict[str, dict[float, dict[str, Result | None]]] = {}
    for net in classifiers(arguments.corpus):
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
