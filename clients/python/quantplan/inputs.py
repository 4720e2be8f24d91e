"""From Python's values to the files and options that the binary and the server both take."""

import io
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, SupportsFloat, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from quantplan.arrays import NOT_AN_ARRAY, to_array
from quantplan.errors import InputError
from quantplan.loaders import as_one_array, is_iterable
from quantplan.signature import UNKNOWN, Signature, read_signature
from quantplan.spool import Spool, join_labels


@runtime_checkable
class Serializable(Protocol):
    """Such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


PathLike = str | os.PathLike[str]
Model = PathLike | bytes | Serializable
Data = PathLike | bytes | ArrayLike | Mapping[str, ArrayLike] | Iterable[Any]
Value = PathLike | float | Sequence[float] | Sequence[str]
Option = Value | Mapping[str, Value] | None
Problem = PathLike | bytes | Mapping[str, Any]
Progress = Callable[[str, int, int], None]
ScoreFunction = Callable[[str], SupportsFloat]
Score = ScoreFunction | PathLike | Sequence[PathLike]

FILE_PARTS = ("model", "calib", "eval", "labels", "target_file")
# A pattern may hold a comma, so each item of a list is a value of its own.
REPEATED_OPTIONS = ("outputs",)


@dataclass
class Task:
    kind: str
    files: dict[str, Path | bytes]
    fields: list[tuple[str, str]]
    score: ScoreFunction | str | None = None  # A string is a command.

    def parts(self) -> Iterator[tuple[str, Path | bytes]]:
        """The files, with a folder's own as "calib/cat/1.png"."""
        for part, source in self.files.items():
            if isinstance(source, bytes) or not source.is_dir():
                yield part, source
                continue
            for folder, _, names in sorted(os.walk(source, followlinks=True)):
                for path in sorted(Path(folder, name) for name in names):
                    yield f"{part}/{path.relative_to(source).as_posix()}", path


def _source(part: str, value: Any) -> Path | bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, Serializable):
        return value.SerializeToString()
    if isinstance(value, str | os.PathLike):
        if not Path(value).exists():
            raise InputError(f"cannot read {part}: {os.fspath(value)} does not exist")
        return Path(value).absolute()
    if part == "model":
        raise InputError(f"model is a {type(value).__name__}: give a path, bytes or a ModelProto")
    buffer = io.BytesIO()
    try:
        if isinstance(value, Mapping):
            arrays: dict[str, Any] = {name: to_array(array) for name, array in value.items()}
            np.savez(buffer, **arrays)
        else:
            np.save(buffer, to_array(value))
    except NOT_AN_ARRAY as error:
        raise InputError(f"{part} is not an array of numbers: {error}") from error
    return buffer.getvalue()


def _texts(value: Any) -> list[str]:
    """Assignments repeat the option, as pins do. Other items make one list, as widths do."""
    if isinstance(value, Mapping):
        return [f"{name}={text}" for name, item in value.items() for text in _texts(item)]
    if isinstance(value, bool):
        return [str(value).lower()]
    if not isinstance(value, list | tuple | range | set | np.ndarray):
        return [] if value is None else [str(value)]
    if all("=" in str(item) for item in value):
        return list(map(str, value))
    return [",".join(map(str, value))]


def option_fields(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    fields = []
    for name, value in options.items():
        repeats = name in REPEATED_OPTIONS and isinstance(value, list | tuple | set)
        texts = map(str, value) if repeats else _texts(value)
        fields += [(name, text) for text in texts]
    return fields


def _score(value: Any) -> ScoreFunction | str | None:
    """A path is a program, and a list is one with its arguments. Neither is text for a shell."""
    if value is None or callable(value) or isinstance(value, str):
        return value
    if isinstance(value, os.PathLike):
        return shlex.quote(os.path.abspath(value))
    if isinstance(value, list | tuple):
        return shlex.join(map(str, value))
    raise InputError(f"score is a {type(value).__name__}: give a function or a command")


def _may_be_batches(value: Any) -> bool:
    return not isinstance(value, str | bytes | Mapping) and is_iterable(value)


def _is_classifier_of(signature: Signature, classes: np.ndarray) -> bool:
    """Whether its first output is one row of scores, with a place for each of these classes."""
    shape = signature.outputs[0].shape if signature.outputs else None
    if not shape:
        return False
    row = [size for size in shape[1:] or shape if size != 1]
    return len(row) == 1 and bool(row[0] > classes.max())


def _read_iterables(files: dict[str, Any], needs_labels: bool, spool: Spool) -> None:
    """Replaces each iterable with an array or a path, and takes the labels that `eval` yields."""
    labels: Any = files.get("labels")
    if _may_be_batches(labels):
        array = as_one_array(labels, UNKNOWN)
        files["labels"] = join_labels(labels) if array is None else array

    parts = [part for part in ("calib", "eval") if _may_be_batches(files.get(part))]
    if not parts or files.get("model") is None:
        return
    files["model"] = _source("model", files["model"])
    signature = read_signature(files["model"])
    for part in parts:
        array = as_one_array(files[part], signature)
        if array is not None:
            files[part] = array
            continue
        spooled = spool.write(part, files[part], signature)
        files[part] = spooled.samples
        if part != "eval" or labels is not None or spooled.classes is None:
            continue
        # The binary refuses labels for any other model, and the user has not asked for these.
        if needs_labels or _is_classifier_of(signature, spooled.classes):
            files["labels"] = spooled.classes


def make_task(
    kind: str, files: Mapping[str, Any], options: Mapping[str, Any], spool: Spool
) -> Task:
    """The task can be run for as long as `spool` is open."""
    files, options = dict(files), dict(options)
    score = _score(options.pop("score", None))
    target = options.get("target")
    if isinstance(target, os.PathLike) or (isinstance(target, str) and set(target) & set("./")):
        files["target_file"] = options.pop("target")
    _read_iterables(files, options.get("max_drop") is not None, spool)
    sources = {part: _source(part, value) for part, value in files.items() if value is not None}
    return Task(kind, sources, option_fields(options), score)


def _is_problem_text(string: str) -> bool:
    if "\n" in string or string.startswith("{"):
        return True
    return bool(re.search(r"\b(minimize|maximize)[ (]", string)) and not os.path.exists(string)


def _plain(value: Any) -> Any:
    """Python's own form of a NumPy number or array, for JSON."""
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"the JSON form cannot hold a {type(value).__name__}")
    return value.tolist()


def solve_task(problem: Problem, options: Mapping[str, Any]) -> Task:
    if isinstance(problem, Mapping):
        problem = json.dumps(dict(problem), default=_plain).encode()
    elif isinstance(problem, str) and _is_problem_text(problem):
        problem = problem.encode()
    return Task("solve", {"problem": _source("problem", problem)}, option_fields(options))
