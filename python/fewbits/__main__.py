"""The `fewbits` command."""

import os
import signal
import sys

from fewbits._core import run_command


def main() -> int:
    # Python would hold these signals until the native call returns.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A background job goes on ignoring it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return run_command([os.fsencode(argument) for argument in sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
