"""Sharing out work that releases the GIL."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from perfev._util.threads import start_thread

_T = TypeVar("_T")
_MAX_THREADS = 8  # memory sets the pace beyond that

# What is worth a thread.
LEAST_BYTES = 8 << 20
LEAST_RECORDS = 100_000


def share_count(size: int, least_share: int) -> int:
    return max(min(size // least_share, len(os.sched_getaffinity(0)), _MAX_THREADS), 1)


def in_threads(work: Callable[..., _T], *arguments: Sequence[Any]) -> list[_T]:
    """Like ``map``, with a thread for each call. Not an executor, which refuses work in an ``atexit`` handler."""
    calls = list(zip(*arguments, strict=True))
    if len(calls) < 2:
        return [work(*call) for call in calls]
    results: dict[int, _T] = {}
    errors: dict[int, Exception] = {}

    def run(number: int) -> None:
        try:
            results[number] = work(*calls[number])
        except Exception as error:
            errors[number] = error

    threads = []
    try:
        for number in range(1, len(calls)):
            thread = threading.Thread(target=run, args=[number], name="perfev-decode")
            try:
                start_thread(thread)
                threads.append(thread)
            except RuntimeError:  # a limit on threads, or the interpreter is ending
                run(number)
        run(0)
    finally:
        for thread in threads:
            thread.join()
    if errors:
        raise errors.pop(min(errors))
    return [results[number] for number in range(len(calls))]


def in_shares(work: Callable[[int, int], _T], size: int, least_share: int) -> list[_T]:
    """``work(start, stop)`` for consecutive shares of ``size``."""
    shares = share_count(size, least_share)
    bounds = [size * share // shares for share in range(shares + 1)]
    return in_threads(work, bounds[:-1], bounds[1:])
