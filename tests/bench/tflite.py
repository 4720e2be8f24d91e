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

sys.path.append(str(Path(__file__).parents[1] / "tflite"))
import runtimes  # noqa: E402
from runtimes import Outputs, plan, run_litert, sample_files, sqnr  # noqa: E402

PUBLISHED = "reference_int8.tflite"
SETTINGS = [
    "tflite --weight-bits 8",
    "tflite --max-weights 55%",
    "tflite-micro --max-weights 55%",
    "ethos-u55",
    "ethos-u55 --activation-bits 16",
]


def class_scores(reference: Outputs, actual: Outputs, labels: Path) -> str:
    """KL and top-1."""
    if not labels.exists():
        return " | "
    best = next(iter(actual.values()))[:, 0].argmax(axis=1)
    top1 = 100 * np.mean(best == np.load(labels))
    return f"{runtimes.divergence(reference, actual):.4f} | {top1:.1f}"


def measure(binary: Path, source: Path, out: Path) -> None:
    folder = source.parent
    calibration, scored = sample_files(folder, out)
    samples = np.load(scored)
    reference = run_litert(source, samples)

    def row(setting: str, model: Path, actual: Outputs, rest: str) -> None:
        scores = class_scores(reference, actual, folder / "eval_labels.npy")
        print(
            f"| {folder.name} | {setting} | {model.stat().st_size:,} | {scores} | {rest} |",
            flush=True,
        )

    row("the source", source, reference, " | | ")
    if (folder / PUBLISHED).exists():
        row(
            "the publisher's int8",
            folder / PUBLISHED,
            run_litert(folder / PUBLISHED, samples),
            " | | ",
        )
    for setting in SETTINGS:
        data = ["--calib", calibration, "--eval", scored]
        report = plan(binary, source, out, *data, "--target", *setting.split())
        written = out / "model.tflite"
        actual = run_litert(written, samples)
        reported = runtimes.reported_sqnr(report, out, samples, reference)
        said = " / ".join(f"{reported[name]:.1f}" for name in reference)
        found = " / ".join(f"{sqnr(reference[name], actual[name]):.1f}" for name in reference)
        left = len(report["vela"]["cpu_operators"]) if "vela" in report else ""
        row(f"`{setting}`", written, actual, f"{said} | {found} | {left}")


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
    print("| Model | Target | Bytes | KL | Top-1 % | dB reported | dB in LiteRT | On Vela's CPU |")
    print("|---" * 8 + "|")
    for source in sources:
        with tempfile.TemporaryDirectory() as out:
            measure(arguments.binary, source, Path(out))


if __name__ == "__main__":
    main()
