"""Taken branches and runs of code, by their addresses in memory."""

import numpy as np

from perfev.lbr.entries import Piece, Totals, pieces, with_every_branch, with_history
from perfev.records.branch_stacks import KERNEL_HALF, samples_with_branches
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array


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
    parts = (_edges(piece, by_process) for piece in pieces(samples, with_history(samples, "hot_edges")))
    (pid, source, target), count, (missed, judged) = _shared_in_kernel(Totals.merged(parts))
    table = Columns(
        {
            "pid": pid,
            "from_ip": source,
            "to_ip": target,
            "count": count,
            "share": count / max(count.sum(), 1),
            "mispredicted": missed,
            "mispredict_rate": missed / np.maximum(judged, 1),
        },
        valid={"from_ip": source != 0, "to_ip": target != 0, "mispredicted": judged > 0, "mispredict_rate": judged > 0},
        title=f"{count.sum():,} taken branches",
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
    parts = (_runs(piece, by_process) for piece in pieces(samples, with_every_branch(samples, "basic_blocks")))
    (pid, start, end), count, (total, timed) = _shared_in_kernel(Totals.merged(parts))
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
        title=f"{count.sum():,} runs between taken branches",
    )
    return table[np.argsort(-count, kind="stable")]


def _edges(piece: Piece, by_process: bool) -> Totals:
    entries = piece.stacks.values
    taken = np.flatnonzero(piece.are_taken())
    keys = _pids(piece, by_process)[taken], entries["from_ip"][taken], entries["to_ip"][taken]
    return Totals.of(keys, piece.predictions(taken))


def _runs(piece: Piece, by_process: bool) -> Totals:
    entries = piece.stacks.values
    ends = piece.run_ends()
    keys = _pids(piece, by_process)[ends], entries["to_ip"][ends + 1], entries["from_ip"][ends]
    return Totals.of(keys, piece.timings(ends))


def _pids(piece: Piece, by_process: bool) -> Array:
    """The process of each entry, or -1."""
    samples = piece.samples
    if not (by_process and "pid" in samples):
        return np.full(len(piece.stacks.values), -1, np.int32)
    return piece.each_entry(np.where(samples.valid("pid"), samples["pid"], -1).astype(np.int32))


def _shared_in_kernel(totals: Totals) -> Totals:
    """Add up the pairs of addresses that are in the kernel, which all processes share, under the pid -1."""
    pids, first, second = totals.keys
    in_user_code = ((first != 0) & (first < KERNEL_HALF)) | ((second != 0) & (second < KERNEL_HALF))
    return totals.by(np.where(in_user_code, pids, -1).astype(np.int32), first, second).in_order()
