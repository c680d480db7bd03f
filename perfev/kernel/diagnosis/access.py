"""Why it was denied: a filter, the paranoid level or a capability."""

import errno
from collections.abc import Iterator

from perfev.abi.enums import BranchSampleType, EventType, SampleType
from perfev.abi.event import Encoding
from perfev.errors import AccessError, UnsupportedError
from perfev.events import traits
from perfev.host import tasks
from perfev.kernel.diagnosis.attempt import Attempt, Finding
from perfev.kernel.syscall import DUMMY, errno_of


def filtered(_: Attempt) -> Finding | None:
    # The kernel checks the flags before anything else, so only a filter can answer otherwise.
    if errno_of(DUMMY, flags=1 << 30) == errno.EINVAL:
        return None
    if tasks.own_status().get("Seccomp", "0") == "0":
        return Finding(
            UnsupportedError, "this kernel has no perf_event_open: it lacks CONFIG_PERF_EVENTS, or is a sandbox's"
        )
    return Finding(
        AccessError,
        "a seccomp filter blocks perf_event_open, as Docker's default profile does",
        "Start the container with --cap-add PERFMON, or with a profile that allows the call",
    )


def denied(attempt: Attempt) -> Finding:
    if finding := filtered(attempt):
        return finding
    attr, host, held = attempt.attr, attempt.host, tasks.capabilities()
    paranoid = host.paranoid
    if errno_of(DUMMY):
        if paranoid is not None and paranoid > 2 and "CAP_SYS_ADMIN" not in held:
            return Finding(
                AccessError,
                f"kernel.perf_event_paranoid is {paranoid}, which bars all use without CAP_SYS_ADMIN "
                "(CAP_PERFMON is not enough)",
                "Run as root, or: sysctl kernel.perf_event_paranoid=2",
            )
        return Finding(
            AccessError, "even the simplest event is denied, most likely by a security module such as SELinux"
        )
    if attempt.pmu_name == "uprobe" and "CAP_SYS_ADMIN" not in held:
        return Finding(AccessError, "a uprobe needs CAP_SYS_ADMIN at any paranoid level", "Run as root")
    if not held & {"CAP_PERFMON", "CAP_SYS_ADMIN"}:
        if attempt.pmu_name in ("kprobe", "thread_imc", "trace_imc") or attr.namespaces:
            what = "tracking namespaces" if attr.namespaces else attempt.pmu_name
            return Finding(
                AccessError, f"{what} needs CAP_PERFMON at any paranoid level", "Run as root or with that capability"
            )
        if attempt.pid > 0 and not attempt.is_cpu_wide and errno_of(DUMMY, attempt.pid):
            return Finding(
                AccessError,
                f"this user may not inspect task {attempt.pid}: it is another user's, or not dumpable",
                "Run as its owner, as root or with CAP_PERFMON",
            )
        for need, level in _privileged_needs(attempt):
            if paranoid is None or paranoid > level:
                return Finding(
                    AccessError,
                    f"{need} needs privilege, and kernel.perf_event_paranoid is {paranoid}",
                    f"Run as root or with CAP_PERFMON, or: sysctl kernel.perf_event_paranoid={level}",
                )
    lockdown = host.read("sys/kernel/security/lockdown")
    if SampleType.REGS_INTR in attr.sample_type and lockdown and "[none]" not in lockdown:
        return Finding(AccessError, "kernel lockdown forbids regs_intr; use regs_user")
    if attr.type == EventType.BREAKPOINT and "CAP_SYS_ADMIN" not in held:
        return Finding(AccessError, "a breakpoint on a kernel address needs CAP_SYS_ADMIN")
    return Finding(
        AccessError,
        f"it is denied although kernel.perf_event_paranoid is {paranoid} and this process has "
        f"{', '.join(sorted(held)) or 'no capability'}: by a security module, or by a rule of this event",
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
        yield "it fires only in the kernel, so that in user mode it would read 0, and measuring the kernel", 1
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
