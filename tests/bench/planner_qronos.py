"""Quantizes one ONNX classifier with Brevitas's Qronos and bias correction, and prints JSON.

usage: planner_qronos.py FOLDER BITS SETTING SCORES.npy

The steps are those of Brevitas's ImageNet example, and only they are timed. Its layerwise form
rounds the input of each layer and no other activation, and has less error than its whole-graph one.
Weights get a zero point for each channel, which lowers the error again.
"""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from brevitas.graph.quantize import layerwise_quantize, preprocess_for_quantize
from brevitas_examples.imagenet_classification.ptq import ptq_common
from torch import nn
from torch_model import load_model, save_logits

BATCH = 64
# A share of the covariance's largest eigenvalue. On the corpus it beats the default of 1e-6.
DAMPING = 1e-3


@dataclass(frozen=True)
class Setting:
    weight_scales: str
    equalizes_activations: bool = False


SETTINGS = {
    "mse": Setting("mse"),
    "min-max": Setting("stats"),
    "equalized": Setting("stats", equalizes_activations=True),
}


def with_quantizers(model: nn.Module, bits: int, setting: Setting) -> nn.Module:
    """The example's quantize_model gives a first layer's input and weights the same width."""
    _, layers, _, _ = ptq_common.create_quant_maps(
        dtype=torch.float32,
        bias_bit_width=None,
        weight_bit_width=bits,
        weight_param_method=setting.weight_scales,
        weight_scale_type="float_scale",
        weight_quant_type="asym",
        weight_quant_granularity="per_channel",
        weight_narrow_range=False,
        weight_quant_format="int",
        act_quant_format="int",
        act_bit_width=8,
        act_scale_type="float_scale",
        act_scale_computation_type="static",
        act_param_method="stats",
        act_quant_type="asym",
        act_quant_granularity="per_tensor",
        act_quant_percentile=99.999,
    )
    return layerwise_quantize(model, compute_layer_map=layers).eval()


@torch.no_grad()
def quantize(model: nn.Module, samples: torch.Tensor, bits: int, setting: Setting) -> nn.Module:
    batches = [(batch, None) for batch in samples.split(BATCH)]
    model = preprocess_for_quantize(model)
    if setting.equalizes_activations:
        ptq_common.apply_act_equalization(model, batches, layerwise=False)
    model = with_quantizers(model, bits, setting)
    model(batches[0][0])  # The first pass sets the weights' scales.
    ptq_common.calibrate(batches, model)
    ptq_common.apply_qronos(model, batches, act_order=True, alpha=DAMPING)
    ptq_common.apply_bias_correction(batches, model)
    return model


def main(folder: Path, bits: int, setting: str, scores: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = load_model(folder)
    samples = torch.tensor(np.load(folder / "calib.npy"), dtype=torch.float32)
    start = time.perf_counter()
    quantized = quantize(model, samples, bits, SETTINGS[setting])
    seconds = time.perf_counter() - start
    save_logits(quantized, folder, scores)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
