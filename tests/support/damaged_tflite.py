"""The small TFLite model of each operator, damaged in one way."""

import functools
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.damage import INTEGERS, REALS, Damaged, damage_bytes, damage_list

sys.path.append(str(Path(__file__).parents[1] / "tflite"))
import operators  # noqa: E402

TARGETS = ["tflite", "tflite", "tflite-micro", "onnx"]


@functools.cache
def whole(name: str) -> bytes:
    operators.reseed()
    return operators.build(operators.CASES[name])


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _own_operator(draw: random.Random, model: Any) -> Any:
    """Mostly the case's own, and not the layers that every case has around it."""
    every = model.subgraphs[0].operators
    return draw.choice(every[1:-2] if draw.random() < 0.8 else every)


def _own_tensor(draw: random.Random, model: Any) -> Any:
    operator = _own_operator(draw, model)
    indices = [index for index in (*operator.inputs, *operator.outputs) if index >= 0]
    return model.subgraphs[0].tensors[draw.choice(indices)]


def _option(draw: random.Random, model: Any) -> str:
    every = [op.builtinOptions for op in model.subgraphs[0].operators]
    having = [options for options in every if options and vars(options)]
    options = draw.choice(having[1:-1] or having)
    name, old = draw.choice(list(vars(options).items()))
    value: Any
    if isinstance(old, bool):
        value = not old
    elif isinstance(old, float):
        value = draw.choice(REALS)
    elif isinstance(old, int):
        value = draw.choice(INTEGERS)
    else:
        value = damage_list(draw, [] if old is None else list(old), INTEGERS)
    setattr(options, name, value)
    return f"{type(options).__name__} has {name} = {value}"


def _constant_value(draw: random.Random, model: Any) -> str:
    """Mostly of integers, which are axes, sizes and indices."""
    constants = [t for t in model.subgraphs[0].tensors if t.buffer > 0]
    integers = [t for t in constants if t.type == schema.TensorType.INT32]
    tensor = draw.choice((integers[:-1] or constants) if draw.random() < 0.8 else constants)
    is_integer = tensor.type == schema.TensorType.INT32
    buffer = model.buffers[tensor.buffer]
    values = buffer.data.copy().view(np.int32 if is_integer else np.float32)
    value = draw.choice(INTEGERS) if is_integer else draw.choice(REALS)
    values[draw.randrange(values.size)] = value
    buffer.data = values.view(np.uint8)
    return f"buffer {tensor.buffer} holds {value}"


def _shape(draw: random.Random, model: Any) -> str:
    tensor = draw.choice([_own_tensor(draw, model)] * 4 + [model.subgraphs[0].tensors[0]])
    field = draw.choice(["shape", "shape", "shapeSignature"])
    sizes = damage_list(draw, [int(size) for size in tensor.shape], INTEGERS)
    setattr(tensor, field, sizes)
    return f"a tensor has {field} {sizes}"


def _tensor_field(draw: random.Random, model: Any) -> str:
    name, value = draw.choice(
        [
            *[("type", draw.randrange(-1, 22))] * 3,
            ("buffer", draw.randrange(len(model.buffers) + 1)),
            ("isVariable", True),
        ]
    )
    setattr(_own_tensor(draw, model), name, value)
    return f"a tensor has {name} {value}"


def _wiring(draw: random.Random, model: Any) -> str:
    graph = model.subgraphs[0]
    owner = draw.choice([_own_operator(draw, model)] * 4 + [graph])
    side = draw.choice(["inputs", "inputs", "outputs"])
    pool = [*range(-2, len(graph.tensors) + 1), 2**31 - 1]
    indices = damage_list(draw, [int(index) for index in getattr(owner, side)], pool)
    setattr(owner, side, indices)
    return f"{type(owner).__name__} has {side} {indices}"


def _operator(draw: random.Random, model: Any) -> str:
    code = model.operatorCodes[_own_operator(draw, model).opcodeIndex]
    code.builtinCode = draw.randrange(162)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    return f"an operator has the code {code.builtinCode}"


def _metadata(draw: random.Random, model: Any) -> str:
    signature = model.signatureDefs[0]
    owner, name = draw.choice(
        [
            (model, "version"),
            (model.metadata[0], "buffer"),
            (signature, "subgraphIndex"),
            (signature.outputs[0], "tensorIndex"),
        ]
    )
    value = abs(draw.choice(INTEGERS))
    setattr(owner, name, value)
    return f"{type(owner).__name__} has {name} {value}"


DAMAGES: list[Callable[[random.Random, Any], str]] = [
    *[_option, _constant_value, _shape] * 3,
    *[_tensor_field, _wiring] * 2,
    *[_operator, _metadata],
]


def _damage_structure(draw: random.Random, data: bytes) -> tuple[bytes, str]:
    while True:
        model = schema.ModelT.InitFromPackedBuf(data, 0)
        how = draw.choice(DAMAGES)(draw, model)
        try:
            return packed(model), how
        except TypeError:  # The value does not fit a field of one byte.
            continue


def make(seed: int) -> Damaged:
    draw = random.Random(seed)
    name = draw.choice(list(operators.CASES))
    damage = damage_bytes if draw.random() < 0.25 else _damage_structure
    data, how = damage(draw, whole(name))
    flags = [f"--target={draw.choice(TARGETS)}", "--effort=fast"]
    return Damaged("damaged.tflite", data, f"{name}: {how}", flags)
