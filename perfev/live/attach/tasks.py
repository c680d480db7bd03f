"""Opening groups on tasks: for the targets Process, Thread and Command."""

import contextlib
import errno
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from perfev.errors import TargetError, warn
from perfev.host import Host, tasks
from perfev.kernel import features
from perfev.kernel.syscall import DUMMY
from perfev.live.attach import gaps
from perfev.live.attach.limits import is_raised, make_room_for
from perfev.live.attach.opener import Opened, Opener, Site
from perfev.live.attach.process import attach
from perfev.live.plan.counting import CLOCK
from perfev.live.plan.groups import PlannedGroup, Purpose, dummy_group
from perfev.targets import Command, Process, Thread

if TYPE_CHECKING:
    from perfev.live.attach.launcher import Launcher

# A group with its site, whose pid is filled in for each thread.
_Places = list[tuple[PlannedGroup, Site]]


class Task(NamedTuple):
    """A running process or thread that the user has named."""

    target: Process | Thread
    id: int
    pid: int
    start_time: int
    """With the id, it tells the task from a later one that gets the same id."""

    @property
    def has_ended(self) -> bool:
        if self.id == os.getpid():
            return False
        state = tasks.state(self.id)
        if state is None or state.start_time != self.start_time:
            return True
        # The first thread of a process stays as a zombie while the others run.
        return state.letter in "ZX" and (isinstance(self.target, Thread) or state.n_threads == 1)


class TaskAttachment:
    """With ``for_rings``, events are opened for each CPU, since an inherited one can only then write to a ring."""

    def __init__(self, opener: Opener, host: Host, into: list[Opened], *, for_rings: bool) -> None:
        self._opener, self._host, self._opened = opener, host, into
        self.for_rings = for_rings
        self.launcher: Launcher | None = None
        self.named: list[Task] = []

    def open(
        self, groups: list[PlannedGroup], target: Process | Thread | Command | Sequence[Process | Thread]
    ) -> list[str]:
        """Returns the reasons why some threads may have been missed."""
        if isinstance(target, Command):
            self._open_on_command(groups, target)
            return []
        self.named = _tasks_named(target)
        problems = []
        for task in self.named:
            if isinstance(task.target, Process) and groups:
                site = Site(0, -1, inherit=task.target.inherit, threads_only=not task.target.children)
                problems += self._open_on_process(task.pid, self._places(groups, site, task.pid))
        threads = [task for task in self.named if isinstance(task.target, Thread)]
        if threads:
            problems += self._open_on_threads(groups, threads, is_lone=isinstance(target, Thread))
        return problems

    @property
    def pids(self) -> list[int]:
        """The processes of the target that run now."""
        if self.launcher and self.launcher.process and self.launcher.is_running:
            return [self.launcher.process.pid]
        return sorted({task.pid for task in self.named})

    @property
    def has_ended(self) -> bool:
        if self.launcher:
            return self.launcher.has_ended
        return bool(self.named) and all(task.has_ended for task in self.named)

    def gaps_at_the_end(self) -> list[str]:
        """What the measurement turns out to have missed."""
        found = []
        if gaps.probes_missed_tasks(self._opened):
            found.append(gaps.PROBES)
        watches = [each.fds[0] for each in self._opened if each.group.purpose is Purpose.DESCENDANTS]
        if watches and self.has_ended:
            if self.launcher:
                self.launcher.close()  # its thread has the watch too
            if gaps.has_descendants(watches):
                found.append(gaps.DESCENDANTS)
        return found

    def _open_on_command(self, groups: list[PlannedGroup], command: Command) -> None:
        from perfev.live.attach.launcher import ThreadLauncher

        places = self._places(groups, Site(0, -1, inherit=command.inherit, from_exec=True), pid=None)
        make_room_for(_descriptors(places, 1))
        # A program that uses select() relies on the usual limit on descriptors, which only a gate can give back to it.
        if command.inherit and not any(group.has_probe for group in groups) and not is_raised():
            self.launcher = ThreadLauncher(command)
            self.launcher.prepare()
        # Under gevent and its kin a "thread" is the caller itself, whose other children would inherit the events too.
        if self.launcher is None or self.launcher.tid == threading.get_native_id():
            from perfev.live.attach.gate import GateLauncher

            if self.launcher:
                self.launcher.close()
            self.launcher = GateLauncher(command)
            self.launcher.prepare()
        self._opened += self._open_on_thread(self.launcher.tid, places)

    def _open_on_process(self, pid: int, places: _Places) -> list[str]:
        make_room_for(_descriptors(places, tasks.thread_count(pid)))
        opened, problem = attach(pid, lambda tid, may_retry: self._open_on_thread(tid, places, may_retry))
        self._opened += opened
        if problem:
            return [f"some threads of process {pid} may be missed: {problem}. Command and Cgroup have no such gap"]
        return []

    def _open_on_threads(self, groups: list[PlannedGroup], threads: list[Task], *, is_lone: bool) -> list[str]:
        # A lone thread needs no event for each CPU, as its events can have one ring that goes where it goes.
        own = [group for group in groups if group.purpose is not Purpose.ADDRESS_SPACES]
        places = [(group, Site(0, -1)) for group in own] if is_lone else self._places(own, Site(0, -1), pid=None)
        make_room_for(_descriptors(places, len(threads)))
        for task in threads:
            self._opened += self._open_on_thread(task.id, places)

        # A mapping is reported only through the thread that makes it, and any thread can load a library.
        problems = []
        wide = self._places([group for group in groups if group not in own], Site(0, -1), pid=None)
        whole_processes = {task.pid for task in self.named if isinstance(task.target, Process)}
        for pid in sorted({task.pid for task in threads} - whole_processes) if wide else ():
            if make_room_for(_descriptors(wide, tasks.thread_count(pid))):
                problems += self._open_on_process(pid, wide)
                continue
            for task in threads:
                if task.pid == pid:
                    self._opened += self._open_on_thread(task.id, wide)
            warn(
                f"there are too few descriptors to follow the mappings that the other threads of process {pid} make, "
                "so code that they load may get wrong names. Raise the limit with `ulimit -n`"
            )
        return problems

    def _places(self, groups: list[PlannedGroup], site: Site, pid: int | None) -> _Places:
        """Where each group goes on one thread, and the dummies that later show what was missed."""
        # A task that inherits a probe needs the probe's string at the same address, and privilege, or its fork fails.
        has_probes = any(group.has_probe for group in groups)
        probes_inherit = has_probes and site.inherit and pid == os.getpid() and features.can_remove_on_exec()
        places = []
        for group in groups:
            own = site
            if group.has_probe:
                own = site._replace(inherit=probes_inherit)
            elif group.purpose is Purpose.ADDRESS_SPACES and not site.inherit:
                threads_only = features.kernel_has(DUMMY.replace(inherit=True, inherit_thread=True))
                own = site._replace(inherit=True, threads_only=threads_only)
            cpus = group.cpus_among(self._host.online_cpus) if self.for_rings else [-1]
            places += [(group, own._replace(cpu=cpu)) for cpu in cpus]

        if has_probes and site.inherit:
            probed_clock = dummy_group(Purpose.PROBED_CLOCK, CLOCK.replace(remove_on_exec=probes_inherit))
            places.append((probed_clock, site._replace(inherit=probes_inherit)))
            places.append((dummy_group(Purpose.UNPROBED_CLOCK, CLOCK), site))
        if groups and site.inherit and not site.threads_only and pid != os.getpid():
            # An inherited event can be mapped, which polling needs, only if it is bound to some CPU.
            places.append((dummy_group(Purpose.DESCENDANTS, DUMMY), site._replace(cpu=min(os.sched_getaffinity(0)))))
        return places

    def _open_on_thread(self, tid: int, places: _Places, may_retry: bool = False) -> list[Opened]:
        """All of them, or none."""
        found = []
        with contextlib.ExitStack() as undo:
            for group, site in places:
                if opened := self._opener.open(group, site._replace(pid=tid), may_retry=may_retry):
                    undo.callback(opened.close)
                    found.append(opened)
                    if group.purpose is Purpose.PROBED_CLOCK and not site.is_always_on:
                        opened.fds[0].enable()
            undo.pop_all()
        return found


def _descriptors(places: _Places, n_threads: int) -> int:
    for_rings = len({site.cpu for _, site in places})
    return for_rings + n_threads * sum(len(group.members) for group, _ in places)


def _tasks_named(target: Process | Thread | Sequence[Process | Thread]) -> list[Task]:
    """Each task once, even if it is named twice, or as a thread of a process that is named too."""
    found = [_task(each) for each in ([target] if isinstance(target, Process | Thread) else target)]
    processes = {task.pid: task for task in found if isinstance(task.target, Process)}
    threads = {task.id: task for task in found if task.pid not in processes}
    return [*processes.values(), *threads.values()]


def _id_of(target: Process | Thread) -> int:
    if isinstance(target, Thread):
        return target.tid or threading.get_native_id()
    return target.pid or os.getpid()


def _task(target: Process | Thread) -> Task:
    id_ = _id_of(target)
    if id_ == os.getpid():
        return Task(target, id_, id_, start_time=0)
    pid = tasks.process_of(id_)
    if pid is not None and pid != id_ and isinstance(target, Process):
        warn(f"{id_} is a thread of process {pid}, so that whole process is measured; for the thread use Thread")
        id_ = pid
    state = tasks.state(id_)
    if pid is None or state is None:
        raise TargetError(errno.ESRCH, f"there is no process or thread {id_}, or it has ended")
    return Task(target, id_, pid, state.start_time)
