"""Finds the binary and runs it, calling back for progress and scores on the caller's thread."""

import errno
import os
import selectors
import shutil
import subprocess
from pathlib import Path

from quantplan.errors import InputError, JobFailed, Unavailable
from quantplan.inputs import PathLike, Progress
from quantplan.progress import ProgressReader, open_terminal
from quantplan.scoring import ScoreRelay

BAD_INPUT = 2
# Only the wheel from `./dev package` has it.
BUNDLED_BINARY = Path(__file__).parent / "bundle/bin/quantplan"
# The binary puts off a signal while it writes its files.
SECONDS_TO_END = 5


def find_binary(binary: PathLike | None) -> str:
    """The bundled one comes before PATH, as it is sure to be of this client's version."""
    default = BUNDLED_BINARY if BUNDLED_BINARY.exists() else "quantplan"
    name = os.fspath(binary or os.environ.get("QUANTPLAN_BINARY") or default)
    path = shutil.which(name)
    if not path:
        raise Unavailable(
            f"cannot run {name}: put quantplan on PATH, set QUANTPLAN_BINARY, or give server=URL"
        )
    return path


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 1 << 16)
    except OSError as error:
        if error.errno == errno.EIO:  # This is how a pseudo-terminal ends.
            return b""
        raise


def _follow(answer: int, log: int, reader: ProgressReader, relay: ScoreRelay | None) -> bytes:
    """Until the binary has closed both streams. Returns what came from `answer`."""
    blocks = []
    streams = {answer, log}
    with selectors.DefaultSelector() as selector:
        for descriptor in streams:
            selector.register(descriptor, selectors.EVENT_READ)
        if relay:
            selector.register(relay.requests, selectors.EVENT_READ)
        while streams:
            ready = {key.fd for key, _ in selector.select()}
            for descriptor in ready & streams:
                block = _read(descriptor)
                if not block:
                    selector.unregister(descriptor)
                    streams.remove(descriptor)
                elif descriptor == answer:
                    blocks.append(block)
                else:
                    reader.feed(block)
            # Last, so that the progress up to here is shown while the function runs.
            if relay and relay.requests in ready:
                relay.answer()
    return b"".join(blocks)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _run(
    command: list[str], progress: Progress | None, relay: ScoreRelay | None
) -> subprocess.CompletedProcess[bytes]:
    reader = ProgressReader(progress)
    # A binary that is stopped leaves its candidates behind. In this folder, they go with the rest.
    environment = {**os.environ, "TMPDIR": str(relay.folder)} if relay else None
    log, childs_end = open_terminal() if progress else os.pipe()
    with open(log, "rb"):
        with open(childs_end, "wb"):
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=childs_end,
                env=environment,
            )
        assert process.stdout
        with process:
            try:
                answer = _follow(process.stdout.fileno(), log, reader, relay)
            except BaseException:  # Ctrl-C, or an exception in one of the caller's functions.
                _stop(process)
                raise
    return subprocess.CompletedProcess(command, process.returncode, answer, reader.text)


def _message(done: subprocess.CompletedProcess[bytes]) -> str:
    """What follows the progress lines."""
    text = "\n" + done.stderr.decode(errors="replace")
    return text.split("\nquantplan: ", 1)[-1].strip()


def run_binary(
    binary: PathLike | None,
    arguments: list[str],
    progress: Progress | None = None,
    relay: ScoreRelay | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Raises unless it printed an answer."""
    done = _run([find_binary(binary), *arguments], progress, relay)
    if done.returncode == BAD_INPUT:
        raise InputError(_message(done))
    if done.returncode < 0 or not done.stdout:
        raise JobFailed(f"quantplan ended with code {done.returncode}: {_message(done)}")
    return done
