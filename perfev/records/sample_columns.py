"""The columns of some samples, each decoded when it is first used."""

from collections.abc import Collection
from typing import Any

import numpy as np

from perfev.records.decoder import Decoder
from perfev.tables.arrays import Array, Column
from perfev.tables.lazy import LazyColumns

# These are dumps of memory. Each can be nearly as large as the whole recording.
_DUMPS = ("stack_user", "aux")
_MAX_BYTES_KEPT_PER_BYTE_USED = 8


class SampleColumns(LazyColumns):
    """Decodes the samples at some places. A selection of them shares the decoder, and so copies no bytes.

    :param all_samples: how many samples there are in the decoder's bytes.
    """

    def __init__(self, decoder: Decoder, places: Array, all_samples: int) -> None:
        super().__init__()
        self._decoder = decoder
        self._places = places
        self._all_samples = all_samples

    def to_select_from(self, name: str) -> Column | LazyColumns:
        if name in _DUMPS:
            return self
        return super().to_select_from(name)

    def _make(self, names: Collection[str]) -> dict[str, Column]:
        return self._decoder.columns(self._places, names)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: slice | Array) -> "SampleColumns":
        places = np.ascontiguousarray(self._places[rows])
        if len(places) * _MAX_BYTES_KEPT_PER_BYTE_USED > self._all_samples:
            return SampleColumns(self._decoder, places, self._all_samples)
        # A program that keeps a few samples of each batch must not keep every batch's bytes in memory with them.
        return SampleColumns(*self._decoder.excerpt(places), len(places))

    def __reduce__(self) -> tuple[Any, ...]:
        decoder, places = self._decoder, self._places
        if len(places) < self._all_samples:
            decoder, places = decoder.excerpt(places)
        # The columns that are decoded go along, since their user may have changed them.
        return SampleColumns, (decoder, places, min(len(places), self._all_samples)), {"_made": dict(self._made)}
