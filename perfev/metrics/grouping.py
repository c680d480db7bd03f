"""Putting the events of metrics into groups that fit the counters.

A ratio is exact only if its events counted over the same time, so the events of one metric go into one group where
they can. Metrics share a group where it has room, because each further group may have to take turns with the others.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from perfev.abi.event import Event, Group
from perfev.events import traits
from perfev.host import Host
from perfev.metrics.events import core_pmu_of

Identity: TypeAlias = tuple[object, ...]
Events: TypeAlias = dict[Identity, Event]


def identity(event: Event) -> Identity:
    """What is equal for two names of the same event, such as slots and TOPDOWN.SLOTS."""
    attrs = [bytes(attr.replace(sample_period=0)) for attr in event.attrs]  # the tables' periods are for sampling
    return *attrs, *(encoding.pmu for encoding in event.encodings), event.scale


class Draft:
    """A group while it is being filled."""

    def __init__(self, events: Events, *, takes_more: bool) -> None:
        self.events = dict(events)
        self.takes_more = takes_more


class Packer:
    """Gives each event of each metric its group.

    :param fits: says whether some events of one core PMU can count at the same time.
    :param existing: groups that are opened anyway. A metric uses one if it has all that the metric needs.
    """

    def __init__(self, host: Host, fits: Callable[[Sequence[Event]], bool], existing: Sequence[Group] = ()) -> None:
        self._host, self._fits_together = host, fits
        self._answers: dict[frozenset[Identity], bool] = {}
        self._groups = [Draft({identity(each): each for each in group.events}, takes_more=False) for group in existing]
        self._existing = len(existing)
        self._taken_names = {event.name for group in existing for event in group.events}

    def fit_together(self, events: Iterable[Event]) -> bool:
        """Whether those of each core PMU can be one group."""
        return all(self._fits(_joined(bundles)) for pmu, bundles in self._bundles_by_pmu(events).items() if pmu)

    def place(self, events: Iterable[Event], *, together: bool) -> dict[Identity, Draft]:
        """With ``together``, which is for events that fit together, those of each core PMU get the same group."""
        places = {}
        for pmu, bundles in self._bundles_by_pmu(events).items():
            for bundle in [_joined(bundles)] if pmu and together else bundles:
                group = self._group_for(bundle, may_join=pmu is not None and together)
                places.update(dict.fromkeys(bundle, group))
        return places

    def has_room_for(self, events: Iterable[Event]) -> bool:
        """Whether those events are counted already, or could be without any group having to take turns."""
        counted = _joined(group.events for group in self._groups)
        for pmu, bundles in self._bundles_by_pmu(events).items():
            new = {key: event for key, event in _joined(bundles).items() if key not in counted}
            if pmu is None:
                has_room = all(traits.needs_no_counter(event.encodings[0]) for event in new.values())
            else:
                on_pmu = {key: event for key, event in counted.items() if core_pmu_of(event, self._host) == pmu}
                has_room = not new or self._fits(on_pmu | new)
            if not has_room:
                return False
        return True

    def finish(self) -> list[Group]:
        """The new groups. An event that is in several gets a name of its own in each: cycles, cycles#2."""
        new = self._groups[self._existing :]
        for group in new:
            for key, event in group.events.items():
                group.events[key] = event.named(self._free_name(event.name))
        return [Group(_slots_first(group.events)) for group in new]

    def _group_for(self, needed: Events, *, may_join: bool) -> Draft:
        def overlap(group: Draft) -> int:
            return len(needed.keys() & group.events.keys())

        for group in sorted(filter(overlap, self._groups), key=overlap, reverse=True):
            if overlap(group) == len(needed):
                return group
            if may_join and group.takes_more and self._fits(needed | group.events):
                group.events = needed | group.events
                return group
        # Groups with nothing in common stay apart. The kernel counts them at the same time if they fit.
        self._groups.append(Draft(needed, takes_more=may_join))
        return self._groups[-1]

    def _bundles_by_pmu(self, events: Iterable[Event]) -> dict[str | None, list[Events]]:
        """The smallest sets that can be opened, for each core PMU, and under None for all else.

        Each has one event, but for Intel's top-down metrics, which stay with the slots that must lead them.
        """
        bundles: dict[tuple[str | None, Identity], Events] = {}
        for event in events:
            leader = _slots_for(event) if traits.is_top_down_metric(event.encodings[0]) else event
            bundle = bundles.setdefault((core_pmu_of(event, self._host), identity(leader)), {identity(leader): leader})
            bundle[identity(event)] = event
        by_pmu: dict[str | None, list[Events]] = {}
        for (pmu, _), bundle in bundles.items():
            by_pmu.setdefault(pmu, []).append(bundle)
        return by_pmu

    def _fits(self, events: Events) -> bool:
        key = frozenset(events)
        if key not in self._answers:
            self._answers[key] = len(events) == 1 or self._fits_together(_slots_first(events))
        return self._answers[key]

    def _free_name(self, name: str) -> str:
        free, number = name, 1
        while free in self._taken_names:
            number += 1
            free = f"{name}#{number}"
        self._taken_names.add(free)
        return free


def _joined(sets: Iterable[Events]) -> Events:
    return {key: event for events in sets for key, event in events.items()}


def _slots_for(metric: Event) -> Event:
    pmu = metric.encodings[0].pmu
    return metric.replace(config=traits.SLOTS)._with(name="slots" if pmu == "cpu" else f"{pmu}/slots/", scale=1.0)


def _slots_first(events: Events) -> tuple[Event, ...]:
    return tuple(sorted(events.values(), key=lambda event: not traits.is_slots(event.encodings[0])))
