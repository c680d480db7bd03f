"""Tables that are cut from the ``raw`` field of some of the samples, and have a row for every sample."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from perfev.records.columns import Columns
from perfev.records.samples import Samples
from perfev.records.sideband import PREFIX
from perfev.tables.arrays import Array, Column, Labels, at_any_byte, is_one_of

_UNKNOWN = "unknown"


def bit(words: Array, number: int) -> Array:
    is_set: Array = words & np.uint64(1 << number) != 0
    return is_set


def bits(words: Array, first: int, count: int) -> Array:
    """Give a field of each word, in the smallest type that holds it."""
    mask = (1 << count) - 1
    field: Array = (words >> np.uint64(first)).astype(np.min_scalar_type(mask)) & mask
    return field


class RawTable:
    """Collects the columns of such a table.

    :param events: the numbers of the events whose payloads it is about.
    :param least_size: a payload with fewer bytes is not of the expected kind, so its row is null like the others.
    """

    def __init__(self, samples: Samples, events: Collection[int], least_size: int) -> None:
        self._raw = samples.ragged("raw")
        self._sizes = self._raw.lengths
        self._prefix = PREFIX[samples.metadata.byteorder]
        self._rows = is_one_of(samples["event"], events) & (self._sizes >= least_size)
        self._columns: dict[str, Column] = {}
        self._valid: dict[str, Array] = {}

    def has(self, size: int) -> Array:
        """Give a mask of the rows whose payload has that many bytes."""
        rows: Array = self._rows & (self._sizes >= size)
        return rows

    def number_at(self, offset: int, code: str = "u8") -> Array:
        """Read a number with that NumPy type from each payload. It is 0 in a row that has none there."""
        numbers = np.zeros(len(self._rows), code)
        rows = self.has(offset + numbers.itemsize)
        payloads = at_any_byte(self._raw.values, np.dtype(self._prefix + code))
        numbers[rows] = payloads[self._raw.offsets[:-1][rows] + offset]
        return numbers

    def add(self, name: str, values: Array, is_known: Any = True) -> None:
        self._valid[name] = valid = self._rows & is_known
        self._columns[name] = values * valid

    def add_labels(self, name: str, codes: Array, labels: Mapping[int, str], is_known: Any = True) -> None:
        """Add a column of text. It is null for a code, which is below 256, that has no label."""
        names: Sequence[str] = [_UNKNOWN, *labels.values()]
        positions = np.zeros(256, np.uint8)
        positions[list(labels)] = range(1, len(names))
        chosen = positions[codes] * (self._rows & is_known)
        self._valid[name] = chosen > 0
        self._columns[name] = Labels(chosen, names)

    def finish(self, formats: Mapping[str, str] | None = None) -> Columns:
        return Columns(self._columns, valid=self._valid, formats=formats)
