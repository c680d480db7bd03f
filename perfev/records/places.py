"""Arrays of places.

A place is a number that names one record: where it starts in a decoder's bytes, and which event it belongs to.
``places.h`` gives the two encodings. The dtype of an array says which it has: uint64 is wide and uint32 is narrow.
Only the places of samples are ever narrow.
"""

from typing import Any

import numpy as np

from perfev._native import ffi, lib
from perfev.tables.arrays import Array, allocate

WIDE = np.dtype(np.uint64)
NARROW = np.dtype(np.uint32)


def offsets_of(places: Array) -> Array:
    """Give the offset of each record, as int64."""
    if places.dtype == NARROW:
        return (places & ~np.uint32(lib.PE_NARROW_EVENTS - 1)).astype(np.int64)
    return (places >> np.uint64(lib.PE_OFFSET_SHIFT)).view(np.int64)


def events_of(places: Array) -> Array:
    """Give the number of each record's event, as int32. It is ``PE_NO_EVENT`` for a record that has none."""
    if places.dtype == NARROW:
        return (places & np.uint32(lib.PE_NARROW_EVENTS - 1)).view(np.int32)
    return (places & np.uint64(lib.PE_NO_EVENT)).astype(np.int32)


def wide_places(offsets: Array, events: Array) -> Array:
    places: Array = offsets.astype(WIDE) << np.uint64(lib.PE_OFFSET_SHIFT)
    return places | events.astype(WIDE)


def widened(places: Array) -> Array:
    if places.dtype == WIDE:
        return places
    events = places & np.uint32(lib.PE_NARROW_EVENTS - 1)
    wide = allocate(len(places), WIDE)
    np.subtract(places, events, out=wide)
    wide <<= np.uint64(lib.PE_OFFSET_SHIFT)
    wide |= events
    return wide


def pointer_to(array: Array, dtype: np.dtype[Any]) -> Any:
    """Give C the address of an array, after checking that it is what C takes it for. The caller keeps it alive."""
    if array.dtype != dtype or array.ndim != 1 or not (array.flags.c_contiguous and array.flags.aligned):
        raise TypeError(f"C needs a flat and contiguous array of {dtype}, not {array.dtype} with shape {array.shape}")
    return ffi.cast("void *", ffi.from_buffer(array))


def native_places(places: Array) -> Any:
    """Describe an array as a ``struct pe_places``. The caller keeps the array alive."""
    is_narrow = places.dtype == NARROW
    items = pointer_to(places, NARROW if is_narrow else WIDE)
    return ffi.new("struct pe_places *", [items, len(places), is_narrow])
