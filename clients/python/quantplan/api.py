import os
from dataclasses import dataclass

from quantplan.inputs import (
    Data,
    Model,
    Option,
    PathLike,
    Problem,
    Progress,
    Score,
    Task,
    make_task,
    solve_task,
)
from quantplan.local import run_locally
from quantplan.remote import run_remotely
from quantplan.result import Result
from quantplan.spool import Spool


@dataclass
class Runner:
    server: str | None = None
    token: str | None = None
    binary: PathLike | None = None
    cache: PathLike | None = None

    def run(self, task: Task, progress: Progress | None = None) -> Result:
        server = self.server or (None if self.binary else os.environ.get("QUANTPLAN_SERVER"))
        if server:
            return run_remotely(task, server, self.token, progress)
        return run_locally(task, self.binary, self.cache, progress)


def plan(
    model: Model,
    calib: Data | None = None,
    *,
    eval: Data | None = None,
    labels: Data | None = None,
    score: Score | None = None,
    server: str | None = None,
    token: str | None = None,
    binary: PathLike | None = None,
    cache: PathLike | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> Result:
    """Plan a model or a profile, and quantize it.

    `options` are the flags of `quantplan plan` in snake case: max_weights="50%",
    weight_bits=[4, 8], pin={"conv0": 8}. The work is done by `server` if there is one; otherwise by
    `binary`, which can keep its measurements in `cache`. Either reports to
    `progress(stage, done, total)`.

    `calib` and `eval` are arrays, paths, or iterables of batches such as a PyTorch DataLoader. The
    batches of `eval` may bring their labels. For a GGUF model, both are the paths of text files, or
    token ids.

    `score(path)` judges a candidate model, higher being better, and the plan must reach
    `min_score`. It is called on this thread, and its exceptions pass through. A string is a shell
    command. A server takes neither.

    Raises a QuantplanError.
    """
    files = {"model": model, "calib": calib, "eval": eval, "labels": labels}
    with Spool() as spool:
        task = make_task("plan", files, {"score": score, **options}, spool)
        return Runner(server, token, binary, cache).run(task, progress)


def sweep(
    model: Model,
    calib: Data | None = None,
    *,
    over: str | None = None,
    points: int = 17,
    server: str | None = None,
    token: str | None = None,
    binary: PathLike | None = None,
    cache: PathLike | None = None,
    progress: Progress | None = None,
    **options: Option,
) -> Result:
    """Predict the least error at `points` limits on one size. The rest is as for `plan`.

    By default that size is "weights", or for a GGUF model "size".
    """
    options = {"over": over, "points": points, **options}
    with Spool() as spool:
        task = make_task("sweep", {"model": model, "calib": calib}, options, spool)
        return Runner(server, token, binary, cache).run(task, progress)


def solve(
    problem: Problem,
    *,
    server: str | None = None,
    token: str | None = None,
    binary: PathLike | None = None,
    **options: Option,
) -> Result:
    """Solve a geometric or signomial program: a path, its text, or its JSON form as a mapping.

    Raises Infeasible if there is no solution. A solve that was cut short is returned, and its
    "status" says so.
    """
    return Runner(server, token, binary).run(solve_task(problem, options))
