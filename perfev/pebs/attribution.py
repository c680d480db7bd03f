"""Which thread was on a CPU at a sample's time."""

from typing import NamedTuple

import numpy as np

from perfev.abi.enums import RecordType
from perfev.errors import EventError, warn
from perfev.events.traits import may_be_buffered
from perfev.pebs.switches import switches_of
from perfev.records import kinds
from perfev.records.recording import Recording
from perfev.tables.arrays import Array

_GONE = -1  # the kernel's id for a task in the last moments of its exit
_TID = 1  # after the pid
_TIME_MULT = slice(8, 16)  # in the body of a TIME_CONV record; it is 0 if there is no conversion


def reattribute(recording: Recording) -> Recording:
    """Take each sample's ``pid`` and ``tid`` again from the switch records, by the sample's CPU and time.

    The new column ``reattributed`` is false for a sample that keeps its recorded ids: because no switch record covers
    it, because records around it are missing, or because its time is that of the drain. The last two give a warning.

    :param recording: one with switch records, and with the fields time, cpu and tid.

    Example::

        with perfev.Sampler("cycles:pp", target=perfev.Cpus(), track=["mmap", "comm", "task", "switch"]) as sampler:
            work()
        samples = pebs.reattribute(sampler.recording).samples
    """
    _check_is_possible(recording)
    samples = recording.samples
    recorded = np.stack([samples["pid"], samples["tid"]], axis=1)
    found = _look_up(recording)
    is_sure = found.is_sure

    is_buffered = np.array([may_be_buffered(event.attr) for event in recording.events])[samples["event"]]
    is_contradicted = is_sure & (found.tasks[:, _TID] != recorded[:, _TID])
    if is_buffered.any() and not _has_hardware_times(recording, bool((is_contradicted & is_buffered).any())):
        is_sure = is_sure & ~is_buffered
        warn(
            f"{np.count_nonzero(is_buffered):,} samples keep their recorded pid and tid, which may be wrong. Where the "
            "TSC is unstable or the clock is a hypervisor's, a buffered sample gets the time of the drain, and this "
            "recording does not show that its times are better. The column 'reattributed' is false for them"
        )
    if found.n_in_gaps:
        advice = ". A larger ring_size loses fewer" if _may_have_lost_switches(recording) else ""
        warn(
            f"switch records are missing around {found.n_in_gaps:,} samples, which keep their recorded pid and tid; "
            f"the column 'reattributed' is false for them{advice}"
        )
    pid, tid = np.ascontiguousarray(np.where(is_sure[:, None], found.tasks, recorded).T)
    valid = {name: samples.valid(name) for name in ("pid", "tid")}
    return recording.with_columns(valid=valid, pid=pid, tid=tid, reattributed=is_sure)


def compared_with_switches(
    recording: Recording, is_buffered: Array, with_conversion: Recording
) -> tuple[Array, Array] | None:
    """Which buffered samples the switch records confirm, and which they contradict. None if they cannot tell.

    ``with_conversion`` is the recording itself, or the earlier batch that had the TIME_CONV record.
    """
    try:
        _check_is_possible(recording)
        found = _look_up(recording)
    except EventError:
        return None
    is_sure = found.is_sure & is_buffered
    is_same = found.tasks[:, _TID] == recording.samples["tid"]
    if not _has_hardware_times(with_conversion, bool((is_sure & ~is_same).any())):
        return None
    return is_sure & is_same, is_sure & ~is_same


class _Found(NamedTuple):
    tasks: Array
    """For each sample, the pid and tid that were on its CPU at its time."""
    is_sure: Array
    n_in_gaps: int


def _look_up(recording: Recording) -> _Found:
    samples, switches = recording.samples, switches_of(recording)
    has_loss = _may_have_lost_switches(recording)
    losses = list(recording.records(kinds.Lost)) if has_loss else []
    tasks = np.zeros((len(samples), 2), np.int32)
    is_sure = np.zeros(len(samples), bool)
    n_in_gaps = 0

    switch_cpus = np.ascontiguousarray(switches["cpu"])
    placed = np.flatnonzero(samples.valid("time") & samples.valid("cpu") & samples.valid("tid"))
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

        # A coarse clock can give a sample the very time of a switch, and then it could be on either side.
        times = samples["time"][rows]
        span = np.searchsorted(own["time"], times, "right")
        is_tied = span != np.searchsorted(own["time"], times, "left")
        tasks[rows] = owners[span]
        is_sure[rows] = is_known[span] & ~is_broken[span] & ~is_tied
        n_in_gaps += int(np.count_nonzero(is_broken[span]))
    return _Found(tasks, is_sure, n_in_gaps)


def _may_have_lost_switches(recording: Recording) -> bool:
    """Without an exact count, any loss may have been of switch records."""
    return bool(recording.lost_sideband or (recording.lost and not recording.lost_exact))


def _has_hardware_times(recording: Recording, is_any_contradicted: bool) -> bool:
    """Whether buffered samples carry the time at which they were taken.

    The kernel converts a record's timestamp on the same condition on which it offers the conversion to user space, and
    perf and perfev store that in a TIME_CONV record. In a file without one, the samples themselves can show it: with
    the time of the drain, a sample always agrees with the switch records about who was running.
    """
    conversions = [each for each in recording.records(kinds.Unknown) if each.type == RecordType.TIME_CONV]
    if not conversions:
        return is_any_contradicted
    return all(any(each.data[_TIME_MULT]) for each in conversions)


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
    """For each span before, between and after one CPU's switches: who ran, whether that is known, and whether
    records are missing there."""
    owners = np.zeros((len(switches) + 1, 2), np.int32)
    is_known, is_broken = np.zeros((2, len(owners)), bool)
    if not len(switches):
        return owners, is_known, is_broken
    out, task, other, is_cpu_wide = (switches[name] for name in ("out", "task", "other", "is_cpu_wide"))
    # A record names the task that wrote it. A CPU-wide one also names the task on the other side of the switch.
    owners[0] = task[0] if out[0] else other[0]
    is_known[0] = out[0] | is_cpu_wide[0]
    owners[1:] = np.where(out[:, None], other, task)
    is_known[1:] = ~out | is_cpu_wide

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
