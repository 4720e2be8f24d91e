"""Runs `inspect` and `plan` on damaged models of each format, and counts how the runs end.

The damage is to bytes, or to what a file's structure says: attributes, shapes, indices, types and
metadata. Every run that is neither accepted nor refused is listed, with the seed that repeats it.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from support import damaged_gguf, damaged_onnx, damaged_tflite
from support.damage import SOUND, Maker, Outcome, try_commands

# Each has its share of the models.
FORMATS: dict[str, tuple[Maker, float]] = {
    "onnx": (damaged_onnx.make, 0.4),
    "tflite": (damaged_tflite.make, 0.4),
    "gguf": (damaged_gguf.make, 0.2),
}


def count_outcomes(binary: Path, name: str, seeds: range, keep: Path | None) -> Counter[Outcome]:
    make, _ = FORMATS[name]
    counts: Counter[Outcome] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            model = make(seed)
            for command, outcome, message in try_commands(binary, model, Path(folder)):
                counts[outcome] += 1
                if outcome in SOUND:
                    continue
                what = f"{name} {seed} ({model.how}; {' '.join(model.plan_flags)})"
                print(f"{outcome.value}: {command} {what}: {message}", file=sys.stderr)
                if keep:
                    keep.mkdir(parents=True, exist_ok=True)
                    (keep / f"{seed}.{name}").write_bytes(model.data)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--models", type=int, default=1000, help="of all three formats together")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--keep", type=Path, help="save the listed models in this folder")
    arguments = parser.parse_args()
    print("| Format | Models | " + " | ".join(outcome.value for outcome in Outcome) + " |")
    print("|---" * (2 + len(Outcome)) + "|")
    failures = 0
    for name in arguments.formats:
        models = round(FORMATS[name][1] * arguments.models)
        seeds = range(arguments.first_seed, arguments.first_seed + models)
        counts = count_outcomes(arguments.binary, name, seeds, arguments.keep)
        cells = " | ".join(str(counts[outcome]) for outcome in Outcome)
        print(f"| {name} | {models} | {cells} |", flush=True)
        failures += counts[Outcome.ABORT] + counts[Outcome.HANG] + counts[Outcome.PARTIAL]
    if failures:
        sys.exit(f"{failures} runs aborted, hung or left partial output")


if __name__ == "__main__":
    main()
