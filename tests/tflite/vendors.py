"""Plans the example for the TFLite targets, and gives the results to LiteRT, Micro and Vela.

Needs the packages in vendors.txt. Exits with 1 if a check fails.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from runtimes import KERNELS, operators_left_on_cpu, plan, run_litert, run_micro, sqnr

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "fashion"
OUTPUT = "probabilities"
SAMPLES = 300
MOST_GAP_DB = 2

# The target, further options, the type of the input, and the least SQNR that makes sense.
CASES = [
    ("tflite", "--weight-bits 8", "float32", 28),
    ("tflite", "--max-weights 60% --io integer", "int8", 18),
    ("tflite", "--pin sum=16 --pin down.output=float --pin branch1.weight=float", "float32", 28),
    ("tflite-micro", "--weight-bits 4", "int8", 12),
    ("ethos-u55", "", "int8", 28),
    ("ethos-u55", "--activation-bits 16", "int16", 33),
    ("ethos-u55", "--pin down.output=16", "int8", 28),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "build" / "quantplan")
    binary = parser.parse_args().binary
    source = EXAMPLE / "model.tflite"
    samples = np.load(EXAMPLE / "test.npy")[:SAMPLES]
    reference = run_litert(source, samples)
    signatures = Interpreter(str(source)).get_signature_list()
    failures = []

    def check(holds: bool, text: str) -> None:
        print(f"  {'ok' if holds else 'FAILED'}: {text}")
        if not holds:
            failures.append(text)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "eval.npy", samples)
        data = ["--calib", EXAMPLE / "calib.npy", "--eval", folder / "eval.npy", "--effort", "fast"]
        for target, options, dtype, least in CASES:
            print(target, options)
            report = plan(binary, source, folder, *data, "--target", target, *options.split())
            written = folder / "model.tflite"
            runtime = Interpreter(str(written))
            check(runtime.get_signature_list() == signatures, "the signature is kept")
            check(
                np.dtype(runtime.get_input_details()[0]["dtype"]) == dtype, f"the input is {dtype}"
            )
            runs = {
                f"LiteRT's {name} kernels": run_litert(written, samples, name) for name in KERNELS
            }
            if target != "tflite":
                runs["TFLite Micro"] = run_micro(written, samples)
            said = report["accuracy"]["measured"]["sqnr_db"][OUTPUT]
            for name, actual in runs.items():
                found = sqnr(reference[OUTPUT], actual[OUTPUT])
                check(
                    abs(said - found) <= MOST_GAP_DB and found >= least,
                    f"{found:.1f} dB in {name}, {said:.1f} dB reported",
                )
            if target == "ethos-u55":
                left = operators_left_on_cpu(written)
                check(left == 0, f"Vela leaves {left} operators on the CPU")
    sys.exit(f"{len(failures)} checks failed" if failures else 0)


if __name__ == "__main__":
    main()
