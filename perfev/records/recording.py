"""Everything that was recorded, live or from a file."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from perfev._util.lazy import cached_property, copy_of_attributes
from perfev._util.text import counted, did_you_mean
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import RecordType
from perfev.errors import EventError, StateError
from perfev.records.aux import AuxChunk, pair_aux
from perfev.records.columns import Columns
from perfev.records.decoder import Decoder
from perfev.records.event import Loss, RecordedEvent
from perfev.records.fields import COLUMNS, HEADER_COLUMNS, SCALAR_TYPES, columns_of, fixed_period
from perfev.records.index import Index, index_of
from perfev.records.metadata import Metadata
from perfev.records.places import events_of, offsets_of
from perfev.records.sample import Sample
from perfev.records.sample_columns import DUMPS, SampleColumns
from perfev.records.samples import Samples
from perfev.records.sideband import MISC_AT
from perfev.records.spe.events import FromPackets, spe_pmu_types, with_sample_fields
from perfev.records.store import joined as joined
from perfev.tables.arrays import Array, Column, Labels, Selection, as_selection, is_one_of
from perfev.tables.lazy import LazyColumns
from perfev.tables.printing import Tabular, TextTable

if TYPE_CHECKING:
    from perfev.records.kinds import Record
    from perfev.records.spe.reader import PacketReader

_R = TypeVar("_R")
# A new time would need a new order, and a new id a new layout. The weights share one word, and a register ABI says
# whether registers follow. Any other scalar can be written over without disturbing the rest of its sample.
_NOT_REWRITABLE = {"time", "id", "weight", "weight2", "weight3", "regs_user_abi", "regs_intr_abi"}
_REWRITABLE = SCALAR_TYPES.keys() - HEADER_COLUMNS.keys() - _NOT_REWRITABLE
_SHOWN_EVENTS = 20
# This bit in the `misc` of a LOST_SAMPLES record means that `perf record --filter` dropped the samples on purpose.
BY_BPF_FILTER = 1 << 15
_LOST_SAMPLES_COUNT_AT = 8


class Recording(Tabular):
    """The samples and the other records from a :class:`Sampler` or from :func:`load`.

    It holds its own copy of the records, so it does not depend on the sampler or the file. It can be pickled.

    >>> recording = perfev.load("perf.data")
    >>> len(recording.samples), recording.lost
    (8192, 0)
    """

    _is_later_batch = False
    """Whether earlier batches had records, such as mappings, that are needed to explain this one's samples."""
    _is_selection = False
    """Whether ``select`` has left samples out."""
    _from_packets: FromPackets | None = None
    """Which samples were made from the packets of Arm SPE, if any were."""

    def __init__(
        self,
        decoder: Decoder,
        index: Index,
        metadata: Metadata,
        loss: Loss,
        *,
        only: Collection[str] | None = None,
        parts: Mapping[str, bytes] | None = None,
    ) -> None:
        self._decoder = decoder
        self._index = index
        self._loss = loss
        self._parts: Mapping[str, bytes] = dict(parts or {})
        """Data that perf.data has no place for, by tag. See :meth:`_with_parts`."""
        self._rewritten: Mapping[str, Array] = {}
        """The sampled fields that ``with_columns`` has replaced. The decoder's bytes still have the old values."""
        self.metadata: Metadata = metadata
        self.samples: Samples = Samples(_sample_columns(decoder, index.sample_places, only), decoder.events, metadata)

    @property
    def events(self) -> tuple[RecordedEvent, ...]:
        """The events that were recorded. The ``event`` column holds positions in this tuple."""
        return self._decoder.events

    @property
    def lost(self) -> int:
        """The number of samples that did not fit in a ring or in ``max_bytes``."""
        return self._loss.samples

    @property
    def lost_exact(self) -> bool:
        """Whether ``lost`` is exact, which needs ``PERF_FORMAT_LOST`` from Linux 6.0.

        Without that, the kernel reports a loss only when the ring has room again, and does not say what kind of
        records it dropped. So ``lost`` may then miss the last losses, and includes sideband records.
        """
        return self._loss.exact

    @property
    def lost_sideband(self) -> int:
        """The number of other records that did not fit. Samples after such a loss may get the wrong name or mapping."""
        return self._loss.sideband

    @property
    def lost_aux_bytes(self) -> int:
        """The bytes of AUX data that did not fit in ``max_bytes``. A full AUX area shows as ``AuxFlag.TRUNCATED``."""
        return self._loss.aux_bytes

    __getstate__ = copy_of_attributes

    @cached_property
    def lost_samples(self) -> int:
        """The number of samples that the hardware dropped before they reached a ring."""
        places = self._index.other_places[self._other_types == RecordType.LOST_SAMPLES]
        misc = self._decoder.peek(offsets_of(places) + MISC_AT, "u2")
        return self._decoder.total(places[misc & BY_BPF_FILTER == 0], _LOST_SAMPLES_COUNT_AT)

    @property
    def throttled(self) -> int:
        """How many times the kernel paused an event for sampling too fast."""
        return int(np.count_nonzero(self._other_types == RecordType.THROTTLE))

    @overload
    def records(self) -> Iterator[Record | Sample]: ...
    @overload
    def records(self, *wanted: type[_R]) -> Iterator[_R]: ...
    def records(self, *wanted: type) -> Iterator[Any]:
        """Iterate over the records as objects, in time order.

        :param wanted: classes from :mod:`perfev.records`. With none, it gives every record, samples included.

        >>> files = {mapping.filename for mapping in recording.records(perfev.records.Mmap)}
        """
        from perfev.records.kinds import Record, Unknown
        from perfev.records.parsing import types_of

        wanted = wanted or (Sample, Record)
        keep = np.zeros(len(self._other_types), bool)
        for kind in wanted:
            if not (isinstance(kind, type) and issubclass(kind, Sample | Record)):
                raise TypeError(f"records() takes classes from perfev.records, not {kind!r}")
            keep |= is_one_of(self._other_types, types_of(kind))
            if issubclass(Unknown, kind):
                keep |= ~is_one_of(self._other_types, types_of(Record))
        others = self._decoder.parse(self._index.other_places[keep])
        if Sample in wanted:
            return self._among_samples(others, self._index.other_ranks[keep])
        return others

    def _among_samples(self, others: Iterator[Record], ranks: Array) -> Iterator[Record | Sample]:
        samples = iter(self.samples)
        samples_given = 0
        for record, rank in zip(others, ranks.tolist(), strict=True):
            yield from itertools.islice(samples, rank - samples_given)
            samples_given = rank
            yield record
        yield from samples

    def select(self, rows: Selection) -> Recording:
        """Give a recording with only some of the samples, still in time order, and with all the other records.

        :param rows: a mask, indices or a slice of ``samples``.

        >>> perfev.save(recording.select(recording.samples["tid"] == 4242), "one-thread.data")
        """
        keep = np.zeros(len(self.samples), bool)
        keep[as_selection(rows)] = True
        index = self._index
        part = copy.copy(self)
        kept = np.flatnonzero(keep)
        part._index = Index(index.sample_places[kept], index.other_places, kept.searchsorted(index.other_ranks))
        part._rewritten = {name: values[kept] for name, values in self._rewritten.items()}
        part.samples = self.samples[kept]
        part._is_selection = self._is_selection or not keep.all()
        return part

    def with_columns(self, *, valid: Mapping[str, Array] | None = None, **columns: Column) -> Recording:
        """Give a recording whose samples have some columns added or replaced.

        :func:`save` writes the new values of fields that were sampled, such as ``pid``. It cannot store a column
        that the events do not have.

        :param valid: for each new column that has gaps, a mask of the rows that have a value.
        :param columns: the new columns, by name.

        >>> anonymous = recording.with_columns(addr=np.zeros(len(recording.samples), np.uint64))
        """
        for name in columns:
            if name in COLUMNS and name in self.samples and not self._can_rewrite(name):
                raise EventError(f"a recording's {name!r} cannot be replaced; use recording.samples.with_columns()")
        changed = copy.copy(self)
        changed.samples = self.samples.with_columns(valid=valid, **columns)
        rewritten = {name: changed.samples[name] for name in columns if name in _REWRITABLE}
        changed._rewritten = {**self._rewritten, **rewritten}
        return changed

    def _can_rewrite(self, name: str) -> bool:
        if name != "period":
            return name in _REWRITABLE
        # A fixed period can be in the attr alone, and then the samples have no field to hold a new one.
        attrs = [event.attr for event in self.events if not event.is_dummy]
        return not any(fixed_period(attr) and SampleType.PERIOD not in attr.sample_type for attr in attrs)

    def _with_parts(self, parts: Mapping[str, bytes]) -> Recording:
        """Give a recording with some tagged parts added or replaced.

        A part is any bytes that should stay with the recording, such as the names of JIT code. ``save`` stores all
        of them, and ``load``, ``select`` and each batch of ``stream`` have all of them in ``_parts``. A part must not
        refer to a sample by its row or offset, since ``select`` and ``perf inject`` change those. It is a series of
        entries with no header, since ``concat`` puts the parts that have one tag end to end.
        """
        changed = copy.copy(self)
        changed._parts = {**self._parts, **parts}
        return changed

    def trace(self, name: str) -> Columns:
        """Give the samples of one tracepoint, with a typed column for each of its fields.

        Where a field has the name of a sample column, such as ``pid``, that column becomes ``sample_pid``.

        :param name: the name of the event or of its tracepoint.

        >>> recording.trace("sched:sched_switch")["next_comm"]
        """
        from perfev.records.trace_columns import trace_columns

        numbers_by_name: dict[str, list[int]] = {}
        for number, event in enumerate(self.events):
            if event.trace_format:
                for known in {event.name, event.trace_format.full_name}:
                    numbers_by_name.setdefault(_normalized(known), []).append(number)
        if not numbers_by_name:
            raise EventError(f"this recording has no tracepoint {name!r}. It has no tracepoint whose format is known.")
        numbers = numbers_by_name.get(_normalized(name))
        if not numbers:
            raise EventError(f"this recording has no tracepoint {name!r}.{did_you_mean(name, numbers_by_name)}")
        if "raw" not in self.samples:
            raise EventError(f"the fields of {name} are in the 'raw' column, which was not sampled or not loaded")
        trace_format = self.events[numbers[0]].trace_format
        assert trace_format
        samples = self.samples[np.isin(self.samples["event"], numbers)]
        return trace_columns(samples, trace_format, self.metadata.byteorder)

    def cgroup_paths(self) -> Labels:
        """Give the ``cgroup`` column as paths. An id that no ``Cgroup`` record explains becomes "unknown".

        >>> in_service = recording.samples[recording.cgroup_paths() == "/system.slice/nginx.service"]
        """
        from perfev.records.kinds import Cgroup

        paths = {record.id: record.path for record in self.records(Cgroup)}
        ids, codes = np.unique(self.samples["cgroup"], return_inverse=True)
        return Labels(codes, [paths.get(id_, "unknown") for id_ in ids.tolist()])

    def aux_chunks(self) -> Iterator[AuxChunk]:
        """Iterate over the ``Aux`` records, each with the bytes that it announces.

        ``records(AuxTrace)`` gives the same bytes in the pieces in which they were copied from the AUX area.

        >>> trace = b"".join(chunk.data for chunk in recording.aux_chunks() if chunk.record.cpu == 0)
        """
        from perfev.records.kinds import Aux, AuxTrace

        return pair_aux(self.records(Aux), self.records(AuxTrace))

    def wall_time(self, times: Array | int | None = None) -> Any:
        """Turn times on the samples' clock into ``datetime64[ns]`` in UTC.

        :param times: one time or an array of them. The default is the ``time`` column.

        >>> started = recording.wall_time()[0]
        """
        clock = self.metadata.clock
        if clock is None:
            raise StateError("this recording does not relate its clock to wall time; `perf record -k monotonic` would")
        if times is None:
            times = self.samples["time"]
        elapsed = np.asarray(times).astype(np.int64) - clock.sample_time
        return np.datetime64(clock.wall_time, "ns") + elapsed.astype("timedelta64[ns]")

    def to_pandas(self) -> Any:
        """Give the samples as a ``pandas.DataFrame``, as ``samples.to_pandas()`` does.

        >>> recording.to_pandas().groupby("tid").size()
        """
        return self.samples.to_pandas()

    def to_arrow(self) -> Any:
        """Give the samples as a ``pyarrow.Table``, as ``samples.to_arrow()`` does.

        >>> pyarrow.parquet.write_table(recording.to_arrow(), "samples.parquet")
        """
        return self.samples.to_arrow()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.samples.__arrow_c_stream__(requested_schema)

    @cached_property
    def _other_types(self) -> Array:
        return self._decoder.types(self._index.other_places)

    def _table(self) -> TextTable:
        counts = np.bincount(events_of(self._index.sample_places), minlength=len(self.events))
        shown = sorted(np.argsort(-counts, kind="stable")[:_SHOWN_EVENTS].tolist())
        rows = []
        for number in shown:
            event = self.events[number]
            name = f"{event.name} (user only)" if event.user_only else event.name
            rows.append([name, f"{counts[number]:,}"])

        facts = [counted(len(self.samples), "sample"), counted(len(self._index.other_places), "other record")]
        notes = [
            (self.lost, "lost" if self.lost_exact else "or more lost"),
            (self.lost_sideband, "sideband records lost"),
            (self.lost_samples, "dropped by hardware"),
            (self.throttled, "times throttled"),
            (len(self.events) - len(shown), "more events"),
        ]
        facts += [f"{count:,} {what}" for count, what in notes if count]
        if self.metadata.truncated:
            facts.append("truncated")
        footer = f"columns: {', '.join(self.samples.columns)}"
        return TextTable(f"Recording: {', '.join(facts)}", ["event", "samples"], rows, "<>", footer)


def _sample_columns(decoder: Decoder, places: Array, only: Collection[str] | None) -> dict[str, Column | LazyColumns]:
    sampled = set().union(*(columns_of(event.attr) for event in decoder.events))
    if only is not None:
        sampled.intersection_update(only)
    names = [*HEADER_COLUMNS, *(name for name in COLUMNS if name in sampled)]
    if not any(event._is_wall_time for event in decoder.events):
        names.remove("off_cpu")
    scalars = sampled & SCALAR_TYPES.keys()
    if not decoder.has_period_field:
        scalars.discard("period")
    lazy = SampleColumns(decoder, places, len(places), frozenset(scalars))
    if only is not None:
        # Columns that were asked for by name will be used, so they are decoded together. The samples then do not
        # refer to the bytes, and a program can keep those of every batch of a file that would not fit in memory.
        lazy.prepare([name for name in names if name not in DUMPS])
    return {name: lazy.to_select_from(name) for name in names}


def _normalized(event_name: str) -> str:
    return "".join(event_name.lower().split())


def samples_of(data: Recording | Samples, taker: str) -> Samples:
    """Give the samples of an argument that may be a Recording or Samples. An error names the function ``taker``."""
    samples = data.samples if isinstance(data, Recording) else data
    if not isinstance(samples, Samples):
        raise TypeError(f"{taker} takes a Recording or Samples, not {type(data).__name__}")
    return samples


def decode_recording(
    pieces: Sequence[Any],
    events: tuple[RecordedEvent, ...],
    metadata: Metadata,
    loss: Loss | None = None,
    parts: Mapping[str, bytes] | None = None,
    packet_reader: PacketReader | None = None,
) -> Recording:
    """Make a Recording from buffers of whole records. It may keep the buffers, so they must not change afterwards.

    :param loss: what was lost. The default is what the LOST records among them say.
    :param parts: tagged data to keep with the recording; see ``Recording._with_parts``.
    :param packet_reader: what has read the Arm SPE packets of the earlier batches, if this is a batch.
    """
    spe_types = spe_pmu_types(metadata)
    decoder = Decoder(joined(pieces), with_sample_fields(events, spe_types), metadata.byteorder)
    from_packets = None
    if any(event.attr.type in spe_types for event in events):
        from perfev.records.spe.reader import PacketReader

        decoder, from_packets = (packet_reader or PacketReader()).decode(decoder, metadata, spe_types)
    index, _, _ = index_of(decoder)
    if loss is None:
        loss = Loss(decoder.announced_lost(index.other_places))
    recording = Recording(decoder, index, metadata, loss, parts=parts)
    recording._from_packets = from_packets
    return recording
