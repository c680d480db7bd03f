"""Where an object's bytes are."""

import sys
from typing import Any, NamedTuple

from perfev._native import address_of, ffi
from perfev.errors import EventError


class Memory(NamedTuple):
    address: int
    size: int
    owner: object
    """While this lives, the memory neither moves nor is freed."""


def memory_of(obj: Any) -> Memory:
    """The memory of a contiguous NumPy array or other buffer, of a ctypes object, or that a CFFI pointer points to."""
    if isinstance(obj, ffi.CData):
        kind = ffi.typeof(obj).kind
        if kind not in ("pointer", "array", "struct", "union"):
            raise EventError(f"a CFFI {ffi.typeof(obj).cname} is a value with no address; give a pointer or an array")
        pointer = obj if kind in ("pointer", "array") else ffi.addressof(obj)
        return Memory(address_of(pointer), len(ffi.buffer(pointer)), obj)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(obj, numpy.generic):
        raise EventError("a NumPy scalar is a copy; give a view such as array[3:4], or for an address int(address)")
    if numpy and isinstance(obj, numpy.ndarray):
        if not (obj.flags.c_contiguous or obj.flags.f_contiguous):
            raise EventError("the array has gaps between its items; give a contiguous view")
        return Memory(obj.ctypes.data, obj.nbytes, obj)
    try:
        view = memoryview(obj)
    except TypeError:
        raise TypeError(
            f"a {type(obj).__name__} has no buffer; give an array, a ctypes or CFFI object, or bytes"
        ) from None
    if not view.c_contiguous:
        raise EventError("the buffer has gaps between its items; give a contiguous one")
    return Memory(address_of(ffi.from_buffer(view)), view.nbytes, view)
