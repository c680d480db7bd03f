"""Finding equal rows."""

from collections.abc import Iterator

import numpy as np

from perfev.tables.arrays import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_ROWS_AT_ONCE = 1 << 16  # what is made for them stays in the cache, and is not faulted in afresh


def distinct(*keys: Array) -> tuple[Array, Array]:
    """One row for each distinct combination of those integers, and for every row the number of its combination."""
    count = len(keys[0])
    if count <= _ROWS_AT_ONCE:
        return _by_hashing(keys)
    parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, count, _ROWS_AT_ONCE)]
    codes: Array = np.empty(count, np.int32 if count < 2**31 else np.int64)
    found = []
    for part in parts:
        examples, codes[part] = _by_hashing(tuple(key[part] for key in keys))
        found.append(examples + part.start)
    candidates = np.concatenate(found)
    examples, merged = _by_hashing(tuple(key[candidates] for key in keys))
    for part, numbers in zip(parts, np.split(merged, np.cumsum(list(map(len, found)))), strict=False):
        codes[part] = numbers.take(codes[part])
    return candidates[examples], codes


def _by_hashing(keys: tuple[Array, ...]) -> tuple[Array, Array]:
    """In each round one row wins each slot, the rows equal to it are done, and the rest try again."""
    codes = np.empty(len(keys[0]), np.intp)
    hashes = np.zeros(len(codes), np.uint64)
    for key in keys:
        np.add(hashes, key, out=hashes, dtype=np.uint64, casting="unsafe")
        hashes *= _MIXER
    rows, examples, found = np.arange(len(codes)), [np.empty(0, np.intp)], 0
    while len(rows):
        bits = (len(rows) - 1).bit_length() or 1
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
        codes[rows if found else slice(None)] = numbers + found
        examples.append(rows[winners])
        found += len(winners)
        again = np.flatnonzero(differs)
        rows, hashes, keys = rows[again], hashes[again] * _MIXER, tuple(key[again] for key in keys)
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


def counts(codes: Array, count: int) -> Array:
    """How often each code occurs."""
    return sums(codes, np.broadcast_to(np.int64(1), len(codes)), count)
