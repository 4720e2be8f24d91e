"""Quantizes one ONNX classifier with Sony's Model Compression Toolkit, and prints JSON.

usage: planner_mct.py FOLDER BITS SETTING SCORES.npy

Only MCT's own call is timed.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import model_compression_toolkit as mct
import numpy as np
import torch
from torch_model import load_model, save_logits

SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "hessian": {"use_hessian_based_scores": True},
    "more-images": {"num_of_images": 128},
}


def main(folder: Path, bits: int, setting: str, scores: Path) -> None:
    torch.set_num_threads(1)
    model = load_model(folder)
    calibration = np.load(folder / "calib.npy").astype(np.float32)
    weights = sum(p.numel() for p in model.parameters() if p.dim() > 1)

    def batches() -> Iterator[list[np.ndarray]]:
        return ([calibration[i : i + 32]] for i in range(0, len(calibration), 32))

    search = mct.core.MixedPrecisionQuantizationConfig(**SETTINGS[setting])
    start = time.perf_counter()
    quantized, _ = mct.ptq.pytorch_post_training_quantization(
        model,
        batches,
        mct.core.ResourceUtilization(weights_memory=weights * bits / 8),
        mct.core.CoreConfig(mixed_precision_config=search),
    )
    seconds = time.perf_counter() - start
    save_logits(quantized, folder, scores)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
