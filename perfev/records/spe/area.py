"""The packets of one AUX area, and the ``Aux`` records that announce them."""

import bisect
import itertools
from typing import NamedTuple

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.record_enums import AuxFlag
from perfev.records.decoder import Decoder, struct_dtype
from perfev.records.places import events_of, offsets_of, pointer_to
from perfev.records.sideband import HEADER_SIZE
from perfev.records.spe.tasks import in_order
from perfev.records.trailers import trailers_of
from perfev.tables.arrays import Array

_RECORD = struct_dtype("pe_spe_record")
_SPAN = struct_dtype("pe_spe_span")
# The kernel sends an Aux record when the trace stops, as when its thread leaves the CPU, or the area is filling up.
STRETCH = np.dtype(
    [("start", "u8"), ("end", "u8"), ("flags", "u8"), ("time", "u8"), ("tid", "i4"), ("cpu", "i4"), ("event", "i4")],
    align=True,
)
_MOST_PADDING = 7
_LAST_POSITION = 2**64 - 1


class Piece(NamedTuple):
    """An AUXTRACE record."""

    offset: int
    """Where the record is in the decoder's bytes. Its packets follow, from ``start`` on."""
    start: int
    size: int
    position: int
    """How many bytes the hardware had written to the area before these."""
    area: int
    tid: int
    cpu: int
    time: int
    """The newest time of the records that were written before it."""


def stretches_of(decoder: Decoder, places: Array) -> Array:
    """Give a ``STRETCH`` for each of those Aux records."""
    start, size, flags = (decoder.peek(offsets_of(places) + HEADER_SIZE + 8 * word, "u8") for word in range(3))
    # In an area that is overwritten, the offset is no position in the stream. Such a stretch is left empty.
    is_placed = flags & np.uint64(AuxFlag.OVERWRITE) == 0
    start, size = start * is_placed, size * is_placed
    stretches = np.empty(len(places), STRETCH)
    stretches["start"], stretches["end"], stretches["flags"] = start, start + size, flags
    stretches["event"] = events_of(places)
    trailers = trailers_of(decoder, places)
    for name in "time", "tid", "cpu":
        stretches[name] = trailers[name]
    return stretches


class Area:
    """Decodes the pieces of one area in the order of writing."""

    def __init__(self) -> None:
        self.state = ffi.new("struct pe_spe_area *")
        self.stretches = np.empty(0, STRETCH)
        self.has_overlap = False
        self._end = 0

    def add_stretches(self, stretches: Array) -> None:
        """Those that end before the last piece did are dropped, except that the newest is always kept."""
        passed = np.searchsorted(self.stretches["end"], np.uint64(max(self._end - _MOST_PADDING, 0)))
        self.stretches = self.stretches[max(int(passed) - 1, 0) :]
        if len(stretches):
            self.stretches = in_order(np.concatenate([self.stretches, stretches], dtype=STRETCH), "end")

    def records(self, data: Array, pieces: list[Piece]) -> tuple[Array, list[int]]:
        """Give a ``pe_spe_record`` for each record that ends in those pieces, and how many each piece has."""
        # The hardware ran out of room within the last record of such a stretch, and starts a new one after it.
        stretches = self._stretches_up_to(max(piece.position + piece.size for piece in pieces))
        cuts = stretches["end"][stretches["flags"] & np.uint64(AuxFlag.PARTIAL) != 0].tolist()
        spans_by_piece = [self._spans(piece, cuts) for piece in pieces]
        spans = np.array(list(itertools.chain.from_iterable(spans_by_piece)), _SPAN)
        records = np.empty(int(spans["size"].sum()) // lib.PE_SPE_LEAST_RECORD + len(spans), _RECORD)
        count = lib.pe_spe_decode(
            ffi.from_buffer("unsigned char[]", data),
            len(data),
            pointer_to(spans, _SPAN),
            len(spans),
            self.state,
            pointer_to(records, _RECORD),
            len(records),
        )
        assert count >= 0
        counts = iter(spans["records"].tolist())
        return records[:count], [sum(itertools.islice(counts, len(each))) for each in spans_by_piece]

    def stretches_at(self, positions: Array) -> tuple[Array, Array]:
        """Give the stretch that has each position, and a mask of the positions that some stretch has."""
        stretches = self._stretches_up_to(int(positions.max(initial=0)))
        rows = np.searchsorted(stretches["end"], positions, side="right")
        found = np.append(stretches, np.zeros(1, STRETCH)).take(rows)
        return found, (found["start"] <= positions) & (positions < found["end"])

    def _stretches_up_to(self, position: int) -> Array:
        last = np.searchsorted(self.stretches["end"], np.uint64(min(position, _LAST_POSITION)), side="right")
        return self.stretches[: last + 1]

    def _spans(self, piece: Piece, cuts: list[int]) -> list[tuple[int, int, int, bool, int]]:
        start, end = piece.position, piece.position + piece.size
        cuts = cuts[bisect.bisect_left(cuts, start) : bisect.bisect_left(cuts, end)]
        follows_gap = start in cuts or not 0 <= self._end - start <= _MOST_PADDING
        self.has_overlap = self.has_overlap or self._end - start > _MOST_PADDING
        self._end = min(end, _LAST_POSITION)
        bounds = [start, *(cut for cut in cuts if cut > start), end]
        return [
            (piece.start + first - start, last - first, first, follows_gap or first > start, 0)
            for first, last in itertools.pairwise(bounds)
        ]
