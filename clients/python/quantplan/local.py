"""Runs a task with the binary on this machine."""

import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from quantplan.errors import Infeasible
from quantplan.files import FilesOnDisk
from quantplan.inputs import PathLike, Progress, Task
from quantplan.process import run_binary
from quantplan.result import ANSWER_FILES, Result
from quantplan.scoring import ScoreRelay

INFEASIBLE = 3


def _describe(conflict: dict[str, Any]) -> str:
    unit = "ms" if conflict["limit"] == "max_latency" else ""
    asked, nearest = (f"{conflict[key]}{unit}" for key in ("asked", "nearest"))
    return f"No plan meets {conflict['limit']}={asked}; the nearest that can be met is {nearest}."


def _infeasible(answer: dict[str, Any]) -> Infeasible:
    if "cost" in answer:
        message = f"the program is {answer['status']}"
        return Infeasible(message, {**answer, "solver_status": answer["status"]})
    return Infeasible(" ".join(map(_describe, answer["conflicts"])), answer)


def _arguments(task: Task, scratch: Path) -> list[str]:
    """Those that give the task's files and options. Files that are bytes go to `scratch`."""
    arguments = [task.kind, "--json"]
    for part, source in task.files.items():
        path = source if isinstance(source, Path) else scratch / part
        if isinstance(source, bytes):
            path.write_bytes(source)
        flag = "" if part in ("model", "problem") else f"--{part.removesuffix('_file')}="
        arguments.append(f"{flag}{path}")
    return arguments + [f"--{name.replace('_', '-')}={value}" for name, value in task.fields]


def run_locally(
    task: Task, binary: PathLike | None, cache: PathLike | None, progress: Progress | None
) -> Result:
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quantplan-")))
        output = scratch / "out"
        arguments = _arguments(task, scratch)
        if task.kind != "solve":
            arguments += [f"--output={output}"] + ([f"--cache={os.fspath(cache)}"] if cache else [])
        relay = None
        if callable(task.score):
            relay = stack.enter_context(contextlib.closing(ScoreRelay(task.score, scratch)))
            arguments.append(f"--score={relay.command}")
        elif task.score is not None:
            arguments.append(f"--score={task.score}")

        done = run_binary(binary, arguments, progress, relay)
        if done.returncode == INFEASIBLE:
            answer = json.loads(done.stdout)
            # A sweep of a program is answered in full, with a status for each point.
            if task.kind != "solve" or "points" not in answer:
                raise _infeasible(answer)
        files = FilesOnDisk()
        for path in output.glob("*"):
            path.rename(files.folder / path.name)
        (files.folder / ANSWER_FILES[task.kind]).write_bytes(done.stdout)
        return Result(task.kind, files)
