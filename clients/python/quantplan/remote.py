"""Runs a task on a server, as a job that is deleted once its files are here."""

import contextlib
import functools
import io
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx

from quantplan.errors import Infeasible, InputError, JobFailed, QuantplanError, Unavailable
from quantplan.files import FilesOnDisk
from quantplan.inputs import Progress, Task
from quantplan.result import Result

LONGEST_OUTAGE = 60.0


def _error(problem: dict[str, Any]) -> QuantplanError:
    kind: type[QuantplanError] = JobFailed
    if "conflicts" in problem or "runaway" in problem:
        kind = Infeasible
    elif problem["status"] in (400, 413):
        kind = InputError
    elif problem["status"] in (401, 403):
        kind = Unavailable
    return kind(problem["detail"], problem)


def _insist(ask: Callable[[], httpx.Response], patience: float = LONGEST_OUTAGE) -> httpx.Response:
    """Ask again while the server is busy, and for `patience` seconds if it has gone."""
    last_heard = time.monotonic()
    while True:
        try:
            response = ask()
        except httpx.TransportError as error:
            if time.monotonic() - last_heard >= patience:
                raise Unavailable(f"cannot reach {error.request.url}: {error}") from error
            time.sleep(0.5)
            continue
        if response.is_success:
            return response
        if response.headers.get("Content-Type") != "application/problem+json":
            raise Unavailable(f"{response.url} answered {response.status_code}")
        if response.status_code != httpx.codes.SERVICE_UNAVAILABLE:
            raise _error(response.json())
        time.sleep(float(response.headers.get("Retry-After", 1)))
        last_heard, patience = time.monotonic(), LONGEST_OUTAGE


def _multipart(task: Task, boundary: str) -> Iterator[bytes]:
    """httpx would want every file of a folder open at once, and that can be thousands."""
    for name, source in [*((name, text.encode()) for name, text in task.fields), *task.parts()]:
        quoted = name.translate({ord(c): f"%{ord(c):02X}" for c in '"\r\n'})
        yield f'--{boundary}\r\nContent-Disposition: form-data; name="{quoted}"\r\n\r\n'.encode()
        with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
            while block := file.read(1 << 20):
                yield block
        yield b"\r\n"
    yield f"--{boundary}--\r\n".encode()


def _submit(http: httpx.Client, task: Task) -> httpx.Response:
    boundary = secrets.token_hex(16)
    headers = {
        "Content-Type": f"multipart/form-data; boundary={boundary}",
        # The solver has no files to fetch, and mostly answers sooner than a job is stored.
        **({} if task.kind == "solve" else {"Prefer": "respond-async"}),
    }
    timeout = httpx.Timeout(LONGEST_OUTAGE, read=None)
    return http.post(
        task.kind, content=_multipart(task, boundary), headers=headers, timeout=timeout
    )


def _download(http: httpx.Client, path: str, destination: Path) -> httpx.Response:
    """Go on from what an earlier try has left in the file."""
    headers = {"Range": f"bytes={destination.stat().st_size}-"} if destination.exists() else {}
    with http.stream("GET", path, headers=headers) as response:
        if response.is_success:
            is_the_rest = response.status_code == httpx.codes.PARTIAL_CONTENT
            with destination.open("ab" if is_the_rest else "wb") as file:
                file.writelines(response.iter_bytes())
        else:
            response.read()
    return response


def _collect(http: httpx.Client, job: dict[str, Any], progress: Progress | None) -> FilesOnDisk:
    def get(path: str) -> httpx.Response:
        return _insist(lambda: http.get(path))

    while not job["finished"]:
        job = get(f"{job['url']}?wait={0.1 if progress else 10}").json()
        if progress and job["progress"]:
            progress(*(job["progress"][key] for key in ("stage", "done", "total")))
    if job["error"]:
        raise _error(job["error"])
    files = FilesOnDisk()
    for name, path in job["files"].items():
        _insist(functools.partial(_download, http, path, files.folder / Path(name).name))
    return files


def run_remotely(task: Task, server: str, token: str | None, progress: Progress | None) -> Result:
    if task.score is not None:
        raise InputError(
            f"score= needs the binary on this machine, since a server ({server}) never runs a"
            " command or a function: leave out server=, and unset QUANTPLAN_SERVER"
        )
    token = (token or os.environ.get("QUANTPLAN_TOKEN", "")).strip()
    with httpx.Client(
        base_url=server if "://" in server else f"http://{server}",
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=LONGEST_OUTAGE,
    ) as http:
        # A refusal is better heard before the upload than after it.
        _insist(lambda: http.get("targets"), patience=0)
        response = _insist(lambda: _submit(http, task), patience=0)
        if task.kind == "solve":
            return Result(task.kind, {"solution.json": response.content})
        job = response.json()
        try:
            return Result(task.kind, _collect(http, job, progress))
        finally:
            with contextlib.suppress(httpx.TransportError):
                http.delete(job["url"])
