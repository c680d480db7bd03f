"""From a file's records to Recordings: its own bookkeeping is taken out, and its losses are added up."""

from collections.abc import Collection

import numpy as np

from perfev.abi.enums import ReadFormat, RecordType
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.description import DESCRIBING_RECORDS, UPDATE_NAME, Description
from perfev.records import LostSamples
from perfev.records.decoder import Decoder, events_of, offsets_of
from perfev.records.event import Loss
from perfev.records.index import Index, index_of
from perfev.records.recording import BY_BPF_FILTER, Recording
from perfev.tables.arrays import Array

_BOOKKEEPING = (*DESCRIBING_RECORDS, RecordType.FINISHED_ROUND, RecordType.FINISHED_INIT)


class Assembler:
    """Makes the Recordings of one file in order, so that their losses add up to the file's."""

    def __init__(self, description: Description, only: Collection[str] | None) -> None:
        self._description, self._only = description, only
        self._announced = 0  # by LOST records
        self._reported = Loss()
        self._totals: Loss | None = None

    def recording(self, chunk: Chunk, *, is_last: bool) -> Recording:
        description = self._description
        decoder = Decoder(chunk.data, description.events, description.byteorder, chunk.origin)
        index, times, _ = index_of(decoder, chunk.framing)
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
            # Without a time, its place tells: the end, or in a folder the start, where the header's file comes.
            is_at_end = record.time == 0 or (
                record.time is None and index.other_ranks[row] in (0, len(index.sample_places))
            )
            if is_at_end and ReadFormat.LOST in event.attr.read_format:
                totals = self._totals or Loss()
                samples, sideband = (0, record.lost) if event.is_dummy else (record.lost, 0)
                self._totals = Loss(totals.samples + samples, totals.sideband + sideband, exact=True)
                taken.append(row)
        return taken

    def _loss(self, is_last: bool) -> Loss:
        """LOST records are reported as they come, and the last batch makes up the difference to the totals."""
        description, events = self._description, self._description.events
        if description.own_section:
            return description.own_section.loss if is_last else Loss()
        # A dummy's total is sideband, which LOST records do not tell apart, so only the end can say what is what.
        may_be_sideband = any(event.is_dummy and ReadFormat.LOST in event.attr.read_format for event in events)
        if may_be_sideband and not is_last:
            return Loss()
        total = self._total() if is_last else Loss(self._announced)
        new, self._reported = total - self._reported, total
        return new

    def _total(self) -> Loss:
        description, events = self._description, self._description.events
        # With --switch-output, only the last file has totals, and they are those of all the files together.
        is_one_of_several = any(word.startswith("--switch-output") for word in description.metadata.command_line)
        if is_one_of_several or not all(ReadFormat.LOST in event.attr.read_format for event in events):
            return Loss(self._announced)
        is_whole = not (description.truncated or description.lacks_last_block)
        if self._totals and self._totals.samples + self._totals.sideband >= self._announced:
            return Loss(self._totals.samples, self._totals.sideband, exact=is_whole)
        # perf writes no total of 0, and nothing shows whether a pipe has reached its end.
        return Loss(self._announced, exact=is_whole and not (self._announced or description.is_pipe))
