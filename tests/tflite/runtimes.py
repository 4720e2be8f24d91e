"""Runs quantplan, and then the vendors' own software on what it wrote."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime as micro

Outputs = dict[str, np.ndarray]
Scores = dict[str, float]
ARENA_BYTES = 1 << 25
# Vela is installed beside this Python, and quantplan looks for it on the path.
WITH_VELA = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

KERNELS = {
    "default": OpResolverType.AUTO,  # XNNPACK, wherever it applies.
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def output_of(*command: object, path: str = WITH_VELA, cwd: Path | None = None) -> str:
    words, variables = [str(word) for word in command], os.environ | {"PATH": path}
    done = subprocess.run(words, capture_output=True, text=True, env=variables, cwd=cwd)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr or done.stdout}")
    return done.stdout


def plan(binary: Path, model: Path, folder: Path, *options: object, path: str = WITH_VELA) -> Any:
    return json.loads(output_of(binary, "plan", model, "-o", folder, "--json", *options, path=path))


def sample_files(folder: Path, scratch: Path) -> tuple[Path, Path]:
    """Return the samples to calibrate on, and others to score on."""
    calibration = next(folder.glob("calib.np[yz]"))
    if (folder / "eval.npy").exists():
        return calibration, folder / "eval.npy"
    samples = np.load(calibration)
    if calibration.suffix == ".npz":
        (samples,) = samples.values()
    apart = np.arange(len(samples)) % 3 == 2
    np.save(scratch / "calib.npy", samples[~apart])
    np.save(scratch / "eval.npy", samples[apart])
    return scratch / "calib.npy", scratch / "eval.npy"


def encode(values: np.ndarray, dtype: Any, scale: float, zero_point: int) -> np.ndarray:
    if not scale:
        return values.astype(dtype)
    steps = values.astype(np.float32) / np.float32(scale)
    codes = np.sign(steps) * np.floor(np.abs(steps) + 0.5) + zero_point
    return np.clip(codes, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def decode(codes: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
    return (codes.astype(np.float64) - zero_point) * (scale or 1)


def run_litert(model: Path, samples: np.ndarray, kernels: str = "default") -> Outputs:
    """Each output as real numbers, with the samples along a new first axis."""
    runtime = Interpreter(str(model), experimental_op_resolver_type=KERNELS[kernels])
    runtime.allocate_tensors()
    (port,) = runtime.get_input_details()
    rows: dict[str, list[np.ndarray]] = {}
    for sample in samples:
        runtime.reset_all_variables()
        feed = encode(sample[None], port["dtype"], *port["quantization"])
        runtime.set_tensor(port["index"], feed)
        runtime.invoke()
        for output in runtime.get_output_details():
            values = decode(runtime.get_tensor(output["index"]), *output["quantization"])
            rows.setdefault(output["name"], []).append(values)
    return {name: np.stack(values) for name, values in rows.items()}


def run_micro(model: Path, samples: np.ndarray) -> Outputs:
    """The same in TFLite Micro, whose tensors have no names: those are LiteRT's."""
    ports = Interpreter(str(model))
    (port,) = ports.get_input_details()
    runtime = micro.Interpreter.from_file(str(model), arena_size=ARENA_BYTES)
    rows: dict[str, list[np.ndarray]] = {}
    for sample in samples:
        runtime.reset()
        runtime.set_input(encode(sample[None], port["dtype"], *port["quantization"]), 0)
        runtime.invoke()
        for i, output in enumerate(ports.get_output_details()):
            values = decode(runtime.get_output(i), *output["quantization"])
            rows.setdefault(output["name"], []).append(values)
    return {name: np.stack(values) for name, values in rows.items()}


def run_onnx(model: Path, samples: np.ndarray) -> Outputs:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    runs = [session.run(None, {name: x[None].astype(np.float32)}) for x in samples]
    return {
        port.name: np.stack([run[i] for run in runs])
        for i, port in enumerate(session.get_outputs())
    }


def sqnr(reference: np.ndarray, actual: np.ndarray) -> float:
    if reference.shape != actual.shape:
        raise ValueError(f"an output has shape {actual.shape} and not {reference.shape}")
    noise = np.sum((reference - actual) ** 2)
    return float(10 * np.log10(np.sum(reference**2) / max(noise, 1e-30)))


def divergence(reference: Outputs, actual: Outputs) -> float:
    """KL of the first output. An int8 softmax cannot say less than 1/256, so both get half that."""
    rows = [next(iter(side.values()))[:, 0] + 1 / 512 for side in (reference, actual)]
    p, q = (side / side.sum(axis=1, keepdims=True) for side in rows)
    return float(np.sum(p * np.log(p / q), axis=1).mean())


def reported_sqnr(report: Any, folder: Path, samples: np.ndarray, reference: Outputs) -> Scores:
    """A concatenated output is reported by branch, so its whole is taken from the simulation."""
    reported = report["accuracy"]["measured"]["sqnr_db"]
    if reported.keys() != reference.keys():
        simulated = run_onnx(folder / "model.onnx", samples)
        reported = {name: sqnr(reference[name], simulated[name]) for name in reference} | reported
    return reported
