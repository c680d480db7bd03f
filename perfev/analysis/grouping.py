"""Finding equal rows."""

from collections.abc import Iterator

import numpy as np

from perfev.records.arrays import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_FIRST_TABLE_BITS = 18  # small enough to stay in the cache, which is all that most profiles need


def distinct(*keys: Array) -> tuple[Array, Array]:
    """One row for each distinct combination of those integers, and for every row the number of its combination.

    This hashes where ``numpy.unique`` sorts. In each round one row wins each slot, the rows equal to it are done,
    and the rest try again in a table of their own size.
    """
    codes = np.empty(len(keys[0]), np.intp)
    hashes = np.zeros(len(codes), np.uint64)
    for key in keys:
        np.add(hashes, key, out=hashes, dtype=np.uint64, casting="unsafe")
        hashes *= _MIXER
    rows, examples, found = np.arange(len(codes)), [np.empty(0, np.intp)], 0
    bits = min(len(rows).bit_length() + 1, _FIRST_TABLE_BITS)
    while len(rows):
        slots = (hashes >> np.uint64(64 - bits)).view(np.int64)
        table = np.full(1 << bits, -1, np.intp)
        table[slots] = np.arange(len(rows))
        taken = np.flatnonzero(table >= 0)
        winners = table[taken]
        table[taken] = np.arange(len(taken))
        numbers = table[slots]
        differs = np.zeros(len(rows), bool)
        for key in keys:
            differs |= key[winners][numbers] != key
        if found:
            codes[rows] = numbers + found
        else:
            codes = numbers
        examples.append(rows[winners])
        found += len(winners)
        again = np.flatnonzero(differs)
        rows, hashes, keys = rows[again], hashes[again] * _MIXER, tuple(key[again] for key in keys)
        bits = len(rows).bit_length() + 1
    return np.concatenate(examples), codes


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key, in order, with the rows that have it."""
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)


def sums(codes: Array, values: Array, count: int) -> Array:
    """The total of the values with each code. Integers stay exact, which they would not in ``numpy.bincount``."""
    totals = np.zeros(count, {"f": np.float64, "u": np.uint64}.get(values.dtype.kind, np.int64))
    np.add.at(totals, codes, values.astype(totals.dtype, copy=False))
    return totals
