"""Times `inspect` and `plan` on graphs of several shapes, and on ten times as much of each.

The layers are tiny, so that nearly all the time goes to work on the graph. It is CPU time, on one
thread, and the least of a few runs.
"""

import argparse
import os
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

WIDTH = 8
GROWTH = 10
MOST_RATIO = 15
# The threads that OpenBLAS starts would add the same time to both sizes, and flatter the ratio.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class Chain:
    """A graph that grows at its end."""

    def __init__(self, named: bool) -> None:
        self.named = named
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.end = "x"
        self.random = np.random.default_rng(0)

    def add(self, op: str, *operands: str | np.ndarray) -> None:
        result = f"t{len(self.nodes)}"
        inputs = [self.end, *(x if isinstance(x, str) else self.constant(x) for x in operands)]
        name = f"node{len(self.nodes)}" if self.named else None
        self.nodes.append(helper.make_node(op, inputs, [result], name))
        self.end = result

    def constant(self, values: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def weights(self) -> np.ndarray:
        """Close to the identity, so that the signal neither dies nor explodes in a deep graph."""
        return np.eye(WIDTH) + 0.003 * self.random.normal(size=(WIDTH, WIDTH))

    def model(self, shape: list[int]) -> ModelProto:
        x, y = (helper.make_tensor_value_info(t, TensorProto.FLOAT, shape) for t in ("x", self.end))
        graph = helper.make_graph(self.nodes, "chain", [x], [y], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def unary(chain: Chain, nodes: int) -> ModelProto:
    chain.add("MatMul", chain.weights())
    while len(chain.nodes) < nodes:
        chain.add("Relu" if len(chain.nodes) % 2 else "Abs")
    return chain.model([1, WIDTH])


def dense(chain: Chain, nodes: int) -> ModelProto:
    while len(chain.nodes) < nodes:
        chain.add("MatMul", chain.weights())
        chain.add("Relu")
    return chain.model([1, WIDTH])


def convolutional(chain: Chain, nodes: int) -> ModelProto:
    while len(chain.nodes) < nodes:
        chain.add("Conv", chain.weights()[:, :, None, None])
        gain, shift, mean, variance = 0.003 * chain.random.normal(size=(4, WIDTH))
        chain.add("BatchNormalization", 1 + gain, shift, mean, 1 + variance)
    return chain.model([1, WIDTH, 2, 2])


def residual(chain: Chain, nodes: int) -> ModelProto:
    while len(chain.nodes) < nodes:
        shortcut = chain.end
        chain.add("MatMul", chain.weights())
        chain.add("Relu")
        chain.add("MatMul", chain.weights() - np.eye(WIDTH))
        chain.add("Add", shortcut)
    return chain.model([1, WIDTH])


GRAPHS: dict[str, Callable[[Chain, int], ModelProto]] = {
    "Unary operators": unary,
    "MatMul, Relu": dense,
    "Conv, batch norm": convolutional,
    "Residual": residual,
}
# The nodes of the smaller graph. Where there are layers, every second node is one.
NODES = {"inspect": 1500, "plan": 200}


def cpu_seconds(command: list[str | Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, env=os.environ | ONE_THREAD)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_command(binary: Path, command: str, model: ModelProto, runs: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        path.write_bytes(model.SerializeToString())
        flags = ["--threads=1", f"--output={scratch}/out"] if command == "plan" else []
        return min(cpu_seconds([binary, command, path, *flags]) for _ in range(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Command | Graph | Named | Nodes | Seconds | Ratio |")
    print("|---" * 6 + "|")
    ratios = []
    for command, nodes in NODES.items():
        for title, build in GRAPHS.items():
            for named in (False, True):
                sizes = (nodes, GROWTH * nodes)
                small, large = (
                    time_command(arguments.binary, command, build(Chain(named), n), arguments.runs)
                    for n in sizes
                )
                ratios.append(large / small)
                cells = f"{sizes[0]}, {sizes[1]} | {small:.2f}, {large:.2f} | {ratios[-1]:.1f}"
                print(f"| {command} | {title} | {'yes' if named else 'no'} | {cells} |", flush=True)
    verdict = "met" if max(ratios) <= MOST_RATIO else "missed"
    print(f"\nThe largest ratio is {max(ratios):.1f}. The goal of {MOST_RATIO} is {verdict}.")


if __name__ == "__main__":
    main()
