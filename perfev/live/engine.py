"""The resources behind a Counters or a Sampler, and their life from opening to closing."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from perfev.errors import StateError
from perfev.kernel import forks
from perfev.live.attach.attachment import Attachment

_T = TypeVar("_T")


class Engine:
    """It does not refer to its public object, so that dropping that object can close it.

    One thread at a time works on it, through :meth:`call` or :meth:`call_soon`. A lock does not keep out a signal
    handler, which runs in the very thread that holds the lock, between any two lines.
    """

    def __init__(self, kind: str, attachment: Attachment) -> None:
        self.kind, self.attachment = kind, attachment
        self._lock: Any = threading.RLock()
        self._postponed: deque[Callable[[], None]] = deque()
        self.is_open_in_full = False
        self.is_running = False
        self.has_started = False
        self.is_closed = False
        self.is_forked = False
        forks.register(self)

    @property
    def is_interrupted(self) -> bool:
        """Whether the caller is a signal handler that has interrupted a call of this engine."""
        return bool(self._lock._is_owned())

    def call(self, function: Callable[[], _T]) -> _T:
        """Call a function with the engine to itself, and then whatever signal handlers have asked for meanwhile."""
        if self.is_interrupted:
            raise StateError(
                f"a signal handler cannot do this while the code that it has interrupted is in a call of the same "
                f"{self.kind}. Set a flag in the handler, and do it from the main code"
            )
        try:
            with self._lock:
                return function()
        finally:
            while self._postponed:
                with self._lock:
                    if self._postponed:
                        self._postponed.popleft()()

    def call_soon(self, action: Callable[[], None]) -> None:
        """As :meth:`call`. From a signal handler, the action follows the call that the handler has interrupted."""
        if self.is_interrupted:
            self._postponed.append(action)
        else:
            self.call(action)

    def spawn(self) -> None:
        """Run the Command, unless that was done."""
        raise NotImplementedError

    def check_open(self) -> None:
        if self.is_closed:
            raise self.closed_error()

    def check_not_forked(self) -> None:
        if self.is_forked:
            raise self.closed_error()

    def closed_error(self) -> StateError:
        if self.is_forked:
            return StateError(f"this {self.kind} belongs to the process that forked this one")
        return StateError(f"this {self.kind} is closed")

    def close(self) -> None:
        if not self.is_forked:
            self.call_soon(self._close)

    def _close(self) -> None:
        """Each step can be repeated, so that Ctrl-C in the middle neither loses the result nor leaves anything open."""
        try:
            self._close_once()
        except KeyboardInterrupt:
            self._close_once()
            raise

    def _close_once(self) -> None:
        try:
            if self.is_open_in_full and not self.is_closed:
                self._finish()
                if self.has_started:
                    self.attachment.warn_of_gaps(self.attachment.tasks.gaps_at_the_end())
        except Exception:
            self._end()
            raise
        self._end()

    def _end(self) -> None:
        self.is_closed, self.is_running = True, False
        self._release()

    def _finish(self) -> None:
        """Keep the final result."""
        raise NotImplementedError

    def _release(self) -> None:
        self.attachment.close()

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._postponed.clear()
        self.is_forked = self.is_forked or not self.is_closed
        self.is_closed, self.is_running = True, False
