"""What kind of thing an event is."""

from perfev.abi.attr import Attr, is_clock, is_software
from perfev.abi.enums import EventType, SampleType, Software
from perfev.abi.event import Encoding

MEM_LOADS_AUX = 0x8203
HARDWARE_TYPES = EventType.HARDWARE, EventType.HW_CACHE, EventType.RAW
EXCLUSIONS = [f"exclude_{mode}" for mode in ("user", "kernel", "hv", "idle", "host", "guest")]


def is_probe(encoding: Encoding) -> bool:
    return encoding.pmu in ("kprobe", "uprobe")


def is_traced(encoding: Encoding) -> bool:
    """Whether its samples can have a payload of named fields."""
    return encoding.attr.type == EventType.TRACEPOINT or is_probe(encoding)


def needs_no_counter(encoding: Encoding) -> bool:
    """Whether the kernel does the counting, so that it never waits for hardware."""
    return encoding.attr.type in (EventType.SOFTWARE, EventType.BREAKPOINT) or is_traced(encoding)


def is_discrete(encoding: Encoding) -> bool:
    """Whether the kernel is told of each occurrence."""
    return needs_no_counter(encoding) and not is_clock(encoding.attr)


def fires_only_in_kernel(encoding: Encoding, tracepoint: str | None = None) -> bool:
    if tracepoint and tracepoint.startswith("syscalls:"):  # these fire with the caller's registers
        return False
    scheduler = Software.CONTEXT_SWITCHES, Software.CPU_MIGRATIONS, Software.CGROUP_SWITCHES
    return is_software(encoding.attr, *scheduler, Software.BPF_OUTPUT) or (
        is_traced(encoding) and encoding.pmu != "uprobe"
    )


def has_exclusions(attr: Attr) -> bool:
    return any(getattr(attr, name) for name in EXCLUSIONS)


def in_user_mode(attr: Attr) -> Attr:
    """What an event falls back to where kernel mode is denied."""
    has_callchain = SampleType.CALLCHAIN in attr.sample_type
    return attr.replace(exclude_kernel=True, exclude_hv=True, exclude_callchain_kernel=has_callchain)


def takes_no_exclusions(encoding: Encoding) -> bool:
    return encoding.shared or encoding.pmu in ("thread_imc", "trace_imc", "msr")


def is_mem_loads_aux(encoding: Encoding) -> bool:
    return encoding.pmu in ("cpu", "cpu_core") and encoding.attr.config == MEM_LOADS_AUX
