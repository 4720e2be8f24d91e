"""Packs the Python client, the solver's extension module and its libraries into one wheel."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from bundle import needed_libraries, packages_of, run, write_notices

CLIENT = Path(__file__).resolve().parents[1] / "clients/python"
# These leave code in the module without leaving a library beside it.
COMPILED_IN = ("libstdcxx", "nanobind", "nlohmann_json")

NOTICE = """\
# Third-party software

The solver's extension module uses the packages below, as conda-forge builds them. The folder beside
this file that is named after each holds its licence.

**Some modules of CHOLMOD are under the GNU General Public License, version 2 or later.** Whoever
passes on this wheel must meet that licence's terms for the whole, which include offering its
source. Each package's recipe, at https://github.com/conda-forge, names the source that it was built
from.
"""


def python_tag(version: str) -> str:
    return "cp" + version.replace(".", "")


def find_module(build: Path, version: str) -> Path:
    (module,) = build.glob(f"solver/python/_native.cpython-{version.replace('.', '')}-*.so")
    return module


def stage(module: Path, environment: Path, project: Path) -> None:
    """Copy the client's project, and add the module and the licences to its package."""
    shutil.copytree(CLIENT, project, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(module, project / "quantplan/solver")
    packages = packages_of(needed_libraries(module, environment), environment, COMPILED_IN)
    write_notices(NOTICE, packages, environment, project / "quantplan/licenses")


def pack(project: Path, tag: str) -> Path:
    def tool(*arguments: object) -> str:
        return run(sys.executable, "-m", *arguments)

    os.chdir(project)
    tool("hatchling", "build", "--target", "wheel", "--directory", "plain")
    tags = f"--python-tag={tag}", f"--abi-tag={tag}", f"--platform-tag=linux_{platform.machine()}"
    tagged = tool("wheel", "tags", *tags, *project.glob("plain/*.whl"))
    # This adds the libraries under names of their own, so that they cannot be confused with other
    # releases of them in the same process.
    tool("auditwheel", "repair", "--strip", "--zip-compression-level=1", f"plain/{tagged}")
    return next(project.glob("wheelhouse/*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("--build", "--environment", "--output"):
        parser.add_argument(folder, type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--python-version", required=True)
    arguments = parser.parse_args()
    module = find_module(arguments.build, arguments.python_version)
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".quantplan-", dir=arguments.output) as scratch:
        project = Path(scratch, "project")
        stage(module, arguments.environment, project)
        wheel = pack(project, python_tag(arguments.python_version))
        print(wheel.replace(arguments.output / wheel.name))


if __name__ == "__main__":
    main()
