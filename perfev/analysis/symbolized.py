"""Samples with names."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfev._util.text import counted
from perfev.records.columns import Columns
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged, spans
from perfev.tables.printing import TextTable

UNKNOWN = "unknown"
INLINE = "inline"
_SHOWN_COLUMNS = "event", "time", "pid", "tid", "comm", "dso", "symbol", "stack"


class Placement(NamedTuple):
    """Where one process had an image: there, a frame's address was its offset plus ``bias``, modulo 2**64."""

    bias: int
    build_id: bytes | None


class Symbolized(Samples):
    """The samples that :func:`symbolize` was given, with more columns. A name that is not known is "unknown".

    - ``comm``, ``dso`` and ``symbol`` are :class:`Labels`, and ``frame`` is the row of :attr:`frames` for ``ip``.
      In inlined code, ``symbol`` is the function into which it was inlined, and ``frame`` is the innermost call.
    - With call chains, ``stack`` lists rows of :attr:`frames`, innermost first, and ``truncated`` marks the stacks
      that are seen to stop short. ``truncated_by`` has the reason for each of those, and "" for the others.
    - Where a stack has Python frames, the interpreter's own are left out, and the first three columns and ``frame``
      are those of the innermost frame that remains.
    - With branch stacks, ``branch_from`` and ``branch_to`` list a row of :attr:`frames` for each branch.
    - For a group that only its leader samples, ``read_delta`` says how much each value of ``read`` has grown.

    >>> samples = perfev.symbolize(recording)
    >>> samples[samples["symbol"] == "main"]
    """

    frames: Columns
    """Each distinct place in the code, with these columns:

    - ``dso``, ``symbol``, ``kernel`` and ``path``;
    - ``kind``, which is "native", "inline", "kernel", "jit" or "python". The row after an inlined call is that of
      its caller;
    - ``offset``, the position in the file at ``path``, or the address in memory if there is no file;
    - ``address``, the address in the ELF file as ``addr2line`` takes it, with a gap if that file was not read;
    - ``file`` and ``line`` of the source, which are "unknown" and a gap without ``lines=True``. Python frames
      always have them.

    A caller's offset, address and line are those of its call."""
    has_lines: bool = False
    """Whether :func:`symbolize` was asked for lines."""
    problems: Mapping[str, str]
    """For each file that could not be used, or that lacks lines which were asked for, the reason."""
    _image_numbers: Array
    """For each frame, which of ``_placements`` is that of its image."""
    _placements: list[Placement]

    @property
    def stacks(self) -> Ragged:
        """The ``stack`` column. Without call chains, each sample has a stack of just the frames at its ``ip``.

        >>> samples.frames["symbol"][samples.stacks[0]].tolist()
        ['parse', 'main']
        """
        if "stack" in self:
            return self.ragged("stack")
        return self._own_frames()

    def _own_frames(self) -> Ragged:
        """For each sample, the inlined calls in which it was taken, and then the function that holds them."""
        firsts = self["frame"]
        if not self.has_lines:
            return Ragged(np.arange(len(self) + 1), firsts)
        holders = np.flatnonzero(self.frames["kind"] != INLINE)
        depths = holders[holders.searchsorted(np.arange(len(self.frames)))][firsts] - firsts + 1
        offsets, rows = spans(firsts, depths)
        return Ragged(offsets, rows.astype(np.int32))

    @property
    def unknown_share(self) -> float:
        """The share of the samples, from 0 to 1, whose own ``symbol`` is unknown."""
        symbols = self["symbol"]
        if UNKNOWN not in symbols.names:
            return 0.0
        return _share(symbols.codes == symbols.names.index(UNKNOWN))

    @property
    def unknown_stack_share(self) -> float:
        """The share of the samples, from 0 to 1, with an unknown symbol anywhere in their stack."""
        stacks = self.stacks
        is_unknown = self.frames["symbol"] == UNKNOWN
        return _share(stacks.filter(is_unknown[stacks.values]).lengths > 0)

    @property
    def truncated_share(self) -> float:
        """The share of the samples, from 0 to 1, whose stack is seen to stop short. It is 0 without call chains."""
        return _share(self["truncated"]) if "truncated" in self else 0.0

    def _table(self) -> TextTable:
        shown = [name for name in _SHOWN_COLUMNS if name in self]
        table = self._remade({name: self[name] for name in shown}, {})
        title = f"{counted(len(self), 'sample')}, {self.unknown_share:.1%} unknown"
        if "stack" in self:
            title += f"; stacks: {self.unknown_stack_share:.1%} with unknown frames"
            title += f", {self.truncated_share:.1%} truncated"
        others = ", ".join(name for name in self.columns if name not in shown)
        return Samples._table(table)._replace(title=title, footer=f"other columns: {others}")


def _share(mask: Array) -> float:
    return int(np.count_nonzero(mask)) / max(len(mask), 1)
