"""Telling which threads have inherited the events, in a process whose threads never stop coming and going."""

import contextlib
import struct
import time
from collections import Counter

from perfev.abi.enums import RecordType, SampleType
from perfev.errors import TargetError
from perfev.host import Host, tasks
from perfev.kernel.fd import perf_event_open
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import Opened, Opener, Site, dummy_unit
from perfev.live.attach.threads import WAIT_SECONDS, Threads, outwait_clones

_WITNESS_RING = 256 << 10
_WITNESS = DUMMY.replace(context_switch=True, sample_id_all=True, sample_type=SampleType.TID | SampleType.IDENTIFIER)
_SWITCH = struct.Struct("IHH4xiQ")
_DOUBTS_BEFORE_REOPENING = 10
_CONFIRMATIONS = 8  # a listing can skip a thread while another exits, but not this many in a row


class Witnesses:
    """Dummy events that are opened on a thread before and after the real ones, and report every context switch.

    A thread that has run and reports through a later witness inherited everything. One that reports through none
    inherited nothing. One that reports only through an earlier witness may have a part.
    """

    def __init__(self, threads: Threads) -> None:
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
            outwait_clones(uncovered)
            # A thread with a part often ends soon. If it or its offspring stay, its origin starts again.
            doubtful = {origin for tid in unsure if has_run[tid] is not False for origin in self._origins(tid)}
            self._doubts.update(doubtful)
            for origin in doubtful:
                if self._doubts[origin] > _DOUBTS_BEFORE_REOPENING:
                    self._drop(origin)
            # A thread that has ended unexplained may have left others that the listing lacks.
            if uncovered or doubtful or None in map(has_run.get, unsure) or time.monotonic() > deadline:
                time.sleep(WAIT_SECONDS if doubtful else 0)
                return False
            time.sleep(WAIT_SECONDS)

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


def _has_run(pid: int, tid: int) -> bool | None:
    """None if the thread is gone."""
    status, state = tasks.status(f"{pid}/task/{tid}"), tasks.state(tid)
    if not status or state is None:
        return None
    switches = (int(status.get(f"{kind}_ctxt_switches", 0)) for kind in ("voluntary", "nonvoluntary"))
    return any(switches) or state.cpu_ticks > 0
