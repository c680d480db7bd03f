"""The buffers that the user has named: which bytes are theirs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from perfev.analysis.memory.pages import span_of
from perfev.errors import EventError
from perfev.tables.arrays import Array


class Buffer(NamedTuple):
    """The items of a buffer lie from ``start`` up to ``end``, with gaps between them if it has ``axes``."""

    name: str
    start: int
    end: int
    size: int
    """The bytes in its items."""
    allocation: range | None
    """The whole array that it is a view of. None for bare addresses, which stand for any process at any time."""
    axes: tuple[tuple[int, int], ...] = ()
    """The stride and the length of each axis, the widest first."""
    item_size: int = 0

    def holds(self, offsets: Array) -> Array:
        """Whether each distance from ``start``, which is below ``end``, is that of a byte of an item."""
        for stride, length in self.axes:
            offsets = offsets - np.minimum(offsets // np.uint64(stride), np.uint64(length - 1)) * np.uint64(stride)
        return offsets < self.item_size if self.axes else np.ones(len(offsets), bool)


def buffers_of(objects: Mapping[str, Any] | None) -> list[Buffer]:
    """The largest comes first, so that a view can take its samples from the array that it is part of."""
    if objects is None:
        return []
    if not isinstance(objects, Mapping):
        raise TypeError(f'objects= gives each buffer a name, as in {{"name": array}}; not {type(objects).__name__}')
    buffers: dict[tuple[object, ...], Buffer] = {}
    for name, value in objects.items():
        try:
            buffer = _buffer(str(name), value)
        except (TypeError, EventError) as error:
            raise type(error)(f"objects[{name!r}]: {error}") from None
        same = buffers.setdefault((buffer.start, buffer.end, buffer.axes, buffer.item_size), buffer)
        if same is not buffer and buffer.size:
            raise EventError(f"the objects {same.name!r} and {buffer.name!r} are the same bytes; leave one out")
    return sorted((buffer for buffer in buffers.values() if buffer.size), key=lambda buffer: -buffer.size)


def _buffer(name: str, value: Any) -> Buffer:
    if isinstance(value, range):
        start, end = span_of(value)
        return Buffer(name, start, end, end - start, None)
    if isinstance(value, memoryview) and not value.contiguous:
        value = np.asarray(value)
    if _is_dense(value):
        start, end = span_of(value)
        return Buffer(name, start, end, end - start, _allocation(value, start, end))

    axes = [(stride, length) for stride, length in zip(value.strides, value.shape, strict=True) if stride]
    start = value.ctypes.data + sum(stride * (length - 1) for stride, length in axes if stride < 0)
    axes = sorted(((abs(stride), length) for stride, length in axes), reverse=True)
    end = start + sum(stride * (length - 1) for stride, length in axes) + value.itemsize
    size = min(value.nbytes, end - start)
    return Buffer(name, start, end, size, _allocation(value, start, end), tuple(axes), value.itemsize)


def _is_dense(value: Any) -> bool:
    return not isinstance(value, np.ndarray) or value.flags.c_contiguous or value.flags.f_contiguous


def _allocation(value: Any, start: int, end: int) -> range:
    """The widest of the buffers that a view was made from."""
    while (value := value.obj if isinstance(value, memoryview) else getattr(value, "base", None)) is not None:
        try:
            low, high = span_of(value)
        except (TypeError, EventError):  # a view with gaps, or an owner that is no buffer
            continue
        if low <= start and end <= high:
            start, end = low, high
    return range(start, end)
