"""Messages and progress on standard error, and files on standard output."""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

from typing_extensions import Self

from perfev._util.text import printable
from perfev._util.threads import start_thread
from perfev.frontends.options import UsageError

_ERASE_LINE = "\r\x1b[K"
_QUIET_SECONDS = 0.5
_REFRESH_SECONDS = 0.1


def say(message: str) -> None:
    """One line, whatever it quotes."""
    print(_ERASE_LINE * Progress.is_showing + printable(message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def output_path(output: str, *, is_text: bool = False) -> Iterator[str]:
    """Where to write. For "-" it is a temporary file, copied out once whole: a Sampler needs a real file."""
    if output not in ("-", "/dev/stdout"):
        yield output
        return
    if sys.stdout.isatty() and not is_text:
        raise UsageError("-o - would write binary data to the terminal; name a file, or add a pipe.")
    with tempfile.TemporaryDirectory(prefix="perfev-") as folder:
        yield f"{folder}/output"
        with open(f"{folder}/output", "rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


class Progress:
    """While a long block runs, a terminal shows ``text`` and the time taken on one line, which is then erased."""

    is_showing = False

    def __init__(self, text: str) -> None:
        self.text = text
        self._is_done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            start_thread(self._thread)
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_done.set()
        if self._thread.ident:
            self._thread.join()

    def _show(self) -> None:
        began = time.monotonic()
        if self._is_done.wait(_QUIET_SECONDS):
            return
        with contextlib.suppress(OSError):
            Progress.is_showing = True
            while not self._is_done.is_set():
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                line = f"[{time.monotonic() - began:.0f} s] {printable(self.text)}"
                print(_ERASE_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
                self._is_done.wait(_REFRESH_SECONDS)
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
        Progress.is_showing = False
