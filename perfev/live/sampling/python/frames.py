"""Getting Python frames for each process of a Sampler's target, or saying why not."""

import _thread
import os
from typing import Any

from perfev._native import ffi, lib
from perfev._util.text import decode, printable
from perfev.errors import Error, PerfevWarning, warn
from perfev.events import traits
from perfev.live.attach.attachment import Attachment
from perfev.live.plan import python_frames
from perfev.live.plan.call_graphs import MAX_STACK_SIZE
from perfev.live.sampling.description import Description
from perfev.live.sampling.python.attached import AttachedProcesses
from perfev.live.sampling.python.listener import Call, Listener, agent_library
from perfev.live.sampling.python.twins import Twins
from perfev.live.sampling.rings import Rings
from perfev.python_frames import saved
from perfev.python_frames.startup import perfev_agent
from perfev.targets import Command, Process, Targets, Thread, is_cpu_wide

# Before that, a trap interrupts system calls, and one that is blocked kills the process. Trying it would do the harm.
_FIRST_SAFE_KERNEL = 6, 1
_BY_HANDLER = "Python and native stacks, by a signal handler"
_BY_BPF = "Python and native stacks, by a BPF program"
_BY_BOTH = "Python and native stacks, by a signal handler and a BPF program"
_NATIVE_ONLY = "native stacks, unwound as they arrive"
_WHY_RETIRED = {
    lib.PE_PYTHON_OVERRUN: "reading a stack itself causes the event, so the program made no progress. Raise the period",
    lib.PE_PYTHON_DISPLACED: "a library has put its own handler of SIGTRAP in the place of perfev's",
}


class PythonFrames:
    """The thread that unwinds calls :meth:`take_calls`, and the Sampler's engine all else."""

    def __init__(self, attachment: Attachment, rings: Rings) -> None:
        self._attachment, self._rings = attachment, rings
        self.native: Any = None
        self.method = _NATIVE_ONLY
        self.has_twins = False
        self._lock = _thread.RLock()  # gevent leaves this one alone
        self._listener: Listener | None = None
        self._twins: list[Twins] = []
        self._is_on = False
        self._was_called = False
        self._lost_by_closed = 0
        self._interpreters: set[str] = set()
        self._functions = b""
        self._problems: dict[str, list[int]] = {}
        """For each reason why there are no Python frames, the processes of which the user has not been told."""
        self._attached = AttachedProcesses(attachment, rings, self._note)
        attachment.opener.program_for = self._attached.program_for

    def open(self, description: Description) -> None:
        """It follows the opening of the ordinary events and their rings."""
        self._description = description
        attachment = self._attachment
        own = [task.target for task in attachment.tasks.named if task.pid == os.getpid()]
        obstacle = _obstacle_to_signals(attachment)
        has_children = any(isinstance(each, Process) and each.children and each.inherit for each in own)
        if not obstacle and (attachment.launcher or has_children):
            self._listener = Listener()
        self._make_native()

        if is_cpu_wide(attachment.target):
            warn("Python frames are read in a process or a command, so the stacks of whole CPUs are native")
        if obstacle and (own or attachment.launcher):
            warn(f"the stacks have no Python frames: {obstacle}")
        elif attachment.launcher and self._listener:
            attachment.launcher.added_variables = self._listener.variables
            self.method = _BY_HANDLER
        elif own:
            self._adopt_this_process(own)
        if paths := self._attached.open(self.native, description):
            self._interpreters |= paths
            self.method = _BY_BOTH if self.method == _BY_HANDLER else _BY_BPF
        self._warn_of_noted()

    def _make_native(self) -> None:
        members = self._description.members
        self._is_discrete = ffi.new("uint8_t[]", [traits.is_discrete(member.encoding) for member, _ in members])
        samples_in_ring = min(self._rings.size_for(fd) for _, fds in members for fd in fds) // MAX_STACK_SIZE
        settings = {
            # Each of the twins' samples comes with an ordinary one, and a process may fill a quarter of a ring.
            "max_undrained": max(samples_in_ring // 8, 1),
            "may_echo": any(python_frames.may_echo(member) for member, _ in members),
            "clock_offset": perfev_agent.clock_offset(),
            "is_discrete": self._is_discrete,
            "listener": self._listener.fileno() if self._listener else -1,
        }
        native = lib.pe_python_new([settings])
        if not native:
            raise MemoryError
        self.native = ffi.gc(native, lib.pe_python_free)

    def _adopt_this_process(self, own: list[Process | Thread]) -> None:
        targets = [Process(None, False, inherit=each.inherit) if isinstance(each, Process) else each for each in own]
        is_lone = isinstance(self._attachment.target, Thread)
        try:
            perfev_agent.load(agent_library())
            channel = perfev_agent.Channel()
        except (perfev_agent.NoAgent, OSError) as problem:
            self._note(os.getpid(), str(problem))
            return
        with channel:
            call = Call(os.getpid(), "", channel.fd, channel.signal_data, decode(perfev_agent.interpreter_path()))
            if not self._adopt(call, targets[0] if is_lone else targets):
                channel.abandon()
                return
        self.method = _BY_HANDLER
        if self._listener:
            perfev_agent.follow_forks(self._listener.name, self._listener.token)

    def take_calls(self) -> None:
        assert self._listener
        with self._lock:
            self._close_ended()
            self._listener.take_call(self._accepts)

    def _accepts(self, call: Call) -> bool:
        target, launcher = self._attachment.target, self._attachment.launcher
        inherit = target.inherit if isinstance(target, Command) else True
        if not inherit and launcher and launcher.process and call.pid != launcher.process.pid:
            return False
        self._was_called = True
        if call.problem:
            self._note(call.pid, call.problem)
            return False
        return self._adopt(call, Process(call.pid, False, inherit=inherit))

    def _adopt(self, call: Call, target: Targets) -> bool:
        twins = Twins(self.native, call.pid, target, self._attachment, self._rings)
        self._twins.append(twins)
        try:
            twins.open(self._description, call.channel_fd, call.signal_data)
            if self._is_on:
                twins.on()
        except (Error, PerfevWarning) as error:
            self._twins.remove(twins)
            twins.close()
            self._note(call.pid, getattr(error, "strerror", None) or str(error))
            return False
        self.has_twins = True
        self._interpreters.add(call.interpreter)
        return True

    def _close_ended(self) -> None:
        for twins in [each for each in self._twins if each.has_ended]:
            self._note_if_retired(twins)
            self._lost_by_closed += twins.lost()
            self._twins.remove(twins)
            twins.close()

    def on(self) -> None:
        with self._lock:
            self._is_on = True
            self._attached.switch(is_on=True)
            for twins in self._twins:
                twins.on()

    def off(self) -> None:
        with self._lock:
            self._is_on = False
            self._attached.switch(is_on=False)
            for twins in self._twins:
                twins.off()

    def lost(self) -> int:
        with self._lock:
            return self._lost_by_closed + sum(twins.lost() for twins in self._twins)

    def parts(self) -> dict[str, bytes]:
        """The names of all frames so far."""
        while self.native and (size := lib.pe_python_functions(self.native, ffi.NULL, 0)) > len(self._functions):
            room = ffi.new("char[]", size)
            if lib.pe_python_functions(self.native, room, size) == size:
                self._functions = ffi.buffer(room)[:]
        with self._lock:
            return {
                saved.FUNCTIONS: self._functions,
                saved.INTERPRETERS: saved.interpreters_to_part(self._interpreters),
            }

    def warn_of_problems(self) -> None:
        """It is for the end of the recording."""
        for twins in self._twins:
            self._note_if_retired(twins)
        if self._attachment.launcher and self._listener and not self.has_twins:
            self.method = _NATIVE_ONLY
            if not self._was_called:
                warn(
                    "the stacks have no Python frames: no process of the command has loaded perfev's agent. "
                    "It is loaded through PYTHONPATH, which Python ignores with -I, -E or -S"
                )
        self._attached.warn_of_problems()
        self._warn_of_noted()

    def _note(self, pid: int, problem: str) -> None:
        self._problems.setdefault(problem, []).append(pid)

    def _note_if_retired(self, twins: Twins) -> None:
        if problem := _WHY_RETIRED.get(twins.state):
            self._note(twins.pid, problem)

    def _warn_of_noted(self) -> None:
        while self._problems:
            problem, pids = self._problems.popitem()
            others = f" and {len(pids) - 1:,} more" if len(pids) > 1 else ""
            warn(f"Python frames are missing for process {pids[0]}{others}: {printable(problem)}")

    def close(self) -> None:
        """The thread that unwinds must have stopped, and its backlog must be closed."""
        if self._listener:
            self._listener.close()
        self.parts()
        self._attached.close()
        while self._twins:
            self._twins[-1].close()
            self._twins.pop()
        native, self.native = self.native, None
        if native:
            ffi.release(native)
        perfev_agent.tidy()


def _obstacle_to_signals(attachment: Attachment) -> str | None:
    if (attachment.host.kernel_version or (0, 0)) < _FIRST_SAFE_KERNEL:
        return "before Linux 6.1, the signal with which they are read could harm the program"
    return None
