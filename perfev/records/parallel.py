"""Sharing work among threads. It pays only for work that releases the GIL, as all calls to C do."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from perfev._util.threads import start_thread

_T = TypeVar("_T")
_MAX_THREADS = 8  # more would only wait for memory

# A share of the work must be at least this large to repay the start of a thread.
LEAST_BYTES = 8 << 20
LEAST_RECORDS = 100_000


def share_count(size: int, least_share: int) -> int:
    """Give the number of threads that work of that size should use."""
    if size < 2 * least_share:
        return 1
    return min(size // least_share, len(os.sched_getaffinity(0)), _MAX_THREADS)


def in_threads(work: Callable[..., _T], *arguments: Sequence[Any]) -> list[_T]:
    """Do as ``map`` does, with a thread for each call. If several calls fail, the error is that of the first.

    A ``ThreadPoolExecutor`` would not do, because it refuses work in an ``atexit`` handler.
    """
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
            except RuntimeError:  # the process may have no more threads, or the interpreter is ending
                run(number)
        run(0)
    finally:
        for thread in threads:
            thread.join()
    if errors:
        raise errors.pop(min(errors))
    return [results[number] for number in range(len(calls))]


def in_shares(work: Callable[[int, int], _T], size: int, least_share: int) -> list[_T]:
    """Divide ``range(size)`` into shares, and call ``work(start, stop)`` for each in a thread of its own."""
    shares = share_count(size, least_share)
    bounds = [size * share // shares for share in range(shares + 1)]
    return in_threads(work, bounds[:-1], bounds[1:])
