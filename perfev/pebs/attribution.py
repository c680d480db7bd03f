"""Which thread was on a CPU at a sample's time."""

import numpy as np

from perfev.errors import EventError, warn
from perfev.pebs.switches import switches_of
from perfev.records import kinds
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

_GONE = -1  # the kernel's id for a task in the last moments of its exit
_TID = 1  # after the pid


def reattribute(recording: Recording) -> Recording:
    """The recording with ``pid`` and ``tid`` taken again from its switch records, by each sample's CPU and time.

    The new column ``reattributed`` is false for a sample that keeps its recorded ids, because no switch record
    covers it or because records around it are missing. Missing records also give a warning.
    """
    _check_is_possible(recording)
    samples, switches = recording.samples, switches_of(recording)
    # Without an exact count, any loss may have been of switch records.
    has_loss = bool(recording.lost_sideband or (recording.lost and not recording.lost_exact))
    losses = list(recording.records(kinds.Lost)) if has_loss else []
    tasks = np.stack([samples["pid"], samples["tid"]], axis=1)
    is_placed = samples.valid("time") & samples.valid("cpu") & samples.valid("tid")
    is_covered, in_gaps = np.zeros(len(samples), bool), 0

    switch_cpus = np.ascontiguousarray(switches["cpu"])
    placed = np.flatnonzero(is_placed)
    placed = placed[np.argsort(samples["cpu"][placed], kind="stable")]
    cpus, firsts = np.unique(samples["cpu"][placed], return_index=True)
    for cpu, rows in zip(cpus.tolist(), np.split(placed, firsts[1:]), strict=False):
        own = switches[slice(*np.searchsorted(switch_cpus, [cpu, cpu + 1]))]
        owners, is_known, is_broken = _spans(own)
        is_broken[-1] |= has_loss  # the last losses leave no record
        # A Lost record goes just before the next record that fits, but can be stamped just after it.
        loss_times = np.array([lost.time or 0 for lost in losses if lost.cpu in (cpu, None)], np.uint64)
        lost_in = np.searchsorted(own["time"], loss_times, "right")
        is_broken[lost_in] = is_broken[np.maximum(lost_in - 1, 0)] = True

        span = np.searchsorted(own["time"], samples["time"][rows], "right")
        is_sure = (is_known & ~is_broken)[span]
        tasks[rows[is_sure]] = owners[span[is_sure]]
        is_covered[rows] = is_sure
        in_gaps += int(np.count_nonzero(is_broken[span]))
    if in_gaps:
        warn(
            f"switch records are missing around {in_gaps:,} samples, which keep their recorded pid and tid; "
            "the column 'reattributed' is false for them" + ". A larger ring_size loses fewer" * has_loss
        )
    valid = {name: samples.valid(name) for name in ("pid", "tid")}
    pid, tid = np.ascontiguousarray(tasks.T)
    return recording.with_columns(valid=valid, pid=pid, tid=tid, reattributed=is_covered)


def _check_is_possible(recording: Recording) -> None:
    if not isinstance(recording, Recording):
        raise TypeError(f"reattribute needs a Recording, for its switch records, not {type(recording).__name__}")
    if missing := [name for name in ("time", "cpu", "tid") if name not in recording.samples]:
        raise EventError(f"reattribute needs the fields time, cpu and tid; these samples lack {' and '.join(missing)}")
    if not any(event.attr.context_switch for event in recording.events):
        raise EventError(
            "reattribute needs switch records: record with track=['switch'] or `perf record --switch-events`"
        )


def _spans(switches: Array) -> tuple[Array, Array, Array]:
    """Before, between and after one CPU's switches: who ran, whether that is known, and whether any are lost."""
    owners = np.zeros((len(switches) + 1, 2), np.int32)
    is_known, is_broken = np.zeros((2, len(owners)), bool)
    if not len(switches):
        return owners, is_known, is_broken
    out, task, other, is_cpu_wide = (switches[name] for name in ("out", "task", "other", "is_cpu_wide"))
    owners[0], is_known[0] = task[0] if out[0] else other[0], out[0] | is_cpu_wide[0]
    owners[1:], is_known[1:] = np.where(out[:, None], other, task), ~out | is_cpu_wide

    # Records alternate, and each is written by the task that the one before it named.
    expected, writer = owners[1:-1], task[1:]
    is_same = (expected[:, _TID] == writer[:, _TID]) | (writer[:, _TID] == _GONE) | (expected[:, _TID] == _GONE)
    # Some tasks write no records, but those before and after them still name them.
    is_same |= ~out[1:] & is_cpu_wide[1:] & (expected[:, _TID] == other[1:, _TID])
    disagree = (out[:-1] == out[1:]) | ~is_same
    # A task's own records end without a last switch when it exits, so among those a gap is no sign of loss.
    is_broken[1:-1] = disagree & is_cpu_wide[1:]
    is_known[1:-1] &= ~disagree
    is_known[-1] &= is_cpu_wide[-1]
    return owners, is_known, is_broken
