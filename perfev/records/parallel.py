"""Sharing out work that releases the GIL."""

import os
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_MAX_THREADS = 8  # memory sets the pace beyond that


def in_shares(work: Callable[[int, int], _T], size: int, least_share: int) -> list[_T]:
    """``work(start, stop)`` for consecutive shares of ``size``, in threads that last only as long as this call."""
    shares = min(size // least_share, len(os.sched_getaffinity(0)), _MAX_THREADS)
    if shares < 2:
        return [work(0, size)]
    from concurrent.futures import ThreadPoolExecutor

    bounds = [size * share // shares for share in range(shares + 1)]
    with ThreadPoolExecutor(shares - 1) as pool:
        others = pool.map(work, bounds[1:-1], bounds[2:])
        return [work(0, bounds[1]), *others]
