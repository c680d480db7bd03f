"""Sharing out work that releases the GIL."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_MAX_THREADS = 8  # memory sets the pace beyond that

# What is worth a thread.
LEAST_BYTES = 8 << 20
LEAST_RECORDS = 100_000


def share_count(size: int, least_share: int) -> int:
    return max(min(size // least_share, len(os.sched_getaffinity(0)), _MAX_THREADS), 1)


def in_threads(work: Callable[..., _T], *arguments: Sequence[Any]) -> list[_T]:
    """Like ``map``, with a thread for each call that lasts only as long as this one."""
    if len(arguments[0]) < 2:
        return list(map(work, *arguments))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(arguments[0]) - 1) as pool:
        others = pool.map(work, *(each[1:] for each in arguments))
        return [work(*(each[0] for each in arguments)), *others]


def in_shares(work: Callable[[int, int], _T], size: int, least_share: int) -> list[_T]:
    """``work(start, stop)`` for consecutive shares of ``size``."""
    shares = share_count(size, least_share)
    bounds = [size * share // shares for share in range(shares + 1)]
    return in_threads(work, bounds[:-1], bounds[1:])
