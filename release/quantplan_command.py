"""The wheel's `quantplan` command, which becomes the bundled binary.

It lies outside the package, so that it starts without importing NumPy.
"""

import os
import signal
import sys


def main() -> None:
    binary = os.path.join(os.path.dirname(__file__), "quantplan/bundle/bin/quantplan")
    # Python ignores these, and the binary would inherit that: `quantplan ... | head` would go on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(binary, [binary, *sys.argv[1:]])
