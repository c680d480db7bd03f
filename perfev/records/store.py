"""Collecting pieces of records into the one array of bytes that a decoder owns."""

import contextlib
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfev.tables.arrays import Array, allocate

_MAPPED_FROM = 4 << 20
_GROWTH_STEP = 2 << 20


def joined(pieces: Sequence[Any]) -> Array:
    """Give some buffers end to end as one array of bytes. If there is only one, it is not copied."""
    arrays = [np.frombuffer(piece, np.uint8) for piece in pieces if len(piece)]
    if len(arrays) == 1:
        return arrays[0]
    whole = allocate(sum(map(len, arrays)), np.uint8)
    if arrays:
        np.concatenate(arrays, out=whole)
    return whole


class ByteStore:
    """Joins buffers as they arrive, when their total size is not known.

    Joining them at the end would need twice their memory. So once there is much, each is copied to a mapping as it
    comes, and can then be freed. The kernel makes a mapping larger without copying it.
    """

    def __init__(self) -> None:
        self.size = 0
        self._pieces: list[Any] = []
        self._mapping: mmap.mmap | None = None

    def append(self, piece: Any) -> None:
        if len(piece) == 0:
            return
        end = self.size + len(piece)
        if self._mapping is None and (end < _MAPPED_FROM or not self._pieces):
            self._pieces.append(piece)
        else:
            self._mapping_of_at_least(end)[self.size : end] = piece
        self.size = end

    def take(self) -> Array:
        """Give all the bytes, and start again with none."""
        data = joined(self._pieces) if self._mapping is None else np.frombuffer(self._mapping, np.uint8, self.size)
        self.size, self._pieces, self._mapping = 0, [], None
        return data

    def _mapping_of_at_least(self, size: int) -> mmap.mmap:
        capacity = (size * 3 // 2 // _GROWTH_STEP + 1) * _GROWTH_STEP
        if self._mapping is None:
            self._mapping = mmap.mmap(-1, capacity, mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):  # a kernel can be built without huge pages
                self._mapping.madvise(mmap.MADV_HUGEPAGE)
            for piece in self._pieces:
                self._mapping.write(piece)
            self._pieces = []
        elif len(self._mapping) < size:
            self._mapping.resize(capacity)
        return self._mapping
