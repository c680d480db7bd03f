"""The numbers, strings and lists that perf.data's sections are made of."""

import struct
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from perfev._util.text import decode, encode
from perfev.abi.attr import ByteOrder
from perfev.errors import FormatError
from perfev.records.sideband import PREFIX

_T = TypeVar("_T")
_STRING_ALIGNMENT = 64


class Unpacker:
    """Reads one value after another from some bytes. Reading past their end raises a FormatError."""

    def __init__(self, data: bytes, byteorder: ByteOrder, at: int = 0) -> None:
        self.data = data
        self.byteorder = byteorder
        self.at = at

    @property
    def remaining(self) -> int:
        return len(self.data) - self.at

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.remaining:
            raise FormatError(f"{size:,} bytes are wanted where {self.remaining:,} are left")
        self.at += size
        return self.data[self.at - size : self.at]

    def unpack(self, code: str) -> tuple[Any, ...]:
        code = PREFIX[self.byteorder] + code
        return struct.unpack(code, self.take(struct.calcsize(code)))

    def u32(self) -> int:
        return int.from_bytes(self.take(4), self.byteorder)

    def u64(self) -> int:
        return int.from_bytes(self.take(8), self.byteorder)

    def words(self, count: int) -> tuple[int, ...]:
        data = self.take(8 * count)
        return struct.unpack(f"{PREFIX[self.byteorder]}{count}Q", data)

    def string(self) -> str:
        """Read a string as perf stores it: a size, and then that many bytes, which are padded with NULs."""
        return decode(self.take(self.u32()))

    def until_nul(self) -> str:
        """Read a string as C stores it."""
        end = self.data.find(b"\0", self.at)
        if end < 0:
            raise FormatError(f"a string does not end in the {self.remaining:,} bytes that are left")
        return decode(self.take(end + 1 - self.at))

    def repeated(self, item: Callable[[], _T]) -> tuple[_T, ...]:
        """Read a count, and then that many items. Each item takes some bytes, so a false count soon fails."""
        return tuple(item() for _ in range(self.u32()))


class Packer:
    """Makes the bytes that an :class:`Unpacker` reads."""

    def __init__(self, byteorder: ByteOrder) -> None:
        self.byteorder = byteorder

    def pack(self, code: str, *values: Any) -> bytes:
        return struct.pack(PREFIX[self.byteorder] + code, *values)

    def string(self, text: str) -> bytes:
        data = encode(text)
        data += bytes(_STRING_ALIGNMENT - len(data) % _STRING_ALIGNMENT)
        return self.pack("I", len(data)) + data

    def repeated(self, items: Iterable[bytes]) -> bytes:
        listed = list(items)
        return self.pack("I", len(listed)) + b"".join(listed)
