"""Rebuilds a corpus's ONNX classifier in PyTorch, for the peers that read no ONNX."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn import functional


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


def load_model(folder: Path) -> nn.Module:
    return Logits(onnx.load(folder / "model.onnx").graph).eval()


def save_logits(model: nn.Module, folder: Path, path: Path) -> None:
    samples = torch.tensor(np.load(folder / "eval.npy"), dtype=torch.float32)
    with torch.no_grad():
        np.save(path, torch.cat([model(part) for part in samples.split(100)]).numpy())
