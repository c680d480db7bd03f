"""What kind of thing an event is."""

from perfev.abi.attr import Attr, is_clock, is_software
from perfev.abi.enums import EventType, SampleType, Software
from perfev.abi.event import Encoding

# Intel's codes, as event | umask << 8.
MEM_LOADS = 0x01CD
MEM_LOADS_AUX = 0x8203
SLOTS = 0x0400
_TOP_DOWN_METRICS = range(0x8000, 0x8800, 0x100)
_BIG_CORE_PMUS = ("cpu", "cpu_core")

NEVER_BUFFERED = SampleType.DATA_PAGE_SIZE | SampleType.CALLCHAIN | SampleType.STACK_USER
NEVER_BUFFERED |= SampleType.RAW | SampleType.CGROUP | SampleType.AUX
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


def takes_interrupts(encoding: Encoding) -> bool:
    """Whether sampling it slows the target even while the samples go nowhere."""
    return not is_discrete(encoding) or encoding.attr.type == EventType.BREAKPOINT


def is_memory_event(attr: Attr) -> bool:
    """Whether it samples loads or stores, with their source and latency."""
    has_weight = attr.sample_type & (SampleType.WEIGHT | SampleType.WEIGHT_STRUCT)
    return SampleType.DATA_SRC in attr.sample_type and bool(has_weight)


def may_use_pebs(attr: Attr) -> bool:
    """Whether its samples would come from PEBS records on an Intel CPU."""
    return attr.precise_ip > 0 and attr.type not in (EventType.SOFTWARE, EventType.TRACEPOINT, EventType.BREAKPOINT)


def may_be_buffered(attr: Attr) -> bool:
    """Whether an Intel CPU might collect several of its samples for one interrupt. pebs.check has the whole rule."""
    needs_interrupts = (
        attr.freq
        or (attr.wakeup_events and not attr.watermark)
        or attr.sample_type & NEVER_BUFFERED
        or (attr.use_clockid and SampleType.TIME in attr.sample_type)
    )
    return may_use_pebs(attr) and not needs_interrupts


def _is_big_core_code(encoding: Encoding, *codes: int) -> bool:
    is_generic = encoding.attr.type in (EventType.HARDWARE, EventType.HW_CACHE)
    return encoding.pmu in _BIG_CORE_PMUS and not is_generic and encoding.attr.config in codes


def is_mem_loads(encoding: Encoding) -> bool:
    return _is_big_core_code(encoding, MEM_LOADS)


def is_mem_loads_aux(encoding: Encoding) -> bool:
    return _is_big_core_code(encoding, MEM_LOADS_AUX)


def is_slots(encoding: Encoding) -> bool:
    return _is_big_core_code(encoding, SLOTS)


def is_top_down_metric(encoding: Encoding) -> bool:
    """Whether it is a share of ``slots`` that the CPU keeps in a register, as topdown-retiring is from Ice Lake on."""
    return _is_big_core_code(encoding, *_TOP_DOWN_METRICS)
