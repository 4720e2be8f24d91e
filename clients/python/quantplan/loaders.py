"""Finds a model's inputs, and the labels, in whatever a data loader yields."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantplan.arrays import NOT_AN_ARRAY, holds_tensors, is_tensor, to_array
from quantplan.signature import GGUF, OPEN, Port, Shape, Signature

LABEL_KEYS = ("labels", "label", "y", "targets", "target")

# By input name. Each has the same number of samples along its first axis.
Arrays = dict[str, np.ndarray]


@dataclass
class Batch:
    groups: list[Arrays]  # More than one where its samples differ in shape.
    classes: np.ndarray | None  # A number for each sample, if its labels are classes.
    samples: int


def _matches(shape: Shape, declared: Shape) -> bool:
    if len(shape) != len(declared):
        return False
    return all(wanted in (size, OPEN) for size, wanted in zip(shape, declared, strict=True))


def _is_one_sample(shape: Shape, declared: Shape) -> bool:
    """As for the binary, which lets axes of size 1 be added or left out."""

    def without_ones(sizes: Shape) -> Shape:
        return tuple(size for size in sizes if size != 1)

    row = declared[1:]
    if _matches(shape, row) or _matches(shape, (1, *row)):
        return True
    return _matches(without_ones(shape), without_ones(row))


def _has_batch_axis(shape: Shape, declared: Shape | None) -> bool:
    if declared is None:
        return len(shape) > 1
    if len(declared) < 2:
        return len(shape) > len(declared)
    return len(shape) >= len(declared) or (len(shape) > 1 and _is_one_sample(shape[1:], declared))


def _array_or_none(value: Any) -> np.ndarray | None:
    try:
        return to_array(value)
    except NOT_AN_ARRAY:
        return None


def is_iterable(value: Any) -> bool:
    """A PyTorch Dataset has no __iter__, and is iterated by its indices."""
    return not is_tensor(value) and (isinstance(value, Iterable) or hasattr(value, "__getitem__"))


def as_one_array(items: Any, signature: Signature) -> np.ndarray | None:
    """A sequence such as a list of samples is one array. None if `items` must be batches."""
    is_sequence = hasattr(items, "__len__") and hasattr(items, "__getitem__")
    if not is_sequence or isinstance(items, Iterator):
        return None
    first = next(iter(items), None)
    if holds_tensors(first) and len(signature.inputs) > 1:
        return None
    sample = _array_or_none(first)
    if sample is None:
        return None
    declared = signature.inputs[0].shape
    fits = (
        declared is None
        or _matches(sample.shape, declared)
        or _is_one_sample(sample.shape, declared)
        or _is_one_sample((len(items), *sample.shape), declared)
    )
    return _array_or_none(items) if fits else None


def _split_mapping(batch: Mapping[str, Any], inputs: Sequence[Port]) -> tuple[dict[str, Any], Any]:
    """An input that is missing is left to the binary, since a decoder's past may be."""
    named = {port.name: batch[port.name] for port in inputs if port.name in batch}
    label_keys = [key for key in LABEL_KEYS if key in batch and key not in named]
    labels = batch[label_keys[0]] if label_keys else None
    if named:
        return named, labels
    if len(inputs) == 1:
        arrays = [_array_or_none(value) for key, value in batch.items() if key not in label_keys]
        candidates = [array for array in arrays if array is not None]
        if len(candidates) > 1:  # Such as an image beside its index.
            candidates = [array for array in candidates if array.ndim > 1]
        if len(candidates) == 1:
            return {inputs[0].name: candidates[0]}, labels
    keys = ", ".join(map(str, batch))
    names = ", ".join(port.name for port in inputs)
    raise ValueError(f"it has the keys {keys}, but the model takes {names}")


def _is_record(batch: Any, inputs: Sequence[Port]) -> bool:
    """Whether a list or tuple has fields, as (x, y) does, and is not the rows of one array."""
    if not isinstance(batch, list | tuple) or not batch:
        return False
    if isinstance(batch[0], Mapping):
        return True
    if isinstance(batch, tuple) and not np.isscalar(batch[0]):
        return True
    if len(inputs) > 1 and holds_tensors(batch):
        return True
    if not holds_tensors(batch):
        return _array_or_none(batch) is None
    return not all(_is_bare_sample(item, inputs[0].shape) for item in batch)


def _is_bare_sample(value: Any, declared: Shape | None) -> bool:
    """Whether it is a tensor that fits the input, but for the batch axis."""
    if not declared or not is_tensor(value):
        return False
    shape = tuple(value.shape)
    return len(shape) < len(declared) and _is_one_sample(shape, declared)


def _is_uncollated(batch: Any) -> bool:
    """Whether it lists a record for each sample, as from a loader with `collate_fn=list`."""
    if not isinstance(batch, list) or not batch:
        return False
    if all(isinstance(item, Mapping) for item in batch):
        return all(item.keys() == batch[0].keys() for item in batch)
    if all(isinstance(item, tuple) and item and is_tensor(item[0]) for item in batch):
        return len({len(item[0].shape) for item in batch}) == 1
    return False


def _collate(records: list[Any], inputs: Sequence[Port]) -> tuple[dict[str, Any], Any]:
    values, labels = zip(*(_split(record, inputs) for record in records), strict=True)
    return {name: [sample[name] for sample in values] for name in values[0]}, labels


def _split(batch: Any, inputs: Sequence[Port]) -> tuple[dict[str, Any], Any]:
    """The values by input name, and the labels or None."""
    if isinstance(batch, Mapping):
        return _split_mapping(batch, inputs)
    if _is_uncollated(batch):
        return _collate(batch, inputs)
    if any(port.name in getattr(batch, "_fields", ()) for port in inputs):
        return _split_mapping(batch._asdict(), inputs)
    if not _is_record(batch, inputs):
        return {inputs[0].name: batch}, None

    first = batch[0]
    if isinstance(first, Mapping) or (len(inputs) > 1 and holds_tensors(first)):
        values, labels = _split(first, inputs)
        rest = batch[1:]
    else:
        values = {port.name: value for port, value in zip(inputs, batch, strict=False)}
        labels = None
        rest = batch[len(inputs) :]
    return values, rest[0] if rest else labels


def _share_a_batch_axis(ports: Sequence[Port]) -> bool:
    """They do not if one is, say, a recurrent state of [layers, batch, size]."""
    first_sizes = {max(port.shape[0], 1) if port.shape else 1 for port in ports}
    return len(first_sizes) == 1


def _by_sample(arrays: Arrays, inputs: Sequence[Port]) -> Arrays:
    """The same values, with samples along the first axis of each."""
    ports = [port for port in inputs if port.name in arrays]
    leader = max(ports, key=lambda port: arrays[port.name].ndim)
    shape = arrays[leader.name].shape
    if not _share_a_batch_axis(ports) or not _has_batch_axis(shape, leader.shape):
        return {name: array[np.newaxis] for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.ndim > 0 and len(array) not in (1, shape[0]):
            raise ValueError(
                f"it has {shape[0]} samples for '{leader.name}' but {len(array)} for '{name}'"
            )
    # A value that is given once, such as a sample rate, serves the whole batch.
    return {
        name: np.broadcast_to(array, (shape[0], *array.shape[1:])) for name, array in arrays.items()
    }


def _regular_groups(values: Mapping[str, Any]) -> list[Arrays]:
    """The batch as it is or, if it lists samples of differing shapes, each of those."""
    try:
        return [{name: to_array(value) for name, value in values.items()}]
    except ValueError:
        if not all(isinstance(value, list | tuple) for value in values.values()):
            raise
    samples = zip(*values.values(), strict=True)
    return [dict(zip(values, map(to_array, sample), strict=True)) for sample in samples]


def _classes(labels: Any, samples: int) -> np.ndarray | None:
    """None for the labels of other tasks: boxes, masks, text or real numbers."""
    array = _array_or_none(labels)
    if array is None or array.size == 0:
        return None
    if array.size == samples:
        is_class = array.dtype.kind in "biuf" and array.min() >= 0 and not (array % 1).any()
        return array.reshape(samples).astype(np.int64) if is_class else None
    rows = np.atleast_2d(array)
    if rows.ndim > 2 or len(rows) != samples:
        return None
    is_one_hot = np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()
    return rows.argmax(axis=1) if is_one_hot else None


def _tokens(batch: Any, groups: list[Arrays]) -> Batch:
    """A GGUF model takes one run of tokens, and cuts its own windows. Padding is not text."""
    (name,) = groups[0]
    tokens = np.concatenate([group[name].ravel() for group in groups])
    if isinstance(batch, Mapping) and "attention_mask" in batch:
        masks = _regular_groups({"mask": batch["attention_mask"]})
        tokens = tokens[np.concatenate([group["mask"].ravel() for group in masks]) != 0]
    return Batch([{name: tokens}], None, samples=1)


def read_batch(batch: Any, signature: Signature) -> Batch:
    """Raises one of NOT_AN_ARRAY, with the reason, if `batch` cannot feed the model."""
    values, labels = _split(batch, signature.inputs)
    groups = _regular_groups(values)
    if signature is GGUF:
        return _tokens(batch, groups)
    groups = [_by_sample(arrays, signature.inputs) for arrays in groups]
    samples = sum(len(next(iter(arrays.values()))) for arrays in groups)
    return Batch(groups, _classes(labels, samples), samples)
