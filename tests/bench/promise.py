"""How often an accuracy limit holds on fresh samples, over random perceptrons.

Each model is planned from 256 Gaussian samples, and its written file is judged on 5,000 others.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from corpus import load, log_softmax
from onnx import helper, numpy_helper
from seeds import SEEDS, cells, print_heading, print_row

INPUTS, CALIBRATION_SAMPLES, FRESH_SAMPLES = 16, 256, 5000
LIMITS = (("--min-sqnr", 30.0), ("--min-sqnr", 45.0), ("--max-kl", 3e-5))
INFEASIBLE = 3


def perceptron(random: np.random.Generator) -> onnx.ModelProto:
    """Two to four dense layers with ReLUs between them, ending in logits or in a Softmax."""
    hidden = random.integers(16, 65, size=random.integers(1, 4))
    sizes = [INPUTS, *map(int, hidden), int(random.integers(4, 11))]
    gain = random.uniform(1, 2)
    nodes, constants, x = [], [], "x"
    for i, (inputs, outputs) in enumerate(zip(sizes, sizes[1:], strict=False)):
        weight = random.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
        bias = random.normal(0, 0.1, outputs)
        for name, values in ((f"w{i}", weight), (f"b{i}", bias)):
            constants.append(numpy_helper.from_array(values.astype(np.float32), name))
        nodes.append(helper.make_node("Gemm", [x, f"w{i}", f"b{i}"], [f"y{i}"]))
        x = f"a{i}"
        nodes.append(helper.make_node("Relu", [f"y{i}"], [x]))
    nodes.pop()
    if random.integers(2):
        nodes.append(helper.make_node("Softmax", nodes[-1].output, ["p"]))
    source, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", size])
        for name, size in (("x", INPUTS), (nodes[-1].output[0], sizes[-1]))
    )
    graph = helper.make_graph(nodes, "perceptron", [source], [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def holds(flag: str, limit: float, want: np.ndarray, got: np.ndarray) -> bool:
    if flag == "--min-sqnr":
        return bool(10 * np.log10(np.sum(want**2) / np.sum((want - got) ** 2)) >= limit)
    if np.allclose(want.sum(axis=1), 1):
        want, got = (np.log(np.maximum(rows, 1e-37)) for rows in (want, got))
    p, q = log_softmax(want), log_softmax(got)
    return bool(np.sum(np.exp(p) * (p - q), axis=1).mean() <= limit)


def trial(binary: Path, draw: int, seed: int, flag: str, limit: float) -> tuple[bool, float] | None:
    """Whether the limit holds, and the flash against 8 bits. None if there is no plan."""
    random = np.random.default_rng(draw)
    with tempfile.TemporaryDirectory() as scratch:
        model, calib, out = (Path(scratch, name) for name in ("net.onnx", "calib.npy", "out"))
        onnx.save(perceptron(random), model)
        np.save(calib, random.normal(size=(CALIBRATION_SAMPLES, INPUTS)).astype(np.float32))
        command = [binary, "plan", model, "--calib", calib, flag, limit, "-o", out, "--json"]
        command += ["--seed", seed, "--threads", 1]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode == INFEASIBLE:
            return None
        done.check_returncode()
        feed = {"x": random.normal(size=(FRESH_SAMPLES, INPUTS)).astype(np.float32)}
        want, got = (load(path).run(None, feed)[0] for path in (model, out / "model.onnx"))
    plan = json.loads(done.stdout)
    flash = plan["totals"]["flash_bytes"] / plan["totals_at_8_bits"]["flash_bytes"]
    return holds(flag, limit, want.astype(float), got.astype(float)), flash


def tally(binary: Path, draws: range, seed: int, flag: str, limit: float) -> list[float]:
    """How many models have a plan, for how many the limit holds, and their mean flash."""
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(trial, binary, draw, seed, flag, limit) for draw in draws]
    planned = [result for future in futures if (result := future.result())]
    held = sum(kept for kept, _ in planned)
    return [len(planned), held, float(np.mean([share for _, share in planned]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--models", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0, help="of the models that are drawn")
    arguments = parser.parse_args()
    draws = range(arguments.first_seed, arguments.first_seed + arguments.models)
    print_heading("Limit", "Models with a plan", "Of those, it holds for", "Mean flash, of 8-bit")
    for flag, limit in LIMITS:
        tallies = [tally(arguments.binary, draws, seed, flag, limit) for seed in SEEDS]
        print_row(f"`{flag} {limit:g}`", *cells(tallies, (".1f", ".1f", ".0%")))


if __name__ == "__main__":
    main()
