"""Making an object of a record that is not a sample."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from perfev._util.text import decode
from perfev.abi.attr import Attr, ByteOrder
from perfev.abi.reading import parse_reading
from perfev.abi.record_enums import AuxFlag, RecordType
from perfev.errors import FormatError
from perfev.records import kinds
from perfev.records.kinds import Record, SampleId
from perfev.records.sideband import HEADER, HEADER_SIZE, MISC_BIT_13, MISC_BIT_14, PREFIX, trailer_layout

_LAST_KERNEL_TYPE = RecordType.CALLCHAIN_DEFERRED


class _Plain(NamedTuple):
    """The layout of a record that has some numbers and perhaps a text, in the order of its class's fields."""

    kind: Callable[..., Record]
    code: str
    has_text: bool = False


_PLAIN: dict[int, _Plain] = {
    RecordType.MMAP: _Plain(kinds.Mmap, "iiQQQ", has_text=True),
    RecordType.LOST: _Plain(kinds.Lost, "QQ"),
    RecordType.COMM: _Plain(kinds.Comm, "ii", has_text=True),
    RecordType.ITRACE_START: _Plain(kinds.ItraceStart, "ii"),
    RecordType.LOST_SAMPLES: _Plain(kinds.LostSamples, "Q"),
    RecordType.KSYMBOL: _Plain(kinds.Ksymbol, "QIHH", has_text=True),
    RecordType.BPF_EVENT: _Plain(kinds.BpfEvent, "HHI8s"),
    RecordType.CGROUP: _Plain(kinds.Cgroup, "Q", has_text=True),
    RecordType.AUX_OUTPUT_HW_ID: _Plain(kinds.AuxOutputHwId, "Q"),
}


def types_of(kind: type) -> set[int]:
    """Give the record types that parse to an instance of that class. ``Unknown`` has none of its own."""
    types: set[int] = set()
    for candidate in vars(kinds).values():
        if isinstance(candidate, type) and issubclass(candidate, kind):
            record_type = getattr(candidate, "type", None)
            if isinstance(record_type, RecordType):
                types.add(record_type)
    return types


class RecordParser:
    """Parses the records of one event, whose attr decides what their trailer holds."""

    def __init__(self, attr: Attr, byteorder: ByteOrder) -> None:
        self._read_format = attr.read_format
        self._prefix = PREFIX[byteorder]
        self._trailer, self._trailer_names = trailer_layout(attr, byteorder)

    def parse(self, data: memoryview, offset: int, file_offset: int = 0) -> Record:
        """Parse the whole record at ``offset``. ``file_offset`` is where ``data`` starts in its file."""
        number, misc, size = struct.unpack_from(self._prefix + HEADER, data, offset)
        record_type = RecordType(number)
        end = offset + size
        body = bytes(data[offset + HEADER_SIZE : end])
        try:
            if record_type == RecordType.AUXTRACE:
                length, start, reference, idx, tid, cpu = self._unpack("QQQIii", body)
                return kinds.AuxTrace(start, reference, idx, tid, bytes(data[end : end + length]), misc=misc, cpu=cpu)
            if 0 < number <= _LAST_KERNEL_TYPE and number != RecordType.SAMPLE:
                return self._parse_body(record_type, body, misc)
            return kinds.Unknown(record_type, body, misc=misc)
        except (struct.error, FormatError):
            problem = f"a {record_type.name} record of {size} bytes is too short"
            raise FormatError(problem, file_offset + offset) from None

    def _unpack(self, code: str, body: bytes, at: int = 0) -> tuple[Any, ...]:
        return struct.unpack_from(self._prefix + code, body, at)

    def _words(self, body: bytes, at: int, count: int) -> tuple[int, ...]:
        # A damaged count can be too large to be a format. One that is merely too large fails in the usual way.
        return self._unpack(f"{min(count, len(body))}Q", body, at)

    def _parse_body(self, record_type: RecordType, body: bytes, misc: int) -> Record:
        trailer = SampleId()
        keywords: dict[str, Any] = {"misc": misc}
        if 0 < self._trailer.size <= len(body):
            found = self._trailer.unpack_from(body, len(body) - self._trailer.size)
            trailer = SampleId(**dict(zip(self._trailer_names, found, strict=True)))
            keywords |= {"time": trailer.time, "cpu": trailer.cpu, "sample_id": trailer}

        if plain := _PLAIN.get(record_type):
            values = self._unpack(plain.code, body)
            if plain.has_text:
                values += (decode(body[struct.calcsize(self._prefix + plain.code) :]),)
            return plain.kind(*values, **keywords)

        match record_type:
            case RecordType.MMAP2:
                return self._parse_mmap2(body, keywords)
            case RecordType.FORK | RecordType.EXIT:
                # These and the next two have a time of their own, whether or not the trailer has one.
                pid, ppid, tid, ptid, keywords["time"] = self._unpack("iiiiQ", body)
                if record_type == RecordType.FORK:
                    return kinds.Fork(pid, ppid, tid, ptid, **keywords)
                return kinds.Exit(pid, ppid, tid, ptid, **keywords)
            case RecordType.THROTTLE | RecordType.UNTHROTTLE:
                keywords["time"], id_, stream_id = self._unpack("QQQ", body)
                if record_type == RecordType.THROTTLE:
                    return kinds.Throttle(id_, stream_id, **keywords)
                return kinds.Unthrottle(id_, stream_id, **keywords)
            case RecordType.READ:
                pid, tid = self._unpack("ii", body)
                reading = parse_reading(self._words(body, 8, len(body) // 8 - 1), self._read_format)
                return kinds.Read(pid, tid, reading, **keywords)
            case RecordType.AUX:
                aux_offset, aux_size, flags = self._unpack("QQQ", body)
                return kinds.Aux(aux_offset, aux_size, AuxFlag(flags), **keywords)
            case RecordType.SWITCH | RecordType.SWITCH_CPU_WIDE:
                is_out, is_preempted = bool(misc & MISC_BIT_13), bool(misc & MISC_BIT_14)
                if record_type == RecordType.SWITCH:
                    return kinds.Switch(trailer.pid, trailer.tid, is_out, is_preempted, **keywords)
                other_task = self._unpack("ii", body)
                return kinds.SwitchCpuWide(trailer.pid, trailer.tid, is_out, is_preempted, *other_task, **keywords)
            case RecordType.NAMESPACES:
                pid, tid, count = self._unpack("iiQ", body)
                links = self._words(body, 16, 2 * count)
                return kinds.Namespaces(pid, tid, tuple(zip(links[::2], links[1::2], strict=True)), **keywords)
            case RecordType.TEXT_POKE:
                addr, old_size, new_size = self._unpack("QHH", body)
                old_bytes, new_bytes = self._unpack(f"{old_size}s{new_size}s", body, 12)
                return kinds.TextPoke(addr, old_bytes, new_bytes, **keywords)
            case _:
                cookie, count = self._unpack("QQ", body)
                return kinds.CallchainDeferred(cookie, self._words(body, 16, count), **keywords)

    def _parse_mmap2(self, body: bytes, keywords: dict[str, Any]) -> Record:
        pid, tid, addr, length, pgoff, identity, prot, flags = self._unpack("iiQQQ24sII", body)
        # The same 24 bytes hold either the build id, after its size, or the device and the inode.
        if keywords["misc"] & MISC_BIT_14:
            keywords["build_id"] = identity[4 : 4 + identity[0]]
        else:
            keywords |= zip(("maj", "min", "ino", "ino_generation"), self._unpack("IIQQ", identity), strict=True)
        return kinds.Mmap2(pid, tid, addr, length, pgoff, decode(body[64:]), prot, flags, **keywords)
