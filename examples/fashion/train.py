"""Trains the example network on Fashion-MNIST and writes it beside this file, with samples.

Needs torch, onnx and numpy, and the data of Debian's package dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

EPOCHS = 4
BATCH = 128
CALIBRATION_SAMPLES = 256
TEST_SAMPLES = 1000


def block(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Network(nn.Module):
    """Takes pixels from 0 to 255, as [N, 1, 28, 28], and gives ten probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = block(1, 16, 3, stride=2)
        self.branch1 = block(16, 16, 3)
        self.branch2 = block(16, 16, 3)
        self.down = block(16, 48, 3, stride=2)
        self.depthwise = block(48, 48, 3, groups=48)
        self.pointwise = block(48, 96, 1)
        self.classify = nn.Linear(96, 10)

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x).relu()
        x = (x + self.branch2(self.branch1(x).relu())).relu()
        for layer in (self.down, self.depthwise, self.pointwise):
            x = layer(x).relu()
        return self.classify(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.logits(x).softmax(1)


def read(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    def idx(name: str, header_bytes: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes).copy()

    return idx("images-idx3", 16).reshape(-1, 1, 28, 28), idx("labels-idx1", 8)


def train(images: np.ndarray, labels: np.ndarray) -> Network:
    torch.manual_seed(0)
    network = Network()
    x, y = torch.from_numpy(images).float(), torch.from_numpy(labels).long()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, epochs=EPOCHS, steps_per_epoch=-(-len(x) // BATCH)
    )
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network.logits(x[batch]), y[batch]).backward()
            optimizer.step()
            schedule.step()
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    data, here = parser.parse_args().data, Path(__file__).parent
    images, labels = read(data, "train")
    test_images, test_labels = read(data, "t10k")

    # The calibration samples are kept out of training: a network is too sure of what it has seen.
    network = train(images[CALIBRATION_SAMPLES:], labels[CALIBRATION_SAMPLES:])
    guesses = network(torch.from_numpy(test_images).float()).argmax(1).numpy()
    print(f"top-1 on all {len(guesses)} test images: {np.mean(guesses == test_labels):.1%}")

    torch.onnx.export(
        network,
        (torch.zeros(1, 1, 28, 28),),
        here / "model.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "N"}, "probabilities": {0: "N"}},
        opset_version=17,
        do_constant_folding=False,  # Keeps the batch norms, and with them the weights' names.
        dynamo=False,
    )
    np.save(here / "calib.npy", images[:CALIBRATION_SAMPLES])
    np.save(here / "test.npy", test_images[:TEST_SAMPLES])
    np.save(here / "test_labels.npy", test_labels[:TEST_SAMPLES])


if __name__ == "__main__":
    main()
