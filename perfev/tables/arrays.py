"""The two kinds of column that are not plain NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Selection: TypeAlias = slice | Array | Sequence[int] | Sequence[bool]

_HUGE_PAGE = 2 << 20


def allocate(count: int, dtype: DTypeLike) -> Array:
    """Like ``numpy.empty``, but a large array lies wholly on huge pages.

    NumPy asks for them and does not align to them, and the small pages at both ends cost more to fault in than
    filling the whole array.
    """
    dtype = np.dtype(dtype)
    size = int(count) * dtype.itemsize
    if size < _HUGE_PAGE * 3 // 4:
        return np.empty(count, dtype)
    room = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    start = -room.ctypes.data % _HUGE_PAGE
    return room[start : start + size].view(dtype)


def spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """The offsets of those spans when laid end to end, and every position in them."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets, np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def at_any_byte(data: Array, dtype: np.dtype[Any]) -> Array:
    """A view of bytes in which item ``i`` is the number that starts at byte ``i``."""
    return np.ndarray((max(len(data) - dtype.itemsize + 1, 0),), dtype, data, strides=(1,))


def as_selection(rows: Selection) -> slice | Array:
    if isinstance(rows, slice):
        return rows
    array = np.asarray(rows)
    return array if array.size or array.dtype == bool else array.astype(np.intp)


class Ragged:
    """A list in each row: row ``i`` is ``values[offsets[i]:offsets[i + 1]]``."""

    __slots__ = ("offsets", "values")

    def __init__(self, offsets: Array, values: Array) -> None:
        self.offsets = offsets
        self.values = values

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def rows(self) -> Array:
        """The row that each of ``values`` is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def filter(self, keep: Array) -> "Ragged":
        """The same rows, with only those of ``values`` for which ``keep`` is true."""
        kept_before = np.concatenate([[0], np.cumsum(keep)]).astype(np.int64)
        return Ragged(kept_before[self.offsets], self.values[keep])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, rows: int | np.integer[Any]) -> Array: ...
    @overload
    def __getitem__(self, rows: Selection) -> "Ragged": ...
    def __getitem__(self, rows: int | np.integer[Any] | Selection) -> "Array | Ragged":
        if isinstance(rows, int | np.integer):
            row = range(len(self))[rows]
            return self.values[self.offsets[row] : self.offsets[row + 1]]
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return Ragged(offsets - offsets[0], self.values[offsets[0] : offsets[-1]])
        rows = as_selection(rows)
        offsets, positions = spans(self.offsets[:-1][rows], self.lengths[rows])
        return Ragged(offsets, self.values[positions])

    def __iter__(self) -> Iterator[Array]:
        bounds = self.offsets.tolist()
        return map(self.values.__getitem__, map(slice, bounds, bounds[1:]))

    def __repr__(self) -> str:
        kind = ", ".join(self.values.dtype.names) if self.values.dtype.names else self.values.dtype
        return f"<Ragged: {len(self):,} rows, {len(self.values):,} values of {kind}>"


class Labels:
    """Text in each row, stored once for each distinct value: row ``i`` is ``names[codes[i]]``.

    ``labels == "main"`` gives a mask, and ``numpy.asarray(labels)`` an array of str.
    """

    __slots__ = ("codes", "names")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, codes: Array, names: Iterable[str]) -> None:
        distinct: dict[str, int] = {}
        renumbered = np.array([distinct.setdefault(name, len(distinct)) for name in names], np.int32)
        self.codes = codes.astype(np.int32, copy=False) if len(distinct) == len(renumbered) else renumbered[codes]
        self.names = tuple(distinct)

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Labels":
        return cls(np.arange(len(texts)), texts)

    def isin(self, names: str | Iterable[str]) -> Array:
        wanted = {names} if isinstance(names, str) else set(names)
        return np.array([name in wanted for name in self.names], bool)[self.codes]

    def tolist(self) -> list[str]:
        return list(self)

    def __len__(self) -> int:
        return len(self.codes)

    @overload
    def __getitem__(self, rows: int | np.integer[Any]) -> str: ...
    @overload
    def __getitem__(self, rows: Selection) -> "Labels": ...
    def __getitem__(self, rows: int | np.integer[Any] | Selection) -> "str | Labels":
        if isinstance(rows, int | np.integer):
            return self.names[int(self.codes[rows])]
        part = object.__new__(Labels)
        part.codes, part.names = self.codes[as_selection(rows)], self.names
        return part

    def __iter__(self) -> Iterator[str]:
        return map(self.names.__getitem__, self.codes.tolist())

    def __eq__(self, other: object) -> Any:
        return self.isin([other]) if isinstance(other, str) else np.asarray(self) == np.asarray(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.names, dtype or object)[self.codes]

    def __repr__(self) -> str:
        first = ", ".join(repr(name[:40]) for name in self[:3])
        return f"<Labels: {len(self):,} rows: {first}{', ...' if len(self) > 3 else ''}>"


Column: TypeAlias = Array | Ragged | Labels
