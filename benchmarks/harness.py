"""Timing two things side by side.

A module of this package has functions named ``bench_*``. Each takes a scratch folder and yields Results.
"""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Result(NamedTuple):
    """``ours / peer`` should be at most ``goal``. A goal such as 1 / 40 reads as "40 times faster"."""

    work: str
    beside: str
    ours: float
    peer: float
    goal: float | None
    unit: str = "s"


class Unavailable(Exception):
    """This machine lacks what the benchmark needs."""


def seconds(work: Callable[[], object]) -> float:
    """What ``work`` returns is freed after the clock has stopped."""
    start = time.perf_counter()
    result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed


def medians(*measures: Callable[[], float], rounds: int) -> list[float]:
    """The median of each measure over interleaved rounds, so that a slow moment hits all of them alike."""
    table = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*table, strict=True)]


def race(*works: Callable[[], object], rounds: int) -> list[float]:
    """The median seconds of each."""
    return medians(*(lambda work=work: seconds(work) for work in works), rounds=rounds)
