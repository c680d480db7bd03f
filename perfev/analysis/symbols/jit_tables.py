"""Looking up addresses in a perf map or a jitdump, at a time or regardless of it."""

import numpy as np

from perfev._util.text import decode
from perfev.analysis.symbolized import UNKNOWN
from perfev.jit.code import Code, Order, refusal
from perfev.records.grouping import distinct, run_starts
from perfev.tables.arrays import Array, Labels, spans

MAX_OVERLAPS = 20_000_000
_NO_ROW = -1
# Code may run a moment before it is logged, and two clocks are related only so exactly.
_EARLY_NS = 1_000_000


def names_in(code: Code, addresses: Array, times: Array | None) -> tuple[Labels, bool]:
    """The name at each address, and whether some are unknown only because the order of the rows is.

    Without ``times``, it is the name that the address had last. Raises Unusable past the limit on overlaps.
    """
    wanted, numbers = np.unique(addresses, return_inverse=True)
    # Each row covers a stretch of the sorted addresses. Most cover none.
    firsts = wanted.searchsorted(np.array(code.starts, np.uint64))
    afters = wanted.searchsorted(np.array(code.ends, np.uint64))
    covering = np.flatnonzero(firsts < afters)
    is_in_doubt = False
    if not len(covering):
        rows = np.full(len(addresses), _NO_ROW)
    elif code.order == Order.UNKNOWN:
        rows, is_in_doubt = _undisputed_rows(code, covering, firsts, afters, len(wanted))
        rows = rows[numbers]
    elif code.order == Order.BY_TIME and times is not None:
        rows = _rows_at_times(code, covering, firsts, afters, numbers, times)
    else:
        rows = _last_rows(covering, firsts, afters, len(wanted))[numbers]

    examples, codes = distinct(rows)
    names = [b"" if row == _NO_ROW else code.names[row] for row in rows[examples].tolist()]
    return Labels(codes, [decode(name) or UNKNOWN for name in names]), is_in_doubt


def _last_rows(covering: Array, firsts: Array, afters: Array, count: int) -> Array:
    newest_first = covering[::-1]
    examples, _ = distinct(firsts[newest_first], afters[newest_first])
    rows = np.full(count, _NO_ROW)
    for row in newest_first[examples][::-1].tolist():
        rows[firsts[row] : afters[row]] = row
    return rows


def _overlaps(covering: Array, firsts: Array, afters: Array) -> Array:
    """A sorted key for each address and row that covers it. It holds the row's position in ``covering``."""
    lengths = afters[covering] - firsts[covering]
    if lengths.sum() > MAX_OVERLAPS:
        raise refusal(f"its pieces of code cover the sampled addresses over the limit of {MAX_OVERLAPS:,} times")
    _, numbers = spans(firsts[covering], lengths)
    return np.sort(numbers.astype(np.int64) * len(covering) + np.repeat(np.arange(len(covering)), lengths))


def _rows_at_times(code: Code, covering: Array, firsts: Array, afters: Array, numbers: Array, times: Array) -> Array:
    """For each sample, the row that was the last to cover its address before its time."""
    made = np.array(code.times, np.uint64)
    covering = covering[np.argsort(made[covering], kind="stable")]
    made = made[covering]
    keys = _overlaps(covering, firsts, afters)

    lowest_keys = numbers.astype(np.int64) * len(covering)
    firsts_of_address = keys.searchsorted(lowest_keys)
    positions = keys.searchsorted(lowest_keys + made.searchsorted(times, "right")) - 1
    positions = np.maximum(positions, firsts_of_address).clip(max=len(keys) - 1)
    found_numbers, ranks = np.divmod(keys[positions], len(covering))
    is_found = (found_numbers == numbers) & (made[ranks] - np.minimum(made[ranks], times) <= _EARLY_NS)
    return np.where(is_found, covering[ranks], _NO_ROW)


def _undisputed_rows(code: Code, covering: Array, firsts: Array, afters: Array, count: int) -> tuple[Array, bool]:
    """Without times, an address has a name only if it never had another."""
    rows = np.full(count, _NO_ROW)
    covering = np.array([row for row in covering.tolist() if code.names[row]], np.intp)
    if not len(covering):
        return rows, False
    numbers, positions = np.divmod(_overlaps(covering, firsts, afters), len(covering))
    first_rows: dict[bytes, int] = {}
    same_named = np.array([first_rows.setdefault(code.names[row], row) for row in covering.tolist()])[positions]
    starts = run_starts(numbers)
    lowest, highest = np.minimum.reduceat(same_named, starts), np.maximum.reduceat(same_named, starts)
    rows[numbers[starts]] = np.where(lowest == highest, lowest, _NO_ROW)
    return rows, bool((lowest != highest).any())
