"""Runs GPkit's tests of its examples, and CVXPY's tests of geometric programs, on our back ends.

CLONE is a clone of GPkit 1.1, whose package lacks the examples. The tests of gpkit-core and CVXPY
come in theirs. Each suite runs with the tool's default solver and on each of our routes, in turns.
Nothing here takes a seed, so a time's spread is that of as many plain runs.
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pytest
from seeds import SEEDS, print_heading, print_row, with_spread

ROUTES = {
    "gpkit": ("default", "optimize", "solve"),
    "gpkit-core": ("default", "optimize", "solve"),
    "cvxpy": ("default", "quantplan"),
}
GPKIT_CORE = Path(sys.prefix, "gpkit-core")


@dataclass
class Case:
    passed: bool = True
    # The CPU time in the tool's solve(), with compiling the model and unpacking the answer.
    seconds: float = 0
    # Calls that reached our extension module, and that reached one of the tool's own solvers.
    ours: int = 0
    theirs: int = 0


# Each route's tests, by name.
Results = dict[str, list[tuple[str, Case]]]


class Recorder:
    """A plugin of pytest that keeps a Case for each test."""

    def __init__(self) -> None:
        self.cases: list[tuple[str, Case]] = []
        self.current = Case()
        self._depth = 0

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.current = Case()
        self.cases.append((nodeid.split("::")[-1], self.current))

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.current.passed &= report.passed
        if report.skipped:
            self.cases.pop()

    def timed(self, solve: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            began = time.process_time()
            self._depth += 1
            try:
                return solve(*arguments, **keywords)
            finally:
                self._depth -= 1
                if self._depth == 0:
                    self.current.seconds += time.process_time() - began

        return wrapper

    def count(self, field: str, owner: Any, name: str) -> None:
        function = getattr(owner, name)

        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if self._depth:
                setattr(self.current, field, getattr(self.current, field) + 1)
            return function(*arguments, **keywords)

        setattr(owner, name, wrapper)


def prepare_cvxpy(route: str, recorder: Recorder) -> list[str]:
    """Send every solve with gp=True along the route, whichever solver the test names."""
    import cvxpy
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    import quantplan.cvxpy  # noqa: F401

    recorder.count("theirs", SolvingChain, "solve_via_data")
    original = cvxpy.Problem.solve
    timed = recorder.timed(original)
    method = None if route == "default" else route

    def solve(problem: Any, *arguments: Any, **keywords: Any) -> Any:
        if not keywords.get("gp"):
            return original(problem, *arguments, **keywords)
        keywords.pop("solver", None)
        return timed(problem, method=method, **keywords)

    cvxpy.Problem.solve = solve
    return sorted(
        f"{path}::{name}"
        for path in Path(cvxpy.__file__).parent.glob("tests/test_*.py")
        for name in geometric_tests(path)
    )


def geometric_tests(path: Path) -> list[str]:
    """The tests in a file that ask for a geometric solve, but not for derivatives."""
    source = path.read_text()
    names = []
    for top in ast.parse(source).body:
        members = top.body if isinstance(top, ast.ClassDef) else [top]
        for test in members:
            if not (isinstance(test, ast.FunctionDef) and test.name.startswith("test_")):
                continue
            text = ast.unparse(test)
            if re.search(r"\.solve\(.*gp=True", text) and "requires_grad" not in text:
                names.append(
                    f"{top.name}::{test.name}" if isinstance(top, ast.ClassDef) else test.name
                )
    return names


def prepare_gpkit(route: str, recorder: Recorder) -> list[str]:
    import gpkit
    import gpkit.solvers.cvxopt

    import quantplan.gpkit
    from quantplan.gpkit import releases, whole

    recorder.count("theirs", gpkit.solvers.cvxopt, "optimize")
    # The tests choose tolerances and exceptions by the solver's name, from a list without ours. We
    # are held to MOSEK's, which also proves infeasibility, and where MOSEK alone can make discrete
    # choices, to the default's.
    names = ["cvxopt"] if route == "default" else ["cvxopt", "mosek_conif"]
    chosen = "cvxopt" if route == "default" else "(migp and cvxopt) or (mosek_conif and not migp)"
    gpkit.settings["installed_solvers"] = names
    programs: Any = sys.modules[releases.GeometricProgram.__module__]
    if route != "default":
        programs._get_solver = lambda *_: ("quantplan", quantplan.gpkit.optimize)
    if route == "solve":
        gpkit.Model.localsolve = lambda model, **keywords: quantplan.gpkit.solve(
            model, **{key: keywords[key] for key in keywords.keys() & whole.GPKIT_ARGUMENTS}
        )
    for owner, method in (
        (gpkit.Model, "solve"),
        (gpkit.Model, "localsolve"),
        (releases.GeometricProgram, "solve"),
    ):
        setattr(owner, method, recorder.timed(getattr(owner, method)))

    tests = Path(gpkit.__file__).parent / "tests"
    # The tests write each example's output here.
    (tests / "../../docs/source/examples").mkdir(parents=True, exist_ok=True)
    return [
        "-k",
        chosen,
        str(tests / ("test_examples.py" if releases.IS_CORE else "t_examples.py")),
    ]


def run_route(suite: str, route: str) -> None:
    """In a process and a folder of its own, where it leaves cases.json."""
    from quantplan.solver import _native

    recorder = Recorder()
    recorder.count("ours", _native, "solve_program")
    recorder.count("ours", _native, "solve_model")
    prepare = prepare_cvxpy if suite == "cvxpy" else prepare_gpkit
    tests = prepare(route, recorder)
    pytest.main(["-q", "-c", os.devnull, "-p", "no:cacheprovider", *tests], [recorder])
    cases = [(name, asdict(case)) for name, case in recorder.cases]
    Path("cases.json").write_text(json.dumps(cases))


def measure(suite: str, route: str, clone: Path, verbose: bool) -> list[tuple[str, Case]]:
    variables = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}
    variables["PYTHONPATH"] = str(GPKIT_CORE if suite == "gpkit-core" else clone)
    command = [sys.executable, __file__, str(clone), "--route", suite, route]
    with tempfile.TemporaryDirectory() as folder:
        # On its first import, GPkit looks for solvers and tests itself.
        for step in ([sys.executable, "-c", "import gpkit"], command):
            subprocess.run(step, cwd=folder, env=variables, check=True, capture_output=not verbose)
        cases = json.loads(Path(folder, "cases.json").read_text())
    return [(name, Case(**fields)) for name, fields in cases]


def common_seconds(results: Results, route: str) -> float:
    """A route's time, over the tests that pass on every route."""
    on_each_route = zip(*results.values(), strict=True)
    common = [all(case.passed for _, case in cases) for cases in on_each_route]
    timed = zip(results[route], common, strict=True)
    return sum(case.seconds for (_, case), counts in timed if counts)


def report(suite: str, runs: list[Results]) -> None:
    """The counts are those of the route's run with the fewest passes."""
    for route in ROUTES[suite]:
        named = min((run[route] for run in runs), key=lambda each: sum(c.passed for _, c in each))
        cases = [case for _, case in named]
        ours = sum(case.passed and case.ours > 0 and case.theirs == 0 for case in cases)
        theirs = sum(case.passed and case.theirs > 0 for case in cases)
        seconds = with_spread((common_seconds(run, route) for run in runs), ".2f")
        failed = " ".join(name for name, case in named if not case.passed)
        passed = sum(case.passed for case in cases)
        print_row(suite, route, f"{passed} of {len(cases)}", ours, theirs, seconds, failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", metavar="CLONE", type=lambda text: Path(text).resolve())
    parser.add_argument("--suite", choices=ROUTES, action="append")
    parser.add_argument("--verbose", action="store_true", help="show pytest's output")
    parser.add_argument("--route", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.route:
        return run_route(*arguments.route)
    print_heading("Suite", "Route", "Passed", "By our solver", "By the tool's", "CPU, s", "Failed")
    clone, verbose = arguments.clone, arguments.verbose
    for suite in arguments.suite or ROUTES:
        routes = ROUTES[suite]
        runs = [{route: measure(suite, route, clone, verbose) for route in routes} for _ in SEEDS]
        report(suite, runs)


if __name__ == "__main__":
    main()
