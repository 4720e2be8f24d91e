"""Checks `quantplan solve` on reference problems, and times it beside CVXPY with Clarabel.

FOLDER holds gen.py, which writes the four families of large programs; peer.py, which runs Clarabel
on a problem file; and problems/, where each NAME.json has a NAME.expected.json.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

FAMILIES = ("bits", "beam", "gates", "random")
ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
Answer = dict[str, Any]


def run(*command: object) -> Answer:
    """Return the JSON that a command prints, with its peak memory added."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=ONE_THREAD) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    if not output:
        sys.exit(f"{' '.join(words)} printed nothing")
    return {**json.loads(output), "megabytes": usage.ru_maxrss / 1024}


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


def check_references(binary: Path, folder: Path) -> bool:
    files = sorted((folder / "problems").glob("*.expected.json"))
    right = 0
    for file in files:
        name = file.name.removesuffix(".expected.json")
        answer = solve(binary, file.with_name(f"{name}.json"))
        found = faults(name, answer, json.loads(file.read_text()))
        right += not found
        if found:
            print(f"{name}: {'; '.join(found)}")
    print(f"{right} of {len(files)} reference problems right")
    return 0 < right == len(files)


def generate(folder: Path, family: str, size: int, seed: int, scratch: Path) -> Path:
    path = scratch / f"{family}_{size}.json"
    with path.open("w") as file:
        command = [sys.executable, str(folder / "gen.py"), family, str(size), str(seed)]
        subprocess.run(command, stdout=file, check=True)
    return path


def fastest(answers: list[Answer], field: str) -> Answer:
    return min(answers, key=lambda answer: answer[field])


def compare(args: argparse.Namespace, scratch: Path) -> bool:
    """Print a row for each family. Return whether all were solved, at Clarabel's cost."""
    heading = ["Family", "Clarabel, s", "quantplan, s", "Ratio", "Iterations", "Cost differs by"]
    if args.large:
        heading += ["N = 10,000, s", "Growth", "Peak MB"]
    print("\n| " + " | ".join(heading) + " |\n" + "|---" * len(heading) + "|")
    ratios, right = [], True
    repeats = range(args.repeats)
    for family in FAMILIES:
        path = generate(args.folder, family, 1000, args.seed, scratch)
        # Taking turns gives both the same share of any other load on the machine.
        peer_command = (sys.executable, args.folder / "peer.py", path)
        turns = [(solve(args.binary, path), run(*peer_command)) for _ in repeats]
        ours = fastest([turn[0] for turn in turns], "solve_seconds")
        peer = fastest([turn[1] for turn in turns], "solver_cpu_s")
        seconds = ours["solve_seconds"]
        ratios.append(peer["solver_cpu_s"] / seconds)
        both = ours["status"] == "optimal" and peer["cost"]
        difference = abs(ours["cost"] / peer["cost"] - 1) if both else math.nan
        right &= ours["status"] == "optimal" and not difference > 1e-4
        cells = [family, f"{peer['solver_cpu_s']:.3g}", f"{seconds:.3g}", f"{ratios[-1]:.1f}"]
        cells += [str(ours["iterations"]), f"{difference:.0e}"]
        if args.large:
            path = generate(args.folder, family, 10_000, args.seed, scratch)
            answers = [solve(args.binary, path)]
            if answers[0]["solve_seconds"] < 2:
                answers += [solve(args.binary, path) for _ in repeats[1:]]
            large = fastest(answers, "solve_seconds")
            right &= large["status"] == "optimal"
            cells += [f"{large['solve_seconds']:.3g}", f"{large['solve_seconds'] / seconds:.0f}"]
            cells.append(f"{large['megabytes']:.0f}")
        print("| " + " | ".join(cells) + " |", flush=True)
    print(f"\nGeometric mean of the ratios at N = 1000: {statistics.geometric_mean(ratios):.1f}")
    if not right:
        print("A program was not solved, or its cost is not Clarabel's.")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--large", action="store_true", help="also solve at N = 10,000")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the fastest of")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    right = check_references(args.binary, args.folder)
    with tempfile.TemporaryDirectory() as scratch:
        right &= compare(args, Path(scratch))
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
