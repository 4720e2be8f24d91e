"""Runs the code of docs/examples.md, as it is printed, on small generated models and data."""

import re
import sys
import wave

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from support import fake_torch, networks
from support.service import BINARY, ROOT


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUANTPLAN_BINARY", str(BINARY))

    def run(heading, **names):
        section = (ROOT / "docs/examples.md").read_text().split(f"\n## {heading}\n")[1]
        exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
        return names

    return run


def save_model(path, text, **constants):
    model = parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    for name, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, path)


def outputs(path, samples):
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in samples])


def test_a_detector_is_planned_by_its_own_metric(run_example):
    """Each image has a bright square in one of 16 cells, and each cell has an anchor."""
    random = np.random.default_rng(0)
    anchors = np.array([[x, y, x + 4, y + 4] for y in range(0, 16, 4) for x in range(0, 16, 4)])
    truths = anchors[random.integers(16, size=200)]
    images = random.uniform(0, 0.2, (200, 1, 16, 16)).astype(np.float32)
    for image, (left, top, right, bottom) in zip(images, truths, strict=True):
        image[0, top:bottom, left:right] += 0.8
    save_model(
        "detector.onnx",
        """g (float[1, 1, 16, 16] image) => (float[1, 16, 4] boxes, float[1, 16] scores) {
            a = Conv<strides = [4, 4]>(image, stem)  features = Relu(a)
            b = Conv(features, offsets)  c = Transpose<perm = [0, 2, 3, 1]>(b)
            shape = Constant<value = int64[3] {1, 16, 4}>()
            d = Reshape(c, shape)  boxes = Add(d, anchors)
            e = Conv(features, objectness, bias)  f = Flatten(e)  scores = Sigmoid(f) }""",
        stem=random.uniform(0, 1 / 8, (32, 1, 4, 4)),
        offsets=random.normal(0, 0.03, (4, 32, 1, 1)),
        objectness=random.uniform(0, 0.5, (1, 32, 1, 1)),
        bias=np.array([-4]),
        anchors=anchors,
    )
    np.save("calib.npy", images[:128])
    np.savez("validation.npz", images=images[128:], boxes=truths[128:])

    names = run_example("A detector with its own metric")

    assert names["plan"]["accuracy"]["score"]["float"] == 1
    assert names["plan"].score == names["recall"]("out/model.onnx") >= 0.97


def test_a_pytorch_classifier_is_planned_from_its_loaders(run_example, monkeypatch):
    for name, module in fake_torch.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    model = networks.convolutional()
    images = np.random.default_rng(0).normal(size=(2000, 3, 8, 8)).astype(np.float32)
    # As a trained model is, it is sure of its classes.
    logits = outputs(model.SerializeToString(), images)
    ranked = np.sort(logits)
    sure = np.sort(np.argsort(ranked[:, -2] - ranked[:, -1])[:1000])
    dataset = [(fake_torch.Tensor(images[i]), logits[i].argmax()) for i in sure]

    names = run_example(
        "A PyTorch classifier from a DataLoader",
        model=fake_torch.Module(model),
        train_set=dataset[:400],
        test_set=dataset[400:],
    )

    assert names["plan"]["accuracy"]["measured"]["samples"] == 600
    chosen = outputs("out/model.onnx", images[sure[400:]]).argmax(axis=1)
    assert np.mean(chosen == logits[sure[400:]].argmax(axis=1)) >= 0.99


def write_tone(path, hertz, random):
    phases = 2 * np.pi * hertz * np.arange(16000) / 16000 + random.uniform(0, 2 * np.pi)
    values = random.uniform(0.2, 0.8) * np.sin(phases) + random.normal(0, 0.02, 16000)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((32767 * values).astype("<i2").tobytes())


def test_an_audio_model_is_planned_from_folders_of_wav_files(run_example, tmp_path):
    """Each class is a tone, which eight of the model's filters are tuned to."""
    random = np.random.default_rng(0)
    tones = {"down": 530, "stop": 1270, "up": 2910}
    for word, hertz in tones.items():
        for i in range(12):
            write_tone(tmp_path / f"clips/{word}{i}.wav", hertz, random)
            write_tone(tmp_path / f"test_clips/{word}/{i}.wav", hertz, random)
    phases = np.outer(np.repeat(list(tones.values()), 8), np.arange(64)) * 2 * np.pi / 16000
    save_model(
        "keywords.onnx",
        """g (float[1, 1, 16000] waveform) => (float[1, 3] y) {
            a = Conv<strides = [32]>(waveform, filters)  b = Relu(a)
            c = GlobalAveragePool(b)  d = Flatten(c)  e = MatMul(d, head)  y = Softmax(e) }""",
        filters=np.sin(phases + random.uniform(0, 6, (24, 1)))[:, None] / 32,
        head=np.repeat(np.eye(3), 8, axis=0) + random.normal(0, 0.05, (24, 3)),
    )

    names = run_example("An audio model from WAV files")

    measured = names["plan"]["accuracy"]["measured"]
    assert (measured["samples"], measured["top1"], measured["float_top1"]) == (36, 100, 100)
    onnx.checker.check_model("out/model.onnx")


def test_a_microcontroller_user_is_told_of_the_usual_mistakes(cli, folder):
    plan = ("plan", "model.onnx", "--calib=calib.npy", "--max-flash=1MB", "--max-ram=1MB")
    board = (*plan, "-o", "out", "--target=tflite-micro")
    assert "--target tflite-micro" in cli(*plan).stdout
    first = cli(*board)
    assert "--target tflite-micro" not in first.stdout and "Warning" not in first.stderr

    cli("export", "out")

    assert "export/ there is from an earlier plan" in cli(*board).stderr
    model = networks.small()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    onnx.save(model, folder / "model.onnx")
    assert "a fixed batch of 4" in cli(*board).stderr
