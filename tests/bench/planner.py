"""Runs quantplan, MCT, Qronos and ONNX Runtime's quantizer on a corpus, and prints three tables.

Every quantizer gets one thread and the calibration samples alone, and is scored on the others.
quantplan runs with MCT's choice of widths, and again with the one width that the other two have.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from corpus import Classifier, Reader, Result, classifiers, parser_for, run
from matplotlib.figure import Figure
from onnxruntime import quantization
from seeds import SEEDS, print_heading, print_row, with_spread

# The mean width of a weight.
BITS = (8, 6, 4, 3)
COMMON_FLAGS = "--target generic --activation-bits 8 --metric kl --threads 1"
# Each tool's line in the plot.
STYLES = {
    "quantplan, mixed": "C0o-",
    "quantplan, mixed, fast": "C0.:",
    "MCT": "C1s--",
    "quantplan, uniform": "C2o-",
    "Qronos": "C3D--",
    "ONNX Runtime": "C4^",
}

# A tool has a result for each seed if it is quantplan, and else at most one.
Row = dict[str, list[Result]]
# The rows of each model, by their bits.
Table = dict[str, dict[int, Row]]


def by_quantplan(net: Classifier, flags: str, binary: Path, scratch: Path) -> list[Result]:
    files = [net.model, "--calib", net.folder / "calib.npy", "-o", scratch]
    results = []
    for seed in SEEDS:
        start = time.perf_counter()
        run(binary, "plan", *files, *COMMON_FLAGS.split(), *flags.split(), "--seed", seed)
        seconds = time.perf_counter() - start
        results.append(net.score(net.logits(scratch / "model.onnx"), seconds))
    return results


def by_script(net: Classifier, peer: str, bits: int, setting: str, scratch: Path) -> Result:
    script, scores = Path(__file__).with_name(f"planner_{peer}.py"), scratch / "scores.npy"
    last_line = run(sys.executable, script, net.folder, bits, setting, scores).splitlines()[-1]
    return net.score(np.load(scores), json.loads(last_line)["seconds"])


def by_peer(net: Classifier, peer: str, bits: int, settings: str, scratch: Path) -> list[Result]:
    """Return the least KL of the settings, with the time of the first."""
    results = [by_script(net, peer, bits, setting, scratch) for setting in settings.split(",")]
    best = min(results, key=lambda result: result.kl)
    return [Result(best.kl, best.top1, results[0].passes)]


def by_runtime(net: Classifier, bits: int, scratch: Path) -> list[Result]:
    # Signed 8-bit weights would saturate on x86 without VNNI.
    weight_type = {8: quantization.QuantType.QUInt8, 4: quantization.QuantType.QInt4}.get(bits)
    if weight_type is None:
        return []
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
    return [net.score(net.logits(scratch / "runtime.onnx"), seconds)]


def measure(net: Classifier, bits: int, arguments: argparse.Namespace) -> Row:
    binary, mixed = arguments.binary, f"--weight-bits 2,4,8 --max-weights {100 * bits / 8}%"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        return {
            "quantplan, mixed": by_quantplan(net, mixed, binary, scratch),
            "quantplan, mixed, fast": by_quantplan(net, f"{mixed} --effort fast", binary, scratch),
            "MCT": by_peer(net, "mct", bits, arguments.mct, scratch),
            "quantplan, uniform": by_quantplan(net, f"--weight-bits {bits}", binary, scratch),
            "Qronos": by_peer(net, "qronos", bits, arguments.qronos, scratch),
            "ONNX Runtime": by_runtime(net, bits, scratch),
        }


def accuracy_cells(row: Row, field: str, form: str) -> list[str]:
    figures = [[getattr(result, field) for result in results] for results in row.values()]
    return [with_spread(own, form) if own else "" for own in figures]


def print_times(table: Table) -> None:
    print("\nTime in float passes, as a mean over the widths")
    print_heading("Model", *STYLES)
    for name, rows in table.items():
        times = [
            [[result.passes for result in row[tool]] for row in rows.values() if row[tool]]
            for tool in STYLES
        ]
        print_row(name, *(with_spread(np.mean(own, axis=0), ".0f") for own in times))


def plot(table: Table, path: Path) -> None:
    """A bar runs from the least KL of the seeds to the most."""
    figure = Figure(figsize=(3.6 * len(table), 4.2), layout="constrained")
    panels = figure.subplots(1, len(table), sharey=True, squeeze=False)[0]
    for panel, (name, rows) in zip(panels, table.items(), strict=True):
        for tool, style in STYLES.items():
            widths = [bits for bits in rows if rows[bits][tool]]
            kls = np.array([[result.kl for result in rows[bits][tool]] for bits in widths])
            (line,) = panel.semilogy(widths, kls.mean(axis=1), style, markersize=4, label=tool)
            panel.vlines(widths, kls.min(axis=1), kls.max(axis=1), line.get_color())
        panel.set(title=name, xlabel="Mean bits of a weight", xticks=BITS)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("KL from float, nats")
    figure.legend(handles=panels[0].get_lines(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--plot", type=Path, help="draw the frontiers into this image file")
    parser.add_argument("--mct", default="default,hessian", help="MCT's settings to try")
    parser.add_argument(
        "--qronos", default="mse,min-max,equalized", help="Qronos's settings to try"
    )
    arguments = parser.parse_args()

    print("KL from float, in nats")
    print_heading("Model", "Bits", *STYLES)
    table: Table = {}
    for net in classifiers(arguments.corpus):
        for bits in BITS:
            row = measure(net, bits, arguments)
            table.setdefault(net.folder.name, {})[bits] = row
            print_row(net.folder.name, bits, *accuracy_cells(row, "kl", ".4f"))
    print("\nTop-1, in %")
    print_heading("Model", "Bits", *STYLES)
    for name, rows in table.items():
        for bits, row in rows.items():
            print_row(name, bits, *accuracy_cells(row, "top1", ".1f"))
    print_times(table)
    if arguments.plot:
        plot(table, arguments.plot)


if __name__ == "__main__":
    main()
