"""The fields at the end of sideband records, as columns."""

import numpy as np

from perfev.records.decoder import Decoder
from perfev.records.places import events_of, offsets_of
from perfev.records.sideband import HEADER_SIZE, SIZE_AT, trailer_layout
from perfev.tables.arrays import Array

TRAILER = np.dtype([("pid", "i4"), ("tid", "i4"), ("cpu", "i4"), ("time", "u8")])
_ABSENT = -1, -1, -1, 0
_HALF_WORDS = "pid", "tid"


def trailers_of(decoder: Decoder, places: Array) -> Array:
    """Give a ``TRAILER`` for each of those records. A field that a record lacks is -1, or for the time 0."""
    trailers = np.full(len(places), np.array(_ABSENT, TRAILER))
    starts, numbers = offsets_of(places), events_of(places)
    sizes = decoder.peek(starts + SIZE_AT, "u2")
    for number in np.flatnonzero(np.bincount(numbers)[: len(decoder.events)]).tolist():
        layout, names = trailer_layout(decoder.events[number].attr, decoder.byteorder)
        rows = np.flatnonzero((numbers == number) & (sizes >= HEADER_SIZE + layout.size))
        offsets = starts[rows] + sizes[rows] - layout.size
        for name in names:
            if name in (TRAILER.names or ()):
                trailers[name][rows] = decoder.peek(offsets, TRAILER[name].str[1:])
            offsets += 4 if name in _HALF_WORDS else 8
    return trailers
