"""Quantizes one ONNX classifier with Sony's Model Compression Toolkit, and prints JSON.

usage: planner_mct.py FOLDER SHARE SETTING SCORES.npy

MCT reads no ONNX, so the graph is first rebuilt in PyTorch. Only MCT's own call is timed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import model_compression_toolkit as mct
import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn import functional

SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "hessian": {"use_hessian_based_scores": True},
    "more-images": {"num_of_images": 128},
}


def with_constants(layer: Any, weights: np.ndarray, bias: np.ndarray) -> nn.Module:
    layer.weight.data, layer.bias.data = torch.tensor(weights), torch.tensor(bias)
    return layer


def convolution(weights: np.ndarray, bias: np.ndarray, attributes: dict[str, Any]) -> nn.Module:
    top, left, bottom, right = attributes["pads"]
    even = (top, left) == (bottom, right)
    layer = nn.Conv2d(
        weights.shape[1] * attributes["group"],
        len(weights),
        weights.shape[2:],
        tuple(attributes["strides"]),
        (top, left) if even else 0,
        groups=attributes["group"],
    )
    with_constants(layer, weights, bias)
    return layer if even else nn.Sequential(nn.ZeroPad2d((left, right, top, bottom)), layer)


def translate(node: onnx.NodeProto, constants: list[np.ndarray]) -> Callable[..., Any]:
    given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    match node.op_type:
        case "Conv":
            return convolution(constants[0], constants[1], given)
        case "Gemm" if given.get("transB"):
            return with_constants(nn.Linear(*constants[0].shape[::-1]), *constants)
        case "AveragePool" | "MaxPool":
            pool = nn.MaxPool2d if node.op_type == "MaxPool" else nn.AvgPool2d
            return pool(tuple(given["kernel_shape"]), tuple(given["strides"]))
        case "Pad":
            last_axis_first = constants[0].reshape(2, -1).T[::-1].ravel().tolist()
            return lambda x: functional.pad(x, last_axis_first)
        case "Transpose":
            return lambda x: torch.permute(x, given["perm"])
        case "Flatten":
            return lambda x: torch.flatten(x, 1)
        case "Relu":
            return nn.ReLU()
        case "Add":
            return torch.add
    sys.exit(f"{node.op_type} has no PyTorch form here")


class Logits(nn.Module):
    """The graph without its final Softmax, which stays float for every quantizer."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        super().__init__()
        constants = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        self.input = graph.input[0].name
        self.steps: list[tuple[Any, ...]] = []
        for node in graph.node[: -1 if graph.node[-1].op_type == "Softmax" else None]:
            call = translate(node, [constants[name] for name in node.input if name in constants])
            if isinstance(call, nn.Module):
                self.add_module(f"step{len(self.steps)}", call)
            reads = [name for name in node.input if name not in constants]
            self.steps.append((call, reads, node.output[0]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = {self.input: x}
        for call, reads, output in self.steps:
            x = values[output] = call(*(values[name] for name in reads))
        return x


def main(folder: Path, share: float, setting: str, scores: Path) -> None:
    torch.set_num_threads(1)
    model = Logits(onnx.load(folder / "model.onnx").graph).eval()
    calibration = np.load(folder / "calib.npy").astype(np.float32)
    weights = sum(p.numel() for p in model.parameters() if p.dim() > 1)

    def batches() -> Iterator[list[np.ndarray]]:
        return ([calibration[i : i + 32]] for i in range(0, len(calibration), 32))

    search = mct.core.MixedPrecisionQuantizationConfig(**SETTINGS[setting])
    start = time.perf_counter()
    quantized, _ = mct.ptq.pytorch_post_training_quantization(
        model,
        batches,
        mct.core.ResourceUtilization(weights_memory=share * weights),
        mct.core.CoreConfig(mixed_precision_config=search),
    )
    seconds = time.perf_counter() - start
    with torch.no_grad():
        samples = torch.tensor(np.load(folder / "eval.npy"), dtype=torch.float32)
        np.save(scores, torch.cat([quantized(part) for part in samples.split(100)]).numpy())
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
