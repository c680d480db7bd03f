"""Making Recordings from the records of a file: its own bookkeeping is taken out, and its losses are added up."""

from collections.abc import Collection

import numpy as np

from perfev.abi.enums import ReadFormat
from perfev.abi.record_enums import RecordType
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.description import DESCRIBING_RECORDS, UPDATE_NAME, Description
from perfev.records.decoder import Decoder
from perfev.records.event import Loss
from perfev.records.index import Index, index_of
from perfev.records.places import events_of, offsets_of
from perfev.records.recording import BY_BPF_FILTER, Recording
from perfev.records.sideband import HEADER_SIZE
from perfev.tables.arrays import Array, is_one_of

_BOOKKEEPING = (*DESCRIBING_RECORDS, RecordType.FINISHED_ROUND, RecordType.FINISHED_INIT)


class Assembler:
    """Makes the Recordings of one file in order, so that their losses add up to the file's.

    A file can tell of a loss in two ways. The kernel writes a LOST record when a ring has room again, but that
    misses the last losses and does not say what was lost. From Linux 6.0, perf also reads the exact total of each
    event when it stops, and writes these at the end as LOST_SAMPLES records that have no time.
    """

    def __init__(self, description: Description, only: Collection[str] | None) -> None:
        self._description = description
        self._only = only
        self._announced = 0  # the sum of the LOST records so far
        self._totals: Loss | None = None  # the sum of perf's totals, once one has come
        self._reported = Loss()  # the sum of the losses of the Recordings that were made

    def recording(self, chunk: Chunk, *, is_last: bool) -> Recording:
        description = self._description
        decoder = Decoder(chunk.data, description.events, description.byteorder, chunk.file_offset)
        index = index_of(decoder, chunk.framing)[0]
        places = index.other_places
        types = decoder.types(places)

        keep = ~is_one_of(types, _BOOKKEEPING)
        updates = np.flatnonzero(types == RecordType.EVENT_UPDATE)
        is_name = decoder.peek(offsets_of(places[updates]) + HEADER_SIZE, "u8") == UPDATE_NAME
        keep[updates[is_name]] = False
        keep[self._take_totals(decoder, index, np.flatnonzero(types == RecordType.LOST_SAMPLES))] = False
        self._announced += decoder.announced_lost(places)

        index = Index(index.sample_places, places[keep], index.other_ranks[keep])
        parts = description.own_data.parts if description.own_data else None
        recording = Recording(decoder, index, description.metadata, self._loss(is_last), only=self._only, parts=parts)
        recording._from_packets = chunk.from_packets
        return recording

    def _take_totals(self, decoder: Decoder, index: Index, rows: Array) -> list[int]:
        """Add up perf's totals among the LOST_SAMPLES records in those rows of the index, and give their rows."""
        if len(rows) == 0:
            return []
        from perfev.records.kinds import LostSamples

        # There is at most one total for each descriptor, and they sort to one end or the other.
        most = sum(len(event.ids) + 1 for event in decoder.events)
        if len(rows) > 2 * most:
            rows = np.concatenate([rows[:most], rows[-most:]])
        places = index.other_places[rows]

        taken = []
        for row, number, record in zip(rows.tolist(), events_of(places).tolist(), decoder.parse(places), strict=True):
            if not isinstance(record, LostSamples) or record.misc & BY_BPF_FILTER or number >= len(decoder.events):
                continue
            if record.time is None:
                # Only its place can tell. It is after all the samples, or in a folder before them all.
                is_total = index.other_ranks[row] in (0, len(index.sample_places))
            else:
                is_total = record.time == 0
            event = decoder.events[number]
            if is_total and ReadFormat.LOST in event.attr.read_format:
                totals = self._totals or Loss()
                if event.is_dummy:
                    self._totals = Loss(totals.samples, totals.sideband + record.lost)
                else:
                    self._totals = Loss(totals.samples + record.lost, totals.sideband)
                taken.append(row)
        return taken

    def _loss(self, is_last: bool) -> Loss:
        """Give the loss of the next Recording. The last one makes up the difference to the file's total."""
        description = self._description
        if description.own_data:
            return description.own_data.loss if is_last else Loss()
        # What a dummy event loses is sideband. LOST records count that too, so only the totals can tell them apart.
        if not is_last and any(e.is_dummy and ReadFormat.LOST in e.attr.read_format for e in description.events):
            return Loss()
        total = self._final_loss() if is_last else Loss(self._announced)
        new = total - self._reported
        self._reported = total
        return new

    def _final_loss(self) -> Loss:
        description = self._description
        # With --switch-output, only the last file has totals, and they are those of all the files together.
        is_one_of_several = any(word.startswith("--switch-output") for word in description.metadata.command_line)
        if is_one_of_several or not all(ReadFormat.LOST in event.attr.read_format for event in description.events):
            return Loss(self._announced)
        is_whole = not (description.truncated or description.lacks_last_block)
        if self._totals and self._totals.samples + self._totals.sideband >= self._announced:
            return Loss(self._totals.samples, self._totals.sideband, exact=is_whole)
        # perf leaves out a total of 0. So a whole file with no sign of loss has lost nothing, but a pipe may just
        # have ended before its totals.
        return Loss(self._announced, exact=is_whole and self._announced == 0 and not description.is_pipe)
