"""Telling which threads have inherited the events, in a process whose threads never stop coming and going.

A marker is a dummy event that writes a record at every context switch. Each thread gets one marker before the real
events and one after them, and a new thread inherits whichever its parent had at that moment. So once it has run:

- if it reports through an "after" marker, it has inherited everything;
- if it reports through no marker, it has inherited nothing, and gets events of its own;
- if it reports only through a "before" marker, it may have a part.
"""

import contextlib
import struct
import time
from collections import Counter
from typing import NamedTuple

from perfev.abi.enums import SampleType
from perfev.abi.record_enums import RecordType
from perfev.errors import TargetError
from perfev.host import Host, tasks
from perfev.kernel.fd import perf_event_open
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import Opened, Opener, Site
from perfev.live.attach.threads import WAIT_SECONDS, Threads, wait_for_clones
from perfev.live.plan.groups import Purpose, dummy_group

_RING_SIZE = 256 << 10
_MARKER = DUMMY.replace(context_switch=True, sample_id_all=True, sample_type=SampleType.TID | SampleType.IDENTIFIER)
_SWITCH = struct.Struct("IHH4xiQ")
_DOUBTS_BEFORE_REOPENING = 10
_CONFIRMATIONS = 8  # a listing can skip a thread while another exits, but not this many in a row


class _Marker(NamedTuple):
    thread: int
    """The thread that it was opened on."""
    is_after: bool


class Markers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._opener, self._group = Opener(Host()), dummy_group(Purpose.MARKER, _MARKER)
        self._resources = contextlib.ExitStack()
        self._opened_on: dict[int, list[Opened]] = {}
        self._by_id: dict[int, _Marker] = {}
        self._ids_reported_by: dict[int, set[int]] = {}
        self._has_missed_reports = False
        self._doubts: Counter[int] = Counter()

    def cover_all(self, deadline: float) -> bool:
        """Open on threads until every one is known to be covered exactly once. False at the deadline."""
        owners = {cpu: self._resources.enter_context(perf_event_open(DUMMY, cpu=cpu)) for cpu in Host().online_cpus}
        self._rings = {cpu: owner.mmap(_RING_SIZE) for cpu, owner in owners.items()}
        confirmations = 0
        while confirmations < _CONFIRMATIONS and time.monotonic() < deadline:
            confirmations = confirmations + 1 if self._settle(self._threads.unopened(), deadline) else 0
            if self._has_missed_reports:
                for tid in list(self._opened_on):
                    self._drop(tid)
                self._read_reports()
                self._has_missed_reports = False
        return confirmations == _CONFIRMATIONS

    def _settle(self, unsure: set[int], deadline: float) -> bool:
        """True if all those threads were born covered. Otherwise it covers some, and a new listing is needed."""
        while True:
            self._read_reports()
            # Whether a thread has run is asked before its reports are read, so that they are sure to be there.
            has_run = {tid: _has_run(tid) for tid in unsure if not self._is_covered(tid)}
            self._read_reports()
            unsure = {tid for tid in has_run if not self._is_covered(tid)}
            if self._has_missed_reports or not unsure:
                return not self._has_missed_reports

            uncovered = [tid for tid in sorted(unsure, reverse=True) if has_run[tid] and not self._markers_of(tid)]
            for tid in uncovered:
                self._cover(tid)
            wait_for_clones(uncovered)
            # A thread that has only a part often ends soon. If it or its offspring stay, the events of the thread
            # that it inherited from are closed, which takes them from it too, and are opened again.
            doubtful = {
                marker.thread for tid in unsure if has_run[tid] is not False for marker in self._markers_of(tid)
            }
            self._doubts.update(doubtful)
            for ancestor in doubtful:
                if self._doubts[ancestor] > _DOUBTS_BEFORE_REOPENING:
                    self._drop(ancestor)
            # A thread that has ended unexplained may have left others that the listing lacks.
            has_any_ended = any(has_run[tid] is None for tid in unsure)
            if uncovered or doubtful or has_any_ended or time.monotonic() > deadline:
                time.sleep(WAIT_SECONDS if doubtful else 0)
                return False
            time.sleep(WAIT_SECONDS)

    def _markers_of(self, tid: int) -> list[_Marker]:
        return [self._by_id[id_] for id_ in self._ids_reported_by.get(tid, ()) if id_ in self._by_id]

    def _is_covered(self, tid: int) -> bool:
        return any(marker.is_after for marker in self._markers_of(tid))

    def _cover(self, tid: int) -> None:
        try:
            self._open_marker(tid, is_after=False)
            self._threads.open(tid)
            self._open_marker(tid, is_after=True)
        except TargetError:
            self._threads.opened.setdefault(tid, [])
        self._read_reports()

    def _open_marker(self, tid: int, *, is_after: bool) -> None:
        for cpu, ring in self._rings.items():
            opened = self._opener.open(self._group, Site(tid, cpu, inherit=True))
            assert opened
            self._opened_on.setdefault(tid, []).append(opened)
            opened.fds[0].set_output(ring.fd)
            self._by_id[opened.fds[0].id()] = _Marker(tid, is_after)

    def _drop(self, tid: int) -> None:
        self._threads.drop(tid)
        del self._doubts[tid]
        for opened in self._opened_on.pop(tid, ()):
            del self._by_id[opened.fds[0].id()]
            opened.close()

    def _read_reports(self) -> None:
        for ring in self._rings.values():
            data = ring.read()
            if len(data) > ring.size - 3 * _SWITCH.size:
                self._has_missed_reports = True
            if self._has_missed_reports:
                continue
            # Only a LOST record has another size, and one follows only a ring that was full.
            whole_records = data[: len(data) - len(data) % _SWITCH.size]
            for kind, _, _, tid, id_ in set(_SWITCH.iter_unpack(whole_records)):
                if kind != RecordType.SWITCH:
                    self._has_missed_reports = True
                self._ids_reported_by.setdefault(tid, set()).add(id_)

    def close(self) -> None:
        for of_thread in self._opened_on.values():
            for opened in of_thread:
                opened.close()
        self._resources.close()


def _has_run(tid: int) -> bool | None:
    """None if the thread is gone."""
    status, state = tasks.status(tid), tasks.state(tid)
    if not status or state is None:
        return None
    switches = (int(status.get(f"{kind}_ctxt_switches", 0)) for kind in ("voluntary", "nonvoluntary"))
    return any(switches) or state.cpu_ticks > 0
