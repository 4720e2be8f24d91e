"""How the module lives in a process: threads, signals, libraries and types."""

import inspect
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from quantplan import solver
from quantplan.solver import _native

ROOT = Path(__file__).parents[2]

# The sweep would take hours. With so long a switch interval, the second thread gets the GIL only if
# the first gives it up, and the first does nothing else that would.
INTERRUPTED = """
import os, random, signal, sys, threading
from quantplan.solver import _native

n = 1000
random.seed(0)
pairs = ((random.randrange(n), random.randrange(n)) for _ in range(5 * n))
rows = "".join(f"x{i} + x{j} >= {random.uniform(1, 3)} * a\\n" for i, j in pairs)
problem = f"const a = 1\\nminimize {' + '.join(f'x{i}^2' for i in range(n))}\\n{rows}".encode()

def interrupt():
    about_to_solve.wait()
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setswitchinterval(1e3)
about_to_solve = threading.Event()
threading.Thread(target=interrupt).start()
about_to_solve.set()
try:
    _native.solve_problem(problem, [("sweep", "a=1:2:500"), ("starts", "10000")])
except KeyboardInterrupt:
    print("interrupted")
print('"optimal"' in _native.solve_problem(b"minimize x + 1/x", []))
"""


def python(*arguments, **settings):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_solve_releases_the_gil_and_ends_on_ctrl_c():
    assert python("-c", INTERRUPTED).split() == ["interrupted", "True"]


def test_threads_solve_side_by_side():
    def cost(a):
        return solver.solve_gp([1, a * a], [[1], [-1]], [2]).cost

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cost, range(1, 201))) == pytest.approx(range(2, 402, 2))


def test_the_module_loads_only_its_own_libraries_and_the_systems():
    script = """
import numpy
def libraries(): return {line.split()[-1] for line in open("/proc/self/maps") if "/lib" in line}
before = libraries()
import quantplan.solver
print(*(path for path in libraries() - before if "lib-dynload" not in path), sep="\\n")
"""
    loaded = [Path(line) for line in python("-c", script, env={}).splitlines()]

    ours = [path.name for path in loaded if path.parent.name == "quantplan.libs"]
    assert any(name.startswith("libcholmod-") for name in ours)
    others = [path.name for path in loaded if not path.is_relative_to(sys.prefix)]
    assert [name for name in others if re.match(r"lib.*(blas|cholmod|gomp|fortran)", name)] == []


def test_the_wheel_has_its_licences_and_types():
    package = Path(solver.__file__).parents[1]

    assert "| libcholmod |" in (package / "licenses/README.md").read_text()
    assert any((package / "licenses/nanobind").iterdir())
    assert (package / "py.typed").exists()


def test_the_stub_names_what_the_module_has():
    stub = Path(solver.__file__).with_name("_native.pyi").read_text()
    declared = set(re.findall(r"^(?:def |class |    )([A-Za-z]\w*)[(:]", stub, re.MULTILINE))

    classes = [value for value in vars(_native).values() if inspect.isclass(value)]
    names = {name for owner in (_native, *classes) for name in dir(owner) if name[0] != "_"}
    assert names <= declared
    assert all(hasattr(_native, name) for name in re.findall(r"^\w+ (\w+)[(:]", stub, re.MULTILINE))


def test_the_solver_needs_no_scipy():
    python("-c", "import sys; sys.modules['scipy'] = None; import quantplan.solver")


def test_the_gpkit_tests_also_pass_with_gpkit_core():
    variables = {**os.environ, "PYTHONPATH": str(Path(sys.prefix, "gpkit-core"))}

    python("-c", "import gpkit.programs", env=variables)
    python("-m", "pytest", Path(__file__).with_name("gpkit_test.py"), env=variables)


def test_the_manuals_examples_run(monkeypatch):
    page = (ROOT / "docs/solver-python.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(ROOT)

    assert len(examples) == 3
    for example in examples:
        exec(example, {})
