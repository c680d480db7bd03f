"""Why perf_event_open refused: the cause on this machine, and the remedy."""

import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from perfev.abi.attr import FIELDS, Attr
from perfev.abi.enums import BranchSampleType, BreakpointType, EventType, OpenFlag, ReadFormat, SampleType
from perfev.abi.event import Encoding
from perfev.errors import AccessError, ResourceError, SystemCallError, TargetError, UnsupportedError
from perfev.events import traits
from perfev.events.branches import with_a_kind
from perfev.host import Host, Pmu, tasks
from perfev.kernel.syscall import DUMMY, errno_of, kernel_attr_size

Finding = tuple[type[SystemCallError], str]

_HARDWARE_TYPES = EventType.HARDWARE, EventType.HW_CACHE, EventType.RAW
_EXCLUSIONS = [f"exclude_{mode}" for mode in ("user", "kernel", "hv", "idle", "host", "guest")]
_FIRST_KERNEL = {
    **dict.fromkeys(["data_page_size", "code_page_size"], (5, 11)),
    **dict.fromkeys(["weight_struct", "build_id"], (5, 12)),
    **dict.fromkeys(["inherit_thread", "remove_on_exec", "sigtrap", "sig_data"], (5, 13)),
    "read_format lost": (6, 0),
    "branch filter priv_save": (6, 1),
    "config3": (6, 3),
    "branch filter counters": (6, 8),
}


@dataclass
class Attempt:
    """A call that failed. Diagnosis repeats it with changes, to see which of them it hangs on."""

    name: str
    attr: Attr
    pid: int = 0
    cpu: int = -1
    group_fd: int = -1
    flags: int = OpenFlag.FD_CLOEXEC
    host: Host = field(default_factory=Host)
    encoding: Encoding | None = None
    probe: str | None = None

    @property
    def pmu(self) -> Pmu | None:
        if self.encoding and self.encoding.pmu in self.host.pmus:
            return self.host.pmus[self.encoding.pmu]
        if self.attr.type in _HARDWARE_TYPES:
            return next(iter(self.host.core_pmus), None)
        return next((pmu for pmu in self.host.pmus.values() if pmu.type == self.attr.type), None)

    @property
    def pmu_name(self) -> str:
        return pmu.name if (pmu := self.pmu) else ""

    @property
    def is_cpu_wide(self) -> bool:
        return self.pid == -1 or bool(self.flags & OpenFlag.PID_CGROUP)

    def works(self, attr: Attr | None = None, *, alone: bool = False) -> bool:
        group_fd = -1 if alone else self.group_fd
        attr = attr or self.attr
        return (
            errno_of(attr.replace(disabled=True) if group_fd < 0 else attr, self.pid, self.cpu, group_fd, self.flags)
            == 0
        )


def explain(attempt: Attempt, code: int) -> SystemCallError:
    finder = _FINDERS.get(code)
    kind, cause = (finder and finder(attempt)) or (_FALLBACK_KINDS.get(code, SystemCallError), os.strerror(code))
    return kind(code, f"cannot open {attempt.name}: {cause}")


def privilege_remedy(host: Host, level: int) -> str:
    return (
        f"and kernel.perf_event_paranoid is {host.paranoid}. Run as root or with CAP_PERFMON, "
        f"or: sysctl kernel.perf_event_paranoid={level}"
    )


def _filtered(_: Attempt) -> Finding | None:
    # The kernel checks the flags before anything else, so only a filter can answer otherwise.
    if errno_of(DUMMY, flags=1 << 30) == errno.EINVAL:
        return None
    if tasks.status("thread-self").get("Seccomp", "0") == "0":
        return UnsupportedError, "this kernel has no perf_event_open: it lacks CONFIG_PERF_EVENTS, or is a sandbox's"
    return AccessError, (
        "a seccomp filter blocks perf_event_open, as Docker's default profile does. "
        "Start the container with --cap-add PERFMON, or with a profile that allows the call"
    )


def _denied(attempt: Attempt) -> Finding:
    if finding := _filtered(attempt):
        return finding
    attr, host, held = attempt.attr, attempt.host, tasks.capabilities()
    paranoid = host.paranoid
    if errno_of(DUMMY):
        if paranoid is not None and paranoid > 2 and "CAP_SYS_ADMIN" not in held:
            return AccessError, (
                f"kernel.perf_event_paranoid is {paranoid}, which bars all use without CAP_SYS_ADMIN "
                "(CAP_PERFMON is not enough). Run as root, or: sysctl kernel.perf_event_paranoid=2"
            )
        return AccessError, "even the simplest event is denied, most likely by a security module such as SELinux"
    if attempt.pmu_name == "uprobe" and "CAP_SYS_ADMIN" not in held:
        return AccessError, "a uprobe needs CAP_SYS_ADMIN at any paranoid level. Run as root"
    if not held & {"CAP_PERFMON", "CAP_SYS_ADMIN"}:
        if attempt.pmu_name in ("kprobe", "thread_imc", "trace_imc") or attr.namespaces:
            what = "tracking namespaces" if attr.namespaces else attempt.pmu_name
            return AccessError, f"{what} needs CAP_PERFMON at any paranoid level. Run as root or with that capability"
        if attempt.pid > 0 and not attempt.is_cpu_wide and errno_of(DUMMY, attempt.pid):
            return AccessError, (
                f"this user may not inspect task {attempt.pid}: it is another user's, or not dumpable. "
                "Run as its owner, as root or with CAP_PERFMON"
            )
        for need, level in _privileged_needs(attempt):
            if paranoid is None or paranoid > level:
                return AccessError, f"{need} needs privilege, {privilege_remedy(host, level)}"
    if SampleType.REGS_INTR in attr.sample_type and "[none]" not in (
        host.read("sys/kernel/security/lockdown") or "[none]"
    ):
        return AccessError, "kernel lockdown forbids regs_intr; use regs_user"
    if attr.type == EventType.BREAKPOINT and "CAP_SYS_ADMIN" not in held:
        return AccessError, "a breakpoint on a kernel address needs CAP_SYS_ADMIN"
    return AccessError, (
        f"it is denied although kernel.perf_event_paranoid is {paranoid} and this process has "
        f"{', '.join(sorted(held)) or 'no capability'}: by a security module, or by a rule of this event"
    )


def _privileged_needs(attempt: Attempt) -> Iterator[tuple[str, int]]:
    """What the attempt asks for, with the highest paranoid level that allows it; the strictest first."""
    attr = attempt.attr
    if attr.type == EventType.TRACEPOINT and SampleType.RAW in attr.sample_type and attempt.is_cpu_wide:
        yield "the raw data of a tracepoint", -1
    if attempt.is_cpu_wide:
        yield "measuring a whole CPU, a cgroup or a shared PMU", 0
    if SampleType.PHYS_ADDR in attr.sample_type:
        yield "phys_addr", 1
    if not attr.exclude_kernel and traits.fires_only_in_kernel(attempt.encoding or Encoding(attr)):
        yield "it fires only in the kernel, so that in user mode it would read 0. Measuring the kernel", 1
    if not attr.exclude_kernel:
        yield "measuring kernel mode", 1
    if attr.branch_sample_type & (BranchSampleType.KERNEL | BranchSampleType.HV):
        yield "recording kernel branches", 1
    if SampleType.CALLCHAIN in attr.sample_type and not attr.exclude_callchain_kernel:
        yield "a call chain without exclude_callchain_kernel", 1
    if attr.text_poke:
        yield "text_poke", 1
    if attr.type == EventType.TRACEPOINT:
        yield "the raw data of a tracepoint", -1


def _no_such_event(attempt: Attempt) -> Finding:
    attr, pmu = attempt.attr, attempt.pmu
    if attempt.flags & OpenFlag.PID_CGROUP and errno_of(DUMMY, attempt.pid, attempt.cpu, flags=attempt.flags):
        return TargetError, "the cgroup is gone, or is not in the hierarchy that has the perf_event controller"
    if attr.type in _HARDWARE_TYPES and errno_of(DUMMY.replace(type=EventType.HARDWARE, config=0)) == errno.ENOENT:
        return UnsupportedError, (
            "this machine has no hardware PMU, as is usual in a virtual machine. What works here: software events such "
            "as task-clock, cpu-clock, minor-faults and context-switches, and breakpoints; see perfev.list_events()"
        )
    if attempt.pmu_name == "kprobe":
        which = "at that address" if attempt.probe is None else repr(attempt.probe)
        return UnsupportedError, f"the kernel has no function {which}; /proc/kallsyms lists those it has"
    if attempt.pmu_name == "uprobe":
        return UnsupportedError, f"the file {attempt.probe!r} is not there"
    if pmu and pmu.cpus is not None and attempt.cpu not in (-1, *pmu.cpus):
        return TargetError, f"CPU {attempt.cpu} does not have the PMU {pmu.name}"
    if pmu is None:
        return UnsupportedError, f"this kernel has no PMU of type {attr.type}"
    return _culprit(attempt) or (UnsupportedError, f"the PMU {pmu.name} does not have this event")


def _too_big(attempt: Attempt) -> Finding:
    size = kernel_attr_size()
    if attempt.attr.min_size <= size:
        return ResourceError, "the group is too large: a read of it would be over 16 KiB"
    names = [name for name in attempt.attr.to_dict() if FIELDS[name].offset >= size] or ["the bytes past its end"]
    return UnsupportedError, f"this kernel is too old for {', '.join(names)}: its perf_event_attr has {size} bytes"


def _refused(attempt: Attempt) -> Finding | None:
    return (
        _bad_target(attempt) or _bad_value(attempt) or _bad_group(attempt) or _culprit(attempt) or _bad_event(attempt)
    )


def _bad_target(attempt: Attempt) -> Finding | None:
    if attempt.pid == attempt.cpu == -1:
        return SystemCallError, "pid and cpu cannot both be -1"
    if attempt.cpu != -1 and attempt.cpu not in (online := Host().online_cpus):
        return (
            TargetError,
            f"CPU {attempt.cpu} is not online; there are {len(online)}, from {online[0]} to {online[-1]}",
        )
    if attempt.pmu and attempt.pmu.is_shared and attempt.pid != -1:
        return UnsupportedError, f"{attempt.pmu_name} takes no task; open it with pid=-1 on a CPU of its cpumask"
    return None


def _bad_value(attempt: Attempt) -> Finding | None:
    attr, limit = attempt.attr, attempt.host.max_sample_rate
    if attr.freq and limit is not None and attr.sample_freq > limit:
        return SystemCallError, (
            f"{attr.sample_freq} samples a second are above the maximum sample rate, {limit}, which the kernel lowers "
            "by itself when sampling is slow. Ask for less, or raise kernel.perf_event_max_sample_rate with sysctl"
        )
    if attr.type == EventType.BREAKPOINT and attr.bp_type != BreakpointType.X:
        if attr.bp_len not in (1, 2, 4, 8):
            return SystemCallError, f"bad length: a breakpoint watches 1, 2, 4 or 8 bytes, not {attr.bp_len}"
        if attr.bp_addr % attr.bp_len:
            return SystemCallError, f"bad alignment: {attr.bp_addr:#x} is not a multiple of the length, {attr.bp_len}"
        if attr.bp_type == BreakpointType.R and attempt.works(
            attr.replace(bp_type=BreakpointType.R | BreakpointType.W)
        ):
            return UnsupportedError, "this CPU cannot watch reads alone; use 'rw'"
    mistakes = {
        "weight and weight_struct cannot go together": SampleType.WEIGHT | SampleType.WEIGHT_STRUCT in attr.sample_type,
        "sample_stack_user must be a multiple of 8 below 65535": attr.sample_stack_user % 8
        or attr.sample_stack_user >> 16,
        "the period of IBS must be a multiple of 16": attempt.pmu_name.startswith("ibs_")
        and not attr.freq
        and attr.sample_period % 16,
        "inherit_thread needs inherit": attr.inherit_thread and not attr.inherit,
        "sigtrap needs remove_on_exec": attr.sigtrap and not attr.remove_on_exec,
        "remove_on_exec and enable_on_exec cannot go together": attr.remove_on_exec and attr.enable_on_exec,
    }
    return next(((SystemCallError, mistake) for mistake, made in mistakes.items() if made), None)


def _bad_group(attempt: Attempt) -> Finding | None:
    if attempt.group_fd < 0 or not attempt.works(alone=True):
        return None
    if attempt.attr.pinned or attempt.attr.exclusive:
        return SystemCallError, "only the leader of a group can be pinned or exclusive"
    return UnsupportedError, (
        "it opens alone, but not in its group. The group needs more counters than the PMU has, or its events differ "
        "in PMU, task, CPU, clock or inherit. Split the group"
    )


def _removals(attr: Attr) -> Iterator[tuple[str, Callable[[Attr], Attr]]]:
    """Each optional thing that the attr asks for, and how to go without it."""

    def without_bit(name: str, bit: int) -> Callable[[Attr], Attr]:
        def changed(attr: Attr) -> Attr:
            rest = int(getattr(attr, name)) & ~bit
            # A branch filter needs some kind of branch.
            return attr.replace(**{name: with_a_kind(rest) if name == "branch_sample_type" else rest})

        return changed

    def without(*names: str) -> Callable[[Attr], Attr]:
        return lambda attr: attr.replace(**dict.fromkeys(names, 0))

    flag_fields = ("branch_sample_type", "branch filter "), ("sample_type", ""), ("read_format", "read_format ")
    for (name, prefix), kind in zip(flag_fields, (BranchSampleType, SampleType, ReadFormat), strict=True):
        known = {flag.value: prefix + str(flag.name).lower() for flag in kind}
        for bit in range(64):
            if getattr(attr, name) >> bit & 1:
                yield known.get(1 << bit, f"bit {bit} of {name}"), without_bit(name, 1 << bit)
    if traits.has_exclusions(attr):
        yield "exclusions", without(*_EXCLUSIONS)
    handled = {
        "type",
        "config",
        "sample_period",
        "sample_freq",
        "disabled",
        "clockid",
        *_EXCLUSIONS,
        *dict(flag_fields),
    }
    for name in attr.to_dict():
        if name not in handled and not name.startswith("bp_"):
            yield name, without(name)
    if attr.sample_period:
        yield "sampling", without("sample_period", "freq", "precise_ip")


def _culprit(attempt: Attempt) -> Finding | None:
    """Take things away until the event opens, and then put back each that it can do with."""
    removals = dict(_removals(attempt.attr))

    def works_without(names: list[str]) -> bool:
        attr = attempt.attr
        for name in names:
            attr = removals[name](attr)
        return attempt.works(attr)

    needed = next(([name] for name in removals if works_without([name])), None)
    if needed is None:
        needed = list(removals)
        if not needed or not works_without(needed):
            return None
        for name in removals:
            rest = [other for other in needed if other != name]
            needed = rest if works_without(rest) else needed
    return (UnsupportedError, "; ".join(_lack(attempt, name) for name in needed)) if needed else None


def _lack(attempt: Attempt, feature: str) -> str:
    attr, pmu, version = attempt.attr, attempt.pmu, attempt.host.kernel_version
    source = f"the PMU {pmu.name}" if pmu else "this event"
    if feature.startswith("bit "):
        return f"this kernel is too old for {feature}, or no kernel has it"
    if (first := _FIRST_KERNEL.get(feature)) and version and version < first:
        release = attempt.host.kernel_release
        return f"this kernel, {release}, is too old for {feature}, which came with Linux {first[0]}.{first[1]}"
    if feature == "read" and attr.inherit:
        return "this kernel is too old for the read field on inherited events (Linux 6.12 has it); use Thread or Cpus"
    reasons = {
        "sampling": f"{source} can count this event, but cannot sample it at that rate or at all",
        "exclusions": f"{source} cannot tell user from kernel or host from guest; drop modifiers such as :u",
        "branch_stack": f"{source} has no branch stack: that takes a hardware event and LBR, BRBE or BHRB",
        "precise_ip": "precise_ip is only for sampling"
        if not attr.sample_period
        else f"{source} does not offer precise_ip={attr.precise_ip} for it; :P takes the highest that works",
        "use_clockid": f"{source} cannot use that clock; monotonic and monotonic_raw work for all events",
        "freq": f"{source} needs a period, not a frequency",
    }
    return reasons.get(feature, f"{source} refuses {feature} for it")


def _bad_event(attempt: Attempt) -> Finding:
    if not attempt.attr.exclude_guest and attempt.works(attempt.attr.replace(exclude_guest=True)):
        return UnsupportedError, "this PMU cannot count while a guest runs; add the modifier :H"
    if attempt.pid != -1 and attempt.pmu_name.startswith("ibs_"):
        return UnsupportedError, "IBS refuses these settings; older kernels offer it only for the Cpus target"
    if attempt.pmu_name == "kprobe":
        return UnsupportedError, f"the kernel does not let {attempt.probe or 'that address'} be probed there"
    return UnsupportedError, f"the kernel refuses this encoding: {attempt.attr}"


def _busy(attempt: Attempt) -> Finding:
    if attempt.pmu_name in ("core_imc", "thread_imc", "trace_imc"):
        return ResourceError, (
            "core_imc, thread_imc and trace_imc are modes of the same hardware, and one other than "
            f"{attempt.pmu_name} is in use somewhere on this machine. Close its events first"
        )
    return ResourceError, "another event, perhaps of another program, has this PMU or its branch stack to itself"


def _gone(attempt: Attempt) -> Finding:
    return _bad_target(attempt) or (
        TargetError,
        "its CPU is going offline, its group's task has ended, or its PMU is gone",
    )


def _no_room(attempt: Attempt) -> Finding | None:
    if attempt.attr.type != EventType.BREAKPOINT:
        return None
    return ResourceError, "all debug registers are in use (x86 has 4 for each thread); close another breakpoint"


def _deep_stack(attempt: Attempt) -> Finding:
    limit = attempt.host.setting("perf_event_max_stack")
    return (
        ResourceError,
        f"sample_max_stack={attempt.attr.sample_max_stack} is above kernel.perf_event_max_stack, {limit}",
    )


_FINDERS: dict[int, Callable[[Attempt], Finding | None]] = {
    errno.EACCES: _denied,
    errno.EPERM: _denied,
    errno.ENOSYS: lambda attempt: _filtered(attempt) or _culprit(attempt),
    errno.ENOENT: _no_such_event,
    errno.E2BIG: _too_big,
    errno.EINVAL: _refused,
    errno.EOPNOTSUPP: _refused,
    errno.EBUSY: _busy,
    errno.ENODEV: _gone,
    errno.ENOSPC: _no_room,
    errno.EOVERFLOW: _deep_stack,
    errno.ESRCH: lambda attempt: (TargetError, f"there is no process or thread {attempt.pid}, or it has ended"),
    errno.ENODATA: lambda attempt: (
        UnsupportedError,
        "on this CPU it needs mem-loads-aux to lead its group; perfev.mem.loads() adds that",
    ),
    errno.EBADF: lambda attempt: (TargetError, "the descriptor given for its cgroup or its group leader is not one"),
}
_FALLBACK_KINDS: dict[int, type[SystemCallError]] = {
    errno.ENFILE: ResourceError,
    errno.ENOMEM: ResourceError,
    errno.ENOSPC: ResourceError,
    errno.ENOSYS: UnsupportedError,
}
