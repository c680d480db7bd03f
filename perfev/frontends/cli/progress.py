"""A progress line on the terminal."""

import contextlib
import os
import sys
import threading
import time

from perfev._util.text import printable
from perfev._util.threads import Flag, start_thread
from perfev.frontends.cli.messages import ERASE_LINE, StatusLine

_QUIET_SECONDS = 0.5
_REFRESH_SECONDS = 0.1


class Progress:
    """While a long ``with`` block runs, a terminal shows ``text`` and the time taken. The line is then erased."""

    def __init__(self) -> None:
        self.text = ""
        self._is_done = Flag()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> "Progress":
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
        with contextlib.suppress(OSError):  # the terminal may have gone
            StatusLine.is_showing = True
            while not self._is_done.is_set():
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                line = f"[{time.monotonic() - began:.0f} s] {printable(self.text)}"
                print(ERASE_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
                self._is_done.wait(_REFRESH_SECONDS)
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)
        StatusLine.is_showing = False
