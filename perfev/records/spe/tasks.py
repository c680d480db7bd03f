"""Which thread ran on a CPU at some time, and which process a thread belongs to, as the sideband tells it."""

import numpy as np

from perfev.abi.record_enums import RecordType
from perfev.records.decoder import Decoder
from perfev.records.places import offsets_of
from perfev.records.sideband import HEADER_SIZE, MISC_AT, MISC_BIT_13
from perfev.records.trailers import trailers_of
from perfev.tables.arrays import Array, is_one_of

UNKNOWN = -1
_T = RecordType
_SWITCHES = _T.SWITCH, _T.SWITCH_CPU_WIDE
# The body of each of these starts with a pid. A tid follows it, but in a FORK only after the parent's pid.
_WITH_A_TASK = _T.COMM, _T.MMAP, _T.MMAP2, _T.FORK, _T.ITRACE_START, _T.SWITCH_CPU_WIDE
_THREAD = np.dtype([("tid", "i4"), ("pid", "i4"), ("time", "u8")])
_SWITCH = np.dtype([("time", "u8"), ("before", "i4"), ("after", "i4"), ("is_cpu_wide", "?")], align=True)


class Tasks:
    """It is shown the sideband in any number of parts, and keeps what later packets may still need."""

    def __init__(self) -> None:
        self.has_switches = False
        self._threads = np.zeros(1, _THREAD)  # by tid and then by time. The idle task has the ids 0.
        self._switches: dict[int, Array] = {}  # for each CPU, by time

    def notice(self, decoder: Decoder, places: Array, types: Array) -> None:
        is_wanted = is_one_of(types, (*_WITH_A_TASK, _T.SWITCH, _T.AUX))
        places, types = places[is_wanted], types[is_wanted]
        starts = offsets_of(places)
        writers = trailers_of(decoder, places)
        named = writers.copy()
        rows = is_one_of(types, _WITH_A_TASK)
        bodies = starts[rows] + HEADER_SIZE
        named["pid"][rows] = decoder.peek(bodies, "i4")
        named["tid"][rows] = decoder.peek(bodies + np.where(types[rows] == _T.FORK, 8, 4), "i4")
        self._add_threads(np.concatenate([named, writers[types == _T.SWITCH_CPU_WIDE]]))

        # A CPU-wide record names both threads of a switch. The others name one, and ITRACE_START the very first.
        is_switch = is_one_of(types, _SWITCHES)
        is_out = is_switch & (decoder.peek(starts + MISC_AT, "u2") & MISC_BIT_13 != 0)
        own = np.where(is_switch, writers["tid"], named["tid"])
        other = np.where(types == _T.SWITCH_CPU_WIDE, named["tid"], UNKNOWN)
        switches = np.empty(len(places), _SWITCH)
        switches["time"] = writers["time"]
        switches["before"] = np.where(is_out, own, other)
        switches["after"] = np.where(is_out, other, own)
        switches["is_cpu_wide"] = types == _T.SWITCH_CPU_WIDE
        rows = (is_switch | (types == _T.ITRACE_START)) & (writers["time"] > 0) & (writers["cpu"] >= 0)
        for cpu, new in grouped(switches[rows], writers["cpu"][rows]).items():
            self._switches[cpu] = in_order(np.concatenate([self._switches.get(cpu, new[:0]), new]), "time")
        self.has_switches = self.has_switches or bool((is_switch & rows).any())

    def running(self, cpu: int, times: Array) -> Array:
        """Give the tid that ran on a CPU at each time, or UNKNOWN."""
        switches = self._switches.get(cpu)
        if switches is None:
            return np.full(len(times), UNKNOWN, np.int32)
        switches = switches[: np.searchsorted(switches["time"], times.max(), side="right") + 1]
        # There is an interval before each switch, and one after the last. The records at both its ends tell of it.
        by_start = np.insert(switches["after"], 0, UNKNOWN)
        by_end = np.append(switches["before"], np.int32(UNKNOWN))
        # A thread's own records miss its coming if the sampling was paused, so its leaving counts for more.
        is_end_better = np.append(~switches["is_cpu_wide"], False) & (by_end != UNKNOWN)
        tids = np.where(is_end_better | (by_start == UNKNOWN), by_end, by_start)
        # Between one traced thread's leaving and the next one's coming, the trace can only be that next one's.
        tids = np.where(tids == UNKNOWN, np.append(switches["after"], switches["before"][-1]), tids)
        return tids[np.searchsorted(switches["time"], times, side="right")]

    def forget_before(self, cpu: int, time: int) -> None:
        """Drop the switches that no packet of that CPU from that time on needs."""
        if (switches := self._switches.get(cpu)) is not None:
            self._switches[cpu] = switches[max(int(np.searchsorted(switches["time"], np.uint64(time))) - 1, 0) :]

    def pids(self, tids: Array, times: Array) -> Array:
        """Give the process of each thread at each time, or UNKNOWN."""
        threads = self._threads
        first = np.searchsorted(threads["tid"], tids).clip(max=len(threads) - 1)
        pids = np.where(threads["tid"][first] == tids, threads["pid"][first], UNKNOWN)
        # A tid has more rows only if another process has used it again.
        is_again = np.append(False, threads["tid"][1:] == threads["tid"][:-1])
        if is_again.any():
            for tid, pid, time in threads[is_again & np.isin(threads["tid"], tids)].tolist():
                pids[(tids == tid) & (times >= time)] = pid
        return pids

    def _add_threads(self, tasks: Array) -> None:
        tasks = tasks[(tasks["pid"] > 0) & (tasks["tid"] > 0)]
        new = np.empty(len(tasks), _THREAD)
        for name in "tid", "pid", "time":
            new[name] = tasks[name]
        threads = in_order(in_order(np.concatenate([self._threads, new]), "time"), "tid")
        differs = (threads["tid"][1:] != threads["tid"][:-1]) | (threads["pid"][1:] != threads["pid"][:-1])
        self._threads = threads[np.append(True, differs)]


def in_order(rows: Array, field: str) -> Array:
    return rows.take(np.argsort(rows[field], kind="stable"))


def grouped(rows: Array, keys: Array) -> dict[int, Array]:
    """Give the rows that have each key, in their order."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(rows.take(order), starts[1:]), strict=False))
