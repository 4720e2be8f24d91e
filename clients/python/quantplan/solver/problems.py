"""Problems in the text form or the JSON form, and the options of every solve."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from quantplan.errors import InputError
from quantplan.inputs import Option, Problem, option_fields, solve_task
from quantplan.result import ANSWER_FILES, Result
from quantplan.solver import _native

# Those that a solve from arrays takes. An option that repeats names a problem's constants.
OPTIONS = frozenset(
    name for name, repeats in _native.whether_options_repeat().items() if not repeats
)


@contextmanager
def input_errors() -> Iterator[None]:
    """Give the module's refusals the client's exception."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def array_options(options: Mapping[str, Option]) -> list[tuple[str, str]]:
    for name in options.keys() - OPTIONS:
        raise InputError(f"unknown option '{name}'; the options are {' '.join(sorted(OPTIONS))}")
    return option_fields(options)


def solve(problem: Problem, **options: Option) -> Result:
    """Solve a path, a problem's text, or its JSON form as a mapping.

    The answer is that of `quantplan solve --json`, whatever its status.
    """
    if not isinstance(problem, str | bytes | Mapping | os.PathLike):
        raise TypeError(f"problem is a {type(problem).__name__}: give a path, text or a mapping")
    task = solve_task(problem, options)
    source = task.files["problem"]
    try:
        text = source if isinstance(source, bytes) else source.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    with input_errors():
        answer = _native.solve_problem(text, task.fields)
    return Result("solve", {ANSWER_FILES["solve"]: answer.encode()})
