"""The flags and enums inside records, under the kernel's names without the PERF_ prefixes."""

import enum

from perfev.abi.enums import OpenEnum


class BranchType(OpenEnum):
    """The ``type`` of a branch entry. ``EXTEND_ABI`` means that ``new_type`` holds it."""

    UNKNOWN = 0
    COND = 1
    UNCOND = 2
    IND = 3
    CALL = 4
    IND_CALL = 5
    RET = 6
    SYSCALL = 7
    SYSRET = 8
    COND_CALL = 9
    COND_RET = 10
    ERET = 11
    IRQ = 12
    SERROR = 13
    NO_TX = 14
    EXTEND_ABI = 15


class CpuMode(OpenEnum):
    """Where the CPU was: the low bits of a record's ``misc``."""

    UNKNOWN = 0
    KERNEL = 1
    USER = 2
    HYPERVISOR = 3
    GUEST_KERNEL = 4
    GUEST_USER = 5


class CallchainContext(OpenEnum):
    """The markers in a call chain, as unsigned numbers. Every entry from ``MAX`` up is a marker."""

    HV = 2**64 - 32
    KERNEL = 2**64 - 128
    USER = 2**64 - 512
    USER_DEFERRED = 2**64 - 640
    GUEST = 2**64 - 2048
    GUEST_KERNEL = 2**64 - 2176
    GUEST_USER = 2**64 - 2560
    MAX = 2**64 - 4095


class AuxFlag(enum.IntFlag):
    """The ``flags`` of an ``Aux`` record."""

    TRUNCATED = 1 << 0
    OVERWRITE = 1 << 1
    PARTIAL = 1 << 2
    COLLISION = 1 << 3


class RecordType(OpenEnum):
    """A record header's ``type``. Those from 64 up are written by tools, not by the kernel."""

    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    UNTHROTTLE = 6
    FORK = 7
    READ = 8
    SAMPLE = 9
    MMAP2 = 10
    AUX = 11
    ITRACE_START = 12
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15
    NAMESPACES = 16
    KSYMBOL = 17
    BPF_EVENT = 18
    CGROUP = 19
    TEXT_POKE = 20
    AUX_OUTPUT_HW_ID = 21
    CALLCHAIN_DEFERRED = 22
    HEADER_ATTR = 64
    HEADER_EVENT_TYPE = 65
    HEADER_TRACING_DATA = 66
    HEADER_BUILD_ID = 67
    FINISHED_ROUND = 68
    ID_INDEX = 69
    AUXTRACE_INFO = 70
    AUXTRACE = 71
    AUXTRACE_ERROR = 72
    THREAD_MAP = 73
    CPU_MAP = 74
    STAT_CONFIG = 75
    STAT = 76
    STAT_ROUND = 77
    EVENT_UPDATE = 78
    TIME_CONV = 79
    HEADER_FEATURE = 80
    COMPRESSED = 81
    FINISHED_INIT = 82
    COMPRESSED2 = 83
