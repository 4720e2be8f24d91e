"""A real `quantplan serve`, for tests and benchmarks."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import httpx

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "build/quantplan"
EXAMPLE = ROOT / "examples/fashion"
PROBLEMS = ROOT / "examples/problems"
ASYNC = {"Prefer": "respond-async"}

T = TypeVar("T")


def eventually(condition: Callable[[], T | None], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"it did not happen in {seconds} s")
        time.sleep(0.01)
    return value


def repeatable(files: dict[str, bytes]) -> dict[str, Any]:
    """A job's files, without what varies from run to run: times, and the errors' last digits."""
    return {
        **files,
        "plan.json": json.loads(files["plan.json"])["tensors"],
        "profile.json": json.loads(files["profile.json"])["structure"],
        "report.html": re.sub(rb"Time on one thread.*", b"", files["report.html"]),
    }


def read_folder(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def children_of(pid: int) -> list[int]:
    def is_child(folder: Path) -> bool:
        try:
            return (folder / "stat").read_text().rsplit(")", 1)[1].split()[1] == str(pid)
        except OSError:
            return False

    return [int(folder.name) for folder in Path("/proc").glob("[0-9]*") if is_child(folder)]


def has_ended(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] == "Z"
    except OSError:
        return True


class Server:
    def __init__(
        self,
        folder: Path,
        *flags: object,
        binary: Path = BINARY,
        token: str = "",
        wrapper: tuple[str, ...] = (),
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.data, self.log, self.token, self.port = folder / "data", folder / "log", token, 0
        self.command = [*wrapper, str(binary), "serve", f"--data={self.data}", *map(str, flags)]
        self.start()

    def start(self) -> None:
        """After the first time, on the same port."""
        environment = {**os.environ, "QUANTPLAN_TOKEN": self.token}
        with self.log.open("w") as log:
            command = [*self.command, f"--port={self.port}"]
            self.process = subprocess.Popen(command, stderr=log, env=environment)

        def listening() -> re.Match[str] | None:
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            return re.search(r"Listening on \S+:(\d+)\n", self.log.read_text())

        self.port = int(eventually(listening)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        # Loading certificates takes longer than most tests, and there is no TLS here.
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def post(self, route: str, headers: dict[str, str] | None = None, **parts: Any) -> Any:
        files = {name: value for name, value in parts.items() if isinstance(value, bytes)}
        fields = {name: value for name, value in parts.items() if name not in files}
        return self.http.post(route, files=files, data=fields, headers=headers)

    def submit(self, route: str = "/plan", **parts: Any) -> str:
        """Return the new job's path."""
        return str(self.post(route, ASYNC, **parts).raise_for_status().headers["Location"])

    def job(self, path: str, wait: float = 0) -> Any:
        return self.http.get(path, params={"wait": wait}).raise_for_status().json()

    def files(self, job: Any) -> dict[str, bytes]:
        return {name: self.http.get(path).content for name, path in job["files"].items()}

    def own_target(self) -> str:
        """A target file: the generic one, called "own"."""
        targets = {target["name"]: target for target in self.http.get("/targets").json()["targets"]}
        return json.dumps({**targets["generic"], "name": "own"})

    def worker_of(self, path: str) -> int:
        """The process of a job, once it is under way. It must be the only one."""
        eventually(lambda: self.job(path)["progress"])
        (pid,) = children_of(self.process.pid)
        return pid
