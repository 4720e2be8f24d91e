"""Damages model files in seeded ways, and tells how quantplan ends on each."""

import enum
import json
import os
import random
import resource
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The models take under a second when they are whole. CPU time does not depend on a machine's load,
# and the clock catches a process that waits for ever.
MOST_CPU_SECONDS = 20
MOST_SECONDS = 200
# Damage can describe any size. This keeps one run from taking the machine's memory.
MOST_BYTES = 4 << 30
# The threads that OpenBLAS starts would take more time than the work.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

# The edges of ranks and of integer types, and numbers that look small once cut to 32 bits.
INTEGERS = [0, 1, 2, 3, 4, 5, 7, 9, 100, -1, -2, -3, -5, -100, 2**31 - 1, -(2**31)]
WIDE_INTEGERS = [*INTEGERS, 2**31, 2**32, 2**32 + 1, 2**40, -(2**40), 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 1e-45, 1e-30, 1e30, 3e38, -3e38, float("inf"), float("-inf"), float("nan")]


class Outcome(enum.Enum):
    ACCEPTED = "Accepted"
    REFUSED = "Refused"  # As bad input, or as a model that no plan fits.
    DIED = "Died, reported"
    INTERNAL = "Internal error"
    ABORT = "Abort"  # By a signal, or with no message.
    HANG = "Hang"
    PARTIAL = "Partial output"


SOUND = (Outcome.ACCEPTED, Outcome.REFUSED)


@dataclass(frozen=True)
class Damaged:
    name: str  # Of its file.
    data: bytes
    how: str
    plan_flags: list[str] = field(default_factory=list)
    other_files: dict[str, bytes] = field(default_factory=dict)


# Makes the damaged model of a seed.
Maker = Callable[[int], Damaged]


def damage_bytes(draw: random.Random, data: bytes, reach: int | None = None) -> tuple[bytes, str]:
    """Cuts a file short, or changes a few of its first `reach` bytes."""
    if draw.random() < 0.15:
        length = draw.randrange(len(data))
        return data[:length], f"cut to {length} bytes"
    changed = bytearray(data)
    places = [draw.randrange(reach or len(data)) for _ in range(draw.choice([1, 1, 2, 4]))]
    for place in places:
        changed[place] ^= draw.choice([1 << draw.randrange(8), draw.randrange(1, 256)])
    return bytes(changed), f"bytes changed at {places}"


def damage_list(draw: random.Random, values: list[int], pool: list[int]) -> list[int]:
    """Changes an entry, or the length."""
    kind = draw.random() if values else 1
    if kind < 0.7:
        place = draw.randrange(len(values))
        return [*values[:place], draw.choice(pool), *values[place + 1 :]]
    if kind < 0.85:
        return values[: draw.randrange(len(values))]
    return [*values, draw.choice([1, draw.choice(pool)])]


def _limit() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS + 1))
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _is_whole(done: subprocess.CompletedProcess[str], output: Path | None) -> bool:
    """Whether a run that succeeded printed JSON, and wrote a plan's files and nothing hidden."""
    try:
        json.loads(done.stdout)
    except ValueError:
        return False
    if not output:
        return True
    names = {path.name for path in output.glob("*")}
    has_model = any(name.startswith("model.") for name in names)
    has_scratch = any(name.startswith(".quantplan") for name in names)
    return names >= {"plan.json", "profile.json", "report.html"} and has_model and not has_scratch


def _judge(done: subprocess.CompletedProcess[str], output: Path | None) -> Outcome:
    if done.returncode == -signal.SIGXCPU:
        return Outcome.HANG
    if done.returncode == 0:
        return Outcome.ACCEPTED if _is_whole(done, output) else Outcome.PARTIAL
    # A GGUF's measurements are kept on purpose, for the next run.
    if output and any(path.name != ".quantplan-work" for path in output.glob("*")):
        return Outcome.PARTIAL
    if done.returncode == 3:
        return Outcome.REFUSED
    if done.returncode not in (1, 2) or "quantplan: " not in done.stderr:
        return Outcome.ABORT
    if done.stdout:
        return Outcome.PARTIAL
    if done.returncode == 2:
        return Outcome.REFUSED
    return Outcome.DIED if "quantplan: crashed" in done.stderr else Outcome.INTERNAL


def try_commands(binary: Path, model: Damaged, folder: Path) -> Iterator[tuple[str, Outcome, str]]:
    """Yields each command, its outcome and the last line of its standard error."""
    for name, data in {model.name: model.data, **model.other_files}.items():
        (folder / name).write_bytes(data)
    output = folder / "out"
    shutil.rmtree(output, ignore_errors=True)
    plan_flags = ["--threads=1", "--output=out", *model.plan_flags]
    for command, flags in (("inspect", []), ("plan", plan_flags)):
        try:
            done = subprocess.run(
                [binary.absolute(), command, model.name, "--json", *flags],
                cwd=folder,
                env=os.environ | ONE_THREAD,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=MOST_SECONDS,
                preexec_fn=_limit,
            )
        except subprocess.TimeoutExpired:
            yield command, Outcome.HANG, ""
            continue
        outcome = _judge(done, output if command == "plan" else None)
        yield command, outcome, done.stderr.strip().rpartition("\n")[2]


def check_seeds(binary: Path, make: Maker, seeds: range, folder: Path) -> None:
    """Asserts that each model is accepted or refused, and that both happen."""
    seen = set()
    for seed in seeds:
        model = make(seed)
        for command, outcome, message in try_commands(binary, model, folder):
            assert outcome in SOUND, (outcome, command, seed, model.how, message)
            seen.add(outcome)
    assert seen == set(SOUND)
