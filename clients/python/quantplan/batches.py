"""Many plans at once, on this machine's threads or on a Dask cluster."""

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quantplan.api import Runner
from quantplan.errors import InputError, JobFailed, QuantplanError
from quantplan.inputs import FILE_PARTS, PathLike, Task, make_task
from quantplan.process import run_binary
from quantplan.result import Result
from quantplan.spool import Spool

if TYPE_CHECKING:
    from distributed import Client

Outcome = Result | QuantplanError
Outcomes = Iterator[tuple[str, Outcome]]


def read_jobs(file: PathLike, *, binary: PathLike | None = None) -> list[dict[str, Any]]:
    """The jobs that a file for `quantplan batch` expands to. This needs the binary."""
    listed = run_binary(binary, ["batch", "--list", os.path.abspath(file)])
    jobs: list[dict[str, Any]] = json.loads(listed.stdout)["jobs"]
    return jobs


def batch(
    jobs: Iterable[Mapping[str, Any]] | PathLike,
    *,
    defaults: Mapping[str, Any] | None = None,
    output: PathLike | None = None,
    scheduler: "str | Client | None" = None,
    parallel: int = 2,
    server: str | None = None,
    token: str | None = None,
    binary: PathLike | None = None,
    cache: PathLike | None = None,
) -> dict[str, Outcome]:
    """Run `plan` for each job: a mapping of its arguments, with a "name". Or give a batch file.

    Returns each job's Result or error by its name, so one failure spares the rest. With `output`,
    each is saved to a folder of its name as it arrives. With `scheduler`, a Dask address or client,
    the workers run them; otherwise `parallel` threads here do.
    """
    if isinstance(jobs, str | os.PathLike):
        jobs = read_jobs(jobs, binary=None if scheduler else binary)
    named = _by_name({**(defaults or {}), **job} for job in jobs)
    outcomes: dict[str, Outcome] = {}
    with Spool() as spool:
        tasks = {}
        shared: dict[bytes, bytes] = {}
        for name, job in named.items():
            try:
                tasks[name] = _task_of(job, Path(output, name) if output else None, shared, spool)
            except InputError as error:
                outcomes[name] = error

        runner = Runner(server, token, binary, cache)
        if scheduler:
            finished = _on_cluster(tasks, runner, scheduler)
        else:
            finished = _on_threads(tasks, runner, parallel)
        for name, outcome in finished:
            outcomes[name] = outcome
            if output and isinstance(outcome, Result):
                try:
                    outcome.save(Path(output, name))
                except OSError as error:
                    outcomes[name] = JobFailed(f"cannot save the files: {error}")
    return {name: outcomes[name] for name in named}


def _by_name(jobs: Iterable[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    named = {}
    for number, job in enumerate(jobs):
        name = str(job.pop("name", number))
        if not name or name.startswith(".") or set(name) & set("/\\\0"):
            raise InputError(f"{name!r} cannot be the name of a job's folder")
        if name in named:
            raise InputError(f"two jobs are called {name!r}")
        named[name] = job
    return named


def _task_of(
    job: dict[str, Any], folder: Path | None, shared: dict[bytes, bytes], spool: Spool
) -> Task:
    task = make_task("plan", {part: job.pop(part, None) for part in FILE_PARTS}, job, spool)
    model = task.files.get("model")
    if model is None:
        raise InputError("the job has no model")
    if folder and isinstance(model, Path) and model.resolve().parent == folder.resolve():
        raise InputError(f"the job's files would replace those beside its model, in {folder}")
    for part, source in task.files.items():
        if isinstance(source, bytes):  # A hundred jobs on one array hold it once.
            task.files[part] = shared.setdefault(source, source)
    return task


def _attempt(runner: Runner, task: Task) -> Outcome:
    try:
        return runner.run(task)
    except QuantplanError as error:
        return error
    except OSError as error:
        return JobFailed(str(error))


def _on_threads(tasks: dict[str, Task], runner: Runner, parallel: int) -> Outcomes:
    with tempfile.TemporaryDirectory(prefix="quantplan-") as cache:
        runner = dataclasses.replace(runner, cache=runner.cache or cache)
        pool = ThreadPoolExecutor(parallel)
        try:
            names = {pool.submit(_attempt, runner, task): name for name, task in tasks.items()}
            for future in as_completed(names):
                yield names[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _on_worker(runner: Runner, task: Task, parts: dict[str, bytes]) -> Outcome:
    from distributed import get_worker

    home = get_worker().local_directory
    with tempfile.TemporaryDirectory(prefix="quantplan-", dir=home) as scratch:
        for part, content in parts.items():
            Path(scratch, part).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, part).write_bytes(content)
        files: dict[str, Path | bytes] = {path.name: path for path in Path(scratch).iterdir()}
        task = dataclasses.replace(task, files=files)
        return _attempt(dataclasses.replace(runner, cache=runner.cache or home), task)


def _on_cluster(tasks: dict[str, Task], runner: Runner, scheduler: "str | Client") -> Outcomes:
    import distributed

    with contextlib.ExitStack() as stack:
        client = (
            stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            if isinstance(scheduler, str)
            else scheduler
        )
        sent: dict[Path | bytes, distributed.Future] = {}

        # Workers share no disk with us. Scattered data would die with the worker that holds it; as
        # a task's argument the scheduler keeps it, and can hand it to another.
        def send(source: Path | bytes) -> distributed.Future:
            if source not in sent:
                content = source.read_bytes() if isinstance(source, Path) else source
                key = "file-" + hashlib.sha256(content).hexdigest()
                sent[source] = client.submit(bytes, content, key=key)
            return sent[source]

        names = {}
        for name, task in tasks.items():
            try:
                parts = {part: send(source) for part, source in task.parts()}
            except OSError as error:
                yield name, InputError(str(error))
                continue
            key = f"plan-{uuid.uuid4().hex}"
            without_files = dataclasses.replace(task, files={})
            names[client.submit(_on_worker, runner, without_files, parts, key=key)] = name
        for future in distributed.as_completed(names, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # As when it has killed several workers.
                outcome = JobFailed(f"the cluster could not run the job: {error!r}")
            yield names[future], outcome
            future.release()
