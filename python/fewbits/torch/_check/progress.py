"""A progress bar, on a terminal only."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_WIDTH = 24


class Progress:
    def __init__(self) -> None:
        self._is_shown = sys.stderr is not None and sys.stderr.isatty()

    def show(self, share: float, text: str) -> None:
        bar = ("#" * round(share * _WIDTH)).ljust(_WIDTH, ".")
        self.write(f"[{bar}] {share:4.0%} {text!a}".replace("'", ""))

    def write(self, line: str) -> None:
        if self._is_shown:
            sys.stderr.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            sys.stderr.flush()


@contextmanager
def progress() -> Iterator[Progress]:
    bar = Progress()
    try:
        yield bar
    finally:
        bar.write("")
