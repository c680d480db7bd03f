"""Hardware breakpoints on an address or on an object's memory."""

import struct
from typing import Any

from perfev.abi.attr import Attr
from perfev.abi.enums import BreakpointType, EventType
from perfev.abi.event import Encoding, Event
from perfev.errors import EventError
from perfev.events.memory import memory_of

_LENGTHS = (1, 2, 4, 8)


def breakpoint_attr(address: int, length: int | None, access: str) -> Attr:
    letters = "".join(access.lower().split())
    if not letters or set(letters) - set("rwx") or ("x" in letters and len(letters) > 1):
        raise EventError(f"a breakpoint's access is 'r', 'w', 'rw' or 'x', not {access!r}")
    if length is None:
        length = struct.calcsize("l") if letters == "x" else 4
    if length not in _LENGTHS:
        raise EventError(
            f"bad length: a breakpoint watches 1, 2, 4 or 8 bytes, not {length}. "
            "Watch one item, as in array[3:4], or give length="
        )
    if letters != "x" and address % length:
        raise EventError(f"bad alignment: {address:#x} is not a multiple of the length, {length}")
    bp_type = sum(BreakpointType[letter.upper()] for letter in set(letters))
    return Attr(type=EventType.BREAKPOINT, bp_type=bp_type, bp_addr=address, bp_len=length)


def watch(obj_or_address: Any, access: str = "w", *, length: int | None = None, name: str | None = None) -> Event:
    """An event that fires at each access to 1, 2, 4 or 8 bytes.

    :param obj_or_address: a NumPy view, a ctypes or CFFI object or any buffer, which is kept alive; or an address.
    :param access: "w", "rw", "x", or on other CPUs than x86 "r".
    :param length: the bytes to watch. The default is the object's size, or 4 for an address.
    :param name: the event's name.

    Example::

        with perfev.Counters(perfev.watch(array[3:4], name="writes")) as counters:
            work(array)
    """
    owner = None
    if isinstance(obj_or_address, int):
        address = obj_or_address
    else:
        address, size, owner = memory_of(obj_or_address)
        if length is not None and length > size:
            raise EventError(f"bad length: {length} bytes are more than the object's {size}")
        length = size if length is None else length
    attr = breakpoint_attr(address, length, access)
    name = name or f"mem:{address:#x}/{attr.bp_len}:{access}"
    return Event(name, (Encoding(attr, "breakpoint"),), watched=owner)
