"""The packets of Arm SPE in a file: they become samples when it is read, and those are not written a second time."""

import itertools
from collections import deque
from collections.abc import Iterator

from perfev.abi.record_enums import RecordType
from perfev.perfdata.chunks import Chunk
from perfev.perfdata.description import Description
from perfev.records.decoder import Decoder
from perfev.records.places import events_of
from perfev.records.recording import Recording
from perfev.records.spe.events import FromPackets
from perfev.records.store import ByteStore
from perfev.tables.arrays import Array, is_one_of

_LOOK_AHEAD = 8 << 20  # in bytes, for the sideband that explains a piece and was written after it
_USUAL_AREA_SIZE = 4 << 20
_MOST_LATENESS = 1 << 30


def whole_with_samples(chunk: Chunk, description: Description) -> Chunk:
    """Add to all the records of a file the samples of its packets, if it has any."""
    if not description.has_spe:
        return chunk
    from perfev.records.spe.reader import PacketReader

    decoder = _decoder(chunk, description)
    decoder, from_packets = PacketReader().decode(decoder, description.metadata, description.spe_types, chunk.framing)
    return Chunk(decoder.data, chunk.file_offset, from_packets=from_packets) if from_packets else chunk


def with_samples(chunks: Iterator[Chunk], description: Description, chunk_size: int) -> Iterator[Chunk]:
    """Pass on the chunks of a file, with the samples of its packets once it turns out to have some."""
    for chunk in chunks:
        if description.has_spe:
            yield from _decoded(_of_full_size(itertools.chain([chunk], chunks), chunk_size), description)
        else:
            yield chunk


def lateness(description: Description) -> int:
    """Give how many bytes of a file may be newer than a packet that is still to come: a full area for each CPU."""
    return min((description.metadata.cpus_online or 1) * _USUAL_AREA_SIZE, _MOST_LATENESS)


def note_is_whole(batch: Recording) -> None:
    """The only batch of a file has all the samples of its packets."""
    if made := batch._from_packets:
        count = int(is_one_of(events_of(batch._index.sample_places), made.events).sum())
        batch._from_packets = FromPackets(made.events, count)


def places_to_save(recording: Recording) -> Array:
    """Give the records to write in time order, with either the packets or their samples, as perf would show both.

    The packets say more, so they are written unless the samples are no longer exactly theirs.
    """
    index, from_packets = recording._index, recording._from_packets
    places = index.merged()
    if from_packets is None:
        return places
    types = recording._decoder.types(places)
    is_made = (types == RecordType.SAMPLE) & is_one_of(events_of(places), from_packets.events)
    is_left_out = is_made
    if recording._rewritten or is_made.sum() != from_packets.samples:
        is_left_out = is_one_of(types, [RecordType.AUXTRACE, RecordType.AUXTRACE_INFO])
    kept: Array = places[~is_left_out]
    return kept


def _decoded(chunks: Iterator[Chunk], description: Description) -> Iterator[Chunk]:
    from perfev.records.spe.reader import Noticed, PacketReader

    reader = PacketReader()
    waiting: deque[Noticed] = deque()
    waiting_size = 0
    for chunk in itertools.chain(chunks, [None]):
        if chunk is not None:
            waiting.append(reader.notice(_decoder(chunk, description), description.metadata, description.spe_types))
            waiting_size += len(chunk.data)
        while waiting and (chunk is None or waiting_size - len(waiting[0].decoder.data) >= _LOOK_AHEAD):
            oldest = waiting.popleft()
            waiting_size -= len(oldest.decoder.data)
            data = reader.with_samples(oldest)
            reader.warn_of_doubts(is_last=not waiting)
            from_packets = FromPackets(oldest.events, None) if oldest.events else None
            yield Chunk(data, oldest.decoder.file_offset, from_packets=from_packets)


def _of_full_size(chunks: Iterator[Chunk], chunk_size: int) -> Iterator[Chunk]:
    """Join the small chunks of a pipe, since the window within which records are sorted is a number of chunks."""
    store, file_offset = ByteStore(), 0
    for chunk in chunks:
        if store.size == 0:
            file_offset = chunk.file_offset
        store.append(chunk.data)
        if store.size >= chunk_size // 2:
            yield Chunk(store.take(), file_offset)
    if store.size:
        yield Chunk(store.take(), file_offset)


def _decoder(chunk: Chunk, description: Description) -> Decoder:
    return Decoder(chunk.data, description.events, description.byteorder, chunk.file_offset)
