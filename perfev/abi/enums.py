"""The flags and enums that describe an event, under the kernel's names without the PERF_ prefixes."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from perfev._util.text import did_you_mean
from perfev.errors import EventError

if TYPE_CHECKING:
    from typing_extensions import Self


class OpenEnum(enum.IntEnum):
    """An enum that accepts values from a newer kernel."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = f"UNKNOWN_{value}", value
        return member


_F = TypeVar("_F", bound=enum.IntFlag)


def flags_from(kind: type[_F], value: int | str | Iterable[int | str], what: str, aliases: dict[str, str]) -> _F:
    """Flags from flags, from names in any letter case, or from a comma-separated string of names."""
    if isinstance(value, int):
        return kind(value)
    if not isinstance(value, str):
        return functools.reduce(operator.or_, (flags_from(kind, item, what, aliases) for item in value), kind(0))
    known = {name.lower(): flag for name, flag in kind.__members__.items()}
    known |= {alias: known[name] for alias, name in aliases.items()}
    flags = kind(0)
    for word in value.replace(",", " ").replace("|", " ").split():
        name = word.lower().replace("-", "_")
        if name not in known:
            raise EventError(f"unknown {what} {word!r}.{did_you_mean(name, known) or ' Known: ' + ', '.join(known)}")
        flags |= known[name]
    return flags


class EventType(OpenEnum):
    """``attr.type``. Other PMUs have the number in their sysfs ``type`` file."""

    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    HW_CACHE = 3
    RAW = 4
    BREAKPOINT = 5


class Hardware(OpenEnum):
    """``attr.config`` for ``EventType.HARDWARE``."""

    CPU_CYCLES = 0
    INSTRUCTIONS = 1
    CACHE_REFERENCES = 2
    CACHE_MISSES = 3
    BRANCH_INSTRUCTIONS = 4
    BRANCH_MISSES = 5
    BUS_CYCLES = 6
    STALLED_CYCLES_FRONTEND = 7
    STALLED_CYCLES_BACKEND = 8
    REF_CPU_CYCLES = 9


class Software(OpenEnum):
    """``attr.config`` for ``EventType.SOFTWARE``."""

    CPU_CLOCK = 0
    TASK_CLOCK = 1
    PAGE_FAULTS = 2
    CONTEXT_SWITCHES = 3
    CPU_MIGRATIONS = 4
    PAGE_FAULTS_MIN = 5
    PAGE_FAULTS_MAJ = 6
    ALIGNMENT_FAULTS = 7
    EMULATION_FAULTS = 8
    DUMMY = 9
    BPF_OUTPUT = 10
    CGROUP_SWITCHES = 11


class Cache(OpenEnum):
    """Bits 0-7 of ``attr.config`` for ``EventType.HW_CACHE``."""

    L1D = 0
    L1I = 1
    LL = 2
    DTLB = 3
    ITLB = 4
    BPU = 5
    NODE = 6


class CacheOp(OpenEnum):
    """Bits 8-15 of ``attr.config`` for ``EventType.HW_CACHE``."""

    READ = 0
    WRITE = 1
    PREFETCH = 2


class CacheResult(OpenEnum):
    """Bits 16-23 of ``attr.config`` for ``EventType.HW_CACHE``."""

    ACCESS = 0
    MISS = 1


class BreakpointType(enum.IntFlag):
    """``attr.bp_type``."""

    R = 1
    W = 2
    X = 4


class SampleType(enum.IntFlag):
    """``attr.sample_type``: the fields of a sample."""

    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    RAW = 1 << 10
    BRANCH_STACK = 1 << 11
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    WEIGHT = 1 << 14
    DATA_SRC = 1 << 15
    IDENTIFIER = 1 << 16
    TRANSACTION = 1 << 17
    REGS_INTR = 1 << 18
    PHYS_ADDR = 1 << 19
    AUX = 1 << 20
    CGROUP = 1 << 21
    DATA_PAGE_SIZE = 1 << 22
    CODE_PAGE_SIZE = 1 << 23
    WEIGHT_STRUCT = 1 << 24


def sample_type_from(fields: int | str | Iterable[int | str]) -> SampleType:
    """Sample fields by flag, by flag name or by the name of a column that they give."""
    aliases = {"pid": "tid", "weight2": "weight_struct", "weight3": "weight_struct"}
    flags = flags_from(SampleType, fields, "sample field", aliases)
    # The struct's first part is the weight, and the kernel refuses both together.
    return flags ^ SampleType.WEIGHT if SampleType.WEIGHT | SampleType.WEIGHT_STRUCT in flags else flags


class ReadFormat(enum.IntFlag):
    """``attr.read_format``: what a read gives beside the value."""

    TOTAL_TIME_ENABLED = 1 << 0
    TOTAL_TIME_RUNNING = 1 << 1
    ID = 1 << 2
    GROUP = 1 << 3
    LOST = 1 << 4


class BranchSampleType(enum.IntFlag):
    """``attr.branch_sample_type``: which branches are recorded, and with what."""

    USER = 1 << 0
    KERNEL = 1 << 1
    HV = 1 << 2
    ANY = 1 << 3
    ANY_CALL = 1 << 4
    ANY_RETURN = 1 << 5
    IND_CALL = 1 << 6
    ABORT_TX = 1 << 7
    IN_TX = 1 << 8
    NO_TX = 1 << 9
    COND = 1 << 10
    CALL_STACK = 1 << 11
    IND_JUMP = 1 << 12
    CALL = 1 << 13
    NO_FLAGS = 1 << 14
    NO_CYCLES = 1 << 15
    TYPE_SAVE = 1 << 16
    HW_INDEX = 1 << 17
    PRIV_SAVE = 1 << 18
    COUNTERS = 1 << 19


class OpenFlag(enum.IntFlag):
    """The ``flags`` of :func:`perf_event_open`."""

    FD_NO_GROUP = 1 << 0
    FD_OUTPUT = 1 << 1
    PID_CGROUP = 1 << 2
    FD_CLOEXEC = 1 << 3
