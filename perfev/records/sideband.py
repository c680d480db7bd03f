"""The layout of the records other than samples, and how to write them.

These are the sideband records. They report what a reader needs to explain the samples, such as the mappings and the
names of threads.
"""

import struct
from typing import Any

from perfev._util.text import encode
from perfev.abi.attr import Attr, ByteOrder
from perfev.abi.enums import SampleType

HEADER = "IHH"  # type, misc and size
HEADER_SIZE = 8
MISC_AT = 4
SIZE_AT = 6
MISC_CPUMODE = 7
# The kernel gives these bits of a header's `misc` a different meaning in each type of record.
MISC_BIT_13 = 1 << 13  # MMAP_DATA, COMM_EXEC or SWITCH_OUT
MISC_BIT_14 = 1 << 14  # MMAP_BUILD_ID or SWITCH_OUT_PREEMPT
PREFIX: dict[ByteOrder, str] = {"little": "<", "big": ">"}

# With sample_id_all, the kernel ends each record with those of these fields that the event's sample_type selects.
_TRAILER_PARTS = [
    (SampleType.TID, "ii", ("pid", "tid")),
    (SampleType.TIME, "Q", ("time",)),
    (SampleType.ID, "Q", ("id",)),
    (SampleType.STREAM_ID, "Q", ("stream_id",)),
    (SampleType.CPU, "i4x", ("cpu",)),
    (SampleType.IDENTIFIER, "Q", ("id",)),
]


def frame(record_type: int, body: bytes, byteorder: ByteOrder, misc: int = 0) -> bytes:
    """Make a record: a header, and then the body padded to whole words."""
    body += bytes(-len(body) % 8)
    return struct.pack(PREFIX[byteorder] + HEADER, record_type, misc, HEADER_SIZE + len(body)) + body


def padded(text: str) -> bytes:
    """Encode text as the kernel does, with a NUL after it and padded to whole words."""
    data = encode(text)
    return data + bytes(8 - len(data) % 8)


def trailer_layout(attr: Attr, byteorder: ByteOrder) -> tuple[struct.Struct, list[str]]:
    """Give the struct at the end of an event's sideband records, and the names of its fields."""
    codes = PREFIX[byteorder]
    names: list[str] = []
    if attr.sample_id_all:
        for flag, code, field_names in _TRAILER_PARTS:
            if flag in attr.sample_type:
                codes += code
                names += field_names
    return struct.Struct(codes), names


class SidebandCodec:
    """Writes sideband records that look like the kernel's own for an event with that attr."""

    def __init__(self, attr: Attr, byteorder: ByteOrder) -> None:
        self._byteorder = byteorder
        self._trailer, self._trailer_names = trailer_layout(attr, byteorder)

    def build(
        self, record_type: int, code: str, *values: Any, text: str | None = None, misc: int = 0, **trailer: int
    ) -> bytes:
        """Make a record.

        :param code: the ``struct`` format by which ``values`` are packed at the start of the body.
        :param text: a name or path that follows them.
        :param trailer: fields of the trailer, such as ``time``. Those that are not given are 0.
        """
        body = struct.pack(PREFIX[self._byteorder] + code, *values)
        if text is not None:
            body += padded(text)
        body += self._trailer.pack(*(trailer.get(name, 0) for name in self._trailer_names))
        return frame(record_type, body, self._byteorder, misc)
