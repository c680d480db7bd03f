"""Everything that was recorded, live or from a file."""

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from perfev._util.lazy import cached_property
from perfev._util.text import did_you_mean
from perfev.abi.enums import RecordType, SampleType
from perfev.errors import EventError, StateError
from perfev.records import kinds
from perfev.records.aux import AuxChunk, pair_aux
from perfev.records.decoder import Decoder, events_of, offsets_of
from perfev.records.event import Loss, RecordedEvent
from perfev.records.fields import COLUMNS, fixed_period
from perfev.records.index import Index, index_of
from perfev.records.kinds import Record
from perfev.records.metadata import Metadata
from perfev.records.sample import Sample
from perfev.records.samples import Samples
from perfev.records.trace_columns import trace_columns
from perfev.tables.arrays import Array, Column, Labels, Selection, as_selection
from perfev.tables.columns import Columns
from perfev.tables.printing import Tabular, TextTable

_R = TypeVar("_R")
# Each of these is a word, or half of one, of its own in a sample. A new time would also need a new order.
_REWRITABLE = {name for name, spec in COLUMNS.items() if not spec.ragged} - {
    *("time", "id", "weight", "weight2", "weight3", "regs_user_abi", "regs_intr_abi")
}
_SHOWN_EVENTS = 20
BY_BPF_FILTER = 1 << 15  # in the misc of a LOST_SAMPLES record: `perf record --filter` dropped them on purpose


def _types_of(kind: type) -> set[int]:
    """The record types that give an instance of that class."""
    classes = (cls for cls in vars(kinds).values() if isinstance(cls, type) and issubclass(cls, kind))
    return {cls.type for cls in classes if isinstance(getattr(cls, "type", None), RecordType)}  # type: ignore[attr-defined]


class Recording(Tabular):
    """Samples and sideband records, from a :class:`Sampler` or from :func:`load`. It pickles."""

    _is_later_batch = False

    def __init__(
        self,
        decoder: Decoder,
        index: Index,
        metadata: Metadata,
        loss: Loss,
        *,
        only: Collection[str] | None = None,
        times: Array | None = None,
    ) -> None:
        self._decoder = decoder
        self._index = index
        self._loss = loss
        self.metadata: Metadata = metadata
        self.samples: Samples = Samples(decoder.columns(index.sample_places, only, times), decoder.events, metadata)

    @property
    def events(self) -> tuple[RecordedEvent, ...]:
        """What the ``event`` column indexes."""
        return self._decoder.events

    @property
    def lost(self) -> int:
        """Samples that did not fit in a ring or in ``max_bytes``."""
        return self._loss.samples

    @property
    def lost_exact(self) -> bool:
        """False without ``PERF_FORMAT_LOST``: ``lost`` may then miss the last losses, and includes sideband."""
        return self._loss.exact

    @property
    def lost_sideband(self) -> int:
        """Other records that did not fit. Samples after such a loss may get the wrong name or mapping."""
        return self._loss.sideband

    @property
    def lost_aux_bytes(self) -> int:
        """AUX data that did not fit in ``max_bytes``. What did not fit in the area shows as ``AuxFlag.TRUNCATED``."""
        return self._loss.aux_bytes

    @cached_property
    def lost_samples(self) -> int:
        """Samples that the hardware dropped."""
        places = self._index.other_places[self._other_types == RecordType.LOST_SAMPLES]
        return self._decoder.total(places[self._decoder.peek(offsets_of(places) + 4, "u2") & BY_BPF_FILTER == 0], 8)

    @property
    def throttled(self) -> int:
        """How many times the kernel paused an event for sampling too fast."""
        return int(np.count_nonzero(self._other_types == RecordType.THROTTLE))

    @overload
    def records(self) -> Iterator[Record | Sample]: ...
    @overload
    def records(self, *wanted: type[_R]) -> Iterator[_R]: ...
    def records(self, *wanted: type) -> Iterator[Any]:
        """Typed records in time order: all of them, or only those of the given classes."""
        wanted = wanted or (Sample, Record)
        for kind in wanted:
            if not (isinstance(kind, type) and issubclass(kind, Sample | Record)):
                raise TypeError(f"records() takes classes from perfev.records, not {kind!r}")
        keep = np.isin(self._other_types, [number for kind in wanted for number in _types_of(kind)])
        if any(issubclass(kinds.Unknown, kind) for kind in wanted):
            keep |= ~np.isin(self._other_types, list(_types_of(Record)))
        others = self._decoder.parse(self._index.other_places[keep])
        return self._interleaved(others, self._index.other_ranks[keep]) if Sample in wanted else others

    def _interleaved(self, others: Iterator[Record], ranks: Array) -> Iterator[Record | Sample]:
        samples, given = iter(self.samples), 0
        for record, rank in zip(others, ranks.tolist(), strict=True):
            yield from itertools.islice(samples, rank - given)
            given = rank
            yield record
        yield from samples

    def select(self, rows: Selection) -> "Recording":
        """A recording with only those samples, still in time order, and with every other record."""
        keep = np.zeros(len(self.samples), bool)
        keep[as_selection(rows)] = True
        kept_before = np.concatenate([[0], np.cumsum(keep)]).astype(np.int64)
        part, index = copy.copy(self), self._index
        part._index = Index(index.sample_places[keep], index.other_places, kept_before[index.other_ranks])
        part.samples = self.samples[keep]
        return part

    def with_columns(self, *, valid: Mapping[str, Array] | None = None, **columns: Column) -> "Recording":
        """A recording whose samples have those columns added or replaced.

        :func:`save` writes the new values of fields that were sampled, such as ``pid``. It cannot store a column
        that the events do not have.
        """
        attrs = [event.attr for event in self.events if not event.is_dummy]
        is_period_implied = any(fixed_period(attr) and SampleType.PERIOD not in attr.sample_type for attr in attrs)
        rewritable = _REWRITABLE - {"period"} if is_period_implied else _REWRITABLE
        if fixed := [name for name in columns if name in COLUMNS and name not in rewritable and name in self.samples]:
            raise EventError(f"a recording's {fixed[0]!r} cannot be replaced; use recording.samples.with_columns()")
        changed = copy.copy(self)
        changed.samples = self.samples.with_columns(valid=valid, **columns)
        if rewritten := {name: changed.samples[name] for name in columns if name in _REWRITABLE}:
            changed._decoder = self._decoder.patched(self._index.sample_places, rewritten)
        return changed

    def trace(self, name: str) -> Columns:
        """The samples of one tracepoint, with a typed column for each of its fields.

        Where a field has the name of a sample column, such as ``pid``, that column becomes ``sample_pid``.
        """
        by_name: dict[str, list[int]] = {}
        for number, event in enumerate(self.events):
            if event.trace_format:
                for known in {event.name, event.trace_format.full_name}:
                    by_name.setdefault("".join(known.lower().split()), []).append(number)
        numbers = by_name.get("".join(name.lower().split()))
        if not numbers:
            hint = did_you_mean(name, by_name) if by_name else " It has no tracepoint whose format is known."
            raise EventError(f"this recording has no tracepoint {name!r}.{hint}")
        if "raw" not in self.samples:
            raise EventError(f"the fields of {name} are in the 'raw' column, which was not sampled or not loaded")
        trace_format = self.events[numbers[0]].trace_format
        assert trace_format
        return trace_columns(
            self.samples[np.isin(self.samples["event"], numbers)], trace_format, self.metadata.byteorder
        )

    def cgroup_paths(self) -> Labels:
        """The ``cgroup`` column as paths. An id that no ``Cgroup`` record explains gives "unknown"."""
        paths = {record.id: record.path for record in self.records(kinds.Cgroup)}
        ids, codes = np.unique(self.samples["cgroup"], return_inverse=True)
        return Labels(codes, [paths.get(id_, "unknown") for id_ in ids.tolist()])

    def aux_chunks(self) -> Iterator[AuxChunk]:
        """Each ``Aux`` record with the bytes that it announces. ``records(AuxTrace)`` gives them as drained."""
        return pair_aux(self.records(kinds.Aux), self.records(kinds.AuxTrace))

    def wall_time(self, times: Array | int | None = None) -> Any:
        """Sample times, by default the ``time`` column, as ``datetime64[ns]`` in UTC."""
        clock = self.metadata.clock
        if clock is None:
            raise StateError("this recording does not relate its clock to wall time; `perf record -k monotonic` would")
        elapsed = np.asarray(self.samples["time"] if times is None else times).astype(np.int64) - clock.sample_time
        return np.datetime64(clock.wall_time, "ns") + elapsed.astype("timedelta64[ns]")

    def to_pandas(self) -> Any:
        """The same as ``samples.to_pandas()``."""
        return self.samples.to_pandas()

    def to_arrow(self) -> Any:
        """The same as ``samples.to_arrow()``."""
        return self.samples.to_arrow()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.samples.__arrow_c_stream__(requested_schema)

    @cached_property
    def _other_types(self) -> Array:
        return self._decoder.types(self._index.other_places)

    def _table(self) -> TextTable:
        counts = np.bincount(events_of(self._index.sample_places), minlength=len(self.events))
        shown = sorted(np.argsort(-counts, kind="stable")[:_SHOWN_EVENTS].tolist())
        rows = [[self.events[n].name + " (user only)" * self.events[n].user_only, f"{counts[n]:,}"] for n in shown]
        notes = {
            "lost" if self.lost_exact else "or more lost": self.lost,
            "sideband records lost": self.lost_sideband,
            "dropped by hardware": self.lost_samples,
            "times throttled": self.throttled,
            "more events": len(self.events) - len(shown),
        }
        facts = [f"{len(self.samples):,} samples", f"{len(self._index.other_places):,} other records"]
        facts += [f"{number:,} {what}" for what, number in notes.items() if number] + [
            "truncated"
        ] * self.metadata.truncated
        footer = f"columns: {', '.join(self.samples.columns)}"
        return TextTable(f"Recording: {', '.join(facts)}", ["event", "samples"], rows, "<>", footer)


def samples_of(data: Recording | Samples, taker: str) -> Samples:
    """The samples of an argument that may be either; ``taker`` names the caller in the error."""
    samples = data.samples if isinstance(data, Recording) else data
    if not isinstance(samples, Samples):
        raise TypeError(f"{taker} takes a Recording or Samples, not {type(data).__name__}")
    return samples


def joined(pieces: Sequence[Any]) -> Array:
    """Buffers end to end as one array of bytes, with no copy if there is only one."""
    arrays = [np.frombuffer(piece, np.uint8) for piece in pieces if len(piece)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0, np.uint8)])


def decode_recording(
    pieces: Sequence[Any], events: tuple[RecordedEvent, ...], metadata: Metadata, loss: Loss | None = None
) -> Recording:
    """Buffers of whole records as a Recording. With no ``loss`` given, it is what their LOST records say."""
    decoder = Decoder(joined(pieces), events, metadata.byteorder)
    index, times, _ = index_of(decoder)
    return Recording(decoder, index, metadata, loss or Loss(decoder.announced_lost(index.other_places)), times=times)
