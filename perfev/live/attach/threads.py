"""The threads of a process, and what has been opened on each."""

import contextlib
import errno
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from perfev._native import lib
from perfev.abi.enums import ReadFormat
from perfev.errors import AccessError, TargetError
from perfev.host import tasks
from perfev.kernel.fd import perf_event_open
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import GroupTorn, Opened

OpenOnThread = Callable[[int, bool], list[Opened]]
"""Opens everything on a thread. With the flag set, it may raise GroupTorn to be called again."""

_TORN_ATTEMPTS = 20
WAIT_SECONDS = 0.0001
_CLONE_NANOSECONDS = 200_000
_CLONE_PATIENCE_SECONDS = 0.25
_STOPWATCH = DUMMY.replace(read_format=ReadFormat.TOTAL_TIME_ENABLED)


class Coverage(NamedTuple):
    opened: list[Opened]
    problem: str | None = None
    """Why some threads may have been missed."""


class Threads:
    def __init__(self, pid: int, open_on: OpenOnThread) -> None:
        self.pid, self._open_on = pid, open_on
        self.opened: dict[int, list[Opened]] = {}
        self._ended: set[int] = set()

    def listing(self) -> set[int]:
        tids = tasks.thread_ids(self.pid)
        if not tids:
            raise self._gone()
        return tids

    def unopened(self) -> set[int]:
        return {tid for tid in self.listing() - self.opened.keys() if not lib.pe_is_drain_thread(tid)}

    def open(self, tid: int) -> None:
        for attempts_left in reversed(range(_TORN_ATTEMPTS)):
            try:
                self.opened[tid] = self._open_on(tid, attempts_left > 0)
            except GroupTorn:
                continue
            except TargetError as error:
                if error.errno != errno.ESRCH:
                    raise
                self.opened[tid] = []
                self._ended.add(tid)
            return

    def open_all(self) -> bool:
        """Open on every listed thread. True if afterwards the process is seen to have no others."""
        tids = sorted(self.unopened())
        for tid in tids:
            self.open(tid)
        wait_for_clones(tids)
        count = tasks.thread_count(self.pid)
        # A listing can skip threads, so it is held against the kernel's own count.
        return sum(tid in self.opened or lib.pe_is_drain_thread(tid) for tid in self.listing()) >= count

    def drop(self, tid: int) -> None:
        """Closing an event also takes it from every thread that inherited it."""
        for each in self.opened.pop(tid, ()):
            each.close()

    def hand_over(self, problem: str | None = None) -> Coverage:
        """Give up what was opened, so that closing this no longer closes it."""
        coverage = Coverage([each for tid in sorted(self.opened) for each in self.opened[tid]], problem)
        if self._ended >= self.opened.keys():
            raise self._gone()
        self.opened = {}
        return coverage

    def close(self) -> None:
        for tid in list(self.opened):
            self.drop(tid)

    def _gone(self) -> TargetError:
        return TargetError(errno.ESRCH, f"there is no process {self.pid}, or it has ended")


def wait_for_clones(tids: Iterable[int]) -> None:
    """Wait until every clone that those threads had begun is finished.

    A new thread copies its parent's events early in the clone, and is listed only at the end. So it can miss a change
    to the events and still be invisible. The clone is over once the parent has slept interruptibly, or has run for
    longer than a clone takes.
    """

    def may_be_cloning(tid: int) -> bool:
        return (state := tasks.state(tid)) is not None and state.letter in "RD"

    deadline = time.monotonic() + _CLONE_PATIENCE_SECONDS
    for tid in filter(may_be_cloning, set(tids) - {threading.get_native_id()}):
        with contextlib.suppress(TargetError, AccessError), perf_event_open(_STOPWATCH, tid) as stopwatch:
            while (
                (stopwatch.read().enabled or 0) < _CLONE_NANOSECONDS
                and may_be_cloning(tid)
                and time.monotonic() < deadline
            ):
                time.sleep(WAIT_SECONDS)
