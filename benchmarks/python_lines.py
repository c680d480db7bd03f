"""Profiles of a Python program whose answer is known, and what they cost it beside py-spy."""

import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import perfev
from benchmarks import python_program as program
from benchmarks.harness import Lab, Row, Unavailable, benchmark


@benchmark
def lines_and_shares(lab: Lab) -> Iterator[Row]:
    with perfev.profile() as profile:
        seconds = program.spend_time(lab.scaled(30))
    lines = profile.top(by=["symbol", "line"])
    hot_lines = {(name, getattr(program, name).__code__.co_firstlineno + 1) for name in seconds}
    right = sum(row["samples"] for row in lines if (row["symbol"], row["line"]) in hot_lines)
    total = len(profile.samples)
    yield Row("`profile()`: samples not at the right Python line", "all", total - right, total, 0.01, "samples")

    shares = {row["symbol"]: row["share"] for row in profile.top(by="symbol")}
    error = max(abs(shares.get(name, 0) - own / sum(seconds.values())) for name, own in seconds.items())
    work = "the largest error in the shares of five functions"
    yield Row(work, "the goal of 2 points", round(error * 10_000), 200, 1, "hundredths of a point")


@benchmark
def faults(lab: Lab) -> Iterator[Row]:
    with perfev.profile("minor-faults") as profile:
        pages = program.touch_pages(lab.scaled(2000))
    totals = profile.top(by=["symbol", "line"])
    found = {row["line"]: row["period"] for row in totals[totals["symbol"] == "touch_pages"]}
    errors = [(abs(found.get(line, 0) - count), count) for line, count in pages.items()]
    error, count = max(errors, key=lambda each: each[0] / each[1])
    yield Row('`profile("minor-faults")`: the error of the worst line', "its pages", error, count, 0.01, "faults")


@benchmark
def wall_time(lab: Lab) -> Iterator[Row]:
    with perfev.profile(wall=True) as profile:
        lifetimes = program.wait_in_threads(lab.scaled(10))
    found = {row["tid"]: row["period"] / 1e9 for row in profile.top(by="tid")}
    errors = [(abs(found.get(tid, 0) - lifetime.least), lifetime.least) for tid, lifetime in lifetimes.items()]
    error, lifetime = max(errors, key=lambda each: each[0] / each[1])
    work = "`profile(wall=True)`: the error of the worst thread"
    yield Row(work, "its lifetime", error * 1000, lifetime * 1000, 0.03, "ms")


_TIMED = """
import runpy, time
work = runpy.run_path({path!r})["spend_time"]
start = time.perf_counter()
work({rounds})
open("seconds.txt", "w").write(str(time.perf_counter() - start))
"""


@benchmark
def slow_down(lab: Lab) -> Iterator[Row]:
    argv = lab.python, "-c", _TIMED.format(path=program.__file__, rounds=lab.scaled(5))

    def seconds_under(*profiler: str | Path) -> float:
        lab.output_of(*profiler, *argv)
        return float((lab.folder / "seconds.txt").read_text())

    py_spy = shutil.which("py-spy", path=sysconfig.get_path("scripts"))
    if py_spy is None:
        raise Unavailable("py-spy is not installed")
    ours, alone, theirs = lab.medians(
        lambda: seconds_under(*lab.perfev, "profile", "-F", "1000", "-q", "-o", "python.data", "--"),
        seconds_under,
        lambda: seconds_under(py_spy, "record", "--native", "--rate", "1000", "-o", "python.svg", "--"),
        rounds=9,
    )
    yield Row("a Python program under `perfev profile` at 1 kHz", "no profiler", ours, alone, 1.05)
    yield Row("the same", "`py-spy record --native`", ours, theirs, 1)
