"""Gathers the program, its libraries and their licences into a tree that runs from anywhere."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

Package = dict[str, Any]  # A record in the environment's conda-meta.

# These leave code in the program without leaving a library beside it.
COMPILED_IN = (
    "cli11",
    "cpp-httplib",
    "eigen",
    "flatbuffers",
    "libboost-headers",
    "libonnx",
    "nlohmann_json",
)
# The solver's users link against these, and their compiler's own C++ library may be too old.
LINKED_BY_USERS = ("libcholmod.so", "libstdc++.so")
# Inside the main one. libggml-base comes from it.
LLAMA_CPP_ENVIRONMENT = "llama.cpp"
WITH_DEBUG_SYMBOLS = ("libgcc_s", "libgfortran", "libgomp", "libquadmath", "libstdc++")

NOTICE = """\
# Third-party software

quantplan uses the packages below, as conda-forge builds them. The folder beside this file that is
named after each holds its licence. Those under the LGPL are shared libraries, in `lib/quantplan`,
which you may replace.

**Parts of SuiteSparse are under the GNU General Public License, version 2 or later.** Ceres Solver
links SPQR and CHOLMOD, and quantplan's solver links CHOLMOD, some of whose modules are GPL. Whoever
passes on this bundle, or a program linked with the solver, must meet that licence's terms for the
whole, which include offering its source. Each package's recipe, at
https://github.com/conda-forge, names the source that it was built from.

The example's images are from Fashion-MNIST, (c) 2017 Zalando SE, under the MIT licence.
"""


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def needed_libraries(binary: Path, environment: Path) -> dict[str, Path]:
    """By the name that each is asked for. ldd would list only one name of a file that has two."""
    found: dict[str, Path] = {}
    waiting = [binary]
    while waiting:
        for name in run("patchelf", "--print-needed", waiting.pop()).split():
            if name not in found and (environment / "lib" / name).exists():
                found[name] = (environment / "lib" / name).resolve()
                waiting.append(found[name])
    return found


def copy_libraries(libraries: dict[str, Path], folder: Path, for_linking: bool) -> None:
    folder.mkdir(parents=True)
    copies: dict[Path, str] = {}
    for name, source in libraries.items():
        if copies.setdefault(source, name) != name:
            (folder / name).symlink_to(copies[source])
            continue
        shutil.copy(source, folder / name)
        if name.startswith(WITH_DEBUG_SYMBOLS):
            run(run("gcc", "-print-prog-name=strip"), "--strip-debug", folder / name)
    for link in LINKED_BY_USERS if for_linking else ():
        (folder / link).symlink_to(next(name for name in libraries if name.startswith(link)))


def packages_of(
    libraries: dict[str, Path], environment: Path, compiled_in: tuple[str, ...]
) -> list[Package]:
    files = set(libraries.values())
    used = []
    for prefix in (environment, environment / LLAMA_CPP_ENVIRONMENT):
        for path in prefix.glob("conda-meta/*.json"):
            record = json.loads(path.read_text())
            is_linked = files.intersection(prefix / file for file in record["files"])
            is_compiled_in = prefix == environment and record["name"] in compiled_in
            if is_linked or is_compiled_in:
                used.append(record)
    return sorted(used, key=lambda record: record["name"])


def write_notices(notice: str, packages: list[Package], environment: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    rows = "\n| Package | Version | Licence |\n|---|---|---|\n"
    for package in packages:
        name = package["name"]
        rows += f"| {name} | {package['version']} | {package.get('license', '')} |\n"
        texts = Path(package.get("extracted_package_dir", environment), "info", "licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / name)
        for file in package["files"]:
            if file.startswith("share/licenses/"):
                (folder / name).mkdir(exist_ok=True)
                shutil.copy(environment / file, folder / name)
        # SQLite is in the public domain, with a blessing in place of a licence.
        if not (folder / name).exists() and package.get("license") != "blessing":
            print(f"warning: conda's cache has no licence text for {name}", file=sys.stderr)
    (folder / "README.md").write_text(notice + rows)


def gather(build: Path, environment: Path, staging: Path, with_solver: bool) -> Path:
    run("meson", "install", "-C", build, "--no-rebuild", "--destdir", staging)
    binary = next(staging.rglob("bin/quantplan"))
    tree = binary.parent.parent
    if not with_solver:
        shutil.rmtree(tree / "include")
        shutil.rmtree(tree / "lib")
    # The libraries already look beside themselves. Unlike a RUNPATH, an RPATH holds even where
    # LD_LIBRARY_PATH offers other releases of them.
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib/quantplan", binary)
    libraries = needed_libraries(binary, environment)
    copy_libraries(libraries, tree / "lib/quantplan", with_solver)
    notices = tree / "share/quantplan/licenses"
    write_notices(NOTICE, packages_of(libraries, environment, COMPILED_IN), environment, notices)
    return tree


def install(tree: Path, prefix: Path) -> None:
    """By renaming, so that a server that is running keeps the files it has open."""
    for source in sorted(tree.rglob("*")):
        destination = prefix / source.relative_to(tree)
        if source.is_dir():
            destination.mkdir(exist_ok=True)
        else:
            shutil.move(source, destination.with_name(".quantplan-new"))
            destination.with_name(".quantplan-new").replace(destination)
    print(prefix / "bin/quantplan")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def archive(tree: Path, staging: Path, folder: Path) -> None:
    version = run(tree / "bin/quantplan", "--version").split()[-1]
    name = f"quantplan-{version}-linux-{platform.machine()}"
    with tarfile.open(staging / "archive", "w:gz", compresslevel=6) as tar:
        tar.add(tree, name, filter=without_owner)
    print((staging / "archive").replace(folder / f"{name}.tar.gz"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--environment", type=Path, required=True)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--prefix", type=Path)
    choice.add_argument("--archive-in", type=Path)
    arguments = parser.parse_args()
    destination = Path(os.path.abspath(arguments.prefix or arguments.archive_in))
    try:
        destination.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".quantplan-", dir=destination) as scratch:
            staging, environment = Path(scratch), arguments.environment.resolve()
            tree = gather(arguments.build, environment, staging, bool(arguments.prefix))
            if arguments.prefix:
                install(tree, destination)
            else:
                archive(tree, staging, destination)
    except OSError as error:
        sys.exit(f"cannot write to {destination}: {error}")


if __name__ == "__main__":
    main()
