"""Work whose profile is known, since it times or counts itself."""

import mmap
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

_STEPS = 200_000


def five() -> None:
    for number in range(_STEPS): number * number  # noqa: E701  # fmt: skip


def ten() -> None:
    for number in range(_STEPS * 2): number * number  # noqa: E701  # fmt: skip


def twenty() -> None:
    for number in range(_STEPS * 4): number * number  # noqa: E701  # fmt: skip


def twenty_five() -> None:
    sum(range(_STEPS * 12))


def forty() -> None:
    for number in range(_STEPS * 8): number * number  # noqa: E701  # fmt: skip


def spend_time(rounds: int) -> dict[str, float]:
    """The CPU seconds of each function, all of whose work is in the line after its ``def``."""
    functions = five, ten, twenty, twenty_five, forty
    seconds = dict.fromkeys((function.__name__ for function in functions), 0.0)
    for _ in range(rounds):
        for function in functions:
            start = time.thread_time()
            function()
            seconds[function.__name__] += time.thread_time() - start
    return seconds


def touch_pages(pages: int) -> dict[int, int]:
    """The pages that each of three lines has touched. Shared memory gets no huge pages."""
    few, more, most = (mmap.mmap(-1, count * mmap.PAGESIZE) for count in (pages, 3 * pages, 10 * pages))
    first_line = sys._getframe().f_lineno + 1
    few[:: mmap.PAGESIZE] = bytes(pages)
    more[:: mmap.PAGESIZE] = bytes(3 * pages)
    most[:: mmap.PAGESIZE] = bytes(10 * pages)
    return {first_line: pages, first_line + 1: 3 * pages, first_line + 2: 10 * pages}


class Lifetime(NamedTuple):
    """No clock sees a thread's first and last moments, so its life is known to lie between two times."""

    least: float
    most: float


def wait_in_threads(rounds: int) -> dict[int, Lifetime]:
    """The lifetime of each thread: one sleeps, two take turns at the GIL, and one waits for a lock."""
    worked, started = {}, {}
    lock = threading.Lock()

    def timed(work: Callable[[], object]) -> None:
        start = time.perf_counter()
        work()
        worked[threading.get_native_id()] = time.perf_counter() - start

    def ended(thread: threading.Thread) -> tuple[int, Lifetime]:
        thread.join()
        assert thread.native_id
        while os.path.exists(f"/proc/self/task/{thread.native_id}"):  # join() returns before the thread has left
            time.sleep(0.001)
        return thread.native_id, Lifetime(worked[thread.native_id], time.perf_counter() - started[thread])

    works = lambda: time.sleep(rounds / 10), lambda: spend_time(rounds), lambda: spend_time(rounds), lock.acquire
    threads = [threading.Thread(target=timed, args=[work]) for work in works]
    with lock:
        for thread in threads:
            started[thread] = time.perf_counter()
            thread.start()
        lifetimes = [ended(thread) for thread in threads[:-1]]
    return dict([*lifetimes, ended(threads[-1])])
