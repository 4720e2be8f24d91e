"""Times quantplan's files beside those of ONNX Runtime's own quantizer, and weighs them.

Each folder of the corpus holds model.onnx, calib.npy and eval.npy. All of a model's files are timed
in one run, on one thread, and a time is a share of the float model's.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
import openvino
from corpus import Classifier, Reader, classifiers, load, parser_for, run, time_ratios
from onnxruntime import quantization
from seeds import SEEDS, cells, print_heading, print_row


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
    parser.add_argument("--flags", action="append", help="for quantplan plan; each gives a row")
    parser.add_argument("--only", help="the folder of one model")
    arguments = parser.parse_args()
    print_heading("Model", "Flags", "Tool", "Time", "Bytes", "KL, or dB in OpenVINO")
    for net in classifiers(arguments.corpus, arguments.only or "*"):
        with tempfile.TemporaryDirectory() as folder:
            peer = by_runtime(net, Path(folder))
            for flags in arguments.flags or ["--max-weights 60%"]:
                ours = by_quantplan(net, flags, arguments.binary, Path(folder))
                is_openvino = "openvino" in flags
                rows = (in_openvino if is_openvino else in_onnx_runtime)(net, [*ours, peer])
                forms = (".2f", ",.0f", ".1f" if is_openvino else ".4f")
                print_row(net.folder.name, f"`{flags}`", "quantplan", *cells(rows[:-1], forms))
                print_row("", "", "ONNX Runtime", *cells(rows[-1:], forms))


if __name__ == "__main__":
    main()
