"""Covering each thread of a running process exactly once.

Events are opened on each thread, and later threads inherit them. A thread that is born meanwhile may have
inherited all, some or none, so opening on it too could count it twice, and not doing so could miss it.
"""

import contextlib
import errno
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from perfev.abi.enums import ReadFormat, RecordType, SampleType
from perfev.errors import ResourceError, TargetError
from perfev.host import Host, tasks
from perfev.kernel.fd import perf_event_open
from perfev.kernel.sink import drain_tid
from perfev.kernel.syscall import DUMMY
from perfev.live.opener import GroupTorn, Opened, Opener, Site, dummy_unit

OpenOnThread = Callable[[int, bool], list[Opened]]
"""Opens everything on a thread. The flag allows GroupTorn."""

PLAIN_ATTEMPTS = 3
PATIENCE_SECONDS = 10
_TORN_ATTEMPTS = 20
_WITNESS_RING = 256 << 10
_WITNESS = DUMMY.replace(context_switch=True, sample_id_all=True, sample_type=SampleType.TID | SampleType.IDENTIFIER)
_SWITCH = struct.Struct("IHH4xiQ")
_WAIT_SECONDS = 0.0001
_DOUBTS_BEFORE_REOPENING = 10
_CONFIRMATIONS = 8  # a listing can skip a thread while another exits, but not this many in a row
_CLONE_NANOSECONDS = 200_000
_CLONE_PATIENCE_SECONDS = 0.25
_STOPWATCH = DUMMY.replace(read_format=ReadFormat.TOTAL_TIME_ENABLED)


class Attachment(NamedTuple):
    opened: list[Opened]
    problem: str | None = None
    """Why it is not exact."""


def attach(pid: int, open_on: OpenOnThread) -> Attachment:
    with contextlib.closing(_Threads(pid, open_on)) as threads:
        for _ in range(PLAIN_ATTEMPTS):
            if threads.open_all():
                return threads.hand_over()
            threads.close()
        try:
            with contextlib.closing(_Witnesses(threads)) as witnesses:
                if witnesses.cover_all(time.monotonic() + PATIENCE_SECONDS):
                    return threads.hand_over()
            problem = "its threads come and go too fast"
        except ResourceError as error:
            problem = f"its threads come and go, and telling them apart ran out of room: {error.strerror}"
        threads.close()
        threads.open_all()
        return threads.hand_over(problem)


class _Threads:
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
        _outwait_clones(tids)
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


class _Witnesses:
    """Dummy events that are opened on a thread before and after the real ones, and report every context switch.

    A thread that has run and reports through a later witness inherited everything. One that reports through none
    inherited nothing. One that reports only through an earlier witness may have a part.
    """

    def __init__(self, threads: _Threads) -> None:
        self._threads = threads
        self._opener, self._unit = Opener(Host()), dummy_unit("a witness of new threads", _WITNESS)
        self._resources = contextlib.ExitStack()
        self._witnesses: dict[int, list[Opened]] = {}
        self._roles: dict[int, tuple[int, bool]] = {}  # by id: its thread, and whether it came after the real events
        self._reports: dict[int, set[int]] = {}  # by thread: the ids that it reported through
        self._missed_reports = False
        self._doubts: Counter[int] = Counter()

    def cover_all(self, deadline: float) -> bool:
        owners = {cpu: self._resources.enter_context(perf_event_open(DUMMY, cpu=cpu)) for cpu in Host().online_cpus}
        self._rings = {cpu: owner.mmap(_WITNESS_RING) for cpu, owner in owners.items()}
        confirmations = 0
        while confirmations < _CONFIRMATIONS and time.monotonic() < deadline:
            confirmations = confirmations + 1 if self._settle(self._threads.unopened(), deadline) else 0
            if self._missed_reports:
                for tid in list(self._witnesses):
                    self._drop(tid)
                self._read_reports()
                self._missed_reports = False
        return confirmations == _CONFIRMATIONS

    def _settle(self, unsure: set[int], deadline: float) -> bool:
        """True if all those threads were born covered. Otherwise it covers some, and a new listing is needed."""
        while True:
            self._read_reports()
            # Whether a thread has run is asked before its reports are read: they are then sure to be there.
            has_run = {tid: _has_run(self._threads.pid, tid) for tid in unsure if not self._is_covered(tid)}
            self._read_reports()
            unsure = {tid for tid in has_run if not self._is_covered(tid)}
            if self._missed_reports or not unsure:
                return not self._missed_reports

            uncovered = [tid for tid in sorted(unsure, reverse=True) if has_run[tid] and not self._origins(tid)]
            for tid in uncovered:
                self._cover(tid)
            _outwait_clones(uncovered)
            # A thread with a part often ends soon. If it or its offspring stay, its origin starts again.
            doubtful = {origin for tid in unsure if has_run[tid] is not False for origin in self._origins(tid)}
            self._doubts.update(doubtful)
            for origin in doubtful:
                if self._doubts[origin] > _DOUBTS_BEFORE_REOPENING:
                    self._drop(origin)
            # A thread that has ended unexplained may have left others that the listing lacks.
            if uncovered or doubtful or None in map(has_run.get, unsure) or time.monotonic() > deadline:
                time.sleep(_WAIT_SECONDS if doubtful else 0)
                return False
            time.sleep(_WAIT_SECONDS)

    def _origins(self, tid: int) -> set[int]:
        return {self._roles[id_][0] for id_ in self._reports.get(tid, ()) if id_ in self._roles}

    def _is_covered(self, tid: int) -> bool:
        return any(self._roles[id_][1] for id_ in self._reports.get(tid, ()) if id_ in self._roles)

    def _cover(self, tid: int) -> None:
        try:
            self._open_witnesses(tid, is_after=False)
            self._threads.open(tid)
            self._open_witnesses(tid, is_after=True)
        except TargetError:
            self._threads.opened.setdefault(tid, [])
        self._read_reports()

    def _open_witnesses(self, tid: int, *, is_after: bool) -> None:
        for cpu, ring in self._rings.items():
            witness = self._opener.open(self._unit, Site(tid, cpu, inherit=True))
            self._witnesses.setdefault(tid, []).append(witness)
            witness.fds[0].set_output(ring.fd)
            self._roles[witness.fds[0].id()] = tid, is_after

    def _drop(self, tid: int) -> None:
        self._threads.drop(tid)
        del self._doubts[tid]
        for witness in self._witnesses.pop(tid, ()):
            del self._roles[witness.fds[0].id()]
            witness.close()

    def _read_reports(self) -> None:
        for ring in self._rings.values():
            data = ring.read()
            self._missed_reports |= len(data) > ring.size - 3 * _SWITCH.size
            # Only a LOST record has another size, and one follows only a ring that was full.
            for kind, _, _, tid, id_ in (
                () if self._missed_reports else set(_SWITCH.iter_unpack(data[: len(data) - len(data) % _SWITCH.size]))
            ):
                self._missed_reports |= kind != RecordType.SWITCH
                self._reports.setdefault(tid, set()).add(id_)

    def close(self) -> None:
        for witnesses in self._witnesses.values():
            for witness in witnesses:
                witness.close()
        self._resources.close()


def _outwait_clones(tids: list[int]) -> None:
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
                time.sleep(_WAIT_SECONDS)


def _has_run(pid: int, tid: int) -> bool | None:
    """None if the thread is gone."""
    status, state = tasks.status(f"{pid}/task/{tid}"), tasks.state(tid)
    if not status or state is None:
        return None
    switches = (int(status.get(f"{kind}_ctxt_switches", 0)) for kind in ("voluntary", "nonvoluntary"))
    return any(switches) or state.cpu_ticks > 0
