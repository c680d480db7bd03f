"""Finding equal rows, and adding up by them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from perfev._native import ffi, lib
from perfev.errors import EventError
from perfev.tables.arrays import Array

MAX_ROWS = 2**31 - 1
_SEED = hash(__name__) % 2**64  # Python's hash of a string differs from one process to the next
_TYPES_OF_SUMS = {"f": np.float64, "u": np.uint64}


def distinct(*keys: Array) -> tuple[Array, Array]:
    """Number the distinct combinations of those columns of integers, in the order in which they first occur.

    Gives the first row that has each combination, and the number of each row's combination. So for every key,
    ``key[examples][codes]`` equals ``key``.
    """
    count = len(keys[0])
    if count > MAX_ROWS:
        raise EventError(f"{count:,} rows are over the limit of {MAX_ROWS:,}; work in batches, with perfev.stream()")
    if any(key.shape != (count,) or key.dtype.kind not in "biu" for key in keys):
        raise TypeError("rows are grouped by flat columns of integers that have the same length")
    columns = [np.require(key, requirements=["C", "ALIGNED"]) for key in keys]
    buffers = [ffi.from_buffer(column) for column in columns]
    native = ffi.new("struct pe_key[]", [(buffer, key.itemsize) for buffer, key in zip(buffers, keys, strict=True)])
    codes = np.empty(count, np.int32)
    examples = np.empty(count, np.int32)
    found = lib.pe_distinct(
        native, len(keys), count, _SEED, ffi.from_buffer("int32_t[]", codes), ffi.from_buffer("int32_t[]", examples)
    )
    if found < 0:
        raise MemoryError
    return examples[:found].astype(np.intp), codes


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key, in ascending order, with the rows that have it."""
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    return zip(keys[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def run_starts(values: Array) -> Array:
    """The positions at which a run of equal values starts."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return np.flatnonzero(is_start)


def sum_type(values: Array) -> np.dtype[Any]:
    """The widest type of the same kind."""
    return np.dtype(_TYPES_OF_SUMS.get(values.dtype.kind, np.int64))


def sums(codes: Array, values: Array, count: int) -> Array:
    """The total of the values with each code. Integers stay exact, which they would not in ``numpy.bincount``."""
    totals = np.zeros(count, sum_type(values))
    np.add.at(totals, codes, values.astype(totals.dtype, copy=False))
    return totals


def counts(codes: Array, count: int) -> Array:
    """How often each code occurs."""
    return np.bincount(codes, minlength=count).astype(np.int64, copy=False)
