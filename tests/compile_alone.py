"""Checks that each C++ file compiles by itself. A unity build lends it its neighbours' includes.

Usage: compile_alone.py BUILD FILE...
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def shared_flags(build: Path) -> list[str]:
    """Every include path, definition and language setting that any target has."""
    flags: dict[str, None] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = entry["command"].replace("-isystem ", "-isystem")
        wanted = ("-I", "-isystem", "-D", "-std", "-fopenmp")
        flags |= dict.fromkeys(word for word in shlex.split(command) if word.startswith(wanted))
    return list(flags)


def opens_a_source(files: list[Path]) -> set[Path]:
    """The headers that some source includes first, and that are so checked along with it."""
    sources = (file.read_text() for file in files if file.suffix == ".cc")
    firsts = (re.search(r'^#include [<"](.*)[>"]', text, re.MULTILINE) for text in sources)
    return {Path(first[1]) for first in firsts if first}


def main() -> None:
    build, *files = map(Path, sys.argv[1:])
    command = ["g++", "-fsyntax-only", "-w", *shared_flags(build), "-x", "c++"]
    covered = opens_a_source(files)

    def compiles(file: Path) -> bool:
        return subprocess.run([*command, str(file.resolve())], cwd=build).returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(compiles, (file for file in files if file not in covered)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
