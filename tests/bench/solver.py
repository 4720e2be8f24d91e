"""Checks `quantplan solve` on reference problems, and times it beside CVXPY with Clarabel.

FOLDER holds gen.py, which writes the four families of large programs; peer.py, which runs Clarabel
on a problem file; and problems/ and engineering/, where each NAME.json has a NAME.expected.json.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from seeds import SEEDS, cells, print_heading, print_row, with_spread

FAMILIES = ("bits", "beam", "gates", "random")
RACE_HEADING = ("Clarabel, ms", "quantplan, ms", "Ratio", "Iterations")
RACE_FORMS = (".1f", ".2f", ".1f", ".0f")
ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# Smaller programs take well under a millisecond, most of it in starting up.
LEAST_VARIABLES = 25
PERTURBATION = 1e-3
Answer = dict[str, Any]


def run(*command: object) -> Answer:
    """Return the JSON that a command prints, with its time and its peak memory added."""
    words = [str(word) for word in command]
    begin = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=ONE_THREAD) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - begin
    if not output:
        sys.exit(f"{' '.join(words)} printed nothing")
    return {**json.loads(output), "wall_seconds": seconds, "megabytes": usage.ru_maxrss / 1024}


def solve(binary: Path, problem: Path) -> Answer:
    return run(binary, "solve", problem, "--json", "--threads", 1)


def faults(name: str, answer: Answer, expected: Answer) -> list[str]:
    if answer["status"] != expected["status"]:
        return [f"{answer['status']}, not {expected['status']}"]
    if expected["cost"] is None:
        return []
    local = expected["status"] == "local"
    tolerance = 1e-4 if local else 1e-5 if "no_interior" in name else 1e-6
    excess = (answer["cost"] - expected["cost"]) / abs(expected["cost"])
    if local and excess < -tolerance:
        return []  # A better local optimum, so another point.
    found = [f"cost off by {excess:.1e}"] if abs(excess) > tolerance else []
    for field, absolute in (("variables", 0.0), ("constant_sensitivities", 1e-4)):
        for key, value in expected[field].items():
            if not math.isclose(answer[field][key], value, rel_tol=1e-4, abs_tol=absolute):
                found.append(f"{key} is {answer[field][key]:.7g}, not {value}")
    return found


def read_problems(folder: Path) -> list[tuple[Path, Answer]]:
    """Return each problem's path with its expected answer."""
    return [
        (file.with_name(file.name.replace(".expected", "")), json.loads(file.read_text()))
        for file in sorted(folder.glob("*.expected.json"))
    ]


def check_references(binary: Path, folder: Path) -> bool:
    problems = read_problems(folder / "problems")
    right = 0
    for path, expected in problems:
        found = faults(path.stem, solve(binary, path), expected)
        right += not found
        if found:
            print(f"{path.stem}: {'; '.join(found)}")
    print(f"{right} of {len(problems)} reference problems right")
    return 0 < right == len(problems)


def perturb(source: Path, seed: int, scratch: Path) -> Path:
    """Copy a problem with its coefficients changed, but for those of its equalities.

    Models repeat their equalities, so that changing those would leave no feasible point.
    """
    problem = json.loads(source.read_text())
    generator = random.Random(seed)
    sums = [problem["minimize"]]
    for constraint in problem["constraints"]:
        if constraint["op"] != "==":
            sums += [constraint["lhs"], constraint["rhs"]]
    for terms in sums:
        for term in terms:
            term["c"] *= 1 + generator.uniform(-PERTURBATION, PERTURBATION)
    path = scratch / source.name
    path.write_text(json.dumps(problem))
    return path


def check_engineering(args: argparse.Namespace, scratch: Path) -> bool:
    """Print a row for each model. Return whether all were right, and their copies solved."""
    print_heading(
        "Model", "Variables", "Status", "Cost against the peer's", "Optima", "s", "Copies, s"
    )
    right = True
    for path, expected in read_problems(args.folder / "engineering"):
        answers = [solve(args.binary, path) for _ in SEEDS]
        answer = answers[0]
        copies = [solve(args.binary, perturb(path, seed, scratch)) for seed in SEEDS]
        found = faults(path.stem, answer, expected)
        found += [f"a copy is {c['status']}" for c in copies if c["status"] != expected["status"]]
        if answer.get("free_variable_sensitivity", math.inf) > 1e-5:
            found.append("no sound sensitivities")
        if found:
            right = False
            print(f"{path.stem}: {'; '.join(found)}")
            continue
        print_row(
            path.stem,
            len(answer["variables"]),
            answer["status"],
            f"{answer['cost'] / expected['cost'] - 1:+.0e}",
            len(answer.get("optima", [answer])),
            with_spread((each["wall_seconds"] for each in answers), ".2f"),
            with_spread((copy["wall_seconds"] for copy in copies), ".2f"),
        )
    return right


def generate(folder: Path, family: str, size: int, seed: int, scratch: Path) -> Path:
    path = scratch / f"{family}_{size}.json"
    with path.open("w") as file:
        command = [sys.executable, str(folder / "gen.py"), family, str(size), str(seed)]
        subprocess.run(command, stdout=file, check=True)
    return path


def fastest(answers: list[Answer], field: str) -> Answer:
    return min(answers, key=lambda answer: answer[field])


def race(args: argparse.Namespace, path: Path) -> tuple[Answer, Answer]:
    """Return our fastest answer and Clarabel's. Taking turns gives both the same other load."""
    peer_command = (sys.executable, args.folder / "peer.py", path)
    turns = [(solve(args.binary, path), run(*peer_command)) for _ in range(args.repeats)]
    ours = fastest([turn[0] for turn in turns], "solve_seconds")
    return ours, fastest([turn[1] for turn in turns], "solver_cpu_s")


def speed_ratio(ours: Answer, peer: Answer) -> float:
    return float(peer["solver_cpu_s"] / ours["solve_seconds"])


def race_cells(races: list[tuple[Answer, Answer]]) -> list[str]:
    """Return the cells under RACE_HEADING."""
    trials = []
    for ours, peer in races:
        milliseconds = [1000 * peer["solver_cpu_s"], 1000 * ours["solve_seconds"]]
        trials.append([*milliseconds, speed_ratio(ours, peer), ours["iterations"]])
    return cells(trials, RACE_FORMS)


def mean_ratio(programs: list[list[tuple[Answer, Answer]]]) -> str:
    """The geometric mean over the programs, each of which has a race for each seed."""
    means = [
        statistics.geometric_mean(speed_ratio(*each) for each in races)
        for races in zip(*programs, strict=True)
    ]
    return with_spread(means, ".1f")


def compare_real(args: argparse.Namespace) -> None:
    print_heading("Program", "Variables", *RACE_HEADING)
    programs = []
    for folder in ("problems", "engineering"):
        for path, expected in read_problems(args.folder / folder):
            if expected["status"] != "optimal":
                continue
            variables = len(solve(args.binary, path)["variables"])
            if variables < LEAST_VARIABLES:
                continue
            races = [race(args, path) for _ in SEEDS]
            programs.append(races)
            print_row(path.stem, variables, *race_cells(races))
    print(f"\nGeometric mean of the ratios on real GPs: {mean_ratio(programs)}")


def cost_difference(ours: Answer, peer: Answer) -> float:
    both = ours["status"] == "optimal" and peer["cost"]
    return abs(ours["cost"] / peer["cost"] - 1) if both else math.nan


def solve_large(args: argparse.Namespace, family: str, seed: int, scratch: Path) -> Answer:
    path = generate(args.folder, family, 10_000, seed, scratch)
    answers = [solve(args.binary, path)]
    if answers[0]["solve_seconds"] < 2:
        answers += [solve(args.binary, path) for _ in range(args.repeats - 1)]
    return fastest(answers, "solve_seconds")


def compare_families(args: argparse.Namespace, scratch: Path) -> bool:
    """Print a row for each family. Return whether all were solved, at Clarabel's cost."""
    large_heading = ["N = 10,000, s", "Growth", "Peak MB"] if args.large else []
    print_heading("Family", *RACE_HEADING, "Cost differs by", *large_heading)
    programs, right = [], True
    for family in FAMILIES:
        races = [race(args, generate(args.folder, family, 1000, seed, scratch)) for seed in SEEDS]
        programs.append(races)
        differences = [cost_difference(*each) for each in races]
        right &= all(ours["status"] == "optimal" for ours, _ in races)
        right &= not any(difference > 1e-4 for difference in differences)
        compared = [difference for difference in differences if not math.isnan(difference)]
        if len(compared) < len(races):
            print(f"{family}: both found a cost for only {len(compared)} of the programs")
        row = [family, *race_cells(races), f"{max(compared, default=math.nan):.0e}"]
        if args.large:
            trials = []
            for seed, (ours, _) in zip(SEEDS, races, strict=True):
                large = solve_large(args, family, seed, scratch)
                right &= large["status"] == "optimal"
                growth = large["solve_seconds"] / ours["solve_seconds"]
                trials.append([large["solve_seconds"], growth, large["megabytes"]])
            row += cells(trials, (".2f", ".0f", ".0f"))
        print_row(*row)
    print(f"\nGeometric mean of the ratios at N = 1000: {mean_ratio(programs)}")
    if not right:
        print("A program was not solved, or its cost is not Clarabel's.")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--large", action="store_true", help="also solve at N = 10,000")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the fastest of")
    args = parser.parse_args()
    right = check_references(args.binary, args.folder)
    with tempfile.TemporaryDirectory() as scratch:
        right &= check_engineering(args, Path(scratch))
        compare_real(args)
        right &= compare_families(args, Path(scratch))
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
