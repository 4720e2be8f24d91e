"""Runs a task with the binary on this machine."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from quantplan.errors import Infeasible, InputError, JobFailed, Unavailable
from quantplan.files import FilesOnDisk
from quantplan.inputs import PathLike, Task
from quantplan.result import ANSWER_FILES, Result

BAD_INPUT, INFEASIBLE = 2, 3


def run_binary(binary: PathLike | None, arguments: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Raises unless it printed an answer."""
    name = os.fspath(binary or os.environ.get("QUANTPLAN_BINARY") or "quantplan")
    path = shutil.which(name)
    if not path:
        raise Unavailable(
            f"cannot run {name}: put quantplan on PATH, set QUANTPLAN_BINARY, or give server=URL"
        )
    done = subprocess.run([path, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode == BAD_INPUT:
        raise InputError(_message(done))
    if done.returncode < 0 or not done.stdout:
        raise JobFailed(f"quantplan ended with code {done.returncode}: {_message(done)}")
    return done


def _message(done: subprocess.CompletedProcess[bytes]) -> str:
    """What follows the progress lines."""
    text = "\n" + done.stderr.decode(errors="replace")
    return text.split("\nquantplan: ", 1)[-1].strip()


def _describe(conflict: dict[str, Any]) -> str:
    unit = "ms" if conflict["limit"] == "max_latency" else ""
    asked, nearest = (f"{conflict[key]}{unit}" for key in ("asked", "nearest"))
    return f"No plan meets {conflict['limit']}={asked}; the nearest that can be met is {nearest}."


def _infeasible(answer: dict[str, Any]) -> Infeasible:
    if "cost" in answer:
        message = f"the program is {answer['status']}"
        return Infeasible(message, {**answer, "solver_status": answer["status"]})
    return Infeasible(" ".join(map(_describe, answer["conflicts"])), answer)


def run_locally(task: Task, binary: PathLike | None, cache: PathLike | None) -> Result:
    with tempfile.TemporaryDirectory(prefix="quantplan-") as scratch:
        output = Path(scratch, "out")
        arguments = [task.kind, "--json"]
        for part, source in task.files.items():
            path = source if isinstance(source, Path) else Path(scratch, part)
            if isinstance(source, bytes):
                path.write_bytes(source)
            flag = "" if part in ("model", "problem") else f"--{part.removesuffix('_file')}="
            arguments.append(f"{flag}{path}")
        arguments += [f"--{name.replace('_', '-')}={value}" for name, value in task.fields]
        if task.kind != "solve":
            arguments += [f"--output={output}"] + ([f"--cache={os.fspath(cache)}"] if cache else [])

        done = run_binary(binary, arguments)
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
