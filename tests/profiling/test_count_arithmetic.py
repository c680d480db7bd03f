"""A Count as a number, and the sums of Counts."""

import json
import operator
import pickle

import numpy as np
import pytest

from perfev import Count, Counters, Counts, NotCountedError, Scope, StateError, Thread
from perfev.live.counting.layout import CELL, FAILED, Layout, Part, Row

from support import needs
from support.workload import SLACK, Pages

OPERATIONS = [getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")]
OPERATIONS += [divmod, operator.lt, operator.le, operator.gt, operator.ge]


def count_of(value):
    return Count("cycles", 0, 1, 1, "", False, Scope.TASK, value)


def made_up(cell, token, *, unit="", user_only=False):
    """The reading of a hardware event, which this machine cannot multiplex."""
    row = Row((Part((0,), 0, True, 1, None, None),), 1, unit, user_only, Scope.TASK)
    return Counts._of(Layout({"cycles": row}, token), CELL.pack(*cell))


def faults_of(pages, *events):
    with Counters(*events, target=Thread()) as counters:
        Pages(pages).touch()
    return counters.read()


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.__name__)
def test_a_count_is_its_value_on_either_side(operation):
    for left, right in (7, 2), (2, 7.5), (3, 3):
        expected = operation(left, right)
        for pair in (count_of(left), right), (left, count_of(right)), (count_of(left), count_of(right)):
            assert operation(*pair) == expected and type(operation(*pair)) is type(expected)
    with pytest.raises(NotCountedError):
        operation(1, count_of(None))


def test_rounding_formatting_and_numpy():
    count = count_of(1234.56)
    assert (-count, +count, abs(count), round(count), round(count, 1)) == (-1234.56, 1234.56, 1234.56, 1235, 1234.6)
    assert f"{count:,.1f} {count_of(1000):>6,} {count_of(12)}" == "1,234.6  1,000 12"
    assert sum([count_of(1), count_of(2)]) == 3
    assert (count_of(2) * np.arange(3)).tolist() == [0, 2, 4] and np.float64(6) / count_of(2) == 3
    assert "not counted" in f"{count_of(None)}"
    with pytest.raises(NotCountedError):
        f"{count_of(None):,}"


def test_equality_is_as_it_was():
    assert count_of(3) == 3 and count_of(3) == count_of(3) and count_of(3) != "3"
    assert count_of(3) != Count("other", 0, 1, 1, "", False, Scope.TASK, 3)


@needs("perf_event")
def test_readings_of_different_counters_add():
    first, second = faults_of(300, "minor-faults", "task-clock"), faults_of(500, "{task-clock,minor-faults}")
    total = pickle.loads(pickle.dumps(first + second))
    assert 800 <= total["minor-faults"] < 800 + SLACK
    for field in "value", "enabled", "running":
        assert all(getattr(total[n], field) == getattr(first[n], field) + getattr(second[n], field) for n in first)
    many = sum([first, second] * 50)
    assert many["minor-faults"] == 50 * total["minor-faults"] and len(many._cells) == len(total._cells)
    assert list(total.by_origin()) == list(first.by_origin())
    with pytest.raises(StateError, match="lacks task-clock"):
        first + faults_of(1, "minor-faults")
    with pytest.raises(TypeError):
        1 + first


@needs("perf_event")
def test_intervals_add_up_to_the_whole():
    with Counters("minor-faults", "task-clock", target=Thread()) as counters:
        a, _, b, _, c = counters.read(), Pages(200).touch(), counters.read(), Pages(200).touch(), counters.read()
        intervals = counters.intervals(0.001)
        first, second = next(intervals), next(intervals)
    assert (b - a) + (c - b) == c - a
    assert (first + second).span == (0, second.span[1]) and (first + first).span is None


def test_each_side_of_a_sum_keeps_its_own_scaling():
    total = (made_up((100, 1000, 100), b"a") + made_up((10, 1000, 1000), b"b", user_only=True))["cycles"]
    assert (total.value, total.raw, total.coverage, total.user_only) == (1010, 110, 0.55, True)
    for token in b"a", b"b":
        assert not (made_up((5, 9, 9), b"a") + made_up(FAILED, token))["cycles"].counted
    with pytest.raises(StateError, match="differ in unit"):
        made_up((1, 1, 1), b"a") + made_up((1, 1, 1), b"b", unit="Joules")


def test_to_dict_is_json_and_has_no_false_zero():
    fields = {"raw": 0, "unit": "", "enabled": 9, "running": 0, "coverage": 0, "user_only": False, "scope": "task"}
    assert json.loads(json.dumps(made_up((0, 9, 0), b"a").to_dict())) == {"cycles": {"value": None, **fields}}
    assert made_up((4, 8, 2), b"a").to_dict()["cycles"]["value"] == 16
