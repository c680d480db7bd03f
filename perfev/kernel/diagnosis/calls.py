"""Why a call on an open descriptor failed."""

import errno
import os
import resource

from perfev._util.text import size_text
from perfev.errors import (
    AccessError,
    Error,
    EventError,
    Message,
    Remedy,
    ResourceError,
    SystemCallError,
    UnsupportedError,
)
from perfev.host import Host

_CAUSES = {
    ("REFRESH", errno.EINVAL): "refresh needs a sampling event without inherit",
    ("PERIOD", errno.EINVAL): (
        "it needs a sampling event, and a frequency within the maximum rate or a period that the PMU allows "
        "(for IBS, a multiple of 16 from 144 up)"
    ),
    ("SET_OUTPUT", errno.EINVAL): (
        "the other event needs a ring and this one none, and they need the same CPU, clock and direction, "
        "and with cpu=-1 the same task"
    ),
    ("SET_BPF", errno.EINVAL): "that descriptor is not a BPF program of the type that this event takes",
    ("SET_BPF", errno.EEXIST): "a program is already attached",
    ("SET_BPF", errno.EPROTO): "the program reads call chains, which needs the callchain field on a precise event",
    ("QUERY_BPF", errno.EINVAL): "only tracepoints and probes can be queried",
    ("PAUSE_OUTPUT", errno.EINVAL): "the event has no ring",
    ("MODIFY_ATTRIBUTES", errno.EINVAL): "only bp_addr, bp_len, bp_type and disabled can change, to valid values",
    ("MODIFY_ATTRIBUTES", errno.EOPNOTSUPP): "only a breakpoint can be modified",
    ("mmap", errno.EINVAL): (
        "it already has a ring of another size, or it has inherit with cpu=-1: open it for each CPU"
    ),
    ("mmap", errno.EBUSY): "its output goes to another event's ring",
    ("mmap AUX", errno.EOPNOTSUPP): "its PMU has no AUX area",
    ("read", errno.ECHILD): "a task has inherited only part of its group",
}
_KINDS: dict[int, type[SystemCallError]] = {
    errno.EPERM: AccessError,
    errno.EACCES: AccessError,
    errno.ENOMEM: ResourceError,
    errno.EOPNOTSUPP: UnsupportedError,
    errno.ENOTTY: UnsupportedError,
}


def explain_call(name: str, call: str, code: int, detail: str = "") -> Error:
    if call.startswith("mmap") and code == errno.EPERM:
        return ResourceError(code, Message(f"cannot map {detail} for {name}: ", locked_memory_budget()))
    if call == "SET_FILTER" and code == errno.EINVAL:
        return EventError(
            f"the kernel refuses the filter {detail!r} for {name}. Filters are for tracepoints, on the fields in their "
            'format file, as in prev_pid == 1 && comm ~ "py*", and for PMUs that take address ranges'
        )
    cause = "this kernel is too old for it" if code == errno.ENOTTY else _CAUSES.get((call, code), os.strerror(code))
    return _KINDS.get(code, SystemCallError)(code, f"{call.lower()} failed on {name}: {cause}")


def locked_memory_budget() -> str:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return Message(
        f"that is over the locked-memory budget, which is {Host().setting('perf_event_mlock_kb')} KiB for each CPU "
        f"(kernel.perf_event_mlock_kb), shared by all of this user's rings, and then {size_text(limit)} "
        "(RLIMIT_MEMLOCK). Use a smaller ",
        Remedy.RING_SIZE,
        ", raise either with sysctl or `ulimit -l`, or run with CAP_IPC_LOCK",
    )
