"""Times quantplan's files beside those of ONNX Runtime's own quantizer, and weighs them.

Each folder of the corpus holds model.onnx, calib.npy and eval.npy. All of a model's files are timed
in one run, on one thread, and a time is a share of the float model's.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
import openvino
from corpus import SEEDS, Classifier, Reader, classifiers, load, parser_for, run, time_ratios
from onnxruntime import quantization


def by_runtime(net: Classifier, scratch: Path) -> Path:
    """Its fastest setting that saturates on no processor."""
    prepared, written = scratch / "prepared.onnx", scratch / "runtime.onnx"
    quantization.quant_pre_process(net.model, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        written,
        Reader(net.calibration),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    return written


def by_quantplan(net: Classifier, flags: str, binary: Path, scratch: Path) -> list[Path]:
    files = [net.model, "--calib", net.folder / "calib.npy", "--cache", scratch / "cache"]
    folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in SEEDS]
    for seed, folder in zip(SEEDS, folders, strict=True):
        run(binary, "plan", *files, *flags.split(), "--seed", seed, "-o", folder)
    return [folder / "model.onnx" for folder in folders]


def in_onnx_runtime(net: Classifier, models: list[Path]) -> np.ndarray:
    """Return a row of time, bytes and KL for each model."""
    feed = net.calibration[0]
    calls = [functools.partial(load(model).run, None, feed) for model in (net.model, *models)]
    sizes = [model.stat().st_size for model in models]
    return np.c_[time_ratios(calls), sizes, [net.kl(net.logits(model)) for model in models]]


def in_openvino(net: Classifier, models: list[Path]) -> np.ndarray:
    """Return a row of time, bytes and decibels for each model."""
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    requests = [
        openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
        for model in (net.model, *models)
    ]
    feeds = net.feeds("eval.npy")
    exact, *outputs = (np.array([each.infer(feed)[0] for feed in feeds]) for each in requests)
    decibels = [10 * np.log10(np.sum(exact**2) / np.sum((exact - y) ** 2)) for y in outputs]
    ratios = time_ratios([functools.partial(each.infer, feeds[0]) for each in requests])
    return np.c_[ratios, [model.stat().st_size for model in models], decibels]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--flags", default="--max-weights 60%", help="for quantplan plan")
    parser.add_argument("--only", help="the folder of one model")
    arguments = parser.parse_args()
    is_openvino = "openvino" in arguments.flags
    judge, error = (in_openvino, "{:.1f} dB") if is_openvino else (in_onnx_runtime, "{:.4f}")
    cell = "{:.2f}, {:,.0f}, " + error
    print("| Model | Flags | quantplan | ONNX Runtime's quantizer |")
    print("|---" * 4 + "|")
    for net in classifiers(arguments.corpus, arguments.only or "*"):
        with tempfile.TemporaryDirectory() as folder:
            ours = by_quantplan(net, arguments.flags, arguments.binary, Path(folder))
            rows = judge(net, [*ours, by_runtime(net, Path(folder))])
        cells = f"{cell.format(*rows[:-1].mean(axis=0))} | {cell.format(*rows[-1])}"
        print(f"| {net.folder.name} | `{arguments.flags}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
