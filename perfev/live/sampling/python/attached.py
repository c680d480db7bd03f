"""Python frames of processes that were running already, through BPF. _native/python_bpf.h describes how."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.abi.attr import Attr
from perfev.abi.enums import EventType
from perfev.errors import SystemCallError, warn
from perfev.events import traits
from perfev.host import files, tasks
from perfev.kernel import bpf
from perfev.kernel.bpf import BpfFd, MapType
from perfev.kernel.fd import PerfFd, perf_event_open
from perfev.live.attach.attachment import Attachment
from perfev.live.attach.limits import make_room_for
from perfev.live.attach.opener import Site
from perfev.live.attach.tasks import Task
from perfev.live.plan.groups import Member, Purpose
from perfev.live.sampling.description import Description
from perfev.live.sampling.rings import Rings
from perfev.python_frames import bpf_filters, bpf_order, running
from perfev.python_frames.bpf_filters import Namespace, Programs
from perfev.python_frames.bpf_program import Maps
from perfev.records.trace_format import parse_trace_format
from perfev.targets import Process, parse_cpu_list

RING_SIZE = 8 << 20
_MAX_FAMILY = 1 << 14
_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_SHARE_WORTH_A_WARNING = 0.05


class _Kin(NamedTuple):
    """Processes that one program can read, as the workers that a server has forked."""

    interpreter: running.Interpreter
    namespace: Namespace | None
    with_children: bool
    programs: Programs
    for_overflows: BpfFd
    pids: list[int]


class AttachedProcesses:
    """``note`` is told the pid and the reason for each process whose frames cannot be read."""

    def __init__(self, attachment: Attachment, rings: Rings, note: Callable[[int, str], None]) -> None:
        self._attachment, self._rings, self._note = attachment, rings, note
        self._resources = contextlib.ExitStack()
        self._maps: Maps | None = None
        self._kins: dict[tuple[running.Interpreter, Namespace | None, bool], _Kin] = {}
        self._kin_of_pid: dict[int, _Kin] | None = None
        self._pid_of_tid: dict[int, int | None] = {}
        self._is_overflow_read_first = False
        self._native: Any = None

    def program_for(self, member: Member, site: Site) -> BpfFd | None:
        """What an event that is about to be opened needs at once, since a thread that inherits it gets none later."""
        if not member.is_unwound or not self._attachment.tasks.named:
            return None
        kin = self._kin_at(site)
        if kin and traits.is_discrete(member.encoding):
            self._rings.expect_bursts()
        return kin.for_overflows if kin and not traits.is_traced(member.encoding) else None

    def open(self, native: Any, description: Description) -> set[str]:
        """It follows the opening of the events, and gives the files of the interpreters whose frames are read.

        :param native: the Sampler's ``struct pe_python``.
        """
        if self._kins:
            # It is all or nothing, since a sample whose event lacks its program could get another event's reading.
            with self._noting_failure(*(pid for kin in self._kins.values() for pid in kin.pids)):
                for kin in self._kins.values():
                    self._attach_to_tracepoints(kin, description)
                    self._attach_to_probes(kin)
                self._hand_over(native, description)
                return {kin.interpreter.path for kin in self._kins.values()}
        return set()

    def switch(self, *, is_on: bool) -> None:
        if self._native:
            lib.pe_python_switch_bpf(self._native, is_on)

    def warn_of_problems(self) -> None:
        """It is for the end of the recording."""
        if not self._native:
            return
        tally = lib.pe_python_bpf_tally(self._native)
        reasons = {
            "their frames could not be read": tally.failed,
            "their frames came faster than they were taken. Sample less often": tally.dropped,
            "they are of programs that were started with exec after the Sampler was opened": tally.after_exec,
        }
        total = tally.read + sum(reasons.values())
        for reason, count in reasons.items():
            if count > max(total * _SHARE_WORTH_A_WARNING, 1):
                warn(f"{count:,} of {total:,} samples have no Python frames: {reason}")

    def close(self) -> None:
        self.switch(is_on=False)
        self._native = None
        self._resources.close()

    def _kin_at(self, site: Site) -> _Kin | None:
        if self._kin_of_pid is None:
            self._kin_of_pid = {}
            for task in {task.pid: task for task in self._attachment.tasks.named if task.pid != os.getpid()}.values():
                with self._noting_failure(task.pid):
                    self._kin_of_pid[task.pid] = self._adopt(task)
        if not self._kin_of_pid:
            return None
        if site.pid not in self._pid_of_tid:
            self._pid_of_tid[site.pid] = tasks.process_of(site.pid)
        return self._kin_of_pid.get(self._pid_of_tid[site.pid] or 0)

    def _adopt(self, task: Task) -> _Kin:
        # A process that is no Python is called so even without the privilege, which would not help.
        symbols = running.find_symbols(task.pid)
        maps = self._maps = self._maps or _new_maps(self._keep)
        interpreter, namespace = running.find_interpreter(task.pid, symbols), _namespace_of(task.pid)
        with_children = isinstance(task.target, Process) and task.target.children and task.target.inherit
        key = interpreter, namespace, with_children
        if key not in self._kins:
            programs = Programs(interpreter, namespace, maps)
            kin = _Kin(*key, programs, self._keep(programs.for_overflows()), [])
            self._is_overflow_read_first = bpf_order.runs_before_the_time_is_taken()
            self._kins[key] = kin
        self._kins[key].pids.append(task.pid)
        return self._kins[key]

    def _attach_to_tracepoints(self, kin: _Kin, description: Description) -> None:
        attrs = [member.attr for member, _ in description.members if member.is_unwound]
        tracepoints = {attr.config for attr in attrs if attr.type == EventType.TRACEPOINT}
        if not tracepoints:
            return
        family = self._keep(bpf.new_map(MapType.LRU_HASH, 4, 1, _MAX_FAMILY))
        for pid in kin.pids:
            key = bpf_filters.family_key(tasks.innermost_pid(tasks.folder(pid)) or pid, kin.namespace)
            bpf.update(family, key.to_bytes(4, sys.byteorder), b"\0")
        program = self._keep(kin.programs.for_tracepoints(family))
        for tracepoint in tracepoints:
            self._attach_to_tracepoint(tracepoint, program)
        if kin.with_children:
            new_task = parse_trace_format("task", self._attachment.host._tracefs.format("task", "task_newtask"))
            self._attach_to_tracepoint(new_task.id, self._keep(kin.programs.for_new_tasks(family, new_task)))

    def _attach_to_tracepoint(self, tracepoint: int, program: BpfFd) -> None:
        """An event can have only one program, so each gets an event of its own, which is never enabled."""
        event = perf_event_open(Attr(type=EventType.TRACEPOINT, config=tracepoint, disabled=True))
        self._resources.enter_context(event).set_bpf(program)

    def _attach_to_probes(self, kin: _Kin) -> None:
        probes: list[tuple[PerfFd, Site]] = []
        for each in self._attachment.of_purpose(Purpose.EVENTS):
            for member, fd in zip(each.group.members, each.fds, strict=True):
                if member.is_unwound and traits.is_probe(member.encoding) and self._kin_at(each.site) is kin:
                    probes.append((fd, each.site))
        if probes:
            make_room_for(len(probes))
            program = self._keep(kin.programs.for_probes())
            for fd, site in probes:
                self._keep(bpf.link(program, fd, bpf_filters.probe_cookie(site.pid, site.cpu)))

    def _hand_over(self, native: Any, description: Description) -> None:
        assert self._maps
        are_traced = [traits.is_traced(member.encoding) for member, _ in description.members]
        self._is_read_first = ffi.new("uint8_t[]", [self._is_overflow_read_first or each for each in are_traced])
        settings = self._maps.ring, self._maps.shared, RING_SIZE, self._is_read_first
        if failure := lib.pe_python_use_bpf(native, [settings]):
            raise SystemCallError._because(-failure, os.strerror(-failure), doing="map the ring of a BPF program")
        self._native = native
        for kin in self._kins.values():
            for pid in kin.pids:
                if lib.pe_python_attach(native, pid, [kin.interpreter.for_native()], kin.with_children):
                    raise MemoryError

    def _keep(self, fd: BpfFd) -> BpfFd:
        self._resources.callback(fd.close)
        return fd

    @contextlib.contextmanager
    def _noting_failure(self, *pids: int) -> Iterator[None]:
        try:
            yield
        except (running.Unreadable, OSError) as error:
            for pid in pids:
                self._note(pid, getattr(error, "strerror", None) or str(error))


def try_loading() -> None:
    """Load the program that would read this process's interpreter, or raise the error that says why not."""
    with contextlib.ExitStack() as resources:
        maps = _new_maps(lambda fd: resources.enter_context(contextlib.closing(fd)))
        interpreter = running.find_interpreter(os.getpid(), running.find_symbols(os.getpid()))
        Programs(interpreter, _namespace_of(os.getpid()), maps).for_overflows().close()


def _new_maps(keep: Callable[[BpfFd], BpfFd]) -> Maps:
    cpus = parse_cpu_list(files.read_text("/sys/devices/system/cpu/possible") or "")
    n_cpus = max(cpus) + 1 if cpus else os.cpu_count() or 1
    ring = keep(bpf.new_map(MapType.RINGBUF, 0, 0, RING_SIZE))
    shared = keep(bpf.new_map(MapType.ARRAY, 4, ffi.sizeof("struct pe_bpf_shared"), 1, is_mappable=True))
    work = keep(bpf.new_map(MapType.ARRAY, 4, ffi.sizeof("struct pe_bpf_work"), n_cpus))
    return Maps(ring.fileno(), shared.fileno(), work.fileno())


def _namespace_of(pid: int) -> Namespace | None:
    theirs, own = (os.stat(f"{tasks.folder(each)}/ns/pid") for each in (pid, os.getpid()))
    if theirs.st_ino == _FIRST_PID_NAMESPACE:
        return None
    if own.st_ino not in (theirs.st_ino, _FIRST_PID_NAMESPACE):
        raise running.Unreadable("its pid namespace is inside this one. Sample it from there, or from the host")
    # Inside the kernel, a device's number has 20 bits for its minor part.
    device = os.major(theirs.st_dev) << 20 | os.minor(theirs.st_dev)
    return Namespace(device, theirs.st_ino, own.st_ino == theirs.st_ino)
