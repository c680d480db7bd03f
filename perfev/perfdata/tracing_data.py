"""The section of a recording that holds copies of its tracepoints' files from tracefs.

perf took this layout from trace-cmd, so it has a magic and a byte order of its own.
"""

import mmap
import struct
import sys
from collections.abc import Iterable

from perfev._util.text import decode, encode
from perfev.errors import FormatError
from perfev.perfdata.packing import Packer, Unpacker
from perfev.records.trace_format import TraceFormat, parse_trace_format

_MAGIC = b"\x17\x08\x44tracing"


def read_formats(data: bytes) -> dict[int, TraceFormat]:
    """Give each format by its id, which is the ``config`` of its event."""
    reader = Unpacker(data, "little")
    if reader.take(len(_MAGIC)) != _MAGIC:
        raise FormatError("the tracing data does not start as it should")
    reader.until_nul()  # the version
    is_big_endian, long_size, _page_size = reader.unpack("BBI")
    reader.byteorder = "big" if is_big_endian else "little"
    for _ in "header_page", "header_event":
        reader.until_nul()
        reader.take(reader.u64())

    def formats(system: str) -> tuple[TraceFormat, ...]:
        return reader.repeated(lambda: parse_trace_format(system, decode(reader.take(reader.u64())), long_size))

    # The formats of the system "ftrace" come first, with no name before them.
    systems = [formats("ftrace")]
    systems += reader.repeated(lambda: formats(reader.until_nul()))
    return {each.id: each for system in systems for each in system}


def build(formats: Iterable[TraceFormat], header_page: bytes, header_event: bytes) -> bytes:
    """Make the section for this machine. The two headers are the files of those names in tracefs."""
    packer = Packer(sys.byteorder)

    def sized(data: bytes) -> bytes:
        return packer.pack("Q", len(data)) + data

    systems: dict[str, dict[int, bytes]] = {}
    for each in formats:
        systems.setdefault(each.system, {})[each.id] = sized(encode(each.text))
    parts = [
        _MAGIC + b"0.6\0" + packer.pack("BBI", sys.byteorder == "big", struct.calcsize("l"), mmap.PAGESIZE),
        b"header_page\0" + sized(header_page) + b"header_event\0" + sized(header_event),
        packer.repeated(systems.pop("ftrace", {}).values()),
        packer.repeated(encode(name) + b"\0" + packer.repeated(texts.values()) for name, texts in systems.items()),
        packer.pack("IIQ", 0, 0, 0),  # no kernel symbols, printk formats or command names
    ]
    return b"".join(parts)
