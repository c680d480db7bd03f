"""Address ranges in which what comes later covers what was there."""

from array import array
from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

import numpy as np

from perfev.tables.arrays import Array

_T = TypeVar("_T")
_TOP = 2**64 - 1


class Ranges(Generic[_T]):
    """Sorted ranges that do not overlap, each with an owner."""

    def __init__(self) -> None:
        self._starts, self._ends = array("Q"), array("Q")
        self.owners: list[_T] = []

    def copy(self) -> "Ranges[_T]":
        twin = Ranges[_T]()
        twin._starts, twin._ends, twin.owners = self._starts[:], self._ends[:], self.owners[:]
        return twin

    def assign(self, start: int, size: int, owner: _T | None) -> None:
        """Give a range to ``owner``, or to nobody. Earlier owners keep what lies outside it."""
        end = min(start + size, _TOP)
        if end <= start:
            return
        first, after = bisect_right(self._ends, start), bisect_left(self._starts, end)
        pieces = [] if owner is None else [(start, end, owner)]
        if first < after and self._starts[first] < start:
            pieces.insert(0, (self._starts[first], start, self.owners[first]))
        if first < after and self._ends[after - 1] > end:
            pieces.append((end, self._ends[after - 1], self.owners[after - 1]))
        self._starts[first:after] = array("Q", [piece[0] for piece in pieces])
        self._ends[first:after] = array("Q", [piece[1] for piece in pieces])
        self.owners[first:after] = [piece[2] for piece in pieces]

    def find(self, addresses: Array) -> tuple[Array, list[_T | None]]:
        """The owners that those addresses have, and for each address its place in that list."""
        if not self.owners:
            return np.zeros(len(addresses), np.intp), [None]
        at = np.frombuffer(self._starts, np.uint64).searchsorted(addresses, "right") - 1
        at[addresses >= np.frombuffer(self._ends, np.uint64)[at]] = -1
        hit = np.unique(at)
        return hit.searchsorted(at), [self.owners[n] if n >= 0 else None for n in hit.tolist()]
