"""Finding equal rows, and adding up by them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from perfev._native import ffi, lib
from perfev.errors import EventError
from perfev.records import parallel
from perfev.tables.arrays import Array, Labels, allocate

MAX_ROWS = 2**31 - 1
_LEAST_ROWS = 400_000  # for a thread, whose start takes as long as a good part of these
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
    columns = [_for_c(key) for key in keys]
    codes = allocate(count, np.int32)

    def number_share(start: int, stop: int) -> tuple[slice, Array]:
        rows = slice(start, stop)
        return rows, start + _number_rows([column[rows] for column in columns], codes[rows])

    shares = parallel.in_shares(number_share, count, _LEAST_ROWS)
    if len(shares) == 1:
        return shares[0][1], codes

    # Each thread has numbered its own rows from 0. Numbering their examples together tells which are the same.
    examples = np.concatenate([own for _, own in shares])
    new_codes = np.empty(len(examples), np.int32)
    firsts = _number_rows([column[examples] for column in columns], new_codes)
    tables = np.split(new_codes, np.cumsum([len(own) for _, own in shares[:-1]]))
    for (rows, _), table in zip(shares[1:], tables[1:], strict=True):
        _look_up_into(table, codes[rows], codes[rows])
    return examples[firsts], codes


def _number_rows(columns: list[Array], codes: Array) -> Array:
    """Fill in the codes, and give the examples."""
    buffers = [ffi.from_buffer(column) for column in columns]
    native = ffi.new("struct pe_key[]", [(buffer, key.itemsize) for buffer, key in zip(buffers, columns, strict=True)])
    examples = np.empty(len(codes), np.int32)
    outputs = ffi.from_buffer("int32_t[]", codes), ffi.from_buffer("int32_t[]", examples)
    found = lib.pe_distinct(native, len(columns), len(codes), _SEED, *outputs)
    if found < 0:
        raise MemoryError
    return examples[:found].astype(np.intp)


def look_up(table: Array, codes: Array) -> Array:
    """``table[codes]``, for a flat table of numbers and codes from 0 up, without a wider copy of the codes."""
    found = allocate(len(codes), table.dtype)
    _look_up_into(_for_c(table), _for_c(codes, np.int32), found)
    return found


def look_up_labels(table: Labels, codes: Array) -> Labels:
    return table._with_codes(look_up(table.codes, codes))


def _look_up_into(table: Array, codes: Array, out: Array) -> None:
    items = ffi.from_buffer(table)
    native = ffi.new("struct pe_key *", (items, table.itemsize))

    def fill_rows(start: int, stop: int) -> None:
        wanted = ffi.from_buffer("uint32_t[]", codes[start:stop])
        _check_codes(lib.pe_look_up(native, len(table), wanted, stop - start, ffi.from_buffer(out[start:stop])))

    parallel.in_shares(fill_rows, len(codes), _LEAST_ROWS)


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
    if totals.dtype.kind == "f":
        np.add.at(totals, codes, values.astype(totals.dtype, copy=False))
        return totals
    if values.shape != codes.shape:
        raise ValueError("each code needs one value")
    return _add_up(codes, ffi.from_buffer("uint64_t[]", _for_c(values, totals.dtype)), totals)


def counts(codes: Array, count: int) -> Array:
    """How often each code occurs."""
    return _add_up(codes, ffi.NULL, np.zeros(count, np.int64))


def _add_up(codes: Array, values: Any, totals: Array) -> Array:
    native = ffi.from_buffer("uint32_t[]", _for_c(codes, np.int32))
    _check_codes(lib.pe_add_up(native, values, len(codes), ffi.from_buffer("uint64_t[]", totals), len(totals)))
    return totals


def _for_c(array: Array, dtype: DTypeLike | None = None) -> Array:
    return np.require(array, dtype, ["C", "ALIGNED"])


def _check_codes(result: int) -> None:
    if result != 0:
        raise IndexError("a code is out of range")
