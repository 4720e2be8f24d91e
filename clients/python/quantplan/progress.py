"""Reads the binary's progress from its standard error.

It reports every step only to a terminal, so it is given a pseudo-terminal. The forms below are
those of clients/cli/progress_bar.cc.
"""

import os
import re

from quantplan.inputs import Progress

ERASE_LINE = b"\r\033[K"
# The bar is cut to the terminal's width, and its counts must survive.
COLUMNS = 1000

BAR = re.compile(rb"(?P<stage>.+) \[#* *\] (?P<done>\d+)/(?P<total>\d+)(, .*)?")
END_OF_STAGE = re.compile(rb"(?P<stage>.+): \d+\.\d\d s")


def open_terminal() -> tuple[int, int]:
    """The end to read, and the end for the binary."""
    # Windows has none of these, and can still be a server's client.
    import fcntl
    import struct
    import termios
    import tty

    screen, terminal = os.openpty()
    tty.setraw(terminal)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, COLUMNS, 0, 0))
    return screen, terminal


class ProgressReader:
    """Passes progress to a function, and keeps the rest of what it is fed."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._lines: list[bytes] = []
        self._unfinished = b""
        self._last = ("", 0, 0)

    @property
    def text(self) -> bytes:
        return b"\n".join([*self._lines, self._unfinished.rpartition(ERASE_LINE)[2]])

    def feed(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).split(b"\n")
        for line in lines:
            *bars, message = line.split(ERASE_LINE)
            for bar in bars:
                self._read_bar(bar)
            self._read_message(message)
        # The last bar is read now, since the next may be minutes away.
        bars = rest.split(ERASE_LINE)
        for bar in bars:
            self._read_bar(bar)
        self._unfinished = bars[-1]

    def _read_bar(self, bar: bytes) -> None:
        match = BAR.fullmatch(bar)
        # A bar is drawn only while done < total. Otherwise a read has ended within the total.
        if match and int(match["done"]) < int(match["total"]):
            self._report(match["stage"].decode(), int(match["done"]), int(match["total"]))

    def _read_message(self, message: bytes) -> None:
        self._lines.append(message)
        match = END_OF_STAGE.fullmatch(message)
        if match:
            stage = match["stage"].decode(errors="replace")
            last_stage, _, last_total = self._last
            total = last_total if stage == last_stage else 1
            self._report(stage, total, total)

    def _report(self, stage: str, done: int, total: int) -> None:
        if self._progress and (stage, done, total) != self._last:
            self._last = stage, done, total
            self._progress(stage, done, total)
