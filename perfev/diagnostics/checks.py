"""What ``doctor`` tries out. Each answer is the kernel's, to an event that is opened and never started."""

import ctypes
import os
import resource
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from perfev import mem, pebs
from perfev._util.text import size_text
from perfev.abi.enums import ReadFormat
from perfev.abi.event import EventLike
from perfev.errors import AccessError, Error, EventError, SystemCallError, UnsupportedError
from perfev.events import libpfm
from perfev.events.breakpoints import watch
from perfev.events.probes import kprobe, uprobe
from perfev.events.vendor import cache, catalog_of
from perfev.host import Host, tasks
from perfev.kernel.features import kernel_has
from perfev.kernel.ring import PAGE_SIZE
from perfev.kernel.syscall import DUMMY
from perfev.live.counting.counters import Counters
from perfev.live.plan.options import Flags
from perfev.live.plan.sampling import DEFAULT_FREQUENCY
from perfev.live.sampling.python import attached
from perfev.live.sampling.rings import DEFAULT_RING_SIZE
from perfev.live.sampling.sampler import Sampler
from perfev.targets import Cpus, Target, Thread
from perfev.unwinding.machines import architecture_named

BASE = "perf_event_open"
_PMU = "hardware PMU"
_ROOT = "run it under sudo"
_BARE_METAL = "use bare metal, or a hypervisor that passes it on"
_USUAL_THREADS = 64  # a sampled event takes a descriptor for each thread on each CPU, and so does the sideband


@dataclass(frozen=True, repr=False)
class Check:
    """One thing that works or does not. ``fix`` is the command that helps, or where there is none, what it takes."""

    name: str
    ok: bool
    detail: str
    fix: str = ""

    def __repr__(self) -> str:
        fix = f"; fix: {self.fix}" if self.fix else ""
        return f"<Check {self.name}: {'yes' if self.ok else 'no'}, {self.detail}{fix}>"


def _sysctl(name: str, value: int) -> str:
    return f"sudo sysctl kernel.{name}={value}"


def _paranoid(level: int) -> str:
    return _sysctl("perf_event_paranoid", level)


def _newer(release: str) -> str:
    return f"use Linux {release} or later"


def _count(event: EventLike, target: Target | None = None) -> None:
    Counters(event, target=target or Thread()).close()


def _sample(event: EventLike, fields: Flags | None = None, branches: str | None = None) -> None:
    Sampler(event, target=Thread(), fields=fields, branches=branches, track=(), ring_size=PAGE_SIZE).close()


def _tried(name: str, attempt: Callable[[], object], use: str, *, denied: str = _ROOT, absent: str = "") -> Check:
    """``use`` is the detail if it works. ``denied`` and ``absent`` are the fixes if it is forbidden or missing."""
    try:
        outcome = attempt()
    except SystemCallError as error:
        fix = ""
        if isinstance(error, AccessError):
            fix = denied
        elif isinstance(error, UnsupportedError):
            fix = absent
        # A fix is a command, and takes the place of the error's own advice.
        return Check(name, False, (fix and error._cause) or error.strerror or str(error), fix)
    except (Error, OSError) as error:
        return Check(name, False, str(error))
    return Check(name, True, outcome if isinstance(outcome, str) else use)


def examine(host: Host) -> Iterator[Check]:
    is_filtered = tasks.own_status().get("Seccomp", "0") != "0"
    let_in = "docker run --cap-add PERFMON ..." if is_filtered else "ask who manages the security module"
    base = _tried(
        BASE,
        lambda: _count("task-clock:u"),
        "software events in user mode",
        denied=_paranoid(2) if (host.paranoid or 0) > 2 else let_in,
        absent="use a kernel with CONFIG_PERF_EVENTS, outside any sandbox",
    )
    yield base
    if base.ok:
        yield from _permissions(host)
        yield from _hardware(host)
        yield from _tracing(host)
    yield from _names(host)
    yield from _limits(host)


def _permissions(host: Host) -> Iterator[Check]:
    yield _tried(
        "kernel mode", lambda: _count("minor-faults:k"), "kernel time and context switches", denied=_paranoid(1)
    )
    yield _tried(
        "whole CPUs",
        lambda: _count("cpu-clock:u", Cpus(min(os.sched_getaffinity(0)))),
        "Cpus, Cgroup and -a",
        denied=_paranoid(0),
    )
    yield _tried(
        "phys_addr", lambda: _sample("minor-faults:u", "addr,phys_addr"), "physical addresses", denied=_paranoid(1)
    )
    yield _tried(
        "page sizes",
        lambda: _sample("minor-faults:u", "addr,data_page_size"),
        "data_page_size and code_page_size",
        absent=_newer("5.11"),
    )
    is_exact = kernel_has(DUMMY.replace(read_format=ReadFormat.LOST))
    detail = "every lost sample is counted" if is_exact else "the last losses of a recording can go uncounted"
    yield Check("exact loss", is_exact, detail, "" if is_exact else _newer("6.0"))


def _hardware(host: Host) -> Iterator[Check]:
    names = ", ".join(f"{p.name} ({p.caps['pmu_name']})" if "pmu_name" in p.caps else p.name for p in host.core_pmus)
    in_a_guest = "on the host: qemu -cpu host,pmu=on; in a cloud, an instance type with a PMU"
    pmu = _tried(_PMU, lambda: _count("cycles:u"), names or "cycles and instructions", absent=in_a_guest)
    if host.core_pmus and pmu.fix == in_a_guest:  # it is there, but has only events of its own
        pmu = Check(_PMU, True, f"{names}, which lacks the generic event cycles")
    yield pmu
    features: dict[str, tuple[Callable[[], str | None], str]] = {
        "PEBS": (lambda: _sample("cycles:up"), "precise sampling, or this CPU's equivalent"),
        "large PEBS": (lambda: _try_large_pebs(host), "perfev.pebs.check() judges each event"),
        "LBR": (lambda: _sample("cycles:u", branches="any,u"), "branch stacks, or this CPU's equivalent"),
        "memory sampling": (lambda: _sample(mem.loads(host=host)), "addresses and latencies of loads"),
    }
    for name, (attempt, use) in features.items():
        lacking = Check(name, False, f"it needs a {_PMU}", f"see {_PMU}")
        yield _tried(name, attempt, use, denied=_paranoid(1), absent=_BARE_METAL) if pmu.ok else lacking
    if pmu.ok and host.setting("nmi_watchdog"):
        yield Check("all counters", False, "the NMI watchdog keeps one for itself", _sysctl("nmi_watchdog", 0))
    shared = ", ".join(dict.fromkeys(each.family for each in host.pmus.values() if each.is_shared))
    yield Check("package events", bool(shared), shared or "no uncore, RAPL or IMC PMU", "" if shared else _BARE_METAL)


def _try_large_pebs(host: Host) -> str | None:
    _sample("cycles:up")
    verdict = pebs.check("cycles:upp", host=host)
    if verdict.large is False:
        raise UnsupportedError("; ".join(blocker.reason for blocker in verdict.blockers))
    return f"perhaps: {verdict.doubts[0].reason}" if verdict.doubts else None


def _tracing(host: Host) -> Iterator[Check]:
    folder = next((mount.path for mount in host._mounts if mount.type == "tracefs"), "/sys/kernel/tracing")
    tracefs = _tried(
        "tracefs",
        lambda: host._tracefs.id("sched", "sched_switch"),
        "the names and formats of tracepoints",
        denied=f"sudo mount -o remount,gid={os.getegid()},mode=750 {folder}",
        absent=f"sudo mount -t tracefs nodev {folder}",
    )
    yield tracefs
    if tracefs.ok:
        yield _tried("tracepoints", lambda: _sample("sched:sched_switch"), "with their fields", denied=_paranoid(-1))
    else:
        yield Check("tracepoints", False, "they need tracefs", "see tracefs")
    rebuilt = "use a kernel with CONFIG_{}"
    yield _tried(
        "kprobes", lambda: _count(kprobe("vfs_read")), "kernel functions", absent=rebuilt.format("KPROBE_EVENTS")
    )
    yield _tried("uprobes", _try_uprobe, "functions of programs", absent=rebuilt.format("UPROBE_EVENTS"))
    yield _tried(
        "breakpoints",
        lambda: _count(watch(ctypes.c_int()).replace(exclude_kernel=True)),
        "each access to a watched word",
        absent="use a CPU with debug registers that the kernel drives",
    )
    if architecture_named(os.uname().machine):
        check = _tried("BPF", attached.try_loading, "Python frames of a process that is running already")
        yield check if check.ok or check.fix else replace(check, fix="use Linux 6.1 or later, with CONFIG_BPF_EVENTS")


def _try_uprobe() -> None:
    """On a function of the C library, whichever that is."""
    address = ctypes.cast(ctypes.CDLL(None).getppid, ctypes.c_void_p).value or 0
    library = next(mapping for mapping in tasks.mappings(os.getpid()) if mapping.start <= address < mapping.end)
    _count(uprobe(library.path, "getppid"))


def _names(host: Host) -> Iterator[Check]:
    try:
        with open(host.path("proc/kallsyms"), "rb") as file:
            has_addresses = any(line.split()[0].strip(b"0") for line in file.readlines(1 << 16))
    except OSError:
        has_addresses = False
    if has_addresses:
        yield Check("kernel symbols", True, "/proc/kallsyms shows addresses")
    else:
        fix = f"{_sysctl('kptr_restrict', 0)} kernel.perf_event_paranoid=1"
        yield Check("kernel symbols", False, "/proc/kallsyms shows no addresses", fix)
    yield _vendor_names(host)


def _vendor_names(host: Host) -> Check:
    name = "vendor names"
    try:
        catalog = catalog_of(host)
        events = len({event.name for event, _ in catalog.events()})
    except EventError as error:
        return Check(name, False, str(error), "point PERFEV_TABLES at a kernel's source, or unset it")
    if catalog.indexes:
        detail = f"{catalog.origin}. This machine has PMUs for {events or 'none'} of their events"
        if not cache.is_writable():
            detail += f". Each process has to read them anew, since it cannot write to {cache.folder()}"
        return Check(name, True, detail)
    if libpfm.is_installed() and libpfm.speaks_for(host):
        return Check(name, True, f"only through libpfm4, which lacks many events and all metrics. {catalog.advice}")
    return Check(name, False, catalog.advice, "sudo apt install linux-source")


def _limit(name: str, is_enough: bool, detail: str, fix: str) -> Check:
    return Check(name, is_enough, detail, "" if is_enough else fix)


def _limits(host: Host) -> Iterator[Check]:
    cpus = os.cpu_count() or 1
    if (rate := host.max_sample_rate) is not None:
        fix = _sysctl("perf_event_max_sample_rate", 100_000)
        yield _limit("sample rate", rate >= DEFAULT_FREQUENCY, f"up to {rate:,} samples a second", fix)
    if (depth := host.setting("perf_event_max_stack")) is not None:
        yield _limit("stack depth", depth >= 127, f"up to {depth:,} frames", _sysctl("perf_event_max_stack", 127))

    own, wanted = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0], DEFAULT_RING_SIZE + PAGE_SIZE
    if own == resource.RLIM_INFINITY or host.paranoid == -1 or "CAP_IPC_LOCK" in tasks.capabilities():
        yield Check("locked memory", True, "rings of any size")
    else:
        each = (host.setting("perf_event_mlock_kb") or 0) * 1024 + own // cpus
        detail = f"{size_text(each)} for each CPU's ring; the default ring has {size_text(DEFAULT_RING_SIZE)}"
        yield _limit("locked memory", each >= wanted, detail, _sysctl("perf_event_mlock_kb", wanted // 1024))

    (soft, hard), wanted = resource.getrlimit(resource.RLIMIT_NOFILE), 2 * cpus * _USUAL_THREADS
    detail = f"{soft:,}, enough to sample one event in about {soft // (2 * cpus):,} running threads"
    fix = f"ulimit -n {hard}" if hard >= wanted else f"sudo prlimit --pid $$ --nofile={wanted}"
    yield _limit("descriptors", soft >= wanted, detail, fix)
