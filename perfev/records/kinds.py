"""The records other than samples: ``PERF_RECORD_MMAP2`` is ``Mmap2``, with the kernel's field names."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

from typing_extensions import dataclass_transform

from perfev._util.text import shortened, size_text
from perfev.abi.enums import AuxFlag, CpuMode, RecordType
from perfev.abi.reading import Reading

MISC_CPUMODE = 7
MISC_BIT_13 = 1 << 13  # MMAP_DATA, COMM_EXEC or SWITCH_OUT, by the type of the record
MISC_BIT_14 = 1 << 14  # MMAP_BUILD_ID or SWITCH_OUT_PREEMPT

_C = TypeVar("_C", bound=type)
_HEX_FIELDS = {"addr", "pgoff", "cookie", "offset", "aux_offset", "reference"}


@dataclass_transform(frozen_default=True)
def _record(cls: _C) -> _C:
    return dataclass(frozen=True, slots=True, repr=False)(cls)  # type: ignore[return-value]


class SampleId(NamedTuple):
    """The trailer that ``sample_id_all`` puts on a record. What ``sample_type`` does not select is None."""

    pid: int | None = None
    tid: int | None = None
    time: int | None = None
    id: int | None = None
    stream_id: int | None = None
    cpu: int | None = None


@dataclass(frozen=True, slots=True, repr=False, kw_only=True)
class Record:
    """What every record but a sample has. ``time`` is 0 for what a tool made up to describe the starting state."""

    type: ClassVar[RecordType]
    misc: int = 0
    time: int | None = None
    cpu: int | None = None
    sample_id: SampleId | None = None

    @property
    def cpumode(self) -> CpuMode:
        return CpuMode(self.misc & MISC_CPUMODE)

    def __repr__(self) -> str:
        names = [field.name for field in dataclasses.fields(self) if not field.kw_only]
        values = ((name, getattr(self, name)) for name in (*names, "time", "cpu"))
        shown = ", ".join(f"{name}={_field_text(name, value)}" for name, value in values if value is not None)
        return f"{type(self).__name__}({shown})"


def _field_text(name: str, value: object) -> str:
    if isinstance(value, bytes):
        return value.hex() if len(value) <= 20 else f"<{size_text(len(value))}>"
    if isinstance(value, int) and name in _HEX_FIELDS:
        return hex(value)
    if isinstance(value, int) and name == "len":
        return size_text(value)
    return f"<{len(value)} addresses>" if name == "ips" and isinstance(value, tuple) else shortened(repr(value))


@_record
class Mmap(Record):
    """A new mapping. The kernel's own have ``pid`` -1."""

    type: ClassVar[RecordType] = RecordType.MMAP
    pid: int
    tid: int
    addr: int
    len: int
    pgoff: int
    filename: str

    @property
    def executable(self) -> bool:
        return not self.misc & MISC_BIT_13


@_record
class Mmap2(Mmap):
    """A new mapping, with its protection and either the file's build id or its device and inode."""

    type: ClassVar[RecordType] = RecordType.MMAP2
    prot: int
    flags: int
    maj: int | None = None
    min: int | None = None
    ino: int | None = None
    ino_generation: int | None = None
    build_id: bytes | None = None


@_record
class Lost(Record):
    """Records that did not fit in the ring. ``id`` is only that of the next event to write."""

    type: ClassVar[RecordType] = RecordType.LOST
    id: int
    lost: int


@_record
class Comm(Record):
    """A thread's new name."""

    type: ClassVar[RecordType] = RecordType.COMM
    pid: int
    tid: int
    comm: str

    @property
    def exec(self) -> bool:
        """Whether an ``exec`` caused it."""
        return bool(self.misc & MISC_BIT_13)


@_record
class _TaskChange(Record):
    pid: int
    ppid: int
    tid: int
    ptid: int


@_record
class Fork(_TaskChange):
    """A new thread, or if ``pid`` differs from ``ppid`` a new process."""

    type: ClassVar[RecordType] = RecordType.FORK


@_record
class Exit(_TaskChange):
    """The end of a thread."""

    type: ClassVar[RecordType] = RecordType.EXIT


@_record
class _ThrottleChange(Record):
    id: int
    stream_id: int


@_record
class Throttle(_ThrottleChange):
    """The kernel stopped an event until the next tick, because it sampled too fast."""

    type: ClassVar[RecordType] = RecordType.THROTTLE


@_record
class Unthrottle(_ThrottleChange):
    """A throttled event runs again."""

    type: ClassVar[RecordType] = RecordType.UNTHROTTLE


@_record
class Read(Record):
    """The count of an inheriting task that has ended, under ``inherit_stat``."""

    type: ClassVar[RecordType] = RecordType.READ
    pid: int
    tid: int
    values: Reading


@_record
class Aux(Record):
    """New data in the AUX area."""

    type: ClassVar[RecordType] = RecordType.AUX
    aux_offset: int
    aux_size: int
    flags: AuxFlag


@_record
class ItraceStart(Record):
    """The task in which an instruction trace begins."""

    type: ClassVar[RecordType] = RecordType.ITRACE_START
    pid: int
    tid: int


@_record
class LostSamples(Record):
    """Samples that the hardware dropped."""

    type: ClassVar[RecordType] = RecordType.LOST_SAMPLES
    lost: int


@_record
class Switch(Record):
    """The thread ``tid`` was switched in or out."""

    type: ClassVar[RecordType] = RecordType.SWITCH
    pid: int | None
    tid: int | None
    out: bool
    preempted: bool


@_record
class SwitchCpuWide(Switch):
    """A switch as a CPU-wide event sees it, with the task that comes next (if ``out``) or came before."""

    type: ClassVar[RecordType] = RecordType.SWITCH_CPU_WIDE
    next_prev_pid: int
    next_prev_tid: int


@_record
class Namespaces(Record):
    """A task's namespaces as (device, inode), in the order net, uts, ipc, pid, user, mnt, cgroup."""

    type: ClassVar[RecordType] = RecordType.NAMESPACES
    pid: int
    tid: int
    namespaces: tuple[tuple[int, int], ...]


@_record
class Ksymbol(Record):
    """A kernel symbol that comes, or with bit 0 of ``flags`` goes, at run time."""

    type: ClassVar[RecordType] = RecordType.KSYMBOL
    addr: int
    len: int
    ksym_type: int
    flags: int
    name: str


@_record
class BpfEvent(Record):
    """A BPF program was loaded (``event_type`` 1) or unloaded (2)."""

    type: ClassVar[RecordType] = RecordType.BPF_EVENT
    event_type: int
    flags: int
    id: int
    tag: bytes


@_record
class Cgroup(Record):
    """The path of the cgroup that samples name by ``id``."""

    type: ClassVar[RecordType] = RecordType.CGROUP
    id: int
    path: str


@_record
class TextPoke(Record):
    """A change to the kernel's code."""

    type: ClassVar[RecordType] = RecordType.TEXT_POKE
    addr: int
    old_bytes: bytes
    new_bytes: bytes


@_record
class AuxOutputHwId(Record):
    """The number by which the hardware names an event in AUX data."""

    type: ClassVar[RecordType] = RecordType.AUX_OUTPUT_HW_ID
    hw_id: int


@_record
class CallchainDeferred(Record):
    """The user part of the call chains that end in ``CallchainContext.USER_DEFERRED`` and this ``cookie``."""

    type: ClassVar[RecordType] = RecordType.CALLCHAIN_DEFERRED
    cookie: int
    ips: tuple[int, ...]


@_record
class AuxTrace(Record):
    """Bytes from AUX area number ``idx``, which start ``offset`` bytes into its stream. Up to 7 zeros pad them."""

    type: ClassVar[RecordType] = RecordType.AUXTRACE
    offset: int
    reference: int
    idx: int
    tid: int
    data: bytes


@_record
class Unknown(Record):
    """A record that perfev does not interpret. ``data`` is everything after its header."""

    type: RecordType  # type: ignore[misc]
    data: bytes
