"""From Python's values to the files and options that the binary and the server both take."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from quantplan.errors import InputError


@runtime_checkable
class Serializable(Protocol):
    """Such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


PathLike = str | os.PathLike[str]
Model = PathLike | bytes | Serializable
Data = PathLike | bytes | ArrayLike | Mapping[str, ArrayLike]
Value = PathLike | float | Sequence[float] | Sequence[str]
Option = Value | Mapping[str, Value] | None
Problem = PathLike | bytes | Mapping[str, Any]
Progress = Callable[[str, int, int], None]

FILE_PARTS = ("model", "calib", "eval", "labels", "target_file")


@dataclass
class Task:
    kind: str
    files: dict[str, Path | bytes]
    fields: list[tuple[str, str]]

    def parts(self) -> Iterator[tuple[str, Path | bytes]]:
        """The files, with a folder's own as "calib/cat/1.png"."""
        for part, source in self.files.items():
            if isinstance(source, bytes) or not source.is_dir():
                yield part, source
                continue
            for folder, _, names in sorted(os.walk(source, followlinks=True)):
                for path in sorted(Path(folder, name) for name in names):
                    yield f"{part}/{path.relative_to(source).as_posix()}", path


def _array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"its elements are of the type {array.dtype}")
    return array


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
            arrays: dict[str, Any] = {name: _array(array) for name, array in value.items()}
            np.savez(buffer, **arrays)
        else:
            np.save(buffer, _array(value))
    except (ValueError, TypeError) as error:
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
    return [(name, text) for name, value in options.items() for text in _texts(value)]


def make_task(kind: str, files: Mapping[str, Any], options: Mapping[str, Any]) -> Task:
    target = options.get("target")
    if isinstance(target, os.PathLike) or (isinstance(target, str) and set(target) & set("./")):
        files, options = {**files, "target_file": target}, {**options, "target": None}
    return Task(
        kind,
        {part: _source(part, value) for part, value in files.items() if value is not None},
        option_fields(options),
    )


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
    return make_task("solve", {"problem": problem}, options)
