"""A class for each kind of record other than a sample.

The names are the kernel's, so the man page of perf_event_open applies: ``PERF_RECORD_MMAP2`` is ``Mmap2``, and has
the same fields.
"""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, TypeVar

from perfev._util.text import shortened, size_text
from perfev.abi.reading import Reading
from perfev.abi.record_enums import AuxFlag, CpuMode, RecordType
from perfev.records.sideband import MISC_BIT_13 as MISC_BIT_13
from perfev.records.sideband import MISC_BIT_14 as MISC_BIT_14
from perfev.records.sideband import MISC_CPUMODE as MISC_CPUMODE

_LONGEST_BUILD_ID = 20
_C = TypeVar("_C", bound=type)
_HEX_FIELDS = {"addr", "pgoff", "cookie", "offset", "aux_offset", "reference"}


if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True)
    def _record(cls: _C) -> _C: ...
else:
    _record = dataclass(frozen=True, slots=True, repr=False)


class SampleId(NamedTuple):
    """The fields that the kernel appends to a record if its event has ``sample_id_all``.

    They say who caused the record, and when. A field that the event's ``sample_type`` does not select is None.
    """

    pid: int | None = None
    tid: int | None = None
    time: int | None = None
    id: int | None = None
    stream_id: int | None = None
    cpu: int | None = None


@dataclass(frozen=True, slots=True, repr=False, kw_only=True)
class Record:
    """The base class of every record but a sample.

    The kernel reports only changes, so a recorder makes up records for the threads and mappings that were there
    when it began. Those have the ``time`` 0.

    >>> for record in recording.records(perfev.records.Record):
    ...     print(record.time, record.type.name)
    """

    type: ClassVar[RecordType]
    misc: int = 0
    time: int | None = None
    cpu: int | None = None
    sample_id: SampleId | None = None

    @property
    def cpumode(self) -> CpuMode:
        """Whether the record is about user code, the kernel or a guest."""
        return CpuMode(self.misc & MISC_CPUMODE)

    def __repr__(self) -> str:
        names = [field.name for field in dataclasses.fields(self) if not field.kw_only]
        values = ((name, getattr(self, name)) for name in (*names, "time", "cpu"))
        shown = ", ".join(f"{name}={_field_text(name, value)}" for name, value in values if value is not None)
        return f"{type(self).__name__}({shown})"


def _field_text(name: str, value: object) -> str:
    if isinstance(value, bytes):
        return value.hex() if len(value) <= _LONGEST_BUILD_ID else f"<{size_text(len(value))}>"
    if isinstance(value, int) and name in _HEX_FIELDS:
        return hex(value)
    if isinstance(value, int) and name == "len":
        return size_text(value)
    if isinstance(value, tuple) and name == "ips":
        return f"<{len(value)} addresses>"
    return shortened(repr(value))


@_record
class Mmap(Record):
    """A task mapped ``len`` bytes at ``addr``, from byte ``pgoff`` of a file. The kernel's own code has ``pid`` -1."""

    type: ClassVar[RecordType] = RecordType.MMAP
    pid: int
    tid: int
    addr: int
    len: int
    pgoff: int
    filename: str

    @property
    def executable(self) -> bool:
        """Whether the mapping holds code."""
        return not self.misc & MISC_BIT_13


@_record
class Mmap2(Mmap):
    """A task mapped memory. This adds the protection, and either the file's build id or its device and inode."""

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
    """The ring was full, so the kernel dropped ``lost`` records.

    They may have been of any kind, and of any event that shares the ring. ``id`` is only that of the first event
    that found room again.
    """

    type: ClassVar[RecordType] = RecordType.LOST
    id: int
    lost: int


@_record
class Comm(Record):
    """A thread got a new name."""

    type: ClassVar[RecordType] = RecordType.COMM
    pid: int
    tid: int
    comm: str

    @property
    def exec(self) -> bool:
        """Whether the name changed because the process began to run another program."""
        return bool(self.misc & MISC_BIT_13)


@_record
class _TaskChange(Record):
    """The fields that ``Fork`` and ``Exit`` share."""

    pid: int
    ppid: int
    tid: int
    ptid: int


@_record
class Fork(_TaskChange):
    """A thread was created. It is the first of a new process if ``pid`` differs from ``ppid``."""

    type: ClassVar[RecordType] = RecordType.FORK


@_record
class Exit(_TaskChange):
    """A thread ended."""

    type: ClassVar[RecordType] = RecordType.EXIT


@_record
class _ThrottleChange(Record):
    """The fields that ``Throttle`` and ``Unthrottle`` share."""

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
    """A task that inherited an event has ended, and this was its count. It needs ``inherit_stat`` in the attr."""

    type: ClassVar[RecordType] = RecordType.READ
    pid: int
    tid: int
    values: Reading


@_record
class Aux(Record):
    """The PMU wrote ``aux_size`` more bytes to its AUX area. ``Recording.aux_chunks`` gives the bytes."""

    type: ClassVar[RecordType] = RecordType.AUX
    aux_offset: int
    aux_size: int
    flags: AuxFlag


@_record
class ItraceStart(Record):
    """An instruction trace begins, in this task."""

    type: ClassVar[RecordType] = RecordType.ITRACE_START
    pid: int
    tid: int


@_record
class LostSamples(Record):
    """Samples were dropped before they reached the ring, as when the hardware could not tell whose they were."""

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
    """A switch as a CPU-wide event sees it. It also names the next task if ``out``, or else the previous one."""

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
    """The kernel added a symbol at run time, as for a BPF program. If bit 0 of ``flags`` is set, it removed one."""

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
    """The kernel changed its own code at ``addr``."""

    type: ClassVar[RecordType] = RecordType.TEXT_POKE
    addr: int
    old_bytes: bytes
    new_bytes: bytes


@_record
class AuxOutputHwId(Record):
    """The hardware will use the number ``hw_id`` for this record's event in the AUX data that it writes."""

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
    """Bytes that the recorder copied from AUX area number ``idx``.

    They start ``offset`` bytes into all that the PMU has written there, and up to 7 zeros pad them.
    """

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
