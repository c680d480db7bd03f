"""Figures that take a hardware PMU, from counts that are made up."""

import pytest

import perfev
from perfev.events.resolve import resolve_all
from perfev.frontends.event_choice import Choice
from perfev.frontends.stat_table import Run, Stat


def count(name, value, *, coverage=1.0, user_only=False):
    raw = round((value or 0) * coverage)
    unit = "ns" if name.endswith("clock") else ""
    return perfev.Count(name, raw, 1000, round(1000 * coverage), unit, user_only, perfev.Scope.TASK, value)


def stat(*runs):
    choice = Choice(resolve_all([each.name for each in runs[0]], perfev.Host()), {})
    return Stat("title", choice, [Run({each.name: each for each in run}, 2.0) for run in runs])


def test_derived_figures():
    values = {
        "task-clock": (3e9, "1.50 CPUs used"),
        "cpu-cycles": (6e9, "2.00 GHz"),
        "instructions": (9e9, "1.50 instructions per cycle"),
        "branch-instructions": (1.5e9, "500.00 M/s"),
        "branch-misses": (3e7, "2.00% of branches"),
        "cache-references": (600, "200.00 /s"),
        "cache-misses": (150, "25.00% of cache-references"),
        "LLC-loads": (6000, "2.00 K/s"),
        "LLC-load-misses": (600, "10.00% of LLC-loads"),
        "L1-dcache-prefetches": (30, "10.00 /s"),
        "L1-dcache-prefetch-misses": (0, "0.00% of L1-dcache-prefetches"),
        "stalled-cycles-backend": (3e9, "50.00% of cycles"),
    }
    found = stat([count(name, value) for name, (value, _) in values.items()])
    assert {name: str(mean.derived) for name, mean in found.items()} == {n: text for n, (_, text) in values.items()}


def test_no_ratio_is_made_of_counts_that_cover_different_things():
    assert stat([count("cycles", 10), count("instructions:u", 5, user_only=True)])["instructions:u"].derived is None
    assert stat([count("cycles:k", 10), count("instructions", 5)])["instructions"].derived is None
    assert "GHz" not in repr(stat([count("task-clock", 10), count("cycles", 5, user_only=True)]))
    both = [count("cycles", 99), count("cycles:u", 10, user_only=True), count("instructions:u", 5, user_only=True)]
    assert stat(both)["instructions:u"].derived.value == 0.5


@pytest.mark.parametrize("cycles", [count("cycles", 0), count("cycles", None, coverage=0)])
def test_no_ratio_without_a_divisor(cycles):
    assert stat([cycles, count("instructions", 5)])["instructions"].derived is None


def test_multiplexing_and_missing_runs_are_said():
    never = count("branches", None, coverage=0)
    found = stat(
        [count("cycles", 100, coverage=0.25), count("instructions", None, coverage=0), never],
        [count("cycles", 300, coverage=0.75), count("instructions", 50), never],
    )
    assert (found["cycles"].value, found["cycles"].error, found["cycles"].spread) == (200, 100, 50)
    assert found["cycles"].notes == ("scaled: counted 50.0% of the time",)
    assert (found["instructions"].value, found["instructions"].notes) == (50, ("not counted in 1 of 2 runs",))
    assert found["branches"].value is None and "not counted      branches" in repr(found)
