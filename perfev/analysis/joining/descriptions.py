"""One description of the events and of the machine, from those of several runs.

A run is one Sampler or one ``perf record``. A boot is one machine between two restarts: its runs share their pids,
their clock and their kernel.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from perfev.analysis.symbolized import UNKNOWN
from perfev.records.event import RecordedEvent
from perfev.records.metadata import Metadata
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Labels

# How far the wall clock may have moved against the samples' clock, between two runs that count as of one boot.
_MOST_DRIFT_NS = 50_000_000


class Renumbering(NamedTuple):
    """What becomes of the events of one run."""

    numbers: Array
    """For each event, its position among the joined events."""
    id_offset: int
    """What is added to each id."""


def is_same_run(first: Samples, second: Samples, *, second_is_later_batch: bool = False) -> bool:
    """A pipe describes its machine bit by bit, so the metadata of its batches can differ."""
    if first.events != second.events:
        return False
    ours, theirs = first.metadata, second.metadata
    if second_is_later_batch:
        return (ours.hostname, ours.clock) == (theirs.hostname, theirs.clock)
    return ours == theirs


def is_same_boot(first: Metadata, second: Metadata) -> bool:
    """Only the clock can show that. In doubt they differ, which costs no more than other numbers for pids."""
    if not (first.clock and second.clock) or first.clock.clockid != second.clock.clockid:
        return False
    is_same_machine = (first.hostname, first.kernel_release) == (second.hostname, second.kernel_release)
    return is_same_machine and abs(clock_start(first) - clock_start(second)) <= _MOST_DRIFT_NS


def clock_start(metadata: Metadata) -> int:
    """The wall time at which the samples' clock read 0."""
    assert metadata.clock
    return metadata.clock.wall_time - metadata.clock.sample_time


def joined_events(runs: Sequence[Sequence[RecordedEvent]]) -> tuple[tuple[RecordedEvent, ...], list[Renumbering]]:
    """Events that differ only in their ids become one. Each machine counts ids from 1, so those may have to change."""
    kinds: list[RecordedEvent] = []
    ids: list[list[int]] = []
    taken_ids: set[int] = set()
    renumberings = []
    for events in runs:
        own_ids = {id_ for event in events for id_ in event.ids}
        offset = 0 if taken_ids.isdisjoint(own_ids) else max(taken_ids) + 1
        taken_ids.update(id_ + offset for id_ in own_ids)
        numbers: list[int] = []
        for event in events:
            kind = dataclasses.replace(event, ids=())
            number = next((n for n, known in enumerate(kinds) if known == kind and n not in numbers), len(kinds))
            if number == len(kinds):
                kinds.append(kind)
                ids.append([])
            ids[number] += [id_ + offset for id_ in event.ids]
            numbers.append(number)
        renumberings.append(Renumbering(np.array(numbers, np.int32), offset))
    joined = tuple(dataclasses.replace(kind, ids=tuple(own)) for kind, own in zip(kinds, ids, strict=True))
    return joined, renumberings


def common_metadata(all_metadata: Sequence[Metadata], events: Sequence[RecordedEvent]) -> Metadata:
    """What holds for all runs. The first run's events keep their positions, and so its groups stay right."""
    first = all_metadata[0]
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(Metadata):
        value = getattr(first, field.name)
        if all(getattr(other, field.name) == value for other in all_metadata):
            fields[field.name] = value
    if all(is_same_boot(first, other) for other in all_metadata):
        fields |= {"clock": first.clock, "numa_nodes": first.numa_nodes}
    fields["event_names"] = tuple(event.name for event in events)
    fields["groups"] = first.groups
    fields["truncated"] = any(each.truncated for each in all_metadata)
    return Metadata(**fields)


def with_hosts(tables: Sequence[Samples]) -> list[Samples]:
    """If the tables are from several machines, each gets a column with the name of its own."""
    if len({table.metadata.hostname for table in tables}) == 1 and not any("host" in table for table in tables):
        return list(tables)

    def with_host(table: Samples) -> Samples:
        return table.with_columns(host=Labels(np.zeros(len(table), np.int32), [table.metadata.hostname or UNKNOWN]))

    return [table if "host" in table else with_host(table) for table in tables]
