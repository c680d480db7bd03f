"""Branch stacks: perf's ``-j`` words, and the edges, blocks and call stacks in a recording."""

import numpy as np

from perfev.abi.enums import BranchSampleType
from perfev.events.branches import branch_sample_type
from perfev.records.branch_stacks import KERNEL_HALF, call_stacks, is_branch, samples_with_branches, suitable_stacks
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array

__all__ = ["basic_blocks", "branch_sample_type", "call_stacks", "hot_edges"]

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
    samples = samples_with_branches(recording)
    stacks, is_usable = suitable_stacks(samples, _is_history, "hot_edges needs a history of branches, not 'call_stack'")
    entries = stacks.values
    rows = stacks.rows
    kept = np.flatnonzero(is_branch(entries) & is_usable[rows])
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
    samples = samples_with_branches(recording)
    need = "basic_blocks needs every taken branch: branches='any'"
    stacks, is_usable = suitable_stacks(samples, _has_every_branch, need)
    entries = stacks.values
    rows = stacks.rows

    # The newest entry comes first, so a run ends at one entry and starts at the target of the entry after it.
    starts = entries["to_ip"][1:]
    ends = entries["from_ip"][:-1]
    are_branches = is_branch(entries)
    are_neighbours = (rows[:-1] == rows[1:]) & are_branches[:-1] & are_branches[1:] & is_usable[rows[1:]]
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


def _is_history(flags: BranchSampleType) -> bool:
    return BranchSampleType.CALL_STACK not in flags


def _has_every_branch(flags: BranchSampleType) -> bool:
    # Stacks that `perf inject` makes from a trace have every branch, and no filter at all.
    is_unfiltered = BranchSampleType.ANY in flags or not flags & ~BranchSampleType.HW_INDEX
    return is_unfiltered and not flags & (BranchSampleType.IN_TX | BranchSampleType.NO_TX | BranchSampleType.CALL_STACK)


def _owners(samples: Samples, rows: Array, first: Array, second: Array, by_process: bool) -> Array:
    """The process that each pair of addresses belongs to. It is -1 for a pair in the kernel, which all share."""
    if not (by_process and "pid" in samples):
        return np.full(len(rows), -1, np.int32)
    pids = np.where(samples.valid("pid"), samples["pid"], -1)[rows]
    in_user_code = ((first != 0) & (first < KERNEL_HALF)) | ((second != 0) & (second < KERNEL_HALF))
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
