"""What perfev stores beyond what perf.data has a place for. ``docs/files.md`` specifies both versions.

Version 2 is a list of tagged parts. It follows the string in perf's VERSION feature section, because perf's tools
read that string and pass over the rest, and ``perf inject`` copies the whole section to its output. Version 1 had a
feature section of its own, on which ``perf inject`` crashes; it is still read.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from perfev._util.text import decode, encode
from perfev.abi.attr import ByteOrder
from perfev.errors import FormatError
from perfev.perfdata.packing import Unpacker
from perfev.records.event import Loss
from perfev.records.metadata import ClockReference

VERSION = 2
VERSION_1_FEATURE = 240
_MAGIC = b"perfev\0\0"

# The parts that this module interprets. All numbers are little-endian, whatever the file's byte order.
_LOSS, _CLOCK, _TRUNCATED = "loss", "clock", "truncated"


class OwnData(NamedTuple):
    loss: Loss
    clock: ClockReference | None
    """It is set only for the kernel's default sample clock, which perf's CLOCK_DATA section cannot name."""
    truncated: bool
    parts: Mapping[str, bytes]
    """All the other parts by their tags, whether or not this version of perfev knows them."""


def to_bytes(own: OwnData) -> bytes:
    """Give what follows the string in the VERSION section."""
    loss = own.loss
    parts = {_LOSS: struct.pack("<4Q", loss.samples, loss.sideband, loss.aux_bytes, loss.exact)}
    if own.clock:
        parts[_CLOCK] = struct.pack("<2Q", own.clock.wall_time, own.clock.sample_time)
    if own.truncated:
        parts[_TRUNCATED] = b""
    for tag, content in own.parts.items():
        if tag in (_LOSS, _CLOCK, _TRUNCATED):
            raise ValueError(f"the tag {tag!r} is reserved")
        parts[tag] = content

    pieces = [_MAGIC, struct.pack("<II", VERSION, len(parts))]
    for tag, content in parts.items():
        name = encode(tag)
        pieces += [struct.pack("<IQ", len(name), len(content)), name, content]
    return b"".join(pieces)


def split_version_section(section: bytes, byteorder: ByteOrder) -> tuple[bytes, OwnData | None]:
    """Give the part of a VERSION section that is perf's, and what perfev has stored after it, if anything."""
    string_end = 4 + int.from_bytes(section[:4], byteorder)
    if not section.startswith(_MAGIC, string_end):
        return section, None
    reader = Unpacker(section, "little", at=string_end + len(_MAGIC))
    try:
        version, count = reader.unpack("II")
        own = _read_parts(reader, count) if version == VERSION else None
    except FormatError as error:
        raise FormatError(f"perfev's own data is damaged: {error.message}") from None
    if own is None:
        raise FormatError(f"it has version {version} of perfev's format, and this perfev reads up to version {VERSION}")
    return section[:string_end], own


def _read_parts(reader: Unpacker, count: int) -> OwnData:
    parts = {}
    for _ in range(count):
        tag_size, content_size = reader.unpack("IQ")
        tag = decode(reader.take(tag_size))
        parts[tag] = reader.take(content_size)

    # A later perfev may add fields at the end of these parts, so any bytes that follow are passed over.
    samples, sideband, aux_bytes, exact = Unpacker(parts.pop(_LOSS, b""), "little").unpack("4Q")
    clock = None
    if _CLOCK in parts:
        clock = ClockReference(None, *Unpacker(parts.pop(_CLOCK), "little").unpack("2Q"))
    truncated = parts.pop(_TRUNCATED, None) is not None
    return OwnData(Loss(samples, sideband, aux_bytes, bool(exact)), clock, truncated, parts)


def is_version_1(section: bytes) -> bool:
    """Whether perfev wrote this section. Another tool could have chosen the same feature number."""
    return section.startswith(_MAGIC)


def from_version_1(section: bytes) -> OwnData:
    import json

    try:
        content = json.loads(section[len(_MAGIC) :].rstrip(b"\0"))
        counts = content["lost"], content["lost_sideband"], content["lost_aux_bytes"]
        times = (content["clock"]["wall_time"], content["clock"]["sample_time"]) if content["clock"] else ()
        if not all(isinstance(number, int) and 0 <= number < 1 << 64 for number in (*counts, *times)):
            raise ValueError("a number is out of range")
        clock = ClockReference(None, *times) if times else None
        return OwnData(Loss(*counts, bool(content["lost_exact"])), clock, bool(content["truncated"]), {})
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"perfev's own section is damaged: {error!r}") from None
