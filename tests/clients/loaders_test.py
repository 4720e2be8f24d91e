"""Iterables of batches as samples."""

import collections
import contextlib
import io
import itertools
import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import parser

import quantplan
from quantplan import spool
from quantplan.inputs import make_task
from quantplan.signature import Port, read_signature
from support import networks
from support.fake_torch import DataLoader, Tensor
from support.service import BINARY, EXAMPLE

SAMPLES = networks.samples(20)
CLASSES = np.arange(20) % 5
Pair = collections.namedtuple("Pair", ["label", "x"])


def batches(*arrays):
    """Of eight samples, and so with a short last one."""
    return [tuple(array[i : i + 8] for array in arrays) for i in range(0, len(arrays[0]), 8)]


def declared(inputs, output="float[N, 16] y"):
    """A model to find inputs for, and not to run."""
    return parser.parse_model(f"<ir_version: 8> g ({inputs}) => ({output}) {{ y = Relu(x) }}")


def load(source):
    if not isinstance(source, bytes) and source.is_dir():
        return [load(path) for path in sorted(source.iterdir())]
    loaded = np.load(io.BytesIO(source) if isinstance(source, bytes) else source)
    if isinstance(loaded, np.ndarray):
        return loaded
    with contextlib.closing(loaded):
        return dict(loaded)


def sent(model, options=None, **data):
    """The arrays that the binary would be given."""
    with spool.Spool() as store:
        task = make_task("plan", {"model": model, **data}, options or {}, store)
        return {part: load(source) for part, source in task.files.items() if part != "model"}


FORMS = {
    "array": lambda x, y: x,
    "nested lists": lambda x, y: x.tolist(),
    "tensor": lambda x, y: Tensor(x),
    "tensor in training": lambda x, y: Tensor(x, True, "cuda:0", is_bfloat16=True),
    "list of one": lambda x, y: [Tensor(x)],
    "list of samples": lambda x, y: list(Tensor(x)[i] for i in range(len(x))),
    "input and mask": lambda x, y: (x, x > 0),
    "two dicts": lambda x, y: [{"x": x}, {"boxes": x}],
    "input and text": lambda x, y: (x, ["a"] * len(x)),
    "samples and boxes": lambda x, y: (tuple(x), tuple({"boxes": row} for row in x)),
}
LABELLED_FORMS = {
    "tuple": lambda x, y: (x, y),
    "list": lambda x, y: [Tensor(x), Tensor(y, device="mps")],
    "with paths": lambda x, y: [x, y.tolist(), ["a.png"] * len(x)],
    "one-hot": lambda x, y: (x, np.eye(5)[y]),
    "named tuple": lambda x, y: Pair(y, x),
    "dict": lambda x, y: {"labels": y, "file": ["a.png"] * len(x), "other": -x, "x": Tensor(x)},
    "dict with another name": lambda x, y: {"index": y + 1, "image": x, "label": y},
    "uncollated tuples": lambda x, y: list(zip(map(Tensor, x), y.tolist(), strict=True)),
    "uncollated dicts": lambda x, y: [{"x": a, "y": b} for a, b in zip(x, y, strict=True)],
    "columns as tuples": lambda x, y: [tuple(x), tuple(y)],
    "dict and labels": lambda x, y: (collections.UserDict(x=x), y),
}


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("form", [*FORMS, *LABELLED_FORMS])
def test_what_loaders_yield_becomes_samples_and_labels(form, container):
    make = {**FORMS, **LABELLED_FORMS}[form]
    loader = container([make(x, y) for x, y in batches(SAMPLES, CLASSES)])

    files = sent(networks.small(), eval=loader)

    labels = {"labels": CLASSES} if form in LABELLED_FORMS else {}
    np.testing.assert_equal(files, {"eval": SAMPLES, **labels})


def test_a_data_set_yields_its_samples_one_by_one():
    class Dataset:
        def __len__(self):
            return len(SAMPLES)

        def __getitem__(self, index):
            return Tensor(SAMPLES[index]), int(CLASSES[index])

    files = sent(networks.small(), calib=iter(SAMPLES), eval=Dataset())

    np.testing.assert_equal(files, {"calib": SAMPLES, "eval": SAMPLES, "labels": CLASSES})


@pytest.mark.parametrize(
    "value",
    [
        list(SAMPLES),
        tuple(SAMPLES[:2]),
        SAMPLES.tolist(),
        SAMPLES[0].tolist(),
        collections.deque(SAMPLES[:, None]),
        [SAMPLES[:10], SAMPLES[10:]],
        [Tensor(sample) for sample in SAMPLES],
    ],
)
def test_a_sequence_that_is_an_array_of_samples_stays_one(value):
    np.testing.assert_equal(sent(networks.small(), calib=value), {"calib": np.asarray(value)})


def test_a_list_of_equal_batches_is_split_for_a_model_that_takes_one_sample():
    files = sent(declared("float[1, 16] x"), calib=[SAMPLES[:10], SAMPLES[10:]])
    np.testing.assert_equal(files, {"calib": SAMPLES})


@pytest.mark.parametrize(
    "make",
    [
        lambda x, z, y: [x, z, y],
        lambda x, z, y: ((x, z), y),
        lambda x, z, y: {"z": z, "labels": y, "x": x},
        lambda x, z, y: ({"z": z, "x": x}, y),
    ],
)
def test_several_inputs_go_by_name_or_in_the_models_order(make):
    model = declared("float[N, 16] x, float[N, 16] z")
    loader = [make(*batch) for batch in batches(SAMPLES, -SAMPLES, CLASSES)]

    files = sent(model, eval=loader)

    np.testing.assert_equal(files, {"eval": {"x": SAMPLES, "z": -SAMPLES}, "labels": CLASSES})


def test_a_scalar_serves_its_batch_and_a_state_keeps_the_batch_whole():
    loader = [{"x": x, "rate": 8000} for (x,) in batches(SAMPLES)]
    files = sent(declared("float[N, 16] x, int64 rate"), calib=loader)
    np.testing.assert_equal(files["calib"], {"x": SAMPLES, "rate": np.full(20, 8000)})

    state = np.ones((2, 2, 4))
    loader = [(SAMPLES[:2], state), (SAMPLES[2:4], state)]
    files = sent(declared("float[N, 16] x, float[2, N, 4] state"), calib=loader)
    assert [array.shape for array in files["calib"].values()] == [(2, 2, 16), (2, 2, 2, 4)]


def test_labels_are_taken_only_where_they_are_wanted():
    loader = batches(SAMPLES, CLASSES)
    regressor = declared("float[N, 16] x", "float[N, 1] y")
    assert sent(networks.small(), calib=loader).keys() == {"calib"}
    assert sent(regressor, eval=loader).keys() == {"eval"}
    assert sent(regressor, {"max_drop": 0}, eval=loader).keys() == {"eval", "labels"}

    own = (Tensor(y) for (y,) in batches(4 - CLASSES))
    np.testing.assert_equal(sent(networks.small(), eval=loader, labels=own)["labels"], 4 - CLASSES)


def test_inputs_are_read_from_tflite_and_from_onnx_that_lists_its_weights():
    model = networks.perceptron()
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("bias", 1, [32]))
    assert read_signature(model.SerializeToString()).inputs == (Port("x", (-1, 64)),)

    signature = read_signature(EXAMPLE / "model.tflite")
    assert [port.name for port in signature.inputs] == ["image"]
    assert signature.outputs[0].shape[1:] == (10,)


def test_a_gguf_gets_one_run_of_tokens_without_the_padding(tiny):
    padded = np.array([[1, 2, 0], [3, 4, 5]])
    loader = [
        {"input_ids": Tensor(padded), "attention_mask": Tensor(padded > 0)},
        {"input_ids": [[6, 7], [8]], "labels": [[6, 7], [8]]},
    ]
    np.testing.assert_equal(sent(tiny / "tiny.gguf", calib=loader), {"calib": np.arange(1, 9)})


def test_memory_does_not_grow_with_the_batches(small):
    loader = (np.ones((64, 4096), np.float32) for _ in range(64))
    tracemalloc.start()
    with spool.Spool() as store:
        task = make_task("plan", {"model": small["model"], "calib": loader}, {}, store)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()

        assert task.files["calib"].stat().st_size > 64 << 20
        assert peak < 8 << 20


@pytest.mark.parametrize(
    "loader, message",
    [
        ([], "calib yields no samples"),
        (iter([SAMPLES[:0]]), "calib yields no samples"),
        (itertools.repeat(np.zeros((999, 16))), "more than 100,000 samples.*islice"),
        ([{"a": SAMPLES, "b": SAMPLES}], "batch 0 of calib: .*keys a, b, but the model takes x"),
        (iter([SAMPLES, "text"]), "batch 1 of calib: its elements are of the type <U4"),
        (iter([SAMPLES, SAMPLES[..., None]]), r"batch 1 of calib: .* \[16, 1\], but .* \[16\]"),
        (iter([SAMPLES[:, :5]]), r"shape \[20, 5\], but the input 'x' expects"),
    ],
)
def test_a_loader_that_cannot_be_used_says_why(loader, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(quantplan.InputError, match=message):
        quantplan.plan(networks.small(), loader, binary=BINARY)
    assert list(tmp_path.iterdir()) == []


def test_an_endless_loader_of_large_samples_stops_at_a_size(monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES", 1 << 20)
    with pytest.raises(quantplan.InputError, match="may be endless"):
        sent(networks.small(), calib=itertools.repeat(np.zeros((1, 1 << 16))))


def test_a_loaders_own_exception_reaches_the_caller():
    def loader():
        yield SAMPLES
        raise ValueError("a damaged image")

    with pytest.raises(ValueError, match="^a damaged image$"):
        quantplan.plan(networks.small(), loader(), binary=BINARY)


@pytest.fixture(params=["binary", "server"])
def where(request, server):
    return {"binary": BINARY} if request.param == "binary" else {"server": server.url}


def test_loaders_give_the_plan_that_their_arrays_give(where):
    calib = networks.samples(50, seed=1)
    loaders = {
        "calib": (Tensor(x, requires_grad=True) for (x,) in batches(calib)),
        "eval": DataLoader(list(zip(SAMPLES, CLASSES, strict=True)), batch_size=8),
    }

    plan = quantplan.plan(networks.small(), **loaders, **where)

    expected = quantplan.plan(networks.small(), calib, eval=SAMPLES, labels=CLASSES, **where)
    assert plan.model == expected.model
    assert plan["accuracy"]["measured"]["top1"] == expected["accuracy"]["measured"]["top1"]


def test_batches_of_differing_lengths_are_planned(where):
    text = """<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, T, 16] x, float[N, T, 1] mask) => (float[N, T, 16] y) {
            a = Mul(x, mask)  y = MatMul(a, w) }"""
    model = parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(networks.samples(16), "w"))

    def loader(seed):
        random = np.random.default_rng(seed)
        for count, length in [(4, 3), (4, 7), (2, 5)]:
            yield random.normal(size=(count, length, 16)), np.ones((count, length, 1), bool)

    plan = quantplan.plan(model, loader(0), eval=loader(1), **where)

    assert plan["accuracy"]["measured"]["samples"] == 10


def test_the_jobs_of_a_batch_share_one_generator(small):
    defaults = {"model": small["model"], "calib": iter(batches(SAMPLES, CLASSES))}
    jobs = [{"name": limit, "max_weights": limit} for limit in (600, 800)]

    outcomes = quantplan.batch(jobs, defaults=defaults, binary=BINARY)

    assert [plan["limits"]["max_weights"] for plan in outcomes.values()] == [600, 800]
