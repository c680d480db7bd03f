"""Why perf_event_open refused, by errno."""

import errno
import os
from collections.abc import Callable

from perfev.abi.attr import FIELDS
from perfev.abi.enums import BreakpointType, EventType, Hardware, OpenFlag, SampleType
from perfev.errors import Message, Remedy, ResourceError, SystemCallError, TargetError, UnsupportedError
from perfev.events.traits import HARDWARE_TYPES
from perfev.host import Host
from perfev.kernel.diagnosis import drivers
from perfev.kernel.diagnosis.access import denied, filtered
from perfev.kernel.diagnosis.attempt import Attempt, Finding
from perfev.kernel.diagnosis.culprit import culprit
from perfev.kernel.syscall import DUMMY, errno_of, kernel_attr_size


def explain(attempt: Attempt, code: int) -> SystemCallError:
    """The exception for a call that failed with that errno."""
    finding = _FINDERS[code](attempt) if code in _FINDERS else None
    kind, cause, advice = finding or Finding(_FALLBACK_KINDS.get(code, SystemCallError), os.strerror(code))
    return kind._because(code, cause, doing=f"open {attempt.name}", advice=advice)


def _no_such_event(attempt: Attempt) -> Finding:
    attr, pmu = attempt.attr, attempt.pmu
    if attempt.flags & OpenFlag.PID_CGROUP and errno_of(DUMMY, attempt.pid, attempt.cpu, flags=attempt.flags):
        return Finding(TargetError, "the cgroup is gone, or is not in the hierarchy that has the perf_event controller")
    if attr.type in HARDWARE_TYPES and not _has_hardware_pmu(attempt.host):
        return Finding(
            UnsupportedError,
            "this machine has no hardware PMU, as is usual in a virtual machine",
            Message(
                "What works here: software events such as task-clock, cpu-clock, minor-faults and "
                "context-switches, and breakpoints; see ",
                Remedy.LIST_EVENTS,
            ),
        )
    if attempt.pmu_name == "kprobe":
        which = "at that address" if attempt.probe is None else repr(attempt.probe)
        return Finding(UnsupportedError, f"the kernel has no function {which}; /proc/kallsyms lists those it has")
    if attempt.pmu_name == "uprobe":
        return Finding(UnsupportedError, f"the file {attempt.probe!r} is not there")
    if pmu and pmu.cpus is not None and attempt.cpu not in (-1, *pmu.cpus):
        return Finding(TargetError, f"CPU {attempt.cpu} does not have the PMU {pmu.name}")
    if pmu is None:
        return Finding(UnsupportedError, f"this kernel has no PMU of type {attr.type}")
    return culprit(attempt) or Finding(UnsupportedError, f"the PMU {pmu.name} does not have this event")


def _has_hardware_pmu(host: Host) -> bool:
    """A PMU can lack the generic events and still have its own, so sysfs is asked as well as the kernel."""
    cycles = DUMMY.replace(type=EventType.HARDWARE, config=Hardware.CPU_CYCLES)
    return bool(host.core_pmus) or errno_of(cycles) != errno.ENOENT


def _too_big(attempt: Attempt) -> Finding:
    size = kernel_attr_size()
    if attempt.attr.min_size <= size:
        return Finding(ResourceError, "the group is too large: a read of it would be over 16 KiB")
    names = [name for name in attempt.attr.to_dict() if FIELDS[name].offset >= size] or ["the bytes past its end"]
    return Finding(
        UnsupportedError, f"this kernel is too old for {', '.join(names)}: its perf_event_attr has {size} bytes"
    )


def _refused(attempt: Attempt) -> Finding | None:
    """EINVAL and EOPNOTSUPP have many causes. The ones that are easiest to tell come first."""
    for finder in _bad_target, _bad_value, drivers.broken_rule, _bad_group, culprit:
        if finding := finder(attempt):
            return finding
    return _bad_event(attempt)


def _bad_target(attempt: Attempt) -> Finding | None:
    if attempt.pid == attempt.cpu == -1:
        return Finding(SystemCallError, "pid and cpu cannot both be -1")
    if attempt.cpu != -1 and attempt.cpu not in (online := Host().online_cpus):
        return Finding(
            TargetError, f"CPU {attempt.cpu} is not online; there are {len(online)}, from {online[0]} to {online[-1]}"
        )
    if attempt.pmu and attempt.pmu.is_shared and attempt.pid != -1:
        return Finding(
            UnsupportedError, f"{attempt.pmu_name} takes no task; open it with pid=-1 on a CPU of its cpumask"
        )
    return None


def _bad_value(attempt: Attempt) -> Finding | None:
    attr, limit = attempt.attr, attempt.host.max_sample_rate
    if attr.freq and limit is not None and attr.sample_freq > limit:
        return Finding(
            SystemCallError,
            f"{attr.sample_freq} samples a second are above the maximum sample rate, {limit}, which the kernel lowers "
            "by itself when sampling is slow. Ask for less, or raise kernel.perf_event_max_sample_rate with sysctl",
        )
    if attr.type == EventType.BREAKPOINT and attr.bp_type != BreakpointType.X:
        if attr.bp_len not in (1, 2, 4, 8):
            return Finding(SystemCallError, f"bad length: a breakpoint watches 1, 2, 4 or 8 bytes, not {attr.bp_len}")
        if attr.bp_addr % attr.bp_len:
            return Finding(
                SystemCallError, f"bad alignment: {attr.bp_addr:#x} is not a multiple of the length, {attr.bp_len}"
            )
        if attr.bp_type == BreakpointType.R and attempt.works(
            attr.replace(bp_type=BreakpointType.R | BreakpointType.W)
        ):
            return Finding(UnsupportedError, "this CPU cannot watch reads alone; use 'rw'")
    mistakes = {
        "weight and weight_struct cannot go together": SampleType.WEIGHT | SampleType.WEIGHT_STRUCT in attr.sample_type,
        "sample_stack_user must be a multiple of 8 below 65535": attr.sample_stack_user not in range(0, 65535, 8),
        "inherit_thread needs inherit": attr.inherit_thread and not attr.inherit,
        "sigtrap needs remove_on_exec": attr.sigtrap and not attr.remove_on_exec,
        "remove_on_exec and enable_on_exec cannot go together": attr.remove_on_exec and attr.enable_on_exec,
    }
    for mistake, is_made in mistakes.items():
        if is_made:
            return Finding(SystemCallError, mistake)
    return None


def _bad_group(attempt: Attempt) -> Finding | None:
    if attempt.group_fd < 0 or not attempt.works(alone=True):
        return None
    if attempt.attr.pinned or attempt.attr.exclusive:
        return Finding(SystemCallError, "only the leader of a group can be pinned or exclusive")
    return Finding(
        UnsupportedError,
        "it opens alone, but not in its group. The group needs more counters than the PMU has, or its events differ "
        "in PMU, task, CPU, clock or inherit. Split the group",
    )


def _bad_event(attempt: Attempt) -> Finding:
    if not attempt.attr.exclude_guest and attempt.works(attempt.attr.replace(exclude_guest=True)):
        return Finding(UnsupportedError, "this PMU cannot count while a guest runs; add the modifier :H")
    if attempt.pmu_name == "kprobe":
        return Finding(UnsupportedError, f"the kernel does not let {attempt.probe or 'that address'} be probed there")
    return Finding(UnsupportedError, f"the kernel refuses this encoding: {attempt.attr}")


def _busy(attempt: Attempt) -> Finding:
    if attempt.pmu_name in ("core_imc", "thread_imc", "trace_imc"):
        return Finding(
            ResourceError,
            "core_imc, thread_imc and trace_imc are modes of the same hardware, and one other than "
            f"{attempt.pmu_name} is in use somewhere on this machine. Close its events first",
        )
    return Finding(
        ResourceError, "another event, perhaps of another program, has this PMU or its branch stack to itself"
    )


def _gone(attempt: Attempt) -> Finding:
    if finding := _bad_target(attempt):
        return finding
    return Finding(TargetError, "its CPU is going offline, its group's task has ended, or its PMU is gone")


def _no_room(attempt: Attempt) -> Finding | None:
    if attempt.attr.type != EventType.BREAKPOINT:
        return None
    return Finding(
        ResourceError, "all debug registers are in use (x86 has 4 for each thread); close another breakpoint"
    )


def _deep_stack(attempt: Attempt) -> Finding:
    limit = attempt.host.setting("perf_event_max_stack")
    return Finding(
        ResourceError, f"sample_max_stack={attempt.attr.sample_max_stack} is above kernel.perf_event_max_stack, {limit}"
    )


_FINDERS: dict[int, Callable[[Attempt], Finding | None]] = {
    errno.EACCES: denied,
    errno.EPERM: denied,
    errno.ENOSYS: lambda attempt: filtered(attempt) or culprit(attempt),
    errno.ENOENT: _no_such_event,
    errno.E2BIG: _too_big,
    errno.EINVAL: _refused,
    errno.EOPNOTSUPP: _refused,
    errno.EBUSY: _busy,
    errno.ENODEV: _gone,
    errno.ENOSPC: _no_room,
    errno.EOVERFLOW: _deep_stack,
    errno.ESRCH: lambda attempt: Finding(TargetError, f"there is no process or thread {attempt.pid}, or it has ended"),
    errno.ENODATA: lambda attempt: Finding(
        UnsupportedError, "on this CPU it needs mem-loads-aux to lead its group; perfev.mem.loads() adds that"
    ),
    errno.EBADF: lambda attempt: Finding(
        TargetError, "the descriptor given for its cgroup or its group leader is not one"
    ),
}
_FALLBACK_KINDS: dict[int, type[SystemCallError]] = {
    errno.ENFILE: ResourceError,
    errno.ENOMEM: ResourceError,
    errno.ENOSPC: ResourceError,
    errno.ENOSYS: UnsupportedError,
}
