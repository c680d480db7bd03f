"""Symbols sorted by address."""

from collections.abc import Callable

import numpy as np

from perfev.analysis.symbolized import UNKNOWN
from perfev.records.grouping import distinct, run_starts
from perfev.tables.arrays import Array, Labels

_NO_SYMBOL = -1


class SymbolTable:
    """Finds the symbol that covers an address.

    Symbols that start at the same address are aliases. ``choose_name`` gets their positions in ``starts``. It is
    called only once an address falls in them, since decoding and demangling every name of a file would be slow.
    """

    def __init__(self, starts: Array, ends: Array, choose_name: Callable[[list[int]], str]) -> None:
        self._order = np.argsort(starts, kind="stable")
        firsts = run_starts(starts[self._order])
        self._alias_bounds = np.append(firsts, len(starts))
        self._starts = starts[self._order[firsts]]
        self._ends = np.maximum.reduceat(ends[self._order], firsts) if len(starts) else ends
        # A symbol can lie within another, which goes on after it. So for each symbol, this keeps the one that
        # reaches furthest among those that start no later.
        reaches_furthest = self._ends == np.maximum.accumulate(self._ends)
        self._outer = np.maximum.accumulate(np.where(reaches_furthest, np.arange(len(firsts)), 0))
        self._choose_name = choose_name
        self._names = {_NO_SYMBOL: UNKNOWN}

    def names(self, addresses: Array) -> Labels:
        numbers = self.symbol_numbers(addresses)
        examples, codes = distinct(numbers)
        hit = numbers[examples].tolist()
        for number in set(hit).difference(self._names):
            aliases = self._order[self._alias_bounds[number] : self._alias_bounds[number + 1]]
            self._names[number] = self._choose_name(aliases.tolist())
        return Labels(codes, [self._names[number] for number in hit])

    def spans(self, addresses: Array) -> tuple[Array, Array]:
        """The start and the size of the symbol that covers each address. Both are 0 where there is none."""
        numbers = self.symbol_numbers(addresses)
        none = np.zeros(1, np.uint64)  # _NO_SYMBOL picks the last item
        return np.append(self._starts, none)[numbers], np.append(self._ends - self._starts, none)[numbers]

    def changes_within(self, addresses: Array, size: int) -> Array:
        """Whether a symbol starts or ends inside the ``size`` bytes from each address."""
        edges = np.sort(np.concatenate([self._starts, self._ends]))
        mask: Array = edges.searchsorted(addresses, "right") != edges.searchsorted(addresses + np.uint64(size))
        return mask

    def symbol_numbers(self, addresses: Array) -> Array:
        """A number for the symbol that covers each address, which tells apart two of one name. It is -1 for none."""
        if not len(self._starts):
            return np.full(len(addresses), _NO_SYMBOL)
        nearest = self._starts.searchsorted(addresses, "right") - 1
        numbers = np.where(addresses < self._ends[nearest], nearest, self._outer[nearest])
        numbers[(nearest < 0) | (addresses >= self._ends[numbers])] = _NO_SYMBOL
        return numbers
