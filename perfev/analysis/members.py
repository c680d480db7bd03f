"""Choosing an event, which may be a member of a group that only its leader samples.

With "{a,b}:S", b has no samples of its own. Instead, each sample of a carries the count of b so far, in its ``read``
field. perf treats the growth of that count since the sample before as a sample of b with that period, and so does
this module.
"""

from typing import TypeVar

import numpy as np

from perfev._util.text import did_you_mean
from perfev.abi.enums import ReadFormat, SampleType
from perfev.errors import EventError, warn
from perfev.records.grouping import distinct, run_starts
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array, Ragged

_S = TypeVar("_S", bound=Samples)
_GROUP_WITH_IDS = ReadFormat.GROUP | ReadFormat.ID


def member_names(samples: Samples) -> list[str]:
    """The events that take no samples, and whose counts are in the samples of their leader."""
    attrs = [event.attr for event in samples.events]
    reads_groups = any(SampleType.READ in attr.sample_type and _GROUP_WITH_IDS in attr.read_format for attr in attrs)
    if "read" not in samples or not reads_groups:
        return []
    sampling = {event.name for event in samples.events if event.attr.sample_period}
    names = (event.name for event in samples.events if not event.is_dummy and event.name not in sampling)
    return list(dict.fromkeys(names))


class Readings:
    """The last count of each counter, carried from one batch to the next.

    The differences must be taken while all samples are still there. After a selection, the counts of the samples
    that were left out would go to those that are left.
    """

    def __init__(self) -> None:
        self._last: dict[tuple[int, int], int] = {}
        self._has_started = False

    def deltas(self, recording: Recording) -> Ragged:
        """For each value in the ``read`` column, how much it has grown since that counter was last read."""
        samples = recording.samples
        if recording._is_selection and len(samples):
            warn("in this selection, a group's counts include those of the samples left out; select after symbolize()")
        readings = samples.ragged("read")
        ids = readings.values["id"]
        threads = _counting_threads(samples)[readings.rows]
        examples, counters = distinct(ids, threads)
        keys = list(zip(ids[examples].tolist(), threads[examples].tolist(), strict=True))

        order = np.argsort(counters, kind="stable")
        values = readings.values["value"][order]
        firsts = run_starts(counters[order])
        before = np.roll(values, 1)
        if recording._is_later_batch and not self._has_started:
            warn("the earlier counts of this batch's groups are in other batches, so its first counts are left out")
            before[firsts] = values[firsts]
        else:
            before[firsts] = np.array([self._last.get(key, 0) for key in keys], np.uint64)
        lasts = np.append(firsts, len(values))[1:] - 1
        self._last.update(zip(keys, values[lasts].tolist(), strict=True))
        self._has_started = True

        # A count that goes down has started again from 0: it was reset, or is of a new thread with an old tid.
        deltas = np.empty(len(values), np.uint64)
        deltas[order] = np.where(values >= before, values - before, values)
        return Ragged(readings.offsets, deltas)


def _counting_threads(samples: Samples) -> Array:
    """An inherited event has one id, but a count of its own in each thread. Other events get 0 for every thread."""
    if "tid" not in samples:
        return np.zeros(len(samples), np.int32)
    is_inherited = np.array([event.attr.inherit for event in samples.events], bool)
    return np.where(is_inherited[samples["event"]], samples["tid"], 0)


def samples_of_event(samples: _S, event: str | None) -> _S:
    """The samples of the event with that name, or all for None.

    For a member, they are those of its leader in which its count has grown, with that growth as their period.
    """
    if event is None:
        return samples
    if event not in member_names(samples):
        return samples[rows_of_event(samples, event)]
    if "read_delta" not in samples:
        raise EventError(
            f"the counts of {event!r} are differences between all the samples of its leader; "
            "give the Recording, or symbolize it before selecting samples"
        )
    deltas = samples.ragged("read_delta")
    numbers = _event_numbers(samples, event)
    counted = (numbers >= 0) & (deltas.values > 0)
    return samples[deltas.rows[counted]].with_columns(valid=None, event=numbers[counted], period=deltas.values[counted])


def rows_of_event(samples: Samples, event: str | None) -> slice | Array:
    """The rows that are samples of the event with that name, or that carry its counts. For None, all rows."""
    if event is None:
        return slice(None)
    names = dict.fromkeys(each.name for each in samples.events if not each.is_dummy)
    if event not in names:
        raise EventError(f"there is no event {event!r}.{did_you_mean(event, names)} There are: {', '.join(names)}")
    if event in member_names(samples):
        return samples.ragged("read").filter(_event_numbers(samples, event) >= 0).lengths > 0
    return samples.event_names.isin([event])


def _event_numbers(samples: Samples, name: str) -> Array:
    """For each value in the ``read`` column, the number of its event if that has the name, and otherwise -1."""
    owners = {id_: number for number, event in enumerate(samples.events) if event.name == name for id_ in event.ids}
    ids = samples.ragged("read").values["id"]
    examples, codes = distinct(ids)
    numbers: Array = np.array([owners.get(id_, -1) for id_ in ids[examples].tolist()], np.int32)[codes]
    return numbers
