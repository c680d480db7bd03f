"""Calls of mremap. The kernel writes no record for those, but the recording may have their tracepoints."""

from typing import NamedTuple

import numpy as np

from perfev.abi.record_enums import CpuMode, RecordType
from perfev.analysis.spaces.sideband import NOBODY, Sideband
from perfev.errors import warn
from perfev.records.kinds import MISC_BIT_13, Mmap
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, is_one_of

_ENTER = "syscalls:sys_enter_mremap"
_EXIT = "syscalls:sys_exit_mremap"
_ERRORS = range(-4095, 0)
_PAGE = 4096


class Remap(NamedTuple):
    """One call that succeeded. ``row`` and ``rank`` are the rows of the samples at its start and at its end."""

    row: int
    rank: int
    old_address: int
    old_size: int
    record: Mmap
    """The record that the kernel left out. It has no name: that is the name of what was at the old address."""


def remaps_of(recording: Recording) -> list[Remap]:
    """The calls in the order in which they returned. There are none unless both tracepoints were sampled."""
    enter_rows, exit_rows = _rows_of(recording, _ENTER), _rows_of(recording, _EXIT)
    if not (len(enter_rows) or len(exit_rows)):
        return []
    samples = recording.samples
    rows = np.sort(np.concatenate([enter_rows, exit_rows]))
    skips_some = "period" in samples and (samples["period"][rows] != 1).any()
    if skips_some or "raw" not in samples or not (len(enter_rows) and len(exit_rows)):
        warn(f"mremap is not followed: that needs every call of both {_ENTER} and {_EXIT}, with the field 'raw'")
        return []

    entered = recording.trace(_ENTER)
    arguments = zip(*(entered[name].tolist() for name in ("addr", "old_len", "new_len")), strict=True)
    arguments_at = dict(zip(enter_rows.tolist(), arguments, strict=True))
    result_at = dict(zip(exit_rows.tolist(), recording.trace(_EXIT)["ret"].tolist(), strict=True))
    remaps = []
    started: dict[int, int] = {}
    for row, pid, tid in zip(rows.tolist(), samples["pid"][rows].tolist(), samples["tid"][rows].tolist(), strict=True):
        if row in arguments_at:
            started[tid] = row
            continue
        start = started.pop(tid, None)
        if start is None or result_at[row] in _ERRORS:
            continue
        old_address, old_size, size = arguments_at[start]
        record = Mmap(pid, tid, result_at[row] % 2**64, size + -size % _PAGE, 0, "", misc=CpuMode.USER | MISC_BIT_13)
        remaps.append(Remap(start, row, old_address, old_size + -old_size % _PAGE, record))
    return remaps


def with_remaps(sideband: Sideband, remaps: list[Remap]) -> Sideband:
    """The sideband with a mapping for each of those calls."""
    if not remaps:
        return sideband
    pids = [remap.record.pid for remap in remaps]
    added: dict[str, list[int]] = {
        "ranks": [remap.rank for remap in remaps],
        "types": [RecordType.MMAP] * len(remaps),
        "pids": pids,
        "tids": [remap.record.tid for remap in remaps],
        "changed_spaces": pids,
        **{name: [NOBODY] * len(remaps) for name in ("parent_pids", "parent_tids", "named_threads")},
    }
    columns = {name: np.append(getattr(sideband, name), values) for name, values in added.items()}
    # These records have no bytes, and so no place.
    columns["places"] = np.append(sideband.places, np.zeros(len(remaps), sideband.places.dtype))
    order = np.argsort(columns["ranks"], kind="stable")
    records = [*sideband.records, *(remap.record for remap in remaps)]
    return Sideband(
        records=[records[number] for number in order.tolist()],
        **{name: column[order] for name, column in columns.items()},
    )


def _rows_of(recording: Recording, tracepoint: str) -> Array:
    numbers = [
        number
        for number, event in enumerate(recording.events)
        if event.trace_format and event.trace_format.full_name == tracepoint
    ]
    if not numbers:
        return np.zeros(0, np.intp)
    return np.flatnonzero(is_one_of(recording.samples["event"], numbers))
