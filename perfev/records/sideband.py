"""The records other than samples, to and from bytes."""

import struct
from collections.abc import Callable
from typing import Any

from perfev._util.text import decode, encode
from perfev.abi.attr import Attr, ByteOrder
from perfev.abi.enums import AuxFlag, RecordType, SampleType
from perfev.abi.reading import parse_reading
from perfev.errors import FormatError
from perfev.records import kinds
from perfev.records.kinds import MISC_BIT_13, MISC_BIT_14, Record, SampleId

HEADER = "IHH"
HEADER_SIZE = 8
PREFIX: dict[ByteOrder, str] = {"little": "<", "big": ">"}

_LAST_KERNEL_TYPE = RecordType.CALLCHAIN_DEFERRED
_TRAILER_PARTS = [
    (SampleType.TID, "ii", ("pid", "tid")),
    (SampleType.TIME, "Q", ("time",)),
    (SampleType.ID, "Q", ("id",)),
    (SampleType.STREAM_ID, "Q", ("stream_id",)),
    (SampleType.CPU, "i4x", ("cpu",)),
    (SampleType.IDENTIFIER, "Q", ("id",)),
]
# Records that are some numbers, and then text if the flag is set.
_PLAIN: dict[int, tuple[Callable[..., Record], str, bool]] = {
    RecordType.MMAP: (kinds.Mmap, "iiQQQ", True),
    RecordType.LOST: (kinds.Lost, "QQ", False),
    RecordType.COMM: (kinds.Comm, "ii", True),
    RecordType.ITRACE_START: (kinds.ItraceStart, "ii", False),
    RecordType.LOST_SAMPLES: (kinds.LostSamples, "Q", False),
    RecordType.KSYMBOL: (kinds.Ksymbol, "QIHH", True),
    RecordType.BPF_EVENT: (kinds.BpfEvent, "HHI8s", False),
    RecordType.CGROUP: (kinds.Cgroup, "Q", True),
    RecordType.AUX_OUTPUT_HW_ID: (kinds.AuxOutputHwId, "Q", False),
}


def frame(record_type: int, body: bytes, byteorder: ByteOrder, misc: int = 0) -> bytes:
    """A record with that body, which is padded to whole words."""
    body += bytes(-len(body) % 8)
    return struct.pack(PREFIX[byteorder] + HEADER, record_type, misc, HEADER_SIZE + len(body)) + body


def padded(text: str) -> bytes:
    """Text with its NUL, in whole words."""
    data = encode(text)
    return data + bytes(8 - len(data) % 8)


class SidebandCodec:
    """Reads and writes the records of one event, whose attr decides what their trailer holds."""

    def __init__(self, attr: Attr, byteorder: ByteOrder) -> None:
        self._read_format = attr.read_format
        self._byteorder = byteorder
        self._prefix = PREFIX[byteorder]
        parts = [part for part in _TRAILER_PARTS if attr.sample_id_all and part[0] in attr.sample_type]
        self._trailer = struct.Struct(self._prefix + "".join(code for _, code, _ in parts))
        self._trailer_names = [name for _, _, names in parts for name in names]

    def build(
        self, record_type: int, code: str, *values: Any, text: str | None = None, misc: int = 0, **trailer: int
    ) -> bytes:
        """A record of ``values`` packed by ``code``, then the text, then a trailer with 0 for what is not given."""
        body = struct.pack(self._prefix + code, *values) + (b"" if text is None else padded(text))
        body += self._trailer.pack(*(trailer.get(name, 0) for name in self._trailer_names))
        return frame(record_type, body, self._byteorder, misc)

    def parse(self, data: memoryview, offset: int, origin: int = 0) -> Record:
        """The whole record at ``offset``. ``origin`` is where ``data`` starts in its file, for errors."""
        number, misc, size = struct.unpack_from(self._prefix + HEADER, data, offset)
        record_type, body = RecordType(number), bytes(data[offset + HEADER_SIZE : offset + size])
        try:
            if record_type == RecordType.AUXTRACE:
                length, start, reference, idx, tid, cpu = struct.unpack_from(self._prefix + "QQQIii", body)
                payload = bytes(data[offset + size : offset + size + length])
                return kinds.AuxTrace(start, reference, idx, tid, payload, misc=misc, cpu=cpu)
            known = 0 < number <= _LAST_KERNEL_TYPE and number != RecordType.SAMPLE
            if not known:
                return kinds.Unknown(record_type, body, misc=misc)
            return self._parse_body(record_type, body, misc)
        except (struct.error, FormatError):
            raise FormatError(f"a {record_type.name} record of {size} bytes is too short", origin + offset) from None

    def _parse_body(self, record_type: RecordType, body: bytes, misc: int) -> Record:
        def unpack(code: str, at: int = 0) -> tuple[Any, ...]:
            return struct.unpack_from(self._prefix + code, body, at)

        def words(at: int, count: int) -> tuple[int, ...]:
            return unpack(f"{min(count, len(body))}Q", at)

        trailer = SampleId()
        common: dict[str, Any] = {"misc": misc}
        if 0 < self._trailer.size <= len(body):
            found = self._trailer.unpack_from(body, len(body) - self._trailer.size)
            trailer = SampleId(**dict(zip(self._trailer_names, found, strict=True)))
            common |= {"time": trailer.time, "cpu": trailer.cpu, "sample_id": trailer}

        if record_type in _PLAIN:
            kind, code, has_text = _PLAIN[record_type]
            text = [decode(body[struct.calcsize(self._prefix + code) :])] if has_text else []
            return kind(*unpack(code), *text, **common)
        match record_type:
            case RecordType.MMAP2:
                pid, tid, addr, length, pgoff, identity, prot, flags = unpack("iiQQQ24sII")
                if misc & MISC_BIT_14:
                    common["build_id"] = identity[4 : 4 + identity[0]]
                else:
                    common |= zip(("maj", "min", "ino", "ino_generation"), unpack("IIQQ", 32), strict=True)
                return kinds.Mmap2(pid, tid, addr, length, pgoff, decode(body[64:]), prot, flags, **common)
            case RecordType.FORK | RecordType.EXIT:
                pid, ppid, tid, ptid, common["time"] = unpack("iiiiQ")
                return (kinds.Fork if record_type == RecordType.FORK else kinds.Exit)(pid, ppid, tid, ptid, **common)
            case RecordType.THROTTLE | RecordType.UNTHROTTLE:
                common["time"], *ids = unpack("QQQ")
                return (kinds.Throttle if record_type == RecordType.THROTTLE else kinds.Unthrottle)(*ids, **common)
            case RecordType.READ:
                pid, tid = unpack("ii")
                return kinds.Read(pid, tid, parse_reading(words(8, len(body) // 8 - 1), self._read_format), **common)
            case RecordType.AUX:
                aux_offset, aux_size, flags = unpack("QQQ")
                return kinds.Aux(aux_offset, aux_size, AuxFlag(flags), **common)
            case RecordType.SWITCH | RecordType.SWITCH_CPU_WIDE:
                switch = trailer.pid, trailer.tid, bool(misc & MISC_BIT_13), bool(misc & MISC_BIT_14)
                if record_type == RecordType.SWITCH:
                    return kinds.Switch(*switch, **common)
                return kinds.SwitchCpuWide(*switch, *unpack("ii"), **common)
            case RecordType.NAMESPACES:
                pid, tid, count = unpack("iiQ")
                links = words(16, 2 * count)
                return kinds.Namespaces(pid, tid, tuple(zip(links[::2], links[1::2], strict=True)), **common)
            case RecordType.TEXT_POKE:
                addr, old_size, new_size = unpack("QHH")
                return kinds.TextPoke(addr, *unpack(f"{old_size}s{new_size}s", 12), **common)
            case _:
                cookie, count = unpack("QQ")
                return kinds.CallchainDeferred(cookie, words(16, count), **common)
