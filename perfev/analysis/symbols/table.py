"""Symbols sorted by address."""

from collections.abc import Callable

import numpy as np

from perfev.analysis.spaces import UNKNOWN
from perfev.tables.arrays import Array, Labels


def unknown(count: int) -> Labels:
    return Labels(np.zeros(count, np.int32), [UNKNOWN])


class SymbolTable:
    """``name`` is called only for symbols that are hit, with the numbers of all those that start at one address."""

    def __init__(self, starts: Array, ends: Array, name: Callable[[list[int]], str]) -> None:
        self._order = np.argsort(starts, kind="stable")
        self._starts, firsts = np.unique(starts[self._order], return_index=True)
        self._bounds = np.append(firsts, len(starts))
        self._ends = np.maximum.reduceat(ends[self._order], firsts) if len(starts) else ends
        # For each symbol, the one up to it that reaches furthest: after a nested symbol, the outer one goes on.
        reaches_furthest = self._ends == np.maximum.accumulate(self._ends)
        self._outer = np.maximum.accumulate(np.where(reaches_furthest, np.arange(len(firsts)), 0))
        self._name = name
        self._names = {-1: UNKNOWN}

    def __len__(self) -> int:
        return len(self._starts)

    def names(self, addresses: Array) -> Labels:
        if not len(self):
            return unknown(len(addresses))
        nearest = self._starts.searchsorted(addresses, "right") - 1
        at = np.where(addresses < self._ends[nearest], nearest, self._outer[nearest])
        at[(nearest < 0) | (addresses >= self._ends[at])] = -1
        hit, codes = np.unique(at, return_inverse=True)
        for number in set(hit.tolist()).difference(self._names):
            self._names[number] = self._name(self._order[self._bounds[number] : self._bounds[number + 1]].tolist())
        return Labels(codes, map(self._names.__getitem__, hit.tolist()))
