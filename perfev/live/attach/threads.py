"""The threads of a process, and what has been opened on each."""

import contextlib
import errno
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from perfev.abi.enums import ReadFormat
from perfev.errors import TargetError
from perfev.host import tasks
from perfev.kernel.fd import perf_event_open
from perfev.kernel.sink import drain_tid
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import GroupTorn, Opened

OpenOnThread = Callable[[int, bool], list[Opened]]
"""Opens everything on a thread. The flag allows GroupTorn."""

_TORN_ATTEMPTS = 20
WAIT_SECONDS = 0.0001
_CLONE_NANOSECONDS = 200_000
_CLONE_PATIENCE_SECONDS = 0.25
_STOPWATCH = DUMMY.replace(read_format=ReadFormat.TOTAL_TIME_ENABLED)


class Attachment(NamedTuple):
    opened: list[Opened]
    problem: str | None = None
    """Why it is not exact."""


class Threads:
    def __init__(self, pid: int, open_on: OpenOnThread) -> None:
        self.pid, self._open_on = pid, open_on
        self.opened: dict[int, list[Opened]] = {}

    def listing(self) -> set[int]:
        tids = tasks.thread_ids(self.pid)
        if not tids:
            raise self._gone()
        return tids

    def unopened(self) -> set[int]:
        return self.listing() - self.opened.keys() - {drain_tid()}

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
            return

    def open_all(self) -> bool:
        """Whether there was then an instant at which every thread was one of those."""
        tids = sorted(self.unopened())
        for tid in tids:
            self.open(tid)
        outwait_clones(tids)
        count = tasks.thread_count(self.pid)
        return len(self.listing() & {*self.opened, drain_tid()}) >= count

    def drop(self, tid: int) -> None:
        """Closing an event also takes it from every thread that inherited it."""
        for each in self.opened.pop(tid, ()):
            each.close()

    def hand_over(self, problem: str | None = None) -> Attachment:
        attachment = Attachment([each for tid in sorted(self.opened) for each in self.opened[tid]], problem)
        if not attachment.opened:
            raise self._gone()
        self.opened = {}
        return attachment

    def close(self) -> None:
        for tid in list(self.opened):
            self.drop(tid)

    def _gone(self) -> TargetError:
        return TargetError(errno.ESRCH, f"there is no process {self.pid}, or it has ended")


def outwait_clones(tids: list[int]) -> None:
    """A clone that began before a thread got its events gives a thread that has none, and is not listed yet.

    It is over once the thread has slept interruptibly, or has run for longer than a clone takes.
    """

    def may_be_cloning(tid: int) -> bool:
        return (state := tasks.state(tid)) is not None and state.letter in "RD"

    deadline = time.monotonic() + _CLONE_PATIENCE_SECONDS
    for tid in filter(may_be_cloning, set(tids) - {threading.get_native_id()}):
        with contextlib.suppress(TargetError), perf_event_open(_STOPWATCH, tid) as stopwatch:
            while (
                (stopwatch.read().enabled or 0) < _CLONE_NANOSECONDS
                and may_be_cloning(tid)
                and time.monotonic() < deadline
            ):
                time.sleep(WAIT_SECONDS)
