"""Where the records in a run of bytes begin and end."""

from typing import NamedTuple

import numpy as np

from perfev._native import ffi, lib
from perfev.errors import FormatError
from perfev.records import parallel
from perfev.records.decoder import Decoder, words
from perfev.tables.arrays import Array


class Share(NamedTuple):
    """Whole records that one thread can scan. Each share but the first starts with a sample."""

    start: int
    end: int
    samples: int
    others: int


class Framing(NamedTuple):
    shares: tuple[Share, ...]
    tool_offsets: Array
    """Of the records that tools write."""
    damage: FormatError | None
    """What stopped the walk, unless that was the end of the bytes."""

    @property
    def end(self) -> int:
        """Of the last whole record."""
        return self.shares[-1].end


class _Walk(NamedTuple):
    share: Share
    stop: int
    tool_offsets: Array
    status: int


def frame(decoder: Decoder) -> Framing:
    """Only a record says where the next one starts. So threads guess, and a walk counts if the last ends there."""

    def from_a_guess(start: int, stop: int) -> _Walk:
        return _walk(decoder, start and lib.pe_guess_sample(decoder.native, start), stop)

    first, *guessed = parallel.in_shares(from_a_guess, len(decoder.data), parallel.LEAST_BYTES)
    walks = [first]
    for walk in guessed:
        if walks[-1].status != lib.PE_OK:
            break
        start = walks[-1].share.end
        walks.append(walk if walk.share.start == start else _walk(decoder, start, walk.stop))
    damage = None
    if walks[-1].status == lib.PE_BAD_SIZE:
        damage = FormatError("a record is too small to hold its own header", decoder.origin + walks[-1].share.end)
    tool_offsets = np.concatenate([walk.tool_offsets for walk in walks]).view(np.int64)
    return Framing(tuple(walk.share for walk in walks), tool_offsets, damage)


def _walk(decoder: Decoder, start: int, stop: int) -> _Walk:
    cursor, offsets = ffi.new("struct pe_cursor *", [start]), np.empty(1024, np.uint64)
    while (status := lib.pe_frame(decoder.native, cursor, stop, words(offsets), len(offsets))) == lib.PE_FULL:
        offsets = np.concatenate([offsets, np.empty_like(offsets)])
    return _Walk(Share(start, cursor.offset, cursor.samples, cursor.others), stop, offsets[: cursor.tools], status)
