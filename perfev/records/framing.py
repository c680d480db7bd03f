"""Finding where the records in some bytes begin and end."""

from typing import NamedTuple

import numpy as np

from perfev._native import ffi, lib
from perfev.errors import FormatError
from perfev.records import parallel
from perfev.records.decoder import Decoder
from perfev.records.places import WIDE, pointer_to
from perfev.tables.arrays import Array


class Share(NamedTuple):
    """A stretch of whole records for one thread to work on. Each share but the first starts with a sample."""

    start: int
    end: int
    samples: int
    others: int


class Framing(NamedTuple):
    """The result of a walk through all the records."""

    shares: tuple[Share, ...]
    tool_offsets: Array
    """The offsets of the records that a tool wrote, and not the kernel."""
    damage: FormatError | None
    """Why the walk stopped. It is None if the bytes ran out, even within a record."""
    ends_at_text: bool
    """Whether the damage is text, where the next record should be."""

    @property
    def end(self) -> int:
        """The offset after the last whole record."""
        return self.shares[-1].end

    @property
    def others(self) -> int:
        """The number of records that are not samples."""
        return sum(share.others for share in self.shares)


class _Walk(NamedTuple):
    share: Share
    stop: int
    tool_offsets: Array
    status: int


def frame(decoder: Decoder) -> Framing:
    """Walk through all the records, on several threads if there are many.

    Only a record's header says where the next one starts, so each thread but the first has to guess where to begin.
    A guess is right if the walk before it ends exactly there. If it does not, that stretch is walked again.
    """

    def walk_from_a_guess(start: int, stop: int) -> _Walk:
        if start > 0:
            start = lib.pe_guess_sample(decoder.native, start)
        return _walk(decoder, start, stop)

    first, *guessed = parallel.in_shares(walk_from_a_guess, len(decoder.data), parallel.LEAST_BYTES)
    walks = [first]
    for walk in guessed:
        if walks[-1].status != lib.PE_OK:
            break
        true_start = walks[-1].share.end
        walks.append(walk if walk.share.start == true_start else _walk(decoder, true_start, walk.stop))

    status = walks[-1].status
    end_in_file = decoder.file_offset + walks[-1].share.end
    damage = None
    if status == lib.PE_BAD_SIZE:
        damage = FormatError("a record is too small to hold its own header", end_in_file)
    elif status == lib.PE_TEXT:
        damage = FormatError("a record has a type that neither the kernel nor any tool writes", end_in_file)
    tool_offsets = np.concatenate([walk.tool_offsets for walk in walks]).view(np.int64)
    return Framing(tuple(walk.share for walk in walks), tool_offsets, damage, status == lib.PE_TEXT)


def _walk(decoder: Decoder, start: int, stop: int) -> _Walk:
    cursor = ffi.new("struct pe_cursor *", [start])
    offsets = np.empty(1024, WIDE)
    while True:
        status = lib.pe_frame(decoder.native, cursor, stop, pointer_to(offsets, WIDE), len(offsets))
        if status != lib.PE_FULL:
            break
        offsets = np.concatenate([offsets, np.empty_like(offsets)])
    share = Share(start, cursor.offset, cursor.samples, cursor.others)
    return _Walk(share, stop, offsets[: cursor.tools], status)
