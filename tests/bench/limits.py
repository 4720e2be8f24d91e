"""What free widths gain under each limit, and what planning costs in time and memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from corpus import Classifier, classifiers, parser_for
from onnx import helper, numpy_helper
from seeds import SEEDS, cells, with_spread

NO_PLAN = 3  # The exit code when the limits cannot be met.
ANY = "2,3,4,5,6,7,8"
# Each limit, the widths that are free under it, and the widest uniform widths of about that size.
# Those run without the limit, since a float output can put them a few bytes over it.
CONTESTS = (
    ("--max-traffic 50%", f"--weight-bits 8 --activation-bits {ANY}", ["8 4"]),
    ("--max-ram 50%", f"--weight-bits 8 --activation-bits {ANY}", ["8 4"]),
    ("--max-bops 31.25%", f"--weight-bits {ANY} --activation-bits {ANY}", ["4 5", "5 4", "3 6"]),
)
DEEP_LIMITS = (
    "--max-weights 50%",
    "--min-sqnr 5",
    "--max-weights 50% --max-ram 70%",
    "--max-flash 70% --max-bops 40% --max-traffic 70%",
)


class NoPlan(Exception):
    """The limits cannot be met."""


class Planner:
    def __init__(self, binary: Path, scratch: Path) -> None:
        self.binary, self.scratch = binary, scratch

    def plan(self, model: Path, calib: Path | None, flags: str) -> dict[str, Any]:
        """Return the plan, with the whole process's seconds and peak megabytes."""
        files = ["--calib", calib, "-o", self.scratch] if calib else []
        command = [self.binary, "plan", model, *files, "--json", "--target", "generic"]
        start = time.perf_counter()
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [*map(str, command), *flags.split()], stdout=output, stderr=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            if os.waitstatus_to_exitcode(status) == NO_PLAN:
                raise NoPlan(f"no plan with {flags}")
            if status:
                sys.exit(f"planning {model} with {flags} failed")
            output.seek(0)
            return {**json.load(output), "seconds": seconds, "megabytes": usage.ru_maxrss / 1024}

    def judged(self, net: Classifier, flags: str) -> tuple[list[float], list[float]]:
        """Return each seed's KL on the eval samples, and its share of the 8-bit weight bytes."""
        kls, shares = [], []
        for seed in SEEDS:
            seeded = f"--metric kl {flags} --seed {seed} --cache {self.scratch / 'cache'}"
            try:
                plan = self.plan(net.model, net.folder / "calib.npy", seeded)
            except NoPlan as refusal:
                print(f"  {refusal}, which the means leave out")
                continue
            kls.append(net.score(net.logits(self.scratch / "model.onnx"), 0).kl)
            shares.append(plan["totals"]["weight_bytes"] / plan["totals_at_8_bits"]["weight_bytes"])
        return kls, shares

    def again(self, flags: str) -> dict[str, Any]:
        return self.plan(self.scratch / "profile.json", None, flags)


def compare_with_uniform(planner: Planner, net: Classifier) -> None:
    for limit, free, uniform in CONTESTS:
        flags = ["--weight-bits {} --activation-bits {}".format(*pair.split()) for pair in uniform]
        best = min((planner.judged(net, widths)[0] for widths in flags), key=statistics.mean)
        mixed = planner.judged(net, f"{limit} {free}")[0]
        with_free, with_uniform = (with_spread(kls, ".3f") for kls in (mixed, best))
        print(f"  {limit}: KL {with_free} with free widths, {with_uniform} with uniform ones")
    kls, shares = planner.judged(net, "--weight-bits 2,4,8 --activation-bits 8 --max-kl 0.008")
    kl, share = with_spread(kls, ".4f"), with_spread(shares, ".0%")
    print(f"  --max-kl 0.008: KL {kl} in {share} of the weight bytes")


def costs(planner: Planner, net: Classifier, seed: int) -> list[float]:
    """Return the gain of a second thread, the milliseconds to plan again, and two peaks in MB."""
    limit = "--metric kl --weight-bits 2,4,8 --activation-bits 8 --max-weights 50%"
    flags, calib = f"{limit} --seed {seed}", net.folder / "calib.npy"
    one, two = (planner.plan(net.model, calib, f"{flags} --threads {n}") for n in (1, 2))
    again = min(planner.again(limit)["seconds"] for _ in range(5))
    np.save(planner.scratch / "many.npy", np.concatenate([np.load(calib)] * 10))
    many = planner.plan(net.model, planner.scratch / "many.npy", f"{flags} --threads 2")
    return [one["seconds"] / two["seconds"], 1000 * again, two["megabytes"], many["megabytes"]]


def measure_costs(planner: Planner, net: Classifier) -> None:
    trials = [costs(planner, net, seed) for seed in SEEDS]
    gain, again, peak, peak_of_many = cells(trials, (".2f", ".0f", ".0f", ".0f"))
    print(f"  two threads: {gain} times as fast as one")
    print(f"  again from the profile: {again} ms")
    print(f"  peak: {peak} MB; {peak_of_many} MB on ten times the samples")


def write_deep_graph(layers: int, path: Path) -> None:
    """A chain of residual blocks of two products each, whose inner sizes vary."""
    random = np.random.default_rng(0)
    nodes, weights, x = [], [], "x"
    for block in range(layers // 2):
        inner, y = random.integers(4, 48), f"x{block}"
        for name, shape in ((f"{y}.up", (16, inner)), (f"{y}.down", (inner, 16))):
            values = random.normal(0, random.uniform(0.01, 0.05), shape).astype(np.float32)
            weights.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [x, f"{y}.up"], [f"{y}.a"]),
            helper.make_node("Relu", [f"{y}.a"], [f"{y}.b"]),
            helper.make_node("MatMul", [f"{y}.b", f"{y}.down"], [f"{y}.c"]),
            helper.make_node("Add", [x, f"{y}.c"], [y]),
        ]
        x = y
    weights.append(numpy_helper.from_array(np.ones((16, 1), np.float32), "head"))
    nodes.append(helper.make_node("MatMul", [x, "head"], ["y"]))
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])]
        for name, size in (("x", 16), ("y", 1))
    ]
    graph = helper.make_graph(nodes, "deep", ports[0], ports[1], weights)
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def measure_depth(planner: Planner, layers: int) -> None:
    model, calib = planner.scratch / "deep.onnx", planner.scratch / "deep.npy"
    write_deep_graph(layers, model)
    np.save(calib, np.random.default_rng(1).normal(size=(32, 16)).astype(np.float32))
    measuring, plans = [], []
    for seed in SEEDS:
        first = planner.plan(model, calib, f"--effort fast --activation-bits 4,6,8 --seed {seed}")
        measuring.append(first["seconds"])
        plans.append([planner.again(flags) for flags in DEEP_LIMITS])
    print(f"{layers} generated layers: measured in {with_spread(measuring, '.0f')} s")
    for flags, own in zip(DEEP_LIMITS, zip(*plans, strict=True), strict=True):
        seconds = with_spread((plan["seconds"] for plan in own), ".1f")
        gap = max(plan["optimality_gap"] for plan in own)
        print(f"  again, {flags}: {seconds} s, with a gap of at most {gap:.1g}")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--layers", type=int, default=5000, help="of the generated graph")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        planner = Planner(arguments.binary, Path(scratch))
        for net in classifiers(arguments.corpus):
            print(net.folder.name, flush=True)
            compare_with_uniform(planner, net)
            measure_costs(planner, net)
        measure_depth(planner, arguments.layers)


if __name__ == "__main__":
    main()
