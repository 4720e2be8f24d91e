"""Plans ONNX models as they were exported, with --min-sqnr 25 alone, and judges the written files.

Each folder of the corpus holds one .onnx file, and calib.npz with an array for each input.
"""

import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from corpus import SEEDS, load, parser_for, run
from onnx import TensorProto, helper

BITS = {TensorProto.INT4: 4, TensorProto.UINT4: 4, TensorProto.FLOAT16: 32}


def constant_bits(graph: onnx.GraphProto) -> int:
    """Count every constant, in subgraphs too, and float16 as float32."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(a.t for a in attributes if a.HasField("t"))]
    bits = sum(constant_bits(a.g) for a in attributes if a.HasField("g"))
    for tensor in tensors:
        size = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        bits += math.prod(tensor.dims) * BITS.get(tensor.data_type, 8 * size)
    return bits


def outputs(model: Path, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
    session = load(model)
    ranks = {port.name: len(port.shape) for port in session.get_inputs()}
    runs = []
    for i in range(len(next(iter(arrays.values())))):
        feed = {k: a[i] if a.ndim > ranks[k] else a[i : i + 1] for k, a in arrays.items()}
        runs.append(session.run(None, {k: np.asarray(a) for k, a in feed.items()}))
    return [np.array(column, np.float64) for column in zip(*runs, strict=True)]


def trial(binary: Path, model: Path, seed: int) -> tuple[float, float, float, float]:
    """Return the worst output's dB, the share of the constants, that of 8-bit layers, and time."""
    calib = model.with_name("calib.npz")
    arrays = dict(np.load(calib))
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        flags = ["--calib", calib, "--min-sqnr", 25, "--seed", seed, "--json", "-o", folder]
        plan = json.loads(run(binary, "plan", model, *flags))
        seconds = time.perf_counter() - start
        written = Path(folder) / "model.onnx"
        pairs = zip(outputs(model, arrays), outputs(written, arrays), strict=True)
        noise = max(np.sum((a - b) ** 2) / np.sum(a**2) for a, b in pairs)
        before, after = (constant_bits(onnx.load(path).graph) for path in (model, written))
    bits = {tensor["name"]: tensor["bits"] for tensor in plan["tensors"]}
    narrow = [bits[layer["input"]] == 8 for layer in plan["layers"]]
    return -10 * math.log10(noise), after / before, sum(narrow) / max(len(narrow), 1), seconds


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    models = sorted(arguments.corpus.glob("*/*.onnx"))
    if not models:
        sys.exit(f"no folder of {arguments.corpus} holds an .onnx file")
    print("| Model | dB: mean, least | Constants | Layers with 8-bit inputs | Seconds |")
    print("|---" * 5 + "|")
    shares = []
    for model in models:
        trials = np.array([trial(arguments.binary, model, seed) for seed in SEEDS])
        decibels, share, narrow, seconds = trials.mean(axis=0)
        least = trials[:, 0].min()
        shares.append(share)
        cells = f"{decibels:.1f}, {least:.1f} | {share:.0%} | {narrow:.0%} | {seconds:.0f}"
        print(f"| {model.parent.name} | {cells} |", flush=True)
    print(f"\nThe median size is {statistics.median(shares):.0%}.")


if __name__ == "__main__":
    main()
