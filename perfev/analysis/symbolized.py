"""Samples with names."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfev.records.columns import Columns
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged
from perfev.tables.printing import TextTable

UNKNOWN = "unknown"
_SHOWN_COLUMNS = "event", "time", "pid", "tid", "comm", "dso", "symbol", "stack"


class Placement(NamedTuple):
    """Where one process had an image: there, a frame's address was its offset plus ``bias``, modulo 2**64."""

    bias: int
    build_id: bytes | None


class Symbolized(Samples):
    """The samples that :func:`symbolize` was given, with more columns. A name that is not known is "unknown".

    - ``comm``, ``dso`` and ``symbol`` are :class:`Labels`, and ``frame`` is the row of :attr:`frames` for ``ip``.
    - With call chains, ``stack`` lists rows of :attr:`frames`, innermost first, and ``truncated`` marks the stacks
      that are seen to stop short.
    - With branch stacks, ``branch_from`` and ``branch_to`` list a row of :attr:`frames` for each branch.
    - For a group that only its leader samples, ``read_delta`` says how much each value of ``read`` has grown.

    >>> samples = perfev.symbolize(recording)
    >>> samples[samples["symbol"] == "main"]
    """

    frames: Columns
    """Each distinct place in the code, with the columns ``dso``, ``symbol``, ``kernel``, ``path`` and ``offset``.
    The offset is the position in that file, or the address if there is no file. A caller's is within its call."""
    problems: Mapping[str, str]
    """For each file that could not be used, the reason."""
    _image_numbers: Array
    """For each frame, which of ``_placements`` is that of its image."""
    _placements: list[Placement]

    @property
    def stacks(self) -> Ragged:
        """The ``stack`` column. Without call chains, each sample has a stack of just its own frame.

        >>> samples.frames["symbol"][samples.stacks[0]].tolist()
        ['parse', 'main']
        """
        if "stack" in self:
            return self.ragged("stack")
        return Ragged(np.arange(len(self) + 1), self["frame"])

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
        title = f"{len(self):,} samples, {self.unknown_share:.1%} unknown"
        if "stack" in self:
            title += f"; stacks: {self.unknown_stack_share:.1%} with unknown frames"
            title += f", {self.truncated_share:.1%} truncated"
        others = ", ".join(name for name in self.columns if name not in shown)
        return Samples._table(table)._replace(title=title, footer=f"other columns: {others}")


def _share(mask: Array) -> float:
    return int(np.count_nonzero(mask)) / max(len(mask), 1)
