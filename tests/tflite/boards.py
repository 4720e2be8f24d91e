"""Holds a plan for a microcontroller to the real TFLite Micro and Vela."""

import csv
import json
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from runtimes import ARENA_BYTES, Outputs, encode, output_of, run_micro
from tflite_micro import runtime as micro

NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def read(model: Path) -> Any:
    return schema.ModelT.InitFromPackedBuf(model.read_bytes())


def operators(model: Path) -> list[tuple[str, list[Any]]]:
    """Each operator's name, with its inputs and outputs."""
    file = read(model)
    graph = file.subgraphs[0]
    return [
        (
            NAMES[file.operatorCodes[op.opcodeIndex].builtinCode],
            [graph.tensors[t] for t in (*op.inputs, *op.outputs) if t >= 0],
        )
        for op in graph.operators
    ]


def float_operators(model: Path) -> list[str]:
    return [
        name
        for name, tensors in operators(model)
        if name not in ("QUANTIZE", "DEQUANTIZE")
        and any(tensor.type == schema.TensorType.FLOAT32 for tensor in tensors)
    ]


def fits(model: Path, arena_bytes: int, run: bool = True) -> bool:
    """Whether TFLite Micro allocates and runs it. Too small an arena can crash, hence the fork."""
    child = os.fork()
    if child == 0:
        try:
            os.close(2)
            runtime = micro.Interpreter.from_file(str(model), arena_size=arena_bytes)
            if run:
                runtime.invoke()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def least_arena(model: Path, enough: int) -> int:
    too_small = 0
    while enough - too_small > 16:
        middle = (too_small + enough) // 2
        if fits(model, middle, run=False):
            enough = middle
        else:
            too_small = middle
    return enough


def as_in_file(report: Any, samples: np.ndarray) -> np.ndarray:
    return samples.transpose(TO_NHWC) if report["inputs"][0]["layout"] == "NHWC" else samples


def run_as_source(
    report: Any,
    model: Path,
    samples: np.ndarray,
    run: Callable[[Path, np.ndarray], Outputs] = run_micro,
) -> Outputs:
    """A runtime's outputs. They and the samples are in the source's layout."""
    outputs = run(model, as_in_file(report, samples))
    for port in report["outputs"]:
        if port["layout"] == "NHWC":
            outputs[port["name"]] = outputs[port["name"]].transpose(0, 1, 4, 2, 3)
    return outputs


def vector_misses(binary: Path, folder: Path, calibration: Path, sample: np.ndarray) -> list[str]:
    """The test vectors that differ from TFLite Micro's. `sample` is the calibration's first."""
    report, model = json.loads((folder / "plan.json").read_text()), folder / "model.tflite"
    vectors = folder / "vectors"
    shutil.rmtree(vectors, ignore_errors=True)
    output_of(binary, "vectors", folder, "--calib", calibration, "--format", "npy")
    manifest = json.loads((vectors / "manifest.json").read_text())

    keep_all = micro.InterpreterConfig.kPreserveAllTensors
    runtime = micro.Interpreter.from_file(
        str(model), arena_size=4 * ARENA_BYTES, intrepreter_config=keep_all
    )
    port = report["inputs"][0]
    feed = as_in_file(report, sample[None])
    runtime.set_input(encode(feed, port["dtype"], port.get("scale"), port.get("zero_point")), 0)
    runtime.invoke()

    graph = read(model).subgraphs[0]
    computed = {*graph.inputs, *(t for op in graph.operators for t in op.outputs)}
    held = {
        graph.tensors[t].name.decode(): runtime.GetTensor(t, 0)["tensor_data"] for t in computed
    }
    dumped = {
        entry["name"]: np.load(vectors / entry["file"]) for entry in manifest["tflite_tensors"]
    }
    # A float tensor may differ in its last place, by the order of a sum.
    misses = [
        name
        for name, values in held.items()
        if values.dtype.kind == "i" and not np.array_equal(values, dumped.get(name))
    ]
    for step in manifest["steps"]:
        for entry in step["tensors"].values():
            if entry["tensor"] not in held or "file" not in entry:
                continue
            ours, theirs = np.load(vectors / entry["file"]), held[entry["tensor"]]
            layouts = [theirs, theirs.transpose(TO_NCHW)] if theirs.ndim == 4 else [theirs]
            if not any(np.array_equal(ours, layout) for layout in layouts):
                misses.append(f"{entry['tensor']} of {step['name']}")
    return misses


def compile_again(report: Any, folder: Path, scratch: Path) -> tuple[bytes, dict[str, str]]:
    """Runs the command that the plan prints. Returns Vela's file and its summary."""
    scratch.mkdir(exist_ok=True)
    shutil.copy(folder / "model.tflite", scratch)
    output_of(*shlex.split(report["vela"]["command"]), cwd=scratch)
    with next(scratch.glob("vela/*.csv")).open() as summary:
        return (scratch / "vela" / "model_vela.tflite").read_bytes(), next(csv.DictReader(summary))
