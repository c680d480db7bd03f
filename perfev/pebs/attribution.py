"""Which thread was on a CPU at a sample's time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perfev.abi.record_enums import RecordType
from perfev.errors import EventError, warn
from perfev.events.traits import may_be_buffered, may_use_pebs
from perfev.pebs.machine import Machine
from perfev.pebs.recorded import RecordedHost
from perfev.pebs.switches import switches_of
from perfev.records import kinds
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array

_GONE = -1  # the kernel's id for a task in the last moments of its exit
_TID = 1  # after the pid
_TIME_MULT = slice(8, 16)  # in the body of a TIME_CONV record; it is 0 if there is no conversion


def reattribute(recording: Recording) -> Recording:
    """Take each sample's ``pid`` and ``tid`` again from the switch records, by the sample's CPU and time.

    The new column ``reattributed`` is false for a sample that keeps its recorded ids: because no switch record covers
    it, because records around it are missing, or because its time cannot be compared with theirs. The last two give a
    warning. The times of precise samples need Linux 6.1.16, 6.2.3 or 6.3, and a stable TSC.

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
    tasks, is_sure = found.owners.take(found.spans, axis=0), found.is_sure

    is_mistimed = _may_be_mistimed(recording)
    if n_mistimed := np.count_nonzero(is_mistimed):
        is_sure = is_sure & ~is_mistimed
        warn(
            f"{n_mistimed:,} precise samples keep their recorded pid and tid; pebs.inspect() says whether those may be "
            "wrong. Before Linux 6.1.16, 6.2.3 and 6.3, their times cannot be compared with those of switch records, "
            f"and this recording's kernel is {recording.metadata.kernel_release}. The column "
            "'reattributed' is false for them"
        )
    is_buffered = np.array([may_be_buffered(event.attr) for event in recording.events])[samples["event"]] & ~is_mistimed
    is_contradicted = is_sure & (tasks[:, _TID] != recorded[:, _TID])
    if is_buffered.any() and not _has_hardware_times(recording, bool((is_contradicted & is_buffered).any())):
        is_sure = is_sure & ~is_buffered
        warn(
            f"{np.count_nonzero(is_buffered):,} samples keep their recorded pid and tid, which may be wrong. Where the "
            "TSC is unstable or the clock is a hypervisor's, a buffered sample gets the time of the drain, and this "
            "recording does not show that its times are better. The column 'reattributed' is false for them"
        )
    if n_in_gaps := np.count_nonzero(found.is_broken[found.spans]):
        advice = ". A larger ring_size loses fewer" if _may_have_lost_switches(recording) else ""
        warn(
            f"switch records are missing around {n_in_gaps:,} samples, which keep their recorded pid and tid; "
            f"the column 'reattributed' is false for them{advice}"
        )
    pid, tid = np.ascontiguousarray(np.where(is_sure[:, None], tasks, recorded).T)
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
    is_sure = found.is_sure & is_buffered & ~_may_be_mistimed(recording)
    is_same = found.owners[:, _TID][found.spans] == recording.samples["tid"]
    if not _has_hardware_times(with_conversion, bool((is_sure & ~is_same).any())):
        return None
    return is_sure & is_same, is_sure & ~is_same


class _Found(NamedTuple):
    """A span is the time between two switches of one CPU. Span 0 has the samples that cannot be placed."""

    spans: Array
    """For each sample."""
    owners: Array
    """For each span, the pid and tid that ran."""
    is_broken: Array
    """For each span, whether records are missing there."""
    is_sure: Array
    """For each sample, whether it is of its span's owner."""


def _look_up(recording: Recording) -> _Found:
    samples, switches = recording.samples, switches_of(recording)
    has_loss = _may_have_lost_switches(recording)
    losses = list(recording.records(kinds.Lost)) if has_loss else []
    spans = np.zeros(len(samples), np.int32)
    is_sure = np.zeros(len(samples), bool)
    all_owners, all_broken, first_span = [np.zeros((1, 2), np.int32)], [np.zeros(1, bool)], 1

    switch_cpus = np.ascontiguousarray(switches["cpu"])
    for cpu, rows, times in _by_cpu(samples):
        own = switches[slice(*np.searchsorted(switch_cpus, [cpu, cpu + 1]))]
        owners, is_known, is_broken = _spans(own)
        is_broken[-1] |= has_loss  # the last losses leave no record
        # A Lost record goes just before the next record that fits, but can be stamped just after it.
        loss_times = np.array([lost.time or 0 for lost in losses if lost.cpu in (cpu, None)], np.uint64)
        lost_in = np.searchsorted(own["time"], loss_times, "right")
        is_broken[lost_in] = is_broken[np.maximum(lost_in - 1, 0)] = True

        # Switches are fewer than samples, so it is they that are searched for.
        switch_times = np.maximum.accumulate(own["time"])
        starts = times.searchsorted(switch_times, "left")
        lengths = np.diff(starts, prepend=0, append=len(times))
        spans[rows] = np.repeat(np.arange(first_span, first_span + len(owners), dtype=np.int32), lengths)
        is_sure[rows] = np.repeat(is_known & ~is_broken, lengths)
        # A coarse clock can give a sample the very time of a switch, and then it could be on either side.
        tied_times = switch_times[starts != times.searchsorted(switch_times, "right")]
        if len(tied_times):
            is_sure[rows[np.isin(times, tied_times)]] = False
        all_owners.append(owners)
        all_broken.append(is_broken)
        first_span += len(owners)
    return _Found(spans, np.concatenate(all_owners), np.concatenate(all_broken), is_sure)


def _by_cpu(samples: Samples) -> Iterator[tuple[int, Array, Array]]:
    """Give each CPU with the rows and the times of its samples, in time order."""
    samples._prepare("time", "cpu", "tid")
    is_placed = samples.valid("time") & samples.valid("cpu") & samples.valid("tid")
    placed = np.flatnonzero(is_placed)
    if not len(placed):
        return
    cpus = samples["cpu"] if is_placed.all() else samples["cpu"][placed]
    if 0 <= cpus.min() <= cpus.max() < 1 << 16:
        cpus = cpus.astype(np.uint16)  # NumPy sorts short integers in linear time
    if (cpus[1:] < cpus[:-1]).any():
        order = np.argsort(cpus, kind="stable")
        placed, cpus = placed[order], cpus[order]
    bounds = [0, *(np.flatnonzero(cpus[1:] != cpus[:-1]) + 1).tolist(), len(cpus)]
    for start, stop in itertools.pairwise(bounds):
        rows = placed[start:stop]
        times = samples["time"][rows]
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            rows, times = rows[order], times[order]
        yield int(cpus[start]), rows, times


def _may_have_lost_switches(recording: Recording) -> bool:
    """Without an exact count, any loss may have been of switch records."""
    return bool(recording.lost_sideband or (recording.lost and not recording.lost_exact))


def _may_be_mistimed(recording: Recording) -> Array:
    """A mask of the samples to which the kernel may have given a wrong time, whether or not they were buffered.

    Nothing in the records shows this, so it goes by the version. With a clock of the user's, no PEBS time is used.
    """
    by_event = [may_use_pebs(event.attr) and not event.attr.use_clockid for event in recording.events]
    machine = Machine(RecordedHost(recording.metadata))
    is_sound = machine.has_sound_pebs_times() or not recording.metadata.kernel_release
    if not any(by_event) or is_sound or not machine.may_have_timed_pebs():
        return np.zeros(len(recording.samples), bool)
    is_mistimed: Array = np.array(by_event)[recording.samples["event"]]
    return is_mistimed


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
