"""Plans ONNX models as they were exported, with --min-sqnr 25 alone, and judges the written files.

Each folder of the corpus holds one .onnx file, and calib.npz with an array for each input.
"""

import json
import math
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from corpus import load, parser_for, run, time_ratios
from onnx import TensorProto, helper
from seeds import SEEDS, cells, print_heading, print_row, with_spread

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


def feeds(model: Path) -> list[dict[str, np.ndarray]]:
    arrays = dict(np.load(model.with_name("calib.npz")))
    ranks = {port.name: len(port.shape) for port in load(model).get_inputs()}
    return [
        {k: np.asarray(a[i] if a.ndim > ranks[k] else a[i : i + 1]) for k, a in arrays.items()}
        for i in range(len(next(iter(arrays.values()))))
    ]


def outputs(model: Path, samples: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    session = load(model)
    runs = [session.run(None, feed) for feed in samples]
    return [np.array(column, np.float64) for column in zip(*runs, strict=True)]


def trial(binary: Path, model: Path, seed: int) -> list[float]:
    """Return the worst output's dB, four shares as the table has them, and the seconds to plan."""
    samples = feeds(model)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        flags = ["--calib", model.with_name("calib.npz"), "--min-sqnr", 25, "--seed", seed]
        plan = json.loads(run(binary, "plan", model, *flags, "--json", "-o", folder))
        seconds = time.perf_counter() - start
        both = model, Path(folder) / "model.onnx"
        pairs = zip(*(outputs(path, samples) for path in both), strict=True)
        noise = max(np.sum((a - b) ** 2) / np.sum(a**2) for a, b in pairs)
        before, after = (constant_bits(onnx.load(path).graph) for path in both)
        size = both[1].stat().st_size / model.stat().st_size
        (ratio,) = time_ratios([partial(load(path).run, None, samples[0]) for path in both])
    integer = sum(layer["integer_kernel"] for layer in plan["layers"]) / max(len(plan["layers"]), 1)
    return [-10 * math.log10(noise), after / before, size, ratio, integer, seconds]


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    models = sorted(arguments.corpus.glob("*/*.onnx"))
    if not models:
        sys.exit(f"no folder of {arguments.corpus} holds an .onnx file")
    print_heading("Model", "dB", "Constants", "File", "Time", "On integers", "Seconds", "Least dB")
    shares = []
    for model in models:
        trials = np.array([trial(arguments.binary, model, seed) for seed in SEEDS])
        shares.append(trials[:, 1])
        figures = cells(trials, (".1f", ".0%", ".0%", ".2f", ".0%", ".0f"))
        print_row(model.parent.name, *figures, f"{trials[:, 0].min():.1f}")
    median = with_spread(np.median(shares, axis=0), ".0%")
    print(f"\nThe median model keeps {median} of its constants.")


if __name__ == "__main__":
    main()
