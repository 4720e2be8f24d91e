"""Writes an iterable's batches to files that the binary reads, one batch in memory at a time."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from quantplan.arrays import NOT_AN_ARRAY, to_array
from quantplan.errors import InputError
from quantplan.loaders import Arrays, read_batch
from quantplan.signature import Shape, Signature

# An endless iterable must fail before it fills the disk. Both are half of what the binary takes:
# the files of a folder, and the contents of a .npz.
MOST_SAMPLES = 100_000
MOST_BYTES = 8 << 30


@dataclass
class Spooled:
    samples: Path
    classes: np.ndarray | None  # If every batch had them.


class _Column:
    """One input's arrays, in a file, until all are seen and their final form can be chosen."""

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.layouts: list[tuple[np.dtype, Shape]] = []

    def append(self, array: np.ndarray) -> None:
        self.file.write(array.tobytes())
        self.layouts.append((array.dtype, array.shape))

    def __iter__(self) -> Iterator[np.ndarray]:
        self.file.seek(0)
        for dtype, shape in self.layouts:
            data = self.file.read(dtype.itemsize * int(np.prod(shape)))
            yield np.frombuffer(data, dtype).reshape(shape)

    def is_regular(self) -> bool:
        return len({shape[1:] for _, shape in self.layouts}) == 1

    def write_stacked(self, file: IO[bytes]) -> None:
        dtype = np.result_type(*{dtype for dtype, _ in self.layouts})
        count = sum(shape[0] for _, shape in self.layouts)
        shape = (count, *self.layouts[0][1][1:])
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for array in self:
            file.write(array.astype(dtype, copy=False).tobytes())


def _write_stacked(columns: Mapping[str, _Column], has_one_input: bool, stem: Path) -> Path:
    """The binary reads a .npy in place, but must copy a .npz."""
    if has_one_input:
        (column,) = columns.values()
        with stem.with_suffix(".npy").open("wb") as file:
            column.write_stacked(file)
        return stem.with_suffix(".npy")
    with zipfile.ZipFile(stem.with_suffix(".npz"), "w") as archive:
        for name, column in columns.items():
            # A ZipInfo has a fixed date, so equal samples give equal files, and the cache serves.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                column.write_stacked(member)
    return stem.with_suffix(".npz")


def _write_each_sample(columns: Mapping[str, _Column], folder: Path) -> Path:
    """Only a folder can hold samples of differing shapes."""
    folder.mkdir()
    groups = zip(*columns.values(), strict=True)
    samples = (sample for arrays in groups for sample in zip(*arrays, strict=True))
    for number, sample in enumerate(samples):
        with zipfile.ZipFile(folder / f"{number:06}.npz", "w") as archive:
            for name, array in zip(columns, sample, strict=True):
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                    np.save(member, array[np.newaxis])
    return folder


def _check_same_inputs(arrays: Arrays, columns: Mapping[str, _Column]) -> None:
    if arrays.keys() != columns.keys():
        raise ValueError(f"it has {', '.join(arrays)}, but the first has {', '.join(columns)}")
    for name, array in arrays.items():
        for _, first_shape in columns[name].layouts[:1]:
            if array.ndim != len(first_shape):
                raise ValueError(
                    f"its samples for '{name}' have shape {list(array.shape[1:])}, but those of"
                    f" the first have {list(first_shape[1:])}"
                )


def _check_size(part: str, samples: int, size: int) -> None:
    if samples <= MOST_SAMPLES and size <= MOST_BYTES:
        return
    raise InputError(
        f"{part} yields more than {MOST_SAMPLES:,} samples or {MOST_BYTES >> 30} GiB, and may be"
        f" endless. A few hundred samples are enough: give itertools.islice({part}, BATCHES)"
    )


def _append(arrays: Arrays, columns: dict[str, _Column], folder: Path) -> None:
    if not columns:
        columns.update({name: _Column(folder) for name in arrays})
    _check_same_inputs(arrays, columns)
    for name, array in arrays.items():
        columns[name].append(array)


def _gather(
    part: str,
    batches: Iterable[Any],
    signature: Signature,
    columns: dict[str, _Column],
    folder: Path,
) -> np.ndarray | None:
    """Fills `columns`, and returns the classes. The iterable's own exceptions pass through."""
    classes = []
    samples = 0
    for number, item in enumerate(batches):
        try:
            batch = read_batch(item, signature)
            if batch.samples > 0:
                classes.append(batch.classes)
                for arrays in batch.groups:
                    _append(arrays, columns, folder)
        except NOT_AN_ARRAY as error:
            raise InputError(f"cannot use batch {number} of {part}: {error}") from error
        samples += max(batch.samples, 1)  # Empty batches, too, may never end.
        _check_size(part, samples, sum(column.file.tell() for column in columns.values()))
    if not columns:
        raise InputError(f"{part} yields no samples. If it is a generator, it may be used up")
    known = [numbers for numbers in classes if numbers is not None]
    return np.concatenate(known) if len(known) == len(classes) else None


def _spool(part: str, batches: Iterable[Any], signature: Signature, folder: Path) -> Spooled:
    columns: dict[str, _Column] = {}
    try:
        classes = _gather(part, batches, signature, columns, folder)
        if all(column.is_regular() for column in columns.values()):
            path = _write_stacked(columns, len(signature.inputs) == 1, folder / part)
        else:
            path = _write_each_sample(columns, folder / part)
        return Spooled(path, classes)
    finally:
        for column in columns.values():
            column.file.close()


def join_labels(batches: Iterable[Any]) -> np.ndarray:
    """Labels are small, so they stay in memory. Each item is one label, or a batch of them."""
    arrays = []
    count = 0
    for number, item in enumerate(batches):
        try:
            arrays.append(np.atleast_1d(to_array(item)))
        except NOT_AN_ARRAY as error:
            raise InputError(f"cannot use batch {number} of labels: {error}") from error
        count += max(len(arrays[-1]), 1)
        _check_size("labels", count, 0)
    if len({array.shape[1:] for array in arrays}) != 1:
        raise InputError("labels yields nothing, or batches whose rows differ in shape")
    return np.concatenate(arrays)


class Spool:
    """Holds the files in a temporary folder, for as long as its `with` block lasts."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        # The iterable is kept, so that its id cannot pass to another.
        self._written: dict[tuple[int, object], tuple[Any, Spooled]] = {}

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            self._folder.cleanup()

    def write(self, part: str, batches: Iterable[Any], signature: Signature) -> Spooled:
        """Jobs that share an iterable share its files, since a generator can be read only once."""
        key = id(batches), signature.inputs
        if key not in self._written:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="quantplan-")
            folder = Path(tempfile.mkdtemp(dir=self._folder.name))
            self._written[key] = batches, _spool(part, batches, signature, folder)
        return self._written[key][1]
