"""Starting and ending a thread so that Ctrl-C cannot break it, and one that is real even under gevent."""

import _queue
import _thread
import contextlib
import queue
import sys
import threading
from collections.abc import Callable


def start_thread(thread: threading.Thread) -> None:
    """An exception inside ``Thread.start`` can leave the thread stuck on a lock, or turn into a RuntimeError.

    Only the main thread runs signal handlers, so another makes the call. After Ctrl-C the thread may still start.
    """
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def start() -> None:
        try:
            thread.start()
            outcome.put(None)
        except Exception as failure:
            outcome.put(failure)

    _thread.start_new_thread(start, ())
    if failure := outcome.get():
        raise failure


class Flag:
    """An event that one thread may wait for. Ctrl-C inside ``threading.Event.set`` would leave that locked."""

    def __init__(self) -> None:
        self._is_set = False
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        self._is_set = True
        self._wakeups.put(None)

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, seconds: float) -> bool:
        if not self._is_set:
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=seconds)
        return self._is_set


class RealThread:
    """A daemon thread of the kernel's. Under gevent, ``threading`` would give a greenlet of the caller's own thread."""

    def __init__(self, function: Callable[[], None], name: str) -> None:
        self._function = function
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._tid: int | None = None
        self._has_started: _queue.SimpleQueue[int] = _queue.SimpleQueue()
        self._has_ended: _queue.SimpleQueue[None] = _queue.SimpleQueue()
        self._gevent = sys.modules.get("gevent.monkey")

    @property
    def is_current(self) -> bool:
        return self._tid == threading.get_native_id()

    def start(self) -> int:
        """Returns its id in the kernel."""
        if self._gevent:
            self._gevent.get_original("_thread", "start_new_thread")(self._run, ())
        else:
            start_thread(self._thread)
        return self._has_started.get()

    def join(self) -> None:
        """It returns at once in the thread itself, and if that is not running."""
        if self.is_current:
            return
        if self._thread.is_alive():
            self._thread.join()
        elif self._gevent and self._tid:
            self._has_ended.get()

    def _run(self) -> None:
        self._tid = threading.get_native_id()
        self._has_started.put(self._tid)
        try:
            self._function()
        finally:
            self._tid = None
            self._has_ended.put(None)
