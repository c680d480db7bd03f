"""The two kinds of column that are not plain NumPy arrays, and some helpers for those that are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Selection: TypeAlias = slice | Array | Sequence[int] | Sequence[bool]

_HUGE_PAGE = 2 << 20
_LONG_ROW = 64  # items


def allocate(count: int, dtype: DTypeLike) -> Array:
    """Make an uninitialized array, like ``numpy.empty``, that lies wholly on huge pages if it is large.

    NumPy asks the kernel for huge pages but does not align to them. The small pages at both ends would then take
    longer to fault in than the whole array takes to fill. The result is a view, so it cannot be resized.
    """
    dtype = np.dtype(dtype)
    size = int(count) * dtype.itemsize
    if size < _HUGE_PAGE * 3 // 4:
        return np.empty(count, dtype).view()
    room = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
    start = -room.__array_interface__["data"][0] % _HUGE_PAGE
    return room[start : start + size].view(dtype)


def running_total(lengths: Array) -> Array:
    """Give the offset of each span when spans of those lengths lie end to end, and last the end of them all."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Give the offsets of those spans when they lie end to end, and every position that they cover."""
    offsets = running_total(lengths)
    positions = np.repeat(starts - offsets[:-1], lengths)
    positions += np.arange(offsets[-1])
    return offsets, positions


def at_any_byte(data: Array, dtype: np.dtype[Any]) -> Array:
    """View bytes as overlapping numbers, so that item ``i`` is the number that starts at byte ``i``."""
    return np.ndarray((max(len(data) - dtype.itemsize + 1, 0),), dtype, data, strides=(1,))


def is_one_of(numbers: Array, wanted: Iterable[int]) -> Array:
    """Do as ``numpy.isin`` does, for a few wanted numbers. That function can import ``numpy.ma``, which is slow."""
    mask = np.zeros(len(numbers), bool)
    for number in wanted:
        mask |= numbers == int(number)
    return mask


def as_selection(rows: Selection) -> slice | Array:
    """Turn a list of rows into an array that NumPy can index with."""
    if isinstance(rows, slice):
        return rows
    array = np.asarray(rows)
    if array.size == 0 and array.dtype != bool:
        return array.astype(np.intp)  # NumPy makes an empty list an array of floats
    return array


class Ragged:
    """A column with a list in each row: row ``i`` is ``values[offsets[i]:offsets[i + 1]]``.

    Indexing by a number gives that row as an array. A mask, indices or a slice give another ``Ragged``.

    :param offsets: where each row starts in ``values``, and last where the final row ends.
    :param values: the items of all the rows, end to end.

    >>> Ragged(np.array([0, 2, 2, 3]), np.array([7, 8, 9]))[0]
    array([7, 8])
    """

    __slots__ = ("offsets", "values")

    def __init__(self, offsets: Array, values: Array) -> None:
        self.offsets = offsets
        self.values = values

    @property
    def lengths(self) -> Array:
        """The number of items in each row."""
        return np.diff(self.offsets)

    @property
    def rows(self) -> Array:
        """The row that each of ``values`` is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def filter(self, keep: Array) -> "Ragged":
        """Give the same rows with only some of their items.

        :param keep: a mask with an entry for each of ``values``.

        >>> user_frames = chains.filter(chains.values < 2**63)
        """
        return Ragged(running_total(keep)[self.offsets], self.values[keep])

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
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        lengths = stops - starts
        if lengths.sum() > _LONG_ROW * len(lengths):
            # An index for each item can be many times larger than the items, so long rows are copied one by one.
            pieces = [self.values[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
            return Ragged(running_total(lengths), np.concatenate(pieces, dtype=self.values.dtype))
        offsets, positions = spans(starts, lengths)
        return Ragged(offsets, self.values[positions])

    def __iter__(self) -> Iterator[Array]:
        bounds = self.offsets.tolist()
        return map(self.values.__getitem__, map(slice, bounds, bounds[1:]))

    def __repr__(self) -> str:
        dtype = self.values.dtype
        kind = ", ".join(dtype.names) if dtype.names else dtype
        return f"<Ragged: {len(self):,} rows, {len(self.values):,} values of {kind}>"


class Labels:
    """A column of text that stores each distinct value once: row ``i`` is ``names[codes[i]]``.

    Comparing it with a string gives a mask, and ``numpy.asarray(labels)`` gives an array of strings.

    :param codes: for each row, the position of its text in ``names``.
    :param names: the texts. Any that are equal are merged.

    >>> Labels(np.array([0, 1, 0]), ["main", "work"]) == "main"
    array([ True, False,  True])
    """

    __slots__ = ("codes", "names")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, codes: Array, names: Iterable[str]) -> None:
        names = tuple(names)
        self.names = tuple(dict.fromkeys(names))
        if len(self.names) == len(names):
            self.codes = codes.astype(np.int32, copy=False)
        else:
            new_codes = dict(zip(self.names, range(len(self.names)), strict=True))
            self.codes = np.fromiter(map(new_codes.__getitem__, names), np.int32, len(names))[codes]

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Labels":
        """Make a column from the text of each row.

        :param texts: one string for each row.

        >>> Labels.of(["a", "b", "a"]).names
        ('a', 'b')
        """
        return cls(np.arange(len(texts)), texts)

    def isin(self, names: str | Iterable[str]) -> Array:
        """Give a mask of the rows whose text is one of those.

        :param names: one string, or several.

        >>> Labels.of(["a", "b", "c"]).isin(["a", "c"])
        array([ True, False,  True])
        """
        wanted = {names} if isinstance(names, str) else set(names)
        return np.array([name in wanted for name in self.names], bool)[self.codes]

    def tolist(self) -> list[str]:
        """Give the text of each row.

        >>> Labels.of(["a", "b", "a"]).tolist()
        ['a', 'b', 'a']
        """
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
        return self._with_codes(self.codes[as_selection(rows)])

    def _with_codes(self, codes: Array) -> "Labels":
        # The names are known to be distinct, so the constructor's pass over them is not needed.
        part = object.__new__(Labels)
        part.codes = codes
        part.names = self.names
        return part

    def __iter__(self) -> Iterator[str]:
        return map(self.names.__getitem__, self.codes.tolist())

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return self.isin(other)
        return np.asarray(self) == np.asarray(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.names, dtype or object)[self.codes]

    def __repr__(self) -> str:
        shown = [repr(name[:40]) for name in self[:3]]
        if len(self) > 3:
            shown.append("...")
        return f"<Labels: {len(self):,} rows: {', '.join(shown)}>"


Column: TypeAlias = Array | Ragged | Labels
