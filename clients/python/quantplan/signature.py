"""The names and shapes of a model's inputs and outputs.

A loader's (a, b) is an input and a label for one model, and two inputs for another, so the client
must know them, even where it has no binary to ask. Only those few fields are read, from a mapping
of the file: the onnx package would be a large dependency, and would load every weight.
"""

import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

OPEN = -1
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Port:
    name: str
    shape: Shape | None = None  # With OPEN for each size that may vary.


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...] = ()


GGUF = Signature((Port("input_ids"),))
# For a profile, or a damaged file. The binary says what is wrong with those.
UNKNOWN = Signature((Port("input"),))

# The numbers of the fields in onnx.proto.
MODEL_GRAPH = 7
GRAPH_INITIALIZER, GRAPH_INPUT, GRAPH_OUTPUT = 5, 11, 12
INITIALIZER_NAME = 8
VALUE_NAME, VALUE_TYPE = 1, 2
TYPE_TENSOR, TENSOR_SHAPE, SHAPE_DIM, DIM_VALUE = 1, 2, 1, 1

# The positions of the fields in TFLite's schema.
ROOT_GRAPHS = 2
SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS = 0, 1, 2
ENTRY_SHAPE, ENTRY_NAME, ENTRY_OPEN_SHAPE = 0, 3, 7


def _varint(data: memoryview, at: int = 0) -> tuple[int, int]:
    """The number at `at`, and where it ends."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number has over ten bytes")


def _fields(message: memoryview, *path: int) -> Iterator[memoryview]:
    """The bytes of each field of a protobuf message that `path`, of field numbers, leads to."""
    at = 0
    while at < len(message):
        tag, start = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            _, at = _varint(message, start)
        elif wire_type == 2:
            length, start = _varint(message, start)
            at = start + length
        else:
            at = start + {1: 8, 5: 4}[wire_type]
        if number == path[0] and len(path) == 1:
            yield message[start:at]
        elif number == path[0]:
            yield from _fields(message[start:at], *path[1:])


def _onnx_size(dimension: memoryview) -> int:
    for field in _fields(dimension, DIM_VALUE):
        size, _ = _varint(field)
        if 0 < size < 1 << 63:  # Exporters also write an open size as 0 or -1.
            return size
    return OPEN


def _onnx_port(value: memoryview) -> Port:
    name = b"".join(_fields(value, VALUE_NAME)).decode()
    shape = next(_fields(value, VALUE_TYPE, TYPE_TENSOR, TENSOR_SHAPE), None)
    if shape is None:
        return Port(name)
    return Port(name, tuple(map(_onnx_size, _fields(shape, SHAPE_DIM))))


def _read_onnx(model: memoryview) -> Signature:
    (graph,) = _fields(model, MODEL_GRAPH)
    # Older exporters list the weights among the inputs.
    weights = {str(name, "utf-8") for name in _fields(graph, GRAPH_INITIALIZER, INITIALIZER_NAME)}
    inputs = map(_onnx_port, _fields(graph, GRAPH_INPUT))
    outputs = map(_onnx_port, _fields(graph, GRAPH_OUTPUT))
    return Signature(tuple(port for port in inputs if port.name not in weights), tuple(outputs))


@dataclass
class _Table:
    """A table in a flatbuffer. Every field that is read here is a vector."""

    data: memoryview
    at: int

    def _number(self, code: str, at: int) -> int:
        return int(struct.unpack_from(f"<{code}", self.data, at)[0])

    def _items(self, field: int, item_bytes: int) -> range:
        """Where each item lies. A field that is absent has none."""
        layout = self.at - self._number("i", self.at)
        slot = 4 + 2 * field
        if slot >= self._number("H", layout) or self._number("H", layout + slot) == 0:
            return range(0)
        pointer = self.at + self._number("H", layout + slot)
        vector = pointer + self._number("I", pointer)
        return range(vector + 4, vector + 4 + item_bytes * self._number("I", vector), item_bytes)

    def integers(self, field: int) -> Shape:
        return tuple(self._number("i", at) for at in self._items(field, 4))

    def text(self, field: int) -> str:
        return bytes(self.data[at] for at in self._items(field, 1)).decode()

    def table(self, field: int, index: int) -> "_Table":
        pointer = self._items(field, 4)[index]
        return _Table(self.data, pointer + self._number("I", pointer))


def _read_tflite(model: memoryview) -> Signature:
    graph = _Table(model, int.from_bytes(model[:4], "little")).table(ROOT_GRAPHS, 0)

    def port(index: int) -> Port:
        tensor = graph.table(SUBGRAPH_TENSORS, index)
        shape = tensor.integers(ENTRY_OPEN_SHAPE) or tensor.integers(ENTRY_SHAPE)
        return Port(tensor.text(ENTRY_NAME), shape)

    inputs = map(port, graph.integers(SUBGRAPH_INPUTS))
    outputs = map(port, graph.integers(SUBGRAPH_OUTPUTS))
    return Signature(tuple(inputs), tuple(outputs))


def _view(model: Path | bytes) -> memoryview:
    if isinstance(model, bytes):
        return memoryview(model)
    with model.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_signature(model: Path | bytes) -> Signature:
    try:
        data = _view(model)
        if data[:4] == b"GGUF":
            return GGUF
        signature = _read_tflite(data) if data[4:8] == b"TFL3" else _read_onnx(data)
    except (OSError, ValueError, LookupError, struct.error):
        return UNKNOWN
    return signature if signature.inputs else UNKNOWN
