"""Adding to some records the samples that their packets stand for."""

import contextlib
import enum
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from perfev._native import lib
from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import AuxFlag, RecordType
from perfev.errors import FormatError, warn
from perfev.records.decoder import Decoder
from perfev.records.framing import Framing
from perfev.records.index import index_of
from perfev.records.metadata import Metadata
from perfev.records.places import events_of, offsets_of
from perfev.records.sideband import HEADER_SIZE, SIZE_AT
from perfev.records.spe.area import STRETCH, Area, Piece, stretches_of
from perfev.records.spe.events import FromPackets
from perfev.records.spe.samples import sample_records
from perfev.records.spe.setup import Clock, Core, clock_in, trace_info
from perfev.records.spe.sources import data_src_of
from perfev.records.spe.tasks import UNKNOWN, Tasks, grouped
from perfev.records.store import ByteStore
from perfev.tables.arrays import Array, is_one_of

_PACKETS_AT_ONCE = 4 << 20  # in bytes
_MAX_AREAS = 8192  # each takes many lines of Python
# The offset and the type of each field of an AUXTRACE record: size, position, area, tid and cpu.
_PIECE_FIELDS = (8, "u8"), (16, "u8"), (32, "u4"), (36, "i4"), (40, "i4")


class _Doubt(enum.Enum):
    FULL = "an AUX area of Arm SPE was full, so samples are missing. A larger area or a longer period would help"
    COLLISIONS = "Arm SPE dropped samples that came while it was busy with another. A longer period would help"
    DAMAGE = "some packets of Arm SPE are damaged or cut short, and their samples are left out"
    OVERLAP = "some snapshots of Arm SPE overlap, so their samples may come more than once"
    TIMES = (
        "the packets of Arm SPE have no times on the recording's clock, so each sample has the time at which the "
        "kernel announced it. Record with ts_enable=1 and the default clock"
    )
    THREADS = (
        "neither the packets of Arm SPE nor switch records say which thread ran, so pid and tid may be wrong or -1. "
        "Record with ts_enable=1 and switch events"
    )
    MIXED = "Arm SPE was recorded together with another hardware trace, so its packets are not decoded"


class Noticed(NamedTuple):
    """Some records whose sideband a reader has seen, and whose packets are still to be decoded."""

    decoder: Decoder
    pieces: list[Piece]
    events: tuple[int, ...]
    """The numbers of the events of SPE."""


class PacketReader:
    """Reads the parts of one recording in the order of writing.

    The records that explain a piece can be written a little after it. So ``notice`` should run ahead of
    ``with_samples``.
    """

    def __init__(self) -> None:
        self._tasks = Tasks()
        self._areas: defaultdict[int, Area] = defaultdict(Area)
        self._stretches = [np.empty(0, STRETCH)]  # those that no area has been given yet
        self._unclaimed: dict[int, Array] = {}  # by CPU or thread, until a piece of theirs comes
        self._cores: dict[int, Core] = {}
        self._usual_core = Core()
        self._clock: Clock | None = None
        self._newest_time = 0
        self._count = 0
        self._doubts: set[_Doubt] = set()
        self._told: set[_Doubt] = set()

    def decode(
        self, decoder: Decoder, metadata: Metadata, pmu_types: Collection[int], framing: Framing | None = None
    ) -> tuple[Decoder, FromPackets | None]:
        """Give a decoder for the records of one Recording and the samples of its packets, and which those are."""
        noticed = self.notice(decoder, metadata, pmu_types, framing)
        count_before = self._count
        data = self.with_samples(noticed)
        self.warn_of_doubts(is_last=True)
        if not noticed.pieces:
            return decoder, None
        return decoder.over(data), FromPackets(noticed.events, self._count - count_before)

    def notice(
        self, decoder: Decoder, metadata: Metadata, pmu_types: Collection[int], framing: Framing | None = None
    ) -> Noticed:
        """Learn from the sideband of some records, and find their pieces."""
        events = tuple(number for number, event in enumerate(decoder.events) if event.attr.type in pmu_types)
        index, _, times = index_of(decoder, framing, checks=False)
        as_written = np.argsort(index.other_places)
        places, times = index.other_places[as_written], times[as_written]
        types = decoder.types(places)

        self._read_set_up(decoder, places, types, metadata)
        self._tasks.notice(decoder, places, types)
        self._add_stretches(stretches_of(decoder, places[types == RecordType.AUX]), events)
        newest = np.maximum.accumulate(np.append(np.uint64(self._newest_time), times))
        self._newest_time = int(newest[-1])

        # The kernel writes no samples for these events, so any that they have were made from the packets already.
        is_decoded = is_one_of(events_of(index.sample_places), events).any()
        if not events or is_decoded or _Doubt.MIXED in self._doubts:
            return Noticed(decoder, [], events)
        is_piece = types == RecordType.AUXTRACE
        offsets = offsets_of(places[is_piece])
        fields = [decoder.peek(offsets + at, code) for at, code in _PIECE_FIELDS]
        columns = offsets, offsets + decoder.peek(offsets + SIZE_AT, "u2"), *fields, newest[1:][is_piece]
        return Noticed(decoder, list(map(Piece, *(column.tolist() for column in columns))), events)

    def with_samples(self, noticed: Noticed) -> Array:
        """Give those records, with the samples of each piece just before it, where they give it its time."""
        data = noticed.decoder.data
        store, copied = ByteStore(), 0
        for pieces in _in_portions(noticed.pieces):
            by_area: defaultdict[int, list[Piece]] = defaultdict(list)
            for piece in pieces:
                by_area[piece.area].append(piece)
            samples: dict[Piece, Array] = {}
            for own in by_area.values():
                samples.update(zip(own, self._samples(noticed, own), strict=True))
            for piece in pieces:
                store.append(data[copied : piece.offset])
                store.append(samples[piece].reshape(-1))
                copied = piece.offset
        store.append(data[copied:])
        return store.take()

    def warn_of_doubts(self, *, is_last: bool) -> None:
        """Warn once of each thing that makes the samples incomplete or inexact."""
        for area in self._areas.values():
            if area.state.is_damaged or (is_last and area.state.unfinished.has):
                self._doubts.add(_Doubt.DAMAGE)
            if area.has_overlap:
                self._doubts.add(_Doubt.OVERLAP)
        for doubt in _Doubt:
            if doubt in self._doubts - self._told:
                self._told.add(doubt)
                warn(doubt.value)

    def _read_set_up(self, decoder: Decoder, places: Array, types: Array, metadata: Metadata) -> None:
        for offset in offsets_of(places[types == RecordType.TIME_CONV][:1]).tolist():
            self._clock = clock_in(decoder.record_at(offset), decoder.byteorder)
        for offset in offsets_of(places[types == RecordType.AUXTRACE_INFO][:1]).tolist():
            if info := trace_info(decoder.record_at(offset), decoder.byteorder):
                self._cores = info.cores
            else:
                self._doubts.add(_Doubt.MIXED)
        # An area that follows a thread is on no one CPU, so its core is known only if all are of one model.
        models = {core.midr: core for core in self._cores.values()}
        if len(models) == 1:
            (self._usual_core,) = models.values()
        elif not models:
            with contextlib.suppress(ValueError):
                self._usual_core = Core(int(metadata.cpuid or "", 16))

    def _add_stretches(self, stretches: Array, events: tuple[int, ...]) -> None:
        self._stretches.append(stretches)
        # Nothing in a piece says which PMU wrote it.
        if events and not is_one_of(stretches["event"], events).all():
            self._doubts.add(_Doubt.MIXED)
        flags = int(np.bitwise_or.reduce(stretches["flags"]))
        if flags & AuxFlag.TRUNCATED:
            self._doubts.add(_Doubt.FULL)
        if flags & AuxFlag.COLLISION:
            self._doubts.add(_Doubt.COLLISIONS)

    def _area_of(self, piece: Piece) -> Area:
        """Give a piece's area, with all the stretches so far. It belongs to a CPU, or to a thread if the CPU is -1."""
        field, owner = ("tid", piece.tid) if piece.cpu == -1 else ("cpu", piece.cpu)
        if self._stretches:
            new = np.concatenate([*self._unclaimed.values(), *self._stretches])
            self._unclaimed, self._stretches = grouped(new, new[field]), []
        area = self._areas[piece.area]
        if len(self._areas) > _MAX_AREAS:
            raise FormatError(f"its trace is from more than the limit of {_MAX_AREAS:,} AUX areas")
        area.add_stretches(self._unclaimed.pop(owner, area.stretches[:0]))
        return area

    def _samples(self, noticed: Noticed, pieces: list[Piece]) -> list[Array]:
        """Give the sample records of each of those pieces of one area."""
        decoder, cpu = noticed.decoder, pieces[0].cpu
        area = self._area_of(pieces[0])
        records, counts = area.records(decoder.data, pieces)
        self._count += len(records)
        # A machine with several types of core has an event for each, and only the Aux records say which this is.
        announced = [number for number in area.stretches["event"][-1:].tolist() if number in noticed.events]
        event = decoder.events[(announced or noticed.events)[0]]

        is_timed = self._has_time(records, event.attr)
        times = np.repeat(np.array([piece.time for piece in pieces], np.uint64), counts)
        tids = np.repeat(np.array([piece.tid for piece in pieces], np.int32), counts)
        cpus = np.full(len(records), cpu, np.int32)
        follows_switches = cpu != -1 and self._follows_switches(decoder) and bool(is_timed.all())
        if not follows_switches:
            stretches, is_announced = area.stretches_at(records["position"])
            np.copyto(times, stretches["time"], where=is_announced & (stretches["time"] > 0))
            np.copyto(cpus, stretches["cpu"], where=is_announced & (cpus == -1))
            # A CPU-wide trace has no thread of its own, and its stretches run on through every switch.
            np.copyto(tids, stretches["tid"], where=is_announced & (stretches["tid"] > 0) & (tids != -1))
        if self._clock:
            np.copyto(times, self._clock.times(records["timestamp"]), where=is_timed)
        if follows_switches and len(times):
            running = self._tasks.running(cpu, times)
            np.copyto(tids, running, where=running != UNKNOWN)
            self._tasks.forget_before(cpu, int(times[-1]))

        tids, pids = self._by_context(records, tids, times, are_sure=follows_switches or cpu == -1)
        data_src = data_src_of(records, self._cores.get(cpu, self._usual_core))
        derived = {"pid": pids, "tid": tids, "time": times, "cpu": cpus, "data_src": data_src}
        return np.split(sample_records(records, derived, event, decoder.byteorder), np.cumsum(counts[:-1], dtype=int))

    def _has_time(self, records: Array, attr: Attr) -> Array:
        # The conversion gives the kernel's default clock, whichever the event has chosen for its other records.
        can_convert = self._clock is not None and not attr.use_clockid
        is_timed: Array = (records["has"] & lib.PE_SPE_HAS_TIMESTAMP != 0) & can_convert
        if SampleType.TIME in attr.sample_type and not is_timed.all():
            self._doubts.add(_Doubt.TIMES)
        return is_timed

    def _follows_switches(self, decoder: Decoder) -> bool:
        return self._tasks.has_switches or any(event.attr.context_switch for event in decoder.events)

    def _by_context(self, records: Array, tids: Array, times: Array, *, are_sure: bool) -> tuple[Array, Array]:
        """Give the tids and the pids, where a context packet overrules the tid that the sideband gave."""
        has_context = records["has"] & lib.PE_SPE_HAS_CONTEXT != 0
        if not (are_sure or has_context.all()):
            self._doubts.add(_Doubt.THREADS)
        chosen = np.where(has_context, records["context"].view(np.int32), tids)
        pids = self._tasks.pids(chosen, times)
        # The packet has the tid of the outermost pid namespace, which a recording in a container never mentions.
        rows = np.flatnonzero(has_context & (pids == UNKNOWN) & (tids != UNKNOWN) & are_sure)
        chosen[rows], pids[rows] = tids[rows], self._tasks.pids(tids[rows], times[rows])
        return chosen, pids


def _in_portions(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Give the pieces a few MiB at a time, so that the columns of one portion take little memory."""
    portion, size = [], 0
    for piece in pieces:
        portion.append(piece)
        size += HEADER_SIZE + piece.size
        if size >= _PACKETS_AT_ONCE:
            yield portion
            portion, size = [], 0
    yield portion
