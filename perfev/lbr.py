"""Branch stacks: perf's ``-j`` words, and the edges, blocks and call stacks in a recording."""

from collections.abc import Callable

import numpy as np

from perfev.abi.enums import BranchSampleType, CallchainContext, CpuMode, SampleType
from perfev.errors import EventError, warn
from perfev.events.branches import branch_sample_type
from perfev.records.columns import Columns
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged, running_total, spans

__all__ = ["basic_blocks", "branch_sample_type", "call_stacks", "hot_edges"]

_WRONG_PATH = 1  # PERF_BR_SPEC_WRONG_PATH: the CPU only speculated on this branch
_KERNEL_HALF = np.uint64(1 << 63)
# No code runs this far without a taken branch, so entries must be missing between two that are so far apart.
_MAX_BLOCK_SIZE = np.uint64(1 << 20)


def hot_edges(recording: Recording | Samples, *, by_process: bool = True) -> Columns:
    """Give a row for each distinct taken branch, the most frequent first.

    The columns are ``pid``, ``from_ip``, ``to_ip``, ``count``, ``share``, ``mispredicted`` and ``mispredict_rate``.
    The last two are null where the hardware did not say. ``pid`` is -1 for the kernel's own branches.

    :param recording: a Recording or samples with branch stacks.
    :param by_process: if false, equal addresses of different processes are added up, and ``pid`` is always -1.

    >>> edges = perfev.lbr.hot_edges(recording)
    >>> hex(edges["from_ip"][0]), edges["share"][0]
    ('0x401136', 0.48)
    """
    samples = _samples_with_branches(recording)
    stacks, is_usable = _stacks(samples, _is_history, "hot_edges needs a history of branches, not 'call_stack'")
    entries = stacks.values
    rows = stacks.rows
    kept = np.flatnonzero(_is_branch(entries) & is_usable[rows])
    sources = entries["from_ip"][kept]
    targets = entries["to_ip"][kept]
    owners = _owners(samples, rows[kept], sources, targets, by_process)
    (pid, source, target), edge_numbers = _distinct(owners, sources, targets)

    # Hardware that does not judge its predictions sets neither of the two flags.
    is_missed = entries["mispred"][kept]
    is_judged = is_missed | entries["predicted"][kept]
    count = np.bincount(edge_numbers, minlength=len(pid))
    missed = np.bincount(edge_numbers[is_missed], minlength=len(pid))
    judged = np.bincount(edge_numbers[is_judged], minlength=len(pid))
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
    """Give a row for each distinct run of code from one taken branch to the next, the most frequent first.

    ``start_ip`` is the target of one branch and ``end_ip`` is the address of the next. ``count`` says how often the
    run was seen, and ``timed`` how often it came with a count of cycles. ``cycles`` and ``mean_cycles`` are over the
    timed ones, and are null if there are none. ``pid`` is -1 for the kernel's own code.

    :param recording: a Recording or samples, recorded with ``branches="any"``.
    :param by_process: if false, equal addresses of different processes are added up, and ``pid`` is always -1.

    >>> blocks = perfev.lbr.basic_blocks(recording)
    >>> blocks["count"][0], blocks["mean_cycles"][0]
    (9120, 3.5)
    """
    samples = _samples_with_branches(recording)
    stacks, is_usable = _stacks(samples, _has_every_branch, "basic_blocks needs every taken branch: branches='any'")
    entries = stacks.values
    rows = stacks.rows

    # The newest entry comes first, so a run ends at one entry and starts at the target of the entry after it.
    starts = entries["to_ip"][1:]
    ends = entries["from_ip"][:-1]
    is_branch = _is_branch(entries)
    are_neighbours = (rows[:-1] == rows[1:]) & is_branch[:-1] & is_branch[1:] & is_usable[rows[1:]]
    is_plausible = (starts != 0) & (starts <= ends) & (ends - starts < _MAX_BLOCK_SIZE)
    kept = np.flatnonzero(are_neighbours & is_plausible)
    starts, ends, cycles = starts[kept], ends[kept], entries["cycles"][kept]

    owners = _owners(samples, rows[kept], starts, ends, by_process)
    (pid, start, end), block_numbers = _distinct(owners, starts, ends)
    count = np.bincount(block_numbers, minlength=len(pid))
    timed = np.bincount(block_numbers[cycles > 0], minlength=len(pid))
    total = np.bincount(block_numbers, cycles, minlength=len(pid)).astype(np.int64)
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
    """Give a list for each sample: its ``ip``, and then the address of each call that has not returned.

    ``ip`` does not show which function was called last if it is in the kernel or was not sampled. The entry of that
    function then comes before the calls. If a sample in the kernel has no calls at all, the first user address of its
    call chain comes there instead. The samples of events with other branch filters have empty lists.

    :param recording: a Recording or samples, recorded with ``branches="call_stack"``.

    >>> [hex(address) for address in perfev.lbr.call_stacks(recording)[0]]
    ['0x401136', '0x401180']
    """
    samples = _samples_with_branches(recording)
    stacks, is_usable = _stacks(samples, _is_call_stack, "call_stacks needs branches='call_stack'")
    calls = stacks.filter(_is_branch(stacks.values) & is_usable[stacks.rows])
    has_calls = calls.lengths > 0
    callee = np.zeros(len(samples), np.uint64)
    callee[has_calls] = calls.values["to_ip"][calls.offsets[:-1][has_calls]]
    has_ip = is_usable & samples.valid("ip") if "ip" in samples else np.zeros(len(samples), bool)
    has_entered_kernel = (samples["cpumode"] == CpuMode.KERNEL) & (callee < _KERNEL_HALF)
    has_callee = has_calls & (has_entered_kernel | ~has_ip)
    if "callchain" in samples:
        lacks_user_frame = is_usable & has_entered_kernel & ~has_calls
        callee[lacks_user_frame] = _user_ips(samples.ragged("callchain")[lacks_user_frame])
        has_callee |= lacks_user_frame & (callee != 0)

    # Each list has up to three parts, in this order: the ip, the callee, and the calls.
    ip_lengths = has_ip.astype(np.int64)
    offsets = running_total(ip_lengths + has_callee.astype(np.int64) + calls.lengths)
    frames = np.empty(offsets[-1], np.uint64)
    firsts = offsets[:-1]
    if "ip" in samples:
        frames[firsts[has_ip]] = samples["ip"][has_ip]
    frames[(firsts + ip_lengths)[has_callee]] = callee[has_callee]
    _, call_positions = spans(offsets[1:] - calls.lengths, calls.lengths)
    frames[call_positions] = calls.values["from_ip"]
    return Ragged(offsets, frames)


def _user_ips(chains: Ragged) -> Array:
    """Where each thread left user code, which is the address after its chain's user marker. It is 0 without one."""
    rows = chains.rows
    is_marker = chains.values[:-1] == np.uint64(CallchainContext.USER)
    positions = np.flatnonzero(is_marker & (rows[:-1] == rows[1:])) + 1
    ips = np.zeros(len(chains), np.uint64)
    ips[rows[positions]] = chains.values[positions]
    return ips


def _samples_with_branches(recording: Recording | Samples) -> Samples:
    samples = samples_of(recording, "a summary of branches")
    if "branch_stack" not in samples:
        raise EventError("these samples have no branch stack; record with Sampler(branches=...) or `perf record -j`")
    return samples


def _stacks(samples: Samples, suits: Callable[[BranchSampleType], bool], need: str) -> tuple[Ragged, Array]:
    """The branch stacks, and for each sample whether its event's filter suits. ``need`` says what would."""
    attrs = [event.attr for event in samples.events]
    suited = [SampleType.BRANCH_STACK in attr.sample_type and suits(attr.branch_sample_type) for attr in attrs]
    if not any(suited):
        raise EventError(f"{need}; no event here was recorded that way")
    stacks = samples.ragged("branch_stack")
    is_usable = np.array(suited)[samples["event"]]
    if left_out := np.count_nonzero(stacks.lengths[~is_usable]):
        warn(f"{need}; the stacks of {left_out:,} samples of other events are left out")
    return stacks, is_usable


def _is_call_stack(flags: BranchSampleType) -> bool:
    return BranchSampleType.CALL_STACK in flags


def _is_history(flags: BranchSampleType) -> bool:
    return BranchSampleType.CALL_STACK not in flags


def _has_every_branch(flags: BranchSampleType) -> bool:
    # Stacks that `perf inject` makes from a trace have every branch, and no filter at all.
    is_unfiltered = BranchSampleType.ANY in flags or not flags & ~BranchSampleType.HW_INDEX
    return is_unfiltered and not flags & (BranchSampleType.IN_TX | BranchSampleType.NO_TX | BranchSampleType.CALL_STACK)


def _is_branch(entries: Array) -> Array:
    """The hardware also gives empty entries, and on some CPUs branches that were never really taken."""
    is_filled: Array = (entries["from_ip"] | entries["to_ip"]) != 0
    is_filled &= entries["spec"] != _WRONG_PATH
    return is_filled


def _owners(samples: Samples, rows: Array, first: Array, second: Array, by_process: bool) -> Array:
    """The process that each pair of addresses belongs to. It is -1 for a pair in the kernel, which all share."""
    if not (by_process and "pid" in samples):
        return np.full(len(rows), -1, np.int32)
    pids = np.where(samples.valid("pid"), samples["pid"], -1)[rows]
    in_user_code = ((first != 0) & (first < _KERNEL_HALF)) | ((second != 0) & (second < _KERNEL_HALF))
    return np.where(in_user_code, pids, -1).astype(np.int32)


def _distinct(*columns: Array) -> tuple[list[Array], Array]:
    """The distinct rows of those columns, sorted, and for each row the number of the one that it equals."""
    order = np.lexsort(columns[::-1])
    is_first = np.zeros(len(order), bool)
    is_first[:1] = True
    for column in columns:
        ordered = column[order]
        is_first[1:] |= ordered[1:] != ordered[:-1]
    numbers = np.empty(len(order), np.intp)
    numbers[order] = np.cumsum(is_first) - 1
    return [column[order[is_first]] for column in columns], numbers
