"""The public values are not made by dataclasses, and must still behave as if they were."""

import copy
import dataclasses
import pickle
import pprint

import pytest

import perfev

EVENT = perfev.parse_event("minor-faults")
VALUES = [
    (perfev.Process(5), {"children": False}),
    (perfev.Thread(5), {"tid": 6}),
    (perfev.Cpus("1-2"), {"cpus": (3,)}),
    (perfev.Cgroup("a"), {"path": "b"}),
    (EVENT, {"unit": "faults"}),
    (EVENT.encodings[0], {"pmu": "software"}),
    (perfev.Group((EVENT,)), {"events": (EVENT, EVENT.named("other"))}),
]


@pytest.mark.parametrize(("value", "changes"), VALUES, ids=lambda each: type(each).__name__)
def test_they_act_as_frozen_dataclasses(value, changes):
    changed = dataclasses.replace(value, **changes)
    assert {name: getattr(changed, name) for name in changes} == changes
    assert changed != value
    assert len({value, copy.deepcopy(value), pickle.loads(pickle.dumps(value)), changed}) == 2
    assert set(changes) <= set(dataclasses.asdict(value))
    assert pprint.pformat(value, width=5) == repr(value)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(value, *next(iter(changes.items())))


def test_they_match_by_position():
    match perfev.Process(5, False):
        case perfev.Process(pid, children):
            assert (pid, children) == (5, False)
        case _:
            pytest.fail("no match")


def test_a_count_has_fields():
    count = perfev.Count("it", 5, 9, 9, "", False, perfev.Scope.TASK, 5)
    assert dataclasses.asdict(dataclasses.replace(count, raw=6))["raw"] == 6
