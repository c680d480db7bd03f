"""From a file's records to Recordings: its own bookkeeping is taken out, and its losses are added up."""

from collections.abc import Collection

import numpy as np

from perfev.abi.enums import ReadFormat, RecordType
from perfev.perfdata.description import DESCRIBING_RECORDS, UPDATE_NAME, Description
from perfev.records import LostSamples
from perfev.records.arrays import Array
from perfev.records.decoder import Decoder, Index, events_of, offsets_of
from perfev.records.event import Loss
from perfev.records.recording import BY_BPF_FILTER, Recording

_BOOKKEEPING = (*DESCRIBING_RECORDS, RecordType.FINISHED_ROUND, RecordType.FINISHED_INIT)


class Assembler:
    """Makes the Recordings of one file in order, so that their losses add up to the file's."""

    def __init__(self, description: Description, only: Collection[str] | None) -> None:
        self._description, self._only = description, only
        self._announced = 0  # by LOST records, and not yet reported
        self._totals: Loss | None = None

    def recording(self, data: Array, origin: int, *, is_last: bool) -> Recording:
        description = self._description
        decoder = Decoder(data, description.events, description.byteorder, origin)
        index, times, _ = decoder.index()
        places = index.other_places
        types = decoder.types(places)
        keep = ~np.isin(types, _BOOKKEEPING)
        updates = np.flatnonzero(types == RecordType.EVENT_UPDATE)
        keep[updates[decoder.peek(offsets_of(places[updates]) + 8, "u8") == UPDATE_NAME]] = False
        keep[self._take_totals(decoder, index, np.flatnonzero(types == RecordType.LOST_SAMPLES))] = False
        self._announced += decoder.announced_lost(places)
        index = Index(index.sample_places, places[keep], index.other_ranks[keep])
        return Recording(decoder, index, description.metadata, self._loss(is_last), only=self._only, times=times)

    def _take_totals(self, decoder: Decoder, index: Index, rows: Array) -> list[int]:
        """perf ends a file with each event's PERF_FORMAT_LOST total, as LOST_SAMPLES records that have no time."""
        taken = []
        # There is at most one for each descriptor, and they sort to one end or the other.
        most = sum(len(event.ids) + 1 for event in decoder.events)
        rows = np.union1d(rows[:most], rows[-most:])
        places = index.other_places[rows]
        for row, number, record in zip(rows.tolist(), events_of(places).tolist(), decoder.parse(places), strict=True):
            if not isinstance(record, LostSamples) or record.misc & BY_BPF_FILTER or number >= len(decoder.events):
                continue
            event = decoder.events[number]
            is_at_end = record.time == 0 or (record.time is None and index.other_ranks[row] == len(index.sample_places))
            if is_at_end and ReadFormat.LOST in event.attr.read_format:
                totals = self._totals or Loss()
                samples, sideband = (0, record.lost) if event.is_dummy else (record.lost, 0)
                self._totals = Loss(totals.samples + samples, totals.sideband + sideband, exact=True)
                taken.append(row)
        return taken

    def _loss(self, is_last: bool) -> Loss:
        description = self._description
        events = description.events
        has_totals = bool(events) and all(ReadFormat.LOST in event.attr.read_format for event in events)
        if not (has_totals or description.own_section):
            announced, self._announced = self._announced, 0
            return Loss(announced)
        if not is_last:
            return Loss()  # the totals at the end repeat what LOST records say
        if description.own_section:
            return description.own_section.loss
        if self._totals and self._totals.samples + self._totals.sideband >= self._announced:
            return self._totals
        # perf writes no total of 0, and none at all to a pipe.
        return Loss(self._announced, exact=not (self._announced or description.truncated or description.is_pipe))
