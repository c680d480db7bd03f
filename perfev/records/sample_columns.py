"""The columns of some samples, each decoded when it is first used."""

from collections.abc import Collection
from typing import Any

import numpy as np

from perfev.records.decoder import Decoder
from perfev.tables.arrays import Array, Column
from perfev.tables.lazy import LazyColumns

# These are dumps of memory. Each can be nearly as large as the whole recording.
DUMPS = ("stack_user", "aux")
_MAX_BYTES_KEPT_PER_BYTE_USED = 8
_SCALARS_DECODED_SINGLY = 2


class SampleColumns(LazyColumns):
    """Decodes the samples at some places. A selection of them shares the decoder, and so copies no bytes.

    :param all_samples: how many samples there are in the decoder's bytes.
    :param scalars: the columns that the table has for the samples' fields of one number.
    """

    def __init__(self, decoder: Decoder, places: Array, all_samples: int, scalars: frozenset[str]) -> None:
        super().__init__()
        self._decoder = decoder
        self._places = places
        self._all_samples = all_samples
        self._scalars = scalars

    def column(self, name: str) -> Column:
        if name not in self._made and name in self._scalars:
            # Each pass reads all the bytes, which takes several times as long as filling one more column on the way.
            # So a program that has turned out to use more than a few scalars gets all the rest in one pass.
            decoded = [each for each in self._scalars if each in self._made]
            if len(decoded) >= _SCALARS_DECODED_SINGLY:
                self.prepare(self._scalars)
        return super().column(name)

    def to_select_from(self, name: str) -> Column | LazyColumns:
        if name in DUMPS:
            return self
        return super().to_select_from(name)

    def _make(self, names: Collection[str]) -> dict[str, Column]:
        return self._decoder.columns(self._places, names)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: slice | Array) -> "SampleColumns":
        places = np.ascontiguousarray(self._places[rows])
        # A slice is a view, and as in NumPy it keeps alive what it is a view of.
        if isinstance(rows, slice) or len(places) * _MAX_BYTES_KEPT_PER_BYTE_USED > self._all_samples:
            return SampleColumns(self._decoder, places, self._all_samples, self._scalars)
        # A program that keeps a few samples of each batch must not keep every batch's bytes in memory with them.
        return SampleColumns(*self._decoder.excerpt(places), len(places), self._scalars)

    def __reduce__(self) -> tuple[Any, ...]:
        decoder, places = self._decoder, self._places
        if len(places) < self._all_samples:
            decoder, places = decoder.excerpt(places)
        # The columns that are decoded go along, since their user may have changed them.
        arguments = decoder, places, min(len(places), self._all_samples), self._scalars
        return SampleColumns, arguments, {"_made": dict(self._made)}
