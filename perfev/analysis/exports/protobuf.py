"""The little of the wire format of protocol buffers that pprof needs."""

from collections.abc import Iterable

_VARINT = 0
_LENGTH_DELIMITED = 2


def varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The top bit of a byte says that another follows."""
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def packed(numbers: Iterable[int]) -> bytes:
    """The value of a repeated field of numbers."""
    return b"".join(map(varint, numbers))


def field(number: int, value: int | bytes) -> bytes:
    """A field that holds a number from 0 up, or bytes such as a string or a message."""
    if isinstance(value, int):
        return packed([number << 3 | _VARINT, value])
    return packed([number << 3 | _LENGTH_DELIMITED, len(value)]) + value


def message(numbers: dict[str, int], /, **values: int | bytes) -> bytes:
    """Fields by name. ``numbers`` has the number of each field of this kind of message."""
    return b"".join(field(numbers[name], value) for name, value in values.items())
