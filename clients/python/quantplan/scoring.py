"""Lets the binary, which runs a command for each score, call a function in this process.

The command is a shell script. It writes the candidate's path to one named pipe, and prints the
answer that it reads from another. Both lie in a folder that only this user can open.
"""

import math
import os
import shlex
from pathlib import Path
from typing import Any

from quantplan.errors import InputError
from quantplan.inputs import ScoreFunction

# Opening a pipe for both reading and writing never blocks. The script then keeps only the reading
# end of the answers, so that it sees their end, and fails, if this process dies.
SCRIPT = """\
exec 3<>"$1/answers" 4<"$1/answers" 3>&-
printf '%s\\0' "$2" 1<>"$1/requests"
read -r score <&4 && echo "$score"
"""


def _number(value: Any) -> float:
    """item() takes the one value of a NumPy array or of any framework's tensor."""
    try:
        scalar = value.item() if hasattr(value, "item") else value
        if not isinstance(scalar, str | bytes) and math.isfinite(scalar):
            return float(scalar)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputError(f"score returned {value!r:.200}, which is not a finite number")


def _open_pipe(path: Path) -> int:
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


class ScoreRelay:
    """Give `command` to the binary, and call `answer` whenever `requests` can be read."""

    def __init__(self, function: ScoreFunction, folder: Path) -> None:
        self._function = function
        self.folder = folder
        (folder / "score.sh").write_text(SCRIPT)
        self.command = shlex.join(["/bin/sh", str(folder / "score.sh"), str(folder)])
        self.requests = _open_pipe(folder / "requests")
        self._answers = _open_pipe(folder / "answers")

    def answer(self) -> None:
        request = b""
        while not request.endswith(b"\0"):
            request += os.read(self.requests, 4096)
        score = _number(self._function(os.fsdecode(request[:-1])))
        os.write(self._answers, f"{score!r}\n".encode())

    def close(self) -> None:
        # This ends a script that still waits. Closing would not, if the function has forked
        # workers that hold the pipe too.
        os.write(self._answers, b"\n")
        os.close(self._answers)
        os.close(self.requests)
