"""Malformed TFLite models. `./dev bench damaged` tries many more."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from runtimes import plan

from support import damaged_tflite
from support.damage import check_seeds

BINARY = Path(__file__).parents[2] / "build" / "quantplan"


@pytest.fixture
def model():
    """CONV_2D, SOFTMAX, RESHAPE and FULLY_CONNECTED."""
    return schema.ModelT.InitFromPackedBuf(damaged_tflite.whole("SOFTMAX"), 0)


@pytest.fixture
def refused(tmp_path):
    def run(model, cause):
        (tmp_path / "bad.tflite").write_bytes(damaged_tflite.packed(model))
        with pytest.raises(RuntimeError, match=cause):
            plan(BINARY, tmp_path / "bad.tflite", tmp_path / "out", "--effort=fast")

    return run


def test_a_damaged_model_is_accepted_or_refused(tmp_path):
    check_seeds(BINARY, damaged_tflite.make, range(24), tmp_path)


def test_a_tensor_must_hold_the_type_that_it_declares(model, refused):
    graph = model.subgraphs[0]
    graph.tensors[graph.operators[0].outputs[0]].type = schema.TensorType.INT32
    refused(model, "is declared INT32, but holds float32")


def test_an_axis_must_be_one_of_the_inputs(refused):
    model = schema.ModelT.InitFromPackedBuf(damaged_tflite.whole("GATHER of activations"), 0)
    model.subgraphs[0].operators[1].builtinOptions.axis = 4
    refused(model, "names axis 4, but its input has 4 axes")


def test_values_that_overflow_are_bad_input(refused):
    model = schema.ModelT.InitFromPackedBuf(damaged_tflite.whole("LOG_SOFTMAX"), 0)
    graph = model.subgraphs[0]
    gains = model.buffers[graph.tensors[graph.operators[-1].inputs[1]].buffer]
    gains.data = np.array([3e38, 1], np.float32).view(np.uint8)
    refused(model, "overflow float32|NaN or infinite")
