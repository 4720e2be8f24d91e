"""Plans a classifier by its top-1 accuracy, and a face detector by the faces that it finds again.

The classifier's folder is one of a corpus. The detector's holds UltraFace's .onnx and calib.npz.
With --judge, this script is itself the command that quantplan runs.
"""

import argparse
import json
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from corpus import load, run
from seeds import SEEDS, cells, print_heading, print_row

# UltraFace's own thresholds, and the usual overlap for a match.
LEAST_CONFIDENCE, SUPPRESSED_OVERLAP, MATCHING_OVERLAP = 0.7, 0.3, 0.5


def outputs(model: Path, samples: np.ndarray) -> list[list[np.ndarray]]:
    session = load(model)
    (port,) = session.get_inputs()
    shaped = samples.astype(np.float32).reshape(-1, 1, *port.shape[1:])
    return [session.run(None, {port.name: sample}) for sample in shaped]


def top1(folder: Path, model: Path) -> float:
    chosen = [scores.argmax() for (scores,) in outputs(model, np.load(folder / "eval.npy"))]
    return float(100 * np.mean(chosen == np.load(folder / "eval_labels.npy")))


def best_overlap(box: np.ndarray, others: list[np.ndarray]) -> float:
    boxes = np.reshape(others, (-1, 4))
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(axis=1)
    areas = (box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return float((shared / (areas - shared)).max(initial=0))


def faces(model: Path, photos: np.ndarray) -> list[list[np.ndarray]]:
    found = []
    for scores, boxes in outputs(model, photos):
        confidence = scores[0, :, 1]
        kept: list[np.ndarray] = []
        for i in np.argsort(-confidence)[: np.sum(confidence > LEAST_CONFIDENCE)]:
            if best_overlap(boxes[0, i], kept) < SUPPRESSED_OVERLAP:
                kept.append(boxes[0, i])
        found.append(kept)
    return found


def faces_found_again(folder: Path, model: Path) -> float:
    (photos,) = np.load(folder / "calib.npz").values()
    pairs = zip(faces(next(folder.glob("*.onnx")), photos), faces(model, photos), strict=True)
    hits = [best_overlap(face, got) > MATCHING_OVERLAP for want, got in pairs for face in want]
    return float(100 * np.mean(hits))


METRICS = {"top1": top1, "faces": faces_found_again}


def trial(binary: Path, metric: str, folder: Path, limit: float, seed: int) -> list[float]:
    """Return the float and the written model's scores, two shares of size, and the runs."""
    model, calib = next(folder.glob("*.onnx")), next(folder.glob("calib.*"))
    command = shlex.join([sys.executable, __file__, "--judge", metric, str(folder)])
    with tempfile.TemporaryDirectory() as out:
        flags = ["--calib", calib, "--score", command, "--min-score", limit, "--seed", seed]
        plan = json.loads(run(binary, "plan", model, *flags, "--json", "-o", out))
        written = Path(out) / "model.onnx"
        scores = [METRICS[metric](folder, path) for path in (model, written)]
        size = written.stat().st_size / model.stat().st_size
    weights = plan["totals"]["weight_bytes"] / plan["totals_at_8_bits"]["weight_bytes"]
    return [*scores, weights, size, plan["accuracy"]["score"]["runs"]]


def main() -> None:
    if sys.argv[1] == "--judge":
        metric, folder, model = sys.argv[2:]
        print(METRICS[metric](Path(folder), Path(model)))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("classifier", type=Path)
    parser.add_argument("detector", type=Path)
    arguments = parser.parse_args()
    print_heading(
        "Model", "Limit", "Float", "Written", "Weights", "File", "Least score", "Most runs"
    )
    for name, source, limit in (
        ("top1", arguments.classifier, 89),
        ("faces", arguments.detector, 97),
    ):
        trials = np.array([trial(arguments.binary, name, source, limit, seed) for seed in SEEDS])
        figures = cells(trials[:, :4], (".1f", ".1f", ".0%", ".0%"))
        worst = f"{trials[:, 1].min():.1f}", f"{trials[:, 4].max():.0f}"
        print_row(source.name, limit, *figures, *worst)


if __name__ == "__main__":
    main()
