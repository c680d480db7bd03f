"""Samples with names."""

from collections.abc import Mapping

import numpy as np

from perfev.analysis.spaces import UNKNOWN
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged
from perfev.tables.columns import Columns
from perfev.tables.printing import TextTable


class Symbolized(Samples):
    """What :func:`symbolize` gives: the same samples, with more columns. A name that is not known is "unknown".

    - ``comm``, ``dso`` and ``symbol`` are :class:`Labels`, and ``frame`` is the row of :attr:`frames` for ``ip``.
    - With call chains, ``stack`` lists rows of :attr:`frames`, innermost first, and ``truncated`` marks the stacks
      that are seen to stop short.
    - With branch stacks, ``branch_from`` and ``branch_to`` list a row of :attr:`frames` for each branch.
    """

    frames: Columns
    """Each distinct place in the code: ``dso``, ``symbol``, ``kernel``, ``path``, and ``offset``, which is the
    position in that file, or else the address. A caller's is within its call instruction."""
    problems: Mapping[str, str]
    """For each file that could not be used, the reason."""

    @property
    def stacks(self) -> Ragged:
        """The ``stack`` column, or without call chains a stack of one frame for each sample."""
        return self.ragged("stack") if "stack" in self else Ragged(np.arange(len(self) + 1), self["frame"])

    @property
    def unknown_share(self) -> float:
        """The share of the samples, from 0 to 1, whose own ``symbol`` is unknown."""
        return _share(self["symbol"] == UNKNOWN)

    @property
    def unknown_stack_share(self) -> float:
        """The share of the samples with an unknown symbol anywhere in their stack."""
        stacks = self.stacks
        return _share(stacks.filter((self.frames["symbol"] == UNKNOWN)[stacks.values]).lengths > 0)

    @property
    def truncated_share(self) -> float:
        """The share of the samples whose stack is seen to stop short; 0 without call chains."""
        return _share(self["truncated"]) if "truncated" in self else 0.0

    def _table(self) -> TextTable:
        shown = [name for name in ("event", "time", "pid", "tid", "comm", "dso", "symbol", "stack") if name in self]
        table = self._remade({name: self[name] for name in shown}, {})
        title = f"{len(self):,} samples, {self.unknown_share:.1%} unknown"
        if "stack" in self:
            title += (
                f"; stacks: {self.unknown_stack_share:.1%} with unknown frames, {self.truncated_share:.1%} truncated"
            )
        others = ", ".join(name for name in self.columns if name not in shown)
        return Samples._table(table)._replace(title=title, footer=f"other columns: {others}")


def _share(mask: Array) -> float:
    return int(np.count_nonzero(mask)) / max(len(mask), 1)
