"""Models that end in a decision: the best class, or the boxes that are left after suppression."""

import subprocess

import boards
import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers
from operators import RELU6, ROOT, Graph, conv, noise, reseed
from runtimes import plan, run_litert, run_micro, run_onnx

BINARY = ROOT / "build" / "quantplan"
SAMPLES, UNSEEN = np.random.default_rng(2).normal(size=(2, 64, 8, 6, 4)).astype(np.float32)
BOXES = 12


def planned(folder, model, options):
    source, calibration = folder / "source.tflite", folder / "calib.npy"
    source.write_bytes(model)
    np.save(calibration, SAMPLES)
    flags = ["--calib", calibration, "--effort", "fast", "--threads", 1, *options.split()]
    return plan(BINARY, source, folder, *flags)


def backbone():
    reseed()
    graph = Graph("x", (1, 8, 6, 4))
    return graph, conv(8, 3, stride=2, fusedActivationFunction=RELU6)(graph, graph.input)


def head(graph, features, width, shape):
    return graph.op("RESHAPE", [conv(width, inputs=8)(graph, features), shape])


def finish(graph, **outputs):
    for name, tensor in outputs.items():
        graph.main.tensors[tensor].name = name
    graph.finish(next(iter(outputs.values())))
    graph.main.outputs = list(outputs.values())
    return graph.pack()


def anchors():
    """Rows of (y, x, height, width), large enough to overlap their neighbours."""
    return np.array([[y / 4, x / 3, 0.7, 0.8] for y in range(4) for x in range(3)])


def detector(columns=4, offsets=4, **changes):
    graph, features = backbone()
    scores = graph.op("LOGISTIC", [head(graph, features, columns, [1, BOXES, columns])])
    inputs = [head(graph, features, offsets, [1, BOXES, offsets]), scores, anchors()]
    first = graph.op("CUSTOM", inputs, dtypes=["float32"] * 4)
    graph.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    options = {"num_classes": 3, "max_detections": 6, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.9, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 12.0, "h_scale": 15.0, "w_scale": 20.0}
    graph.main.operators[-1].customOptions = list(flexbuffers.Dumps(options | changes))
    return finish(graph, boxes=first, classes=first + 1, scores=first + 2, count=first + 3)


def suppressor(version, trimmed=False, sigma=0.0):
    """As TensorFlow exports tf.image.non_max_suppression, padded or cut to the boxes found."""
    graph, features = backbone()
    centres = anchors()[:, :2]
    shifts = graph.op("MUL", [head(graph, features, 4, [BOXES, 4]), [0.01]], "Mul")
    corners = graph.op("ADD", [shifts, np.hstack([centres - 0.35, centres + 0.35])], "Add")
    scores = graph.op("LOGISTIC", [head(graph, features, 1, [BOXES])])
    inputs = [corners, scores, np.array(5), np.array(0.3 + sigma), np.array(0.4)]
    dtypes = ["int32", "int32"]
    if version == 5:
        inputs.append(np.array(sigma))
        dtypes.insert(1, "float32")
    kept = graph.op(f"NON_MAX_SUPPRESSION_V{version}", inputs, dtypes=dtypes)
    outputs = {"count": kept + len(dtypes) - 1} | ({"scores": kept + 1} if version == 5 else {})
    if trimmed:
        length = graph.op("RESHAPE", [outputs["count"], [1]], dtypes=["int32"])
        kept = graph.op("SLICE", [kept, [0], length], dtypes=["int32"])
        graph.main.tensors[kept].shapeSignature = [-1]
    boxes = graph.op("GATHER", [corners, kept], "Gather")
    if trimmed:
        boxes = graph.op("SUM", [boxes, [0]], "Reducer")
    return finish(graph, boxes=boxes, **outputs)


def share_found_again(reference, actual):
    """Of the reference's detections, those with one of the same class in nearly the same place."""
    found = total = 0
    for i, (count,) in enumerate(reference["count"].astype(int)):
        others = int(actual["count"][i, 0])
        for row in range(count):
            distances = abs(actual["boxes"][i, 0, :others] - reference["boxes"][i, 0, row])
            same_class = actual["classes"][i, 0, :others] == reference["classes"][i, 0, row]
            found += any(same_class & (distances.max(axis=1) < 0.02))
        total += count
    assert total > len(UNSEEN)
    return found / total


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"columns": 3, "offsets": 6, "max_detections": 2},
        {"max_classes_per_detection": 2},
        {"max_classes_per_detection": 4},
        {"nms_score_threshold": 2.0},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 1, "max_detections": 40},
        {"use_regular_nms": True, "nms_score_threshold": 2.0},
    ],
    ids=str,
)
def test_the_simulation_detects_what_litert_does(tmp_path, changes):
    planned(tmp_path, detector(**changes), "--target tflite --pin *=float")

    reference = run_litert(tmp_path / "source.tflite", UNSEEN)
    simulated = run_onnx(tmp_path / "model.onnx", UNSEEN)
    np.testing.assert_array_equal(simulated["count"], reference["count"])
    # LiteRT leaves the rows that it does not use as they were.
    per_box = changes.get("max_classes_per_detection", 1)
    rows = np.arange(reference["scores"].shape[-1])
    used = (rows // per_box < reference["count"][:, None]) & (rows % per_box < 3)
    for name in ("boxes", "classes", "scores"):
        np.testing.assert_allclose(simulated[name][used], reference[name][used], atol=1e-5)
        assert not simulated[name][~used].any()


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("target", ["tflite", "tflite --io integer", "tflite-micro", "ethos-u55"])
def test_a_detector_is_quantized_up_to_its_last_operator(tmp_path, target, regular):
    source, written = tmp_path / "source.tflite", tmp_path / "model.tflite"

    report = planned(tmp_path, detector(use_regular_nms=regular), f"--target {target}")

    assert set(boards.float_operators(written)) - {"LOGISTIC"} == {"CUSTOM"}
    before, after = (boards.read(file).subgraphs[0].operators[-1] for file in (source, written))
    assert bytes(after.customOptions) == bytes(before.customOptions)
    assert {port["dtype"] for port in report["outputs"]} == {"float32"}
    reference = run_litert(source, UNSEEN)
    assert share_found_again(reference, run_litert(written, UNSEEN)) > 0.8
    if target == "tflite-micro":
        assert share_found_again(reference, run_micro(written, UNSEEN)) > 0.8
        arena = report["totals"]["ram_bytes"]
        assert boards.fits(written, arena)
        assert not boards.fits(written, arena * 8 // 10, run=False)
        assert boards.vector_misses(BINARY, tmp_path, tmp_path / "calib.npy", SAMPLES[0]) == []
    if target in ("tflite-micro", "ethos-u55"):
        (violation,) = report["violations"]
        assert violation["value"] == "its TFLite_Detection_PostProcess runs in float"
        assert subprocess.run([BINARY, "check", tmp_path], capture_output=True).returncode != 0


def test_several_classes_for_a_box_get_a_warning_on_a_microcontroller(tmp_path):
    report = planned(tmp_path, detector(max_classes_per_detection=2), "--target tflite-micro")

    assert any("max_classes_per_detection of 1" in warning for warning in report["warnings"])


@pytest.mark.parametrize("form", [(4,), (5,), (5, True), (5, False, 0.2)], ids=str)
def test_suppression_stays_float_after_quantized_layers(tmp_path, form):
    model, written = suppressor(*form), tmp_path / "model.tflite"

    planned(tmp_path, model, "--target tflite --pin *=float")
    reference = run_litert(tmp_path / "source.tflite", UNSEEN)
    for name, values in run_onnx(tmp_path / "model.onnx", UNSEEN).items():
        np.testing.assert_allclose(values, reference[name], atol=1e-5)

    planned(tmp_path, model, "--target tflite --io integer")
    assert "CONV_2D" not in boards.float_operators(written)
    assert len(np.unique(reference["count"])) > 1
    distances = abs(run_litert(written, UNSEEN)["boxes"] - reference["boxes"])
    assert np.mean(distances < 0.05) > 0.8


def test_a_microcontroller_is_refused_a_size_that_depends_on_the_data(tmp_path):
    with pytest.raises(RuntimeError, match="the SLICE .* a size that depends on the data"):
        planned(tmp_path, suppressor(5, trimmed=True), "--target tflite-micro")


def labeller(code):
    graph, features = backbone()
    logits = conv(6, inputs=8)(graph, features)
    if code == "TOPK_V2":
        labels = graph.op(code, [logits, np.array(1)], dtypes=["float32", "int32"]) + 1
    else:
        options = code.title().replace("_", "")
        labels = graph.op(code, [logits, np.array(3)], options, outputType=2, dtypes=["int32"])
    return finish(graph, labels=labels)


@pytest.mark.parametrize(
    ("code", "target"),
    [
        ("ARG_MAX", "tflite"),
        ("ARG_MAX", "tflite-micro"),
        ("ARG_MIN", "tflite-micro"),
        ("TOPK_V2", "tflite"),
    ],
)
def test_labels_alone_are_planned_on_the_logits_before_them(tmp_path, code, target):
    run = run_micro if target == "tflite-micro" else run_litert

    report = planned(tmp_path, labeller(code), f"--target {target} --min-sqnr 28")

    (measured,) = report["accuracy"]["measured"]["sqnr_db"].values()
    assert 28 < measured < 60
    reference = run_litert(tmp_path / "source.tflite", UNSEEN)["labels"]
    assert np.mean(run(tmp_path / "model.tflite", UNSEEN)["labels"] == reference) > 0.93


def test_agreement_is_held_on_the_least_score_too(tmp_path):
    report = planned(tmp_path, labeller("ARG_MIN"), "--target tflite --min-agreement 95")

    assert "kl" not in report["accuracy"]["measured"]
    reference = run_litert(tmp_path / "source.tflite", UNSEEN)["labels"]
    assert np.mean(run_litert(tmp_path / "model.tflite", UNSEEN)["labels"] == reference) > 0.95


# KL is taken with the SOFTMAX in float. That file writes it straight to a float output, and so
# lacks the tensor that ARG_MAX reads in the simulation.
@pytest.mark.parametrize(
    ("last", "others", "options"),
    [("Identity", "", ""), ("Softmax<axis = 1>", ", float[1, 5, 8, 6] scores", "--io float")],
)
def test_scores_from_onnx_are_read_from_the_file_in_their_layout(tmp_path, last, others, options):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        network (float[1, 4, 8, 6] x) => (int64[1, 8, 6] labels{others}) {{
          a = Conv(x, w)  r = Relu(a)  logits = Conv(r, v)  scores = {last}(logits)
          labels = ArgMax<axis = 1, keepdims = 0>(scores) }}""")
    reseed()
    for name, weights in {"w": noise(8, 4, 1, 1), "v": noise(5, 8, 1, 1)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    source, calibration = tmp_path / "source.onnx", tmp_path / "calib.npy"
    onnx.save(model, source)
    samples, unseen = SAMPLES.transpose(0, 3, 1, 2), UNSEEN.transpose(0, 3, 1, 2)
    np.save(calibration, samples.copy())
    flags = ["--calib", calibration, "--target", "tflite-micro", "--weight-bits", 8]

    report = plan(BINARY, source, tmp_path, *flags, *options.split())

    assert 28 < min(report["accuracy"]["measured"]["sqnr_db"].values()) < 60
    labels = boards.run_as_source(report, tmp_path / "model.tflite", unseen)["labels"]
    assert np.mean(labels == run_onnx(source, unseen)["labels"]) > 0.93
