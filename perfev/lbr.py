"""Branch stacks: perf's ``-j`` words, and the edges, blocks and call stacks in a recording."""

from collections.abc import Callable

import numpy as np

from perfev.abi.enums import BranchSampleType, CpuMode, SampleType
from perfev.errors import EventError, warn
from perfev.events.branches import branch_sample_type
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged
from perfev.tables.columns import Columns

__all__ = ["basic_blocks", "branch_sample_type", "call_stacks", "hot_edges"]

_B = BranchSampleType
_WRONG_PATH = 1  # PERF_BR_SPEC_WRONG_PATH
_KERNEL_HALF = np.uint64(1 << 63)
# No code runs this far without a taken branch: entries in between are missing.
_MAX_BLOCK_SIZE = np.uint64(1 << 20)


def hot_edges(recording: Recording | Samples, *, by_process: bool = True) -> Columns:
    """A row for each distinct taken branch, the most frequent first.

    The columns are ``pid``, ``from_ip``, ``to_ip``, ``count``, ``share``, ``mispredicted`` and ``mispredict_rate``.
    The last two are null where the hardware did not say. ``pid`` is -1 for the kernel's own branches, and for all
    with ``by_process=False``, which adds up equal addresses of different processes.
    """
    samples = _samples_with_branches(recording)
    stacks, is_usable = _stacks(
        samples, lambda flags: _B.CALL_STACK not in flags, "hot_edges needs a history of branches, not 'call_stack'"
    )
    entries, rows = stacks.values, stacks.rows
    kept = np.flatnonzero(_is_branch(entries) & is_usable[rows])
    sources, targets = entries["from_ip"][kept], entries["to_ip"][kept]
    (pid, source, target), edge = _distinct(
        _owners(samples, rows[kept], sources, targets, by_process), sources, targets
    )
    is_missed = entries["mispred"][kept]
    count = np.bincount(edge, minlength=len(pid))
    missed = np.bincount(edge[is_missed], minlength=len(pid))
    judged = np.bincount(edge[is_missed | entries["predicted"][kept]], minlength=len(pid))
    table = Columns(
        {
            "pid": pid,
            "from_ip": source,
            "to_ip": target,
            "count": count,
            "share": count / max(len(kept), 1),
            "mispredicted": missed,
            "mispredict_rate": missed / np.maximum(judged, 1),
        },
        valid={"from_ip": source != 0, "to_ip": target != 0, "mispredicted": judged > 0, "mispredict_rate": judged > 0},
        title=f"{len(kept):,} taken branches",
        formats={"share": "percent", "mispredict_rate": "percent"},
    )
    return table[np.argsort(-count, kind="stable")]


def basic_blocks(recording: Recording | Samples, *, by_process: bool = True) -> Columns:
    """A row for each distinct run of code from one taken branch to the next, the most frequent first.

    ``start_ip`` is the target of one branch and ``end_ip`` the address of the next. ``count`` says how often the run
    was seen, and ``timed`` how often with a cycle count; ``cycles`` and ``mean_cycles`` are over those, and null if
    there are none. ``pid`` is as in :func:`hot_edges`.
    """
    samples = _samples_with_branches(recording)
    stacks, is_usable = _stacks(samples, _has_every_branch, "basic_blocks needs every taken branch: branches='any'")
    entries, rows = stacks.values, stacks.rows
    # The newest entry comes first, so a run ends at one entry and starts at the target of the next.
    starts, ends, is_branch = entries["to_ip"][1:], entries["from_ip"][:-1], _is_branch(entries)
    are_neighbours = (rows[:-1] == rows[1:]) & is_branch[:-1] & is_branch[1:] & is_usable[rows[1:]]
    kept = np.flatnonzero(are_neighbours & (starts != 0) & (starts <= ends) & (ends - starts < _MAX_BLOCK_SIZE))
    starts, ends, cycles = starts[kept], ends[kept], entries["cycles"][kept]
    (pid, start, end), block = _distinct(_owners(samples, rows[kept], starts, ends, by_process), starts, ends)
    count = np.bincount(block, minlength=len(pid))
    timed = np.bincount(block[cycles > 0], minlength=len(pid))
    total = np.bincount(block, cycles, minlength=len(pid)).astype(np.int64)
    table = Columns(
        {
            "pid": pid,
            "start_ip": start,
            "end_ip": end,
            "count": count,
            "timed": timed,
            "cycles": total,
            "mean_cycles": total / np.maximum(timed, 1),
        },
        valid={"cycles": timed > 0, "mean_cycles": timed > 0},
        title=f"{len(kept):,} runs between taken branches",
    )
    return table[np.argsort(-count, kind="stable")]


def call_stacks(recording: Recording | Samples) -> Ragged:
    """For each sample of ``branches="call_stack"``, its ``ip`` and then the address of each unreturned call.

    Where ``ip`` does not show which function was called last, because it is in the kernel or was not sampled, that
    function's entry comes before the calls. The samples of other events have empty rows.
    """
    samples = _samples_with_branches(recording)
    stacks, is_usable = _stacks(
        samples, lambda flags: _B.CALL_STACK in flags, "call_stacks needs branches='call_stack'"
    )
    calls = stacks.filter(_is_branch(stacks.values) & is_usable[stacks.rows])
    has_calls = calls.lengths > 0
    callee = np.zeros(len(samples), np.uint64)
    callee[has_calls] = calls.values["to_ip"][calls.offsets[:-1][has_calls]]
    has_ip = is_usable & samples.valid("ip") if "ip" in samples else np.zeros(len(samples), bool)
    left_the_callee = (samples["cpumode"] == CpuMode.KERNEL) & (callee < _KERNEL_HALF)
    has_callee = has_calls & (left_the_callee | ~has_ip)

    offsets = np.zeros(len(samples) + 1, np.int64)
    np.cumsum(calls.lengths + has_ip + has_callee, out=offsets[1:])
    firsts, frames = offsets[:-1], np.empty(offsets[-1], np.uint64)
    if "ip" in samples:
        frames[firsts[has_ip]] = samples["ip"][has_ip]
    frames[(firsts + has_ip)[has_callee]] = callee[has_callee]
    shifts = np.repeat(offsets[1:] - calls.offsets[1:], calls.lengths)
    frames[np.arange(len(shifts)) + shifts] = calls.values["from_ip"]
    return Ragged(offsets, frames)


def _samples_with_branches(recording: Recording | Samples) -> Samples:
    samples = samples_of(recording, "a summary of branches")
    if "branch_stack" not in samples:
        raise EventError("these samples have no branch stack; record with Sampler(branches=...) or `perf record -j`")
    return samples


def _stacks(samples: Samples, suits: Callable[[BranchSampleType], bool], need: str) -> tuple[Ragged, Array]:
    """The branch stacks, and for each sample whether its event's filter suits the purpose."""
    attrs = [event.attr for event in samples.events]
    suited = [SampleType.BRANCH_STACK in attr.sample_type and suits(attr.branch_sample_type) for attr in attrs]
    if not any(suited):
        raise EventError(f"{need}; no event here was recorded that way")
    stacks, is_usable = samples.ragged("branch_stack"), np.array(suited)[samples["event"]]
    if left_out := np.count_nonzero(stacks.lengths[~is_usable]):
        warn(f"{need}; the stacks of {left_out:,} samples of other events are left out")
    return stacks, is_usable


def _has_every_branch(flags: BranchSampleType) -> bool:
    # Stacks that `perf inject` makes from a trace have every branch, and no filter at all.
    is_unfiltered = _B.ANY in flags or not flags & ~_B.HW_INDEX
    return is_unfiltered and not flags & (_B.IN_TX | _B.NO_TX | _B.CALL_STACK)


def _is_branch(entries: Array) -> Array:
    is_filled: Array = (entries["from_ip"] | entries["to_ip"]) != 0
    is_filled &= entries["spec"] != _WRONG_PATH
    return is_filled


def _owners(samples: Samples, rows: Array, first: Array, second: Array, by_process: bool) -> Array:
    """The process in which each pair of addresses has its meaning, or -1 for any."""
    if not (by_process and "pid" in samples):
        return np.full(len(rows), -1, np.int32)
    pids = np.where(samples.valid("pid"), samples["pid"], -1)[rows]
    in_user_code = ((first != 0) & (first < _KERNEL_HALF)) | ((second != 0) & (second < _KERNEL_HALF))
    return np.where(in_user_code, pids, -1).astype(np.int32)


def _distinct(*columns: Array) -> tuple[list[Array], Array]:
    """The distinct rows of those columns in order, and which of them each row is."""
    order = np.lexsort(columns[::-1])
    is_first = np.zeros(len(order), bool)
    is_first[:1] = True
    for column in columns:
        ordered = column[order]
        is_first[1:] |= ordered[1:] != ordered[:-1]
    numbers = np.empty(len(order), np.intp)
    numbers[order] = np.cumsum(is_first) - 1
    return [column[order[is_first]] for column in columns], numbers
