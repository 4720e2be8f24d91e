"""Tiny language models in GGUF, each damaged in one way."""

import functools
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGUFValueType as Type

from support.damage import INTEGERS, REALS, WIDE_INTEGERS, Damaged, damage_bytes
from support.networks import npy
from support.tiny_gguf import TinyModel

CONTEXT = 16
TOKENS = npy(np.random.default_rng(0).integers(256, size=4 * CONTEXT))
KEYS = """{}.block_count {}.context_length {}.embedding_length {}.feed_forward_length
{}.attention.head_count {}.attention.head_count_kv {}.attention.key_length {}.attention.causal
{}.attention.layer_norm_rms_epsilon {}.rope.dimension_count {}.rope.freq_base {}.rope.scaling.type
{}.rope.scaling.factor {}.rope.scaling.attn_factor {}.rope.scaling.original_context_length
{}.expert_count general.alignment general.architecture general.file_type split.count"""


@dataclass(frozen=True)
class _Model(TinyModel):
    width: int = 32
    feed_forward: int = 32
    heads: int = 2
    key_heads: int = 1
    head_size: int = 16
    blocks: int = 1
    add_bos: bool = True
    replaced: tuple[str, Any, Type] | None = None  # An entry of the metadata. None removes it.

    def _add_metadata(self, writer: gguf.GGUFWriter) -> None:
        super()._add_metadata(writer)
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(2.0)
        if not self.replaced:
            return
        key, value, kind = self.replaced
        writer.kv_data[0].pop(key, None)
        if value is not None:
            writer.add_key_value(key, value, kind)


@dataclass(frozen=True)
class _Layout:
    data: bytes
    header_bytes: int
    # The counts, lengths, types, sizes and offsets in the header, and each tensor's first value.
    numbers: list[tuple[str, int, np.dtype]]


def _written(model: _Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return model.write(Path(folder, "model.gguf")).read_bytes()


@functools.cache
def _layout(model: _Model) -> _Layout:
    with tempfile.TemporaryDirectory() as folder:
        reader = gguf.GGUFReader(model.write(Path(folder, "model.gguf")))
        numbers = []
        for entry in [*reader.fields.values(), *(tensor.field for tensor in reader.tensors)]:
            offset = entry.offset
            for part in entry.parts[:6]:  # The rest are more items of a list.
                if part.itemsize > 1:
                    places = range(offset, offset + part.nbytes, part.itemsize)
                    numbers += [(entry.name, place, part.dtype) for place in places]
                offset += part.nbytes
        numbers += [(f"the data of {t.name}", t.data_offset, t.data.dtype) for t in reader.tensors]
        return _Layout(bytes(reader.data), reader.data_offset, numbers)


def _number(draw: random.Random, layout: _Layout) -> tuple[bytes, str]:
    name, offset, dtype = draw.choice(layout.numbers)
    value = draw.choice(REALS) if dtype.kind == "f" else draw.choice(WIDE_INTEGERS)
    with np.errstate(over="ignore"):
        stored = np.array(value).astype(dtype).tobytes()
    data = layout.data[:offset] + stored + layout.data[offset + len(stored) :]
    return data, f"{value} at {offset}, in {name}"


def _entry(draw: random.Random, architecture: str) -> tuple[str, Any, Type]:
    key = draw.choice(KEYS.split()).format(architecture)
    values: list[tuple[Any, Type]] = [
        *[(draw.choice(INTEGERS) % 2**32, Type.UINT32)] * 3,
        *[(draw.choice(REALS), Type.FLOAT32)] * 2,
        (draw.choice(WIDE_INTEGERS), Type.INT64),
        (draw.choice(["", "linear", "qwen3"]), Type.STRING),
        ([1, 2], Type.ARRAY),
        (None, Type.BOOL),
    ]
    return key, *draw.choice(values)


def make(seed: int) -> Damaged:
    draw = random.Random(seed)
    architecture = draw.choice(["llama", "qwen2", "qwen3"])
    settings: dict[str, Any] = {"architecture": architecture, "type": draw.choice(["F16", "F32"])}
    layout = _layout(_Model(**settings))
    kind = draw.random()
    if kind < 0.25:
        data, how = damage_bytes(draw, layout.data, draw.choice([layout.header_bytes, None]))
    elif kind < 0.6:
        data, how = _number(draw, layout)
    else:
        entry = _entry(draw, architecture)
        data, how = _written(_Model(**settings, replaced=entry)), f"{entry[0]} = {entry[1]!r}"
    flags = ["--calib=tokens.npy", f"--context={CONTEXT}"]
    return Damaged("damaged.gguf", data, f"{architecture}: {how}", flags, {"tokens.npy": TOKENS})
