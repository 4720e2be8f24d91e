"""Packs the Python client, the solver's module, the program and all their libraries into one wheel.

auditwheel gathers the module's libraries. It cannot do so for the program, because it leaves the
C++ library to the system, whose own may be too old. So the program comes as the archive has it.
"""

import argparse
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

import bundle
import wheel_with_solver
from bundle import run

COMMAND = Path(__file__).resolve().with_name("quantplan_command.py")
ENTRY_POINTS = "[console_scripts]\nquantplan = quantplan_command:main\n"
# The wheel with the solver alone has the same version and tags. pip prefers a higher build number.
BUILD_NUMBER = "1"


def replace_links(tree: Path) -> None:
    """A wheel holds no symbolic links, so whatever asks for one must ask for its target instead."""
    links = [path for path in tree.glob("lib/quantplan/*") if path.is_symlink()]
    targets = {link.name: link.readlink().name for link in links}
    for link in links:
        link.unlink()
    for file in [tree / "bin/quantplan", *tree.glob("lib/quantplan/*")]:
        for name in targets.keys() & run("patchelf", "--print-needed", file).split():
            run("patchelf", "--replace-needed", name, targets[name], file)


def write_notices(programs: list[Path], environment: Path, folder: Path) -> None:
    """One list, for the program and the module."""
    libraries = {}
    for program in programs:
        libraries.update(bundle.needed_libraries(program, environment))
    compiled_in = bundle.COMPILED_IN + wheel_with_solver.COMPILED_IN
    packages = bundle.packages_of(libraries, environment, compiled_in)
    shutil.rmtree(folder)
    bundle.write_notices(bundle.NOTICE, packages, environment, folder)


def add_program(tree: Path, root: Path) -> None:
    """pip installs the .data folder under the environment's prefix, as `./dev install` would."""
    (metadata,) = root.glob("*.dist-info")
    shutil.rmtree(tree / "share/quantplan/licenses")
    shutil.move(tree / "share", metadata.with_suffix(".data") / "data/share")
    shutil.move(tree, root / "quantplan/bundle")
    shutil.copy(COMMAND, root)
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)


def platform_tag(root: Path) -> str:
    """Nothing but glibc comes from the system, so its newest version that is used sets the tag."""
    files = [root / "quantplan/bundle/bin/quantplan", *root.rglob("*.so*")]
    versions = run(run("gcc", "-print-prog-name=readelf"), "--version-info", "--wide", *files)
    minor = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", versions)))
    return f"manylinux_2_{minor}_{platform.machine()}"


def set_tag(root: Path, tag: str) -> None:
    """`wheel tags` would compress every library once more."""
    (path,) = root.glob("*.dist-info/WHEEL")
    lines = [line for line in path.read_text().splitlines() if line and not line.startswith("Tag:")]
    path.write_text("\n".join([*lines, f"Tag: {tag}", ""]))


def build_wheel(arguments: argparse.Namespace, scratch: Path) -> Path:
    environment = arguments.environment
    module = wheel_with_solver.find_module(arguments.module_build, arguments.python_version)
    python_tag = wheel_with_solver.python_tag(arguments.python_version)
    wheel_with_solver.stage(module, environment, scratch / "project")
    solver_wheel = wheel_with_solver.pack(scratch / "project", python_tag)
    run(sys.executable, "-m", "wheel", "unpack", "--dest", scratch / "unpacked", solver_wheel)
    (root,) = (scratch / "unpacked").iterdir()

    tree = bundle.gather(arguments.build, environment, scratch / "staging", with_solver=False)
    write_notices([tree / "bin/quantplan", module], environment, root / "quantplan/licenses")
    replace_links(tree)
    add_program(tree, root)
    set_tag(root, f"{python_tag}-{python_tag}-{platform_tag(root)}")

    options = "--build-number", BUILD_NUMBER, "--dest-dir", scratch
    run(sys.executable, "-m", "wheel", "pack", *options, root)
    return next(scratch.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("--build", "--module-build", "--environment", "--output"):
        parser.add_argument(folder, type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--python-version", required=True)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".quantplan-", dir=arguments.output) as scratch:
        wheel = build_wheel(arguments, Path(scratch))
        print(wheel.replace(arguments.output / wheel.name))


if __name__ == "__main__":
    main()
