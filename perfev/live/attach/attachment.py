"""Units opened on a target: at which sites, and for how long the target lives."""

import contextlib
import errno
import os
import resource
import threading
from typing import TYPE_CHECKING

from perfev.abi.enums import OpenFlag, ReadFormat
from perfev.errors import AccessError, TargetError, warn
from perfev.host import Host, files, tasks
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import Opened, Opener, Site, can_remove_on_exec, dummy_unit
from perfev.live.attach.process import attach
from perfev.live.plan.domains import cpus_to_open
from perfev.live.plan.groups import Unit
from perfev.targets import Cgroup, Command, Cpus, Process, Target, Thread, cpu_list_text

if TYPE_CHECKING:
    from perfev.live.attach.launcher import Launcher

_USUAL_SOFT_LIMIT = 1024
_CLOCK = DUMMY.replace(read_format=ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING)


def clock_unit() -> Unit:
    """Its enabled time is how long the tasks that have it ran."""
    return dummy_unit("the clock of a task", _CLOCK)


def _make_room_for(descriptors: int) -> None:
    """The usual soft limit is only there for select(), and sampling NumPy's threads on 24 CPUs is already over it.

    So, as perf does, this raises it to the hard limit. Any other soft limit is somebody's choice, and stays.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == _USUAL_SOFT_LIMIT and len(files.list_folder("/proc/self/fd")) + descriptors > soft * 3 // 4:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def check_target(target: Target) -> None:
    if not isinstance(target, Target):
        hint = f"; for a pid use Process({target})" if isinstance(target, int) else ""
        raise TypeError(f"the target is a Process, Thread, Command, Cpus or Cgroup, not {target!r}{hint}")


class Deployment:
    """``opened`` has every unit at each of its sites, stopped or always on.

    With ``for_rings``, inherited events are opened for each CPU, as only then can they write to a ring.
    """

    def __init__(self, target: Target, host: Host, *, for_rings: bool) -> None:
        self.target, self.host = target, host
        self.opened: list[Opened] = []
        self.is_exact = True
        self.launcher: Launcher | None = None
        self.task: int | None = None
        """The process or thread that was named."""
        self.cgroup_folder: str | None = None
        self._for_rings = for_rings
        self._opener = Opener(host)
        self._started_at: int | None = None
        self._probe_watch: list[Opened] = []

    def open(self, units: list[Unit]) -> None:
        """If this fails, :meth:`close` leaves nothing open."""
        _make_room_for(self._most_descriptors(units))
        own = [unit for unit in units if not unit.pmu.shared]
        if isinstance(self.target, Cpus | Cgroup):
            self._open_on_cpus(own)
        else:
            self._open_on_tasks(own)
        for unit in units:
            if unit.pmu.shared:
                selected = self._selected_cpus() if isinstance(self.target, Cpus) and self.target.cpus else None
                self._open_at(unit, [Site(-1, cpu) for cpu in cpus_to_open(unit.pmu, selected, self.host)])
        opened_events = {member.event.name for each in self.opened for member in each.unit.members}
        for member in (member for unit in units for member in unit.members if member.event.name not in opened_events):
            raise TargetError(errno.ENOENT, f"cannot open {member.event.name}: none of those CPUs has its PMU")

    def begin(self) -> None:
        if self.launcher:
            self.launcher.spawn()

    @property
    def has_ended(self) -> bool:
        if self.launcher:
            return self.launcher.has_ended
        if self.task is None or self.task == os.getpid():
            return False
        state = tasks.state(self.task)
        if state is None or state.start_time != self._started_at:
            return True
        return state.letter in "ZX" and (isinstance(self.target, Thread) or state.n_threads == 1)

    def check_probes(self) -> None:
        """Warn if tasks have run that the probes could not follow."""
        # The wider clock was opened later and is read first, so it is ahead only if other tasks have run.
        for narrow, wide in zip(self._probe_watch[::2], self._probe_watch[1::2], strict=True):
            if self.is_exact and (wide.fds[0].read().enabled or 0) > (narrow.fds[0].read().enabled or 0):
                self.is_exact = False
                warn(
                    "the target has started threads or programs that its probes do not follow, as inheriting a probe "
                    "would make their forks fail. A Cgroup target covers them"
                )

    def close(self) -> None:
        with contextlib.ExitStack() as resources:
            for each in (*self.opened, *self._probe_watch):
                resources.callback(each.close)
            if self.launcher:
                self.launcher.close()

    def _most_descriptors(self, units: list[Unit]) -> int:
        target, cpus = self.target, os.cpu_count() or 1
        n_tasks = tasks.thread_count(target.pid or os.getpid()) if isinstance(target, Process) else 1
        is_per_cpu = isinstance(target, Cpus | Cgroup) or (self._for_rings and not isinstance(target, Thread))
        sites = (
            len(unit.pmu.cpus or ()) if unit.pmu.shared else n_tasks * (cpus if is_per_cpu else 1) for unit in units
        )
        return cpus + sum(len(unit.members) * count for unit, count in zip(units, sites, strict=True))

    def _open_at(self, unit: Unit, sites: list[Site]) -> None:
        for site in sites:
            self.opened.append(self._opener.open(unit, site))

    def _selected_cpus(self) -> tuple[int, ...]:
        online = self.host.online_cpus
        chosen = self.target.cpus if isinstance(self.target, Cpus) and self.target.cpus else online
        if missing := sorted(set(chosen) - set(online)):
            raise TargetError(errno.ENODEV, f"CPU {missing[0]} is not online; those that are: {cpu_list_text(online)}")
        return chosen

    def _cpus_for(self, unit: Unit, cpus: tuple[int, ...]) -> list[int]:
        return sorted(set(cpus) if unit.pmu.cpus is None else set(cpus) & set(unit.pmu.cpus))

    def _open_on_cpus(self, units: list[Unit]) -> None:
        with contextlib.ExitStack() as resources:
            site = Site(-1, -1)
            if isinstance(self.target, Cgroup):
                site = Site(self._open_cgroup(self.target), -1, OpenFlag.FD_CLOEXEC | OpenFlag.PID_CGROUP)
                resources.callback(os.close, site.pid)
            cpus = self._selected_cpus() if units else ()
            for unit in units:
                self._open_at(unit, [site._replace(cpu=cpu) for cpu in self._cpus_for(unit, cpus)])

    def _open_cgroup(self, target: Cgroup) -> int:
        path, root = os.fsdecode(target.path), self.host.cgroup_root
        candidates = [os.path.join(root, path.lstrip("/")), path] if root else [path]
        self.cgroup_folder = next((folder for folder in candidates if os.path.exists(f"{folder}/cgroup.procs")), None)
        if self.cgroup_folder is None:
            where = f"there or under {root}" if root else "there, and no hierarchy with perf_event is mounted"
            raise TargetError(errno.ENOENT, f"there is no cgroup {path!r}: it is not {where}")
        try:
            return os.open(self.cgroup_folder, os.O_RDONLY | os.O_DIRECTORY)
        except PermissionError as error:
            raise AccessError(error.errno, f"this user may not open the cgroup {self.cgroup_folder}") from None

    def _open_on_tasks(self, units: list[Unit]) -> None:
        target = self.target
        has_probes = any(unit.has_probe for unit in units)
        if isinstance(target, Command):
            from perfev.live.attach.launcher import GateLauncher, ThreadLauncher

            self.launcher = (GateLauncher if has_probes else ThreadLauncher)(target)
            self.launcher.prepare()
            site = Site(self.launcher.tid, -1, inherit=True, from_exec=True)
        elif isinstance(target, Thread):
            self.task = target.tid or threading.get_native_id()
            site = Site(self.task, -1)
        else:
            assert isinstance(target, Process)
            self.task = target.pid or os.getpid()
            site = Site(self.task, -1, inherit=True, threads_only=not target.children)
        if self.task is not None and self.task != os.getpid():
            if (state := tasks.state(self.task)) is None:
                raise TargetError(errno.ESRCH, f"there is no process or thread {self.task}, or it has ended")
            self._started_at = state.start_time

        # A task that inherits a probe needs the probe's string at the same address, and privilege, or its fork fails.
        probes_inherit = has_probes and self.task == os.getpid() and can_remove_on_exec()
        plan = [
            (unit, site._replace(inherit=False) if unit.has_probe and not probes_inherit else site) for unit in units
        ]
        cpus = self.host.online_cpus if self._for_rings and site.inherit else ()
        plan = [
            (unit, at._replace(cpu=cpu)) for unit, at in plan for cpu in (self._cpus_for(unit, cpus) if cpus else [-1])
        ]
        clocks = []
        if has_probes and site.inherit:
            clocks = [dummy_unit("a probe's clock", _CLOCK.replace(remove_on_exec=probes_inherit)), clock_unit()]
            plan += [(clocks[0], site._replace(inherit=probes_inherit)), (clocks[1], site)]

        def open_on(tid: int, may_retry: bool) -> list[Opened]:
            with contextlib.ExitStack() as undo:
                opened = []
                for unit, at in plan:
                    opened.append(self._opener.open(unit, at._replace(pid=tid), may_retry=may_retry))
                    undo.callback(opened[-1].close)
                    if unit in clocks and not at.is_always_on:
                        opened[-1].fds[0].enable()
                undo.pop_all()
            return opened

        opened, problem = (
            attach(site.pid, open_on) if isinstance(target, Process) and plan else (open_on(site.pid, False), None)
        )
        self.opened += [each for each in opened if each.unit not in clocks]
        self._probe_watch = [each for each in opened if each.unit in clocks]
        if problem:
            self.is_exact = False
            warn(f"some threads of process {site.pid} may be missed: {problem}. Command and Cgroup have no such gap")
