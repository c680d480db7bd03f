"""What perf expects the end of a file to say about its records: the mapped files' build ids, and where AUX data is."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from perfev.abi.attr import ByteOrder
from perfev.abi.record_enums import RecordType
from perfev.records.decoder import Decoder
from perfev.records.event import RecordedEvent
from perfev.records.framing import frame
from perfev.records.index import other_places_of
from perfev.records.metadata import BuildId
from perfev.records.places import offsets_of
from perfev.records.sideband import MISC_AT, MISC_BIT_14, SIZE_AT
from perfev.tables.arrays import Array

_BLOCK_SIZE = 4 << 20
# These describe an MMAP2 record.
_MISC_HAS_BUILD_ID = MISC_BIT_14
_BUILD_ID_AT = 44
_FILENAME_AT = 72


def mapped_build_ids(decoder: Decoder, places: Array) -> list[BuildId]:
    """Give the build ids in the MMAP2 records among those, each id once."""
    offsets = offsets_of(places)
    is_whole_mmap2 = (decoder.types(places) == RecordType.MMAP2) & (
        decoder.peek(offsets + SIZE_AT, "u2") > _FILENAME_AT
    )
    has_id = is_whole_mmap2 & (decoder.peek(offsets + MISC_AT, "u2") & _MISC_HAS_BUILD_ID != 0)
    if not has_id.any():
        return []
    from perfev.records.kinds import Mmap2

    # Each process maps the same libraries again, so only one record is parsed for each id. Its first word tells it.
    first_words = decoder.peek(offsets[has_id] + _BUILD_ID_AT, "u8")
    one_place_each = dict(zip(first_words.tolist(), places[has_id].tolist(), strict=True))
    return [
        BuildId(record.filename, record.build_id, -1, record.cpumode)
        for record in decoder.parse(np.array(list(one_place_each.values()), places.dtype))
        if isinstance(record, Mmap2) and record.build_id
    ]


def read_back(
    fd: int,
    start: int,
    size: int,
    events: Sequence[RecordedEvent],
    byteorder: ByteOrder,
    notice: Callable[[Decoder, Array], None] | None = None,
) -> tuple[list[int], list[BuildId]]:
    """Go through the ``size`` bytes of records at ``start`` in a file, a block at a time.

    Give the offset from ``start`` of each AUXTRACE record, and the build ids of the mapped files. ``notice``
    is called with the places of each block's records that are not samples.
    """
    aux_offsets: list[int] = []
    build_ids: dict[BuildId, None] = {}
    empty = Decoder(np.empty(0, np.uint8), tuple(events), byteorder)
    done = 0
    block_size = _BLOCK_SIZE
    while done < size:
        block = np.frombuffer(os.pread(fd, min(block_size, size - done), start + done), np.uint8)
        framing = frame(empty.over(block))
        if framing.end == 0:
            if framing.damage or len(block) < block_size:
                break
            block_size *= 2  # one record is larger than the block
            continue
        if framing.others:
            decoder = empty.over(block[: framing.end])
            places = other_places_of(decoder, framing)
            aux_offsets += (offsets_of(places[decoder.types(places) == RecordType.AUXTRACE]) + done).tolist()
            if notice:
                notice(decoder, places)
            build_ids |= dict.fromkeys(mapped_build_ids(decoder, places))
        done += framing.end
    return aux_offsets, list(build_ids)
