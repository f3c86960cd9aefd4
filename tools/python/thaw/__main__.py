"""`python -m thaw` runs the command line that came with this package."""

import os
import signal
import sys

from . import _native


def main() -> None:
    folder = _native.prefix()
    if not folder:
        sys.exit("thaw: this copy of the package has no command line beside it: run make")
    # Python ignores these, and a program that it starts would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(folder / "bin" / "thaw")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
