"""Follows the manual's recipes for ONNX Runtime's quantizer and AIMET, and compares the SQNR of
what they make with that of quantplan's own model.

Each folder holds an .onnx with one input, and calib.npy or calib.npz. Models are scored on its
eval.npy, or else on the calibration samples.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import aimet_onnx
import numpy as np
import onnxruntime
from corpus import load, run
from seeds import SEEDS

from support import recipes

MOST_SAMPLES = 256
PLANS = (
    "--weight-bits 8 --activation-bits 8",
    "--max-weights 70% --activation-bits 8",
    "--weight-bits 8 --activation-bits 16",
    "--weight-bits 4 --activation-bits float",
    "--target tidl-asymmetric",
)


def read_feeds(folder: Path, model: Path) -> list[recipes.Feed]:
    (port,) = load(model).get_inputs()
    path = next(folder.glob("eval.npy"), None) or next(folder.glob("calib.*"))
    samples = np.load(path) if path.suffix == ".npy" else np.load(path)[port.name]
    return [{port.name: sample[None].astype(np.float32)} for sample in samples[:MOST_SAMPLES]]


def trial(
    binary: Path, folder: Path, flags: str, seed: int, feeds: list[recipes.Feed]
) -> list[list[np.ndarray]]:
    """Return the outputs of our model, of the quantizer's, and of AIMET's simulation."""
    model, calib = next(folder.glob("*.onnx")), next(folder.glob("calib.*"))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        options = [*flags.split(), "--effort", "fast", "--seed", seed, "-o", scratch / "out"]
        run(binary, "plan", model, "--calib", calib, *options)
        run(binary, "export", scratch / "out")
        simulation = recipes.follow(recipes.printed("AIMET"), scratch)["sim"]
        sessions = (
            load(scratch / "out/model.onnx"),
            load(recipes.quantize_by_overrides(scratch, feeds[0])),
            simulation.session,
        )
        return [recipes.outputs(session.run, feeds) for session in sessions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # AIMET lists every quantizer that it changes.
    print(f"AIMET {aimet_onnx.__version__}, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Model | Plan | Ours, dB | Quantizer: mean, worst | AIMET: mean, worst |")
    print("|---" * 5 + "|")
    for folder in arguments.folders:
        model = next(folder.glob("*.onnx"))
        feeds = read_feeds(folder, model)
        exact = recipes.outputs(load(model).run, feeds)
        for flags in PLANS:
            trials = [trial(arguments.binary, folder, flags, seed, feeds) for seed in SEEDS]
            ours, *others = np.array([[recipes.sqnr(exact, y) for y in t] for t in trials]).T
            gaps = [theirs - ours for theirs in others]
            cells = " | ".join(f"{gap.mean():+.2f}, {max(gap, key=abs):+.2f}" for gap in gaps)
            print(f"| {folder.name} | `{flags}` | {ours.mean():.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
