"""What branches and runs of code cost, by their place in the source. All processes that run a file are added up."""

import numpy as np

from perfev.abi.enums import SampleType
from perfev.analysis.srclines import short_srclines, srclines
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.errors import EventError
from perfev.lbr.entries import Piece, Totals, has_every_branch, pieces, with_every_branch, with_history
from perfev.records.branch_stacks import samples_with_branches
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Column, Labels, running_total
from perfev.tables.printing import TextTable

_PLACE_COLUMNS = "offset", "address", "file", "line"
_NOT_SHOWN = "address", "file", "line", "end_offset", "end_address", "end_file", "end_line", "timed"


class _Costs(Columns):
    """It prints only the columns that fit a line."""

    def _table(self) -> TextTable:
        shown = [name for name in self.columns if name not in _NOT_SHOWN]
        narrow = self._remade({name: self[name] for name in shown}, {name: self.valid(name) for name in shown})
        table = Columns._table(narrow)
        others = f"other columns: {', '.join(name for name in self.columns if name not in shown)}"
        return table._replace(footer=f"{table.footer}; {others}" if table.footer else others)


def mispredictions(recording: Recording | Symbolized) -> Columns:
    """Give a row for each branch instruction that was taken, the most often mispredicted first.

    ``mispredicted`` and ``mispredict_rate`` are over the ``taken`` ones, since the hardware keeps no others, and
    ``share`` is the part of all mispredictions. ``taken_rate`` says how often the branch was taken when it was
    reached, and is null unless every branch was recorded. The place is in ``dso``, ``symbol`` and ``srcline``, and in
    ``offset``, ``address``, ``file`` and ``line`` as in :attr:`Symbolized.frames`.

    :param recording: a Recording with branch stacks, whose lines are then read; or what :func:`perfev.symbolize` gave.

    >>> worst = perfev.lbr.mispredictions(recording)[0]
    >>> worst["srcline"], worst["mispredict_rate"]
    ('parse.c:41', 0.48)
    """
    samples = _symbolized(recording, "mispredictions")
    is_usable = with_history(samples, "mispredictions")
    branches = Totals.merged(map(_branches, pieces(samples, is_usable)))
    (frame,), taken, (missed, judged) = branches.only(np.lexsort((-branches.occurrences, -branches.sums[0])))
    if len(frame) and not judged.any():
        raise EventError(
            "no branch here says whether it was predicted; record with -b or branches='any', without 'no_flags', "
            "on a CPU that tells"
        )
    ending, passing = _runs_at(samples, is_usable)
    reached = (ending + passing)[frame]
    columns = {
        "mispredicted": missed,
        "share": missed / max(missed.sum(), 1),
        "taken": taken,
        "mispredict_rate": missed / np.maximum(judged, 1),
        "taken_rate": ending[frame] / np.maximum(reached, 1),
    }
    valid = {"mispredicted": judged > 0, "share": judged > 0, "mispredict_rate": judged > 0, "taken_rate": reached > 0}
    title = f"{missed.sum():,} of {taken.sum():,} taken branches were mispredicted"
    return _with_places(columns, valid, title, samples.frames, {"": frame})


def block_cycles(recording: Recording | Symbolized) -> Columns:
    """Give a row for each run of code from one taken branch to the next, the one with the most cycles first.

    ``count``, ``timed``, ``cycles`` and ``mean_cycles`` are as in :func:`basic_blocks`, and ``share`` is the part of
    all cycles. The place of the first instruction is given as by :func:`mispredictions`. That of the closing branch
    is in ``end_srcline``, ``end_offset``, ``end_address``, ``end_file`` and ``end_line``.

    :param recording: a Recording made with ``branches="any"``, whose lines are then read; or what
        :func:`perfev.symbolize` gave.

    >>> slowest = perfev.lbr.block_cycles(recording)[0]
    >>> slowest["srcline"], slowest["end_srcline"], slowest["mean_cycles"]
    ('parse.c:52', 'parse.c:55', 41.5)
    """
    samples = _symbolized(recording, "block_cycles")
    runs = _all_runs(samples, with_every_branch(samples, "block_cycles"))
    (start, end), count, (cycles, timed) = runs.only(np.lexsort((-runs.occurrences, -runs.sums[0])))
    if len(start) and not timed.any():
        raise EventError(
            "no branch here has a count of cycles; record with -b or branches='any', without 'no_cycles', "
            "on a CPU that counts them, as Intel's do from Skylake on"
        )
    columns = {
        "cycles": cycles,
        "share": cycles / max(cycles.sum(), 1),
        "count": count,
        "timed": timed,
        "mean_cycles": cycles / np.maximum(timed, 1),
    }
    valid = {"cycles": timed > 0, "share": timed > 0, "mean_cycles": timed > 0}
    title = f"{cycles.sum():,} cycles in {timed.sum():,} runs between taken branches"
    return _with_places(columns, valid, title, samples.frames, {"": start, "end_": end})


def _symbolized(recording: Recording | Symbolized, taker: str) -> Symbolized:
    if not isinstance(recording, Recording | Symbolized):
        raise TypeError(f"{taker} takes a Recording or the result of symbolize(), not {type(recording).__name__}")
    samples_with_branches(recording)
    return symbolize(recording, lines=True) if isinstance(recording, Recording) else recording


def _branches(piece: Piece) -> Totals:
    """By the frame of the source. The hardware hides a source that is in a mode which was not asked for."""
    taken = np.flatnonzero(piece.are_taken() & (piece.stacks.values["from_ip"] != 0))
    return Totals.of([piece.samples.ragged("branch_from").values[taken]], piece.predictions(taken))


def _runs(piece: Piece) -> Totals:
    ends = piece.run_ends()
    keys = piece.samples.ragged("branch_to").values[ends + 1], piece.samples.ragged("branch_from").values[ends]
    return Totals.of(keys, piece.timings(ends))


def _all_runs(samples: Symbolized, is_usable: Array) -> Totals:
    """By the frames of the start and the end. No real run leads from one file into another."""
    runs = Totals.merged(map(_runs, pieces(samples, is_usable)))
    start, end = runs.keys
    images, offsets = samples._image_numbers, samples.frames["offset"]
    return runs.only((images[start] == images[end]) & (offsets[start] <= offsets[end]))


def _runs_at(samples: Symbolized, is_usable: Array) -> tuple[Array, Array]:
    """For each frame: how many runs end there, and how many go on past it. A branch there was not taken in those."""
    is_complete = [
        SampleType.BRANCH_STACK in event.attr.sample_type and has_every_branch(event.attr.branch_sample_type)
        for event in samples.events
    ]
    (start, end), count, _ = _all_runs(samples, is_usable & np.array(is_complete)[samples["event"]])

    # With the frames in the order of the code, each run covers a stretch of them.
    size = len(samples.frames)
    ranks = np.empty(size, np.intp)
    ranks[np.lexsort((samples.frames["offset"], samples._image_numbers))] = np.arange(size)
    starting, ending = (np.bincount(ranks[frames], count, size).astype(np.int64) for frames in (start, end))
    return ending[ranks], running_total(starting - ending)[1:][ranks]


def _with_places(
    numbers: dict[str, Array], valid: dict[str, Array], title: str, frames: Columns, places: dict[str, Array]
) -> Columns:
    """``places`` has each row's frame, for each prefix of the columns' names. The first gives the function."""
    first = places[""]
    columns: dict[str, Column] = {**numbers, "dso": frames["dso"][first], "symbol": frames["symbol"][first]}
    whole = srclines(frames)
    short = short_srclines(whole.names)
    lines = Labels(whole.codes, [short[name] for name in whole.names])
    for prefix, rows in places.items():
        columns[f"{prefix}srcline"] = lines[rows]
    for prefix, rows in places.items():
        for name in _PLACE_COLUMNS:
            columns[prefix + name] = frames[name][rows]
            valid[prefix + name] = frames.valid(name)[rows]
    formats = dict.fromkeys(["share", "mispredict_rate", "taken_rate"], "percent")
    return _Costs(columns, valid=valid, title=title, formats=formats | dict.fromkeys(["offset", "end_offset"], "hex"))
