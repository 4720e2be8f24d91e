"""How the server bears load, slow clients and kills, and how often a batch measures."""

import argparse
import contextlib
import http.client
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx

from support import loads
from support.service import ASYNC, EXAMPLE, Server, children_of, repeatable

CLIENTS = 16
KILLS = 20
DRAIN_SECONDS = 1
BUDGETS = [f"{percent}%" for percent in range(30, 80, 5)]


@dataclass
class Call:
    """Encoded beforehand, since the clients share the machine with the server."""

    kind: str
    body: bytes
    headers: dict[str, str]

    @staticmethod
    def of(kind: str, files: dict[str, bytes], **fields: str) -> "Call":
        request = httpx.Request("POST", "/", files=files, data={"target": "generic", **fields})
        return Call(kind, request.read(), {"Content-Type": request.headers["Content-Type"]})


@dataclass
class Crowd:
    name: str
    first_bytes: bytes
    count: int = loads.CROWD
    trickles: bool = False
    leaves: bool = False


WAIT = loads.head("GET", "/RUNNING?wait=60")
UPLOAD = loads.head("POST", "/plan", 1_000_000)
CROWDS = [
    Crowd("ask to wait for a job, and leave", WAIT, leaves=True),
    Crowd("ask to wait for a job, and stay", WAIT),
    Crowd("trickle their headers", b"GET / HTTP/1.1\r\nX-Note: ", trickles=True),
    Crowd("trickle an upload", UPLOAD, trickles=True),
    Crowd("stall in an upload", UPLOAD),
    Crowd("never read a download", loads.head("GET", "/DONE/files/model.onnx")),
    Crowd("send long sweeps", loads.long_sweep(), count=3),
    Crowd("send long sweeps", loads.long_sweep(), count=60),
]


def files_in(network: Path) -> dict[str, bytes]:
    names = {"model": "model.onnx", "calib": "calib.npy"}
    return {part: (network / name).read_bytes() for part, name in names.items()}


def broken_calls(files: dict[str, bytes], profile: bytes) -> list[Call]:
    whole = Call.of("broken", files)
    return [
        Call.of("broken", {**files, "model": files["model"][:5000]}),
        Call.of("broken", {**files, "calib": files["calib"][:-999]}),
        Call.of("broken", {"model": random.Random(0).randbytes(100_000)}),
        Call.of("broken", {"model": profile[:-99]}),
        Call.of("broken", files, max_weights="half"),
        Call("broken", whole.body[:-999], whole.headers),
        Call("dropped", whole.body[:9999], {**whole.headers, "Content-Length": "99999"}),
    ]


def keep_calling(port: int, calls: list[list[Call]], weights: list[int], until: float) -> Counter:
    answers: Counter = Counter()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    while time.monotonic() < until:
        call = random.choice(random.choices(calls, weights)[0])
        connection.request("POST", "/plan", call.body, call.headers)
        if call.kind == "dropped":
            connection.close()
            answers[call.kind, "unanswered"] += 1
            continue
        response = connection.getresponse()
        response.read()
        answers[call.kind, str(response.status)] += 1
    return answers


def run_clients(port: int, calls: list[list[Call]], weights: list[int], seconds: float) -> Counter:
    until = time.monotonic() + seconds
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_calling, port, calls, weights, until) for _ in range(CLIENTS)]
        return sum((client.result() for client in clients), Counter())


def resident_megabytes(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
    except OSError:
        return 0


def watch(port: int, pid: int, seconds: float) -> list[tuple[float, float, float]]:
    """Milliseconds for /healthz on a new connection, the server's memory and its workers'."""
    samples: list[tuple[float, float, float]] = []
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        start = time.perf_counter()
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/healthz")
        if connection.getresponse().status != 200:
            raise RuntimeError("/healthz failed")
        milliseconds = 1000 * (time.perf_counter() - start)
        connection.close()
        workers = sum(map(resident_megabytes, children_of(pid))) if len(samples) % 5 == 0 else 0
        samples.append((milliseconds, resident_megabytes(pid), workers))
        time.sleep(0.05)
    return samples


def load(server: Server, files: dict[str, bytes], seconds: float) -> bool:
    job = server.post("/plan", None, **files, target="generic").headers["Location"]
    profile = server.http.get(f"{job}/files/profile.json").content
    quick = [Call.of("profile", {"model": profile}, max_weights=size) for size in BUDGETS]
    start = time.perf_counter()
    planned = run_clients(server.port, [quick], [1], seconds / 6)["profile", "200"]
    rate = planned / (time.perf_counter() - start)
    print(f"Plans from the profile, {CLIENTS} clients: {rate:.0f} a second")

    # Each seed is a measurement of its own.
    full = [Call.of("full", files, max_weights=BUDGETS[i % 10], seed=str(i % 7)) for i in range(20)]
    with ProcessPoolExecutor(1) as watcher:
        watching = watcher.submit(watch, server.port, server.process.pid, seconds)
        calls = [quick, full, broken_calls(files, profile)]
        answers = run_clients(server.port, calls, [89, 1, 10], seconds)
        samples = watching.result()
    print(f"Mixed load, {CLIENTS} clients for {seconds:.0f} s:")
    for (kind, status), count in sorted(answers.items()):
        print(f"  {kind:8} {status:10} {count:6}")
    latencies = sorted(sample[0] for sample in samples)
    print(
        f"  /healthz: median {latencies[len(latencies) // 2]:.1f} ms, "
        f"worst {latencies[-1]:.1f} ms of {len(latencies)}"
    )
    quarters = [samples[len(samples) * i // 4 : len(samples) * (i + 1) // 4] for i in range(4)]
    for column, whose in ((1, "server"), (2, "workers")):
        peaks = (f"{max(sample[column] for sample in quarter):.0f}" for quarter in quarters)
        print(f"  Peak MB of the {whose}, by quarter: {', '.join(peaks)}")
    failures = [status for _, status in answers if status.startswith("5") and status != "503"]
    return not failures and server.process.poll() is None


def seconds_to_answer(port: int, method: str, path: str, body: str | None = None) -> float:
    start = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request(method, path, body)
        if client.getresponse().status != 200:
            raise RuntimeError(f"{path} failed")
    return time.perf_counter() - start


def worst_times(port: int) -> tuple[float, float]:
    """Seconds for /healthz and for a small solve, on new connections, over three seconds."""
    health, solves = [], []
    until = time.monotonic() + 3
    while time.monotonic() < until:
        health.append(seconds_to_answer(port, "GET", "/healthz"))
        solves.append(seconds_to_answer(port, "POST", "/solve", loads.SMALL_PROBLEM))
        time.sleep(0.05)
    return max(health), max(solves)


def bears(crowd: Crowd, binary: Path, scratch: Path) -> bool:
    flags = ("--workers=1", f"--drain-seconds={DRAIN_SECONDS}")
    server = Server(Path(tempfile.mkdtemp(dir=scratch)), *flags, binary=binary)
    with contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        done = server.post("/plan", None, **files_in(EXAMPLE), effort="fast").headers["Location"]
        os.truncate(server.data / done[1:] / "out/model.onnx", 200 << 20)
        running = server.submit("/plan", **files_in(EXAMPLE))
        os.kill(server.worker_of(running), signal.SIGSTOP)
        request = crowd.first_bytes.replace(b"/DONE", done.encode())
        request = request.replace(b"/RUNNING", running.encode())
        with contextlib.ExitStack() as present:
            clients = present.enter_context(loads.crowd(server, request, crowd.count))
            if crowd.trickles:
                present.enter_context(loads.trickling(clients))
            if not crowd.leaves:
                stack.push(present.pop_all())
        health, solve = worst_times(server.port)
        start = time.perf_counter()
        server.process.terminate()
        server.process.wait(60)
        late = time.perf_counter() - start - DRAIN_SECONDS
    cells = f"{1000 * health:.0f} ms | {solve:.2f} s | {late:.2f} s"
    print(f"| {crowd.count} {crowd.name} | {cells} |", flush=True)
    return health < 1 and solve < 5 and late < 2


def slow_clients(binary: Path, scratch: Path) -> bool:
    print("| Clients | Worst /healthz | Worst small solve | Shutdown, past the drain |")
    print("|---" * 4 + "|")
    borne = [bears(crowd, binary, scratch) for crowd in CROWDS]
    return all(borne)


def kills(server: Server) -> bool:
    files = {**files_in(EXAMPLE), "threads": "1"}
    expected = repeatable(server.files(server.job(server.submit("/plan", **files), wait=60)))
    accepted: list[str] = []
    finished = threading.Event()

    def submit() -> None:
        while not finished.wait(random.uniform(0, 0.4)):
            try:
                response = server.post("/plan", ASYNC, **files)
            except httpx.TransportError:
                continue
            if response.status_code == 202:
                accepted.append(response.headers["Location"])

    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(submit)
        try:
            for _ in range(KILLS):
                time.sleep(random.uniform(0, 1.5))
                server.kill()
                server.start()
        finally:
            finished.set()
        submitting.result()

    jobs = [server.http.get(path, params={"wait": 60}).json() for path in accepted]
    done = [job for job in jobs if job.get("state") == "done"]
    whole = sum(repeatable(server.files(job)) == expected for job in done)
    print(
        f"{KILLS} kills: {len(accepted)} jobs accepted, {len(done)} done, "
        f"{whole} with the files of an undisturbed run"
    )
    return whole == len(accepted)


def batch(binary: Path, network: Path, scratch: Path) -> bool:
    job = {"model": str(network / "model.onnx"), "calib": str(network / "calib.npy")}
    jobs = {"defaults": {"target": "generic", "max_weights": BUDGETS}, "jobs": [job]}
    (scratch / "jobs.json").write_text(json.dumps(jobs))
    command = [str(binary), "batch", "jobs.json", "-o", "batch", "--json"]
    seconds = []
    for _ in ("first run", "rerun"):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=scratch, capture_output=True, check=True)
        seconds.append(time.perf_counter() - start)
    fresh = sum(row["measurement"] == "fresh" for row in json.loads(done.stdout)["jobs"])
    print(
        f"A batch of {len(BUDGETS)} budgets: measured {fresh} time(s), {seconds[0]:.1f} s; "
        f"rerun {seconds[1]:.2f} s"
    )
    return fresh == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "network",
        type=Path,
        nargs="?",
        default=EXAMPLE,
        help="a folder with model.onnx and calib.npy",
    )
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    network, binary = arguments.network.resolve(), arguments.binary.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(Path(scratch), binary=binary)
        try:
            sound = [load(server, files_in(network), arguments.seconds), kills(server)]
        finally:
            server.kill()
        sound.append(slow_clients(binary, Path(scratch)))
        sound.append(batch(binary, network, Path(scratch)))
    if not all(sound):
        sys.exit("a request failed or was late, a job was lost, or a model was measured twice")


if __name__ == "__main__":
    main()
