"""Plans the TFLite models under a folder, and measures the results in LiteRT and Vela.

A model needs calib.npy or calib.npz beside it. It is scored on eval.npy, or else on every third
calibration sample, which is then kept apart. With eval_labels.npy it is a classifier, and
reference_int8.tflite is scored too.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from seeds import SEEDS, cells, print_heading, print_row, with_spread

sys.path.append(str(Path(__file__).parents[1] / "tflite"))
import runtimes  # noqa: E402
from runtimes import Outputs, Scores, plan, run_litert, sample_files, sqnr  # noqa: E402

PUBLISHED = "reference_int8.tflite"
SETTINGS = [
    "tflite --weight-bits 8",
    "tflite --max-weights 55%",
    "tflite-micro --max-weights 55%",
    "ethos-u55",
    "ethos-u55 --activation-bits 16",
]


def class_scores(reference: Outputs, trials: list[Outputs], labels: Path) -> list[str]:
    """KL and top-1."""
    if not labels.exists():
        return ["", ""]
    figures = []
    for actual in trials:
        best = next(iter(actual.values()))[:, 0].argmax(axis=1)
        top1 = 100 * np.mean(best == np.load(labels))
        figures.append((runtimes.divergence(reference, actual), top1))
    return cells(figures, (".4f", ".1f"))


def decibels(trials: list[Scores], names: list[str]) -> str:
    return " / ".join(with_spread((each[name] for each in trials), ".1f") for name in names)


def measure(binary: Path, source: Path, out: Path) -> None:
    folder = source.parent
    labels = folder / "eval_labels.npy"
    calibration, scored = sample_files(folder, out)
    samples = np.load(scored)
    reference = run_litert(source, samples)
    names = list(reference)

    for title, model in (("the source", source), ("the publisher's int8", folder / PUBLISHED)):
        if model.exists():
            scores = class_scores(reference, [run_litert(model, samples)], labels)
            print_row(folder.name, title, f"{model.stat().st_size:,}", *scores, "", "", "")
    for setting in SETTINGS:
        flags = ["--calib", calibration, "--eval", scored, "--target", *setting.split()]
        sizes, outputs, reported, found, on_cpu = [], [], [], [], []
        for seed in SEEDS:
            report = plan(binary, source, out, *flags, "--seed", seed)
            actual = run_litert(out / "model.tflite", samples)
            sizes.append((out / "model.tflite").stat().st_size)
            outputs.append(actual)
            reported.append(runtimes.reported_sqnr(report, out, samples, reference))
            found.append({name: sqnr(reference[name], actual[name]) for name in names})
            if "vela" in report:
                on_cpu.append(len(report["vela"]["cpu_operators"]))
        print_row(
            folder.name,
            f"`{setting}`",
            with_spread(sizes, ",.0f"),
            *class_scores(reference, outputs, labels),
            decibels(reported, names),
            decibels(found, names),
            max(on_cpu, default=""),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, required=True)
    arguments = parser.parse_args()
    found = [path for folder in arguments.folders for path in sorted(folder.rglob("*.tflite"))]
    sources = [
        path for path in found if path.name != PUBLISHED and any(path.parent.glob("calib.*"))
    ]
    if not sources:
        sys.exit("there is no .tflite file with calibration samples beside it")
    print_heading(
        "Model", "Target", "Bytes", "KL", "Top-1 %", "dB reported", "dB in LiteRT", "On Vela's CPU"
    )
    for source in sources:
        with tempfile.TemporaryDirectory() as out:
            measure(arguments.binary, source, Path(out))


if __name__ == "__main__":
    main()
