"""The BPF programs for each kind of event. They differ in how they know that the thread is one of the target's.

Each lets every event pass. One that did not would take a tracepoint's events from all its other users too.
"""

from collections.abc import Callable
from typing import NamedTuple

from perfev.kernel import bpf
from perfev.kernel.bpf import BpfFd, ProgramType
from perfev.kernel.bpf_assembler import CONTEXT, Assembler, Helper, Memory, Value, map_of
from perfev.python_frames.bpf_program import PASS, Maps, StackReader
from perfev.python_frames.running import Interpreter
from perfev.records.trace_format import TraceFormat

_CLONE_THREAD = 0x10000
_LOW_HALF = 0xFFFFFFFF
_INNER_PID = 1 << 31


class Namespace(NamedTuple):
    """A pid namespace other than the machine's first."""

    device: int
    inode: int
    is_samplers: bool
    """Whether the Sampler is in it too. If not, the Sampler is in the first."""


class _Ids(NamedTuple):
    """Of the current thread. The inner ones are those of its own namespace, and the outer ones those of the first."""

    outer_pid: Value
    inner_pid: Value
    inner_tid: Value
    tid_in_samples: Value


def probe_cookie(tid: int, cpu: int) -> int:
    return (cpu & _LOW_HALF) << 32 | tid


def family_key(inner_pid: int, namespace: Namespace | None) -> int:
    """For a process that was named, whose outer pid the Sampler may not know. Children are added by theirs."""
    return inner_pid | _INNER_PID if namespace else inner_pid


class Programs:
    """Each method loads one, for the processes that have this interpreter at these addresses."""

    def __init__(self, interpreter: Interpreter, namespace: Namespace | None, maps: Maps) -> None:
        self._interpreter, self._namespace, self._maps = interpreter, namespace, maps

    def for_overflows(self) -> BpfFd:
        """It belongs to an event and to the copies that are inherited from that, so it runs only in the target."""
        return self._reading_if(ProgramType.PERF_EVENT, lambda code, ids: None)

    def for_tracepoints(self, family: BpfFd) -> BpfFd:
        """It belongs to the tracepoint, and runs in every process. ``family`` is a map with the wanted ones as keys."""

        def leave_unless_wanted(code: Assembler, ids: _Ids) -> None:
            code.leave_if(self._is_in(family, code, ids) == 0, PASS)

        return self._reading_if(ProgramType.TRACEPOINT, leave_unless_wanted)

    def for_probes(self) -> BpfFd:
        """Each thread has a probe for each CPU, and all of them fire. A :func:`probe_cookie` says whose this one is."""

        def leave_unless_wanted(code: Assembler, ids: _Ids) -> None:
            cookie = code.let(code.call(Helper.GET_ATTACH_COOKIE, CONTEXT))
            code.leave_if(cookie & _LOW_HALF != ids.tid_in_samples, PASS)
            cpu = code.let(code.call(Helper.GET_SMP_PROCESSOR_ID))
            with code.when(cookie >> 32 != cpu, cookie >> 32 != _LOW_HALF):
                code.leave(PASS)

        return self._reading_if(ProgramType.KPROBE, leave_unless_wanted)

    def for_new_tasks(self, family: BpfFd, new_task: TraceFormat) -> BpfFd:
        """For task:task_newtask, which fires in the parent. It adds a child to its family before the child runs."""
        code = Assembler()
        fields = {field.name: Memory(CONTEXT, field.offset, field.size) for field in new_task.fields}

        def main() -> None:
            code.leave_if(fields["clone_flags"] & _CLONE_THREAD != 0, PASS)
            child, nothing = code.let(fields["pid"], size=4), code.let(0)
            code.call(Helper.MAP_DELETE_ELEM, map_of(family.fileno()), child.address)  # a member may have had its pid
            with code.when(self._is_in(family, code, self._ids(code)) != 0):
                code.call(Helper.MAP_UPDATE_ELEM, map_of(family.fileno()), child.address, nothing.address, 0)
            code.leave(PASS)

        return bpf.load(ProgramType.TRACEPOINT, *code.assemble(main))

    def _reading_if(self, kind: ProgramType, leave_unless_wanted: Callable[[Assembler, _Ids], None]) -> BpfFd:
        code = Assembler()
        reader = StackReader(code, self._interpreter, self._maps)

        def main() -> None:
            code.leave_if(reader.shared.is_on == 0, PASS)
            ids = self._ids(code)
            leave_unless_wanted(code, ids)
            reader.send_reading(ids.tid_in_samples, ids.inner_tid)

        return bpf.load(kind, *code.assemble(main))

    def _ids(self, code: Assembler) -> _Ids:
        """The program ends here in a thread of another namespace."""
        inner = outer = code.let(code.call(Helper.GET_CURRENT_PID_TGID))
        if namespace := self._namespace:
            inner = code.let(0)
            failure = code.call(Helper.GET_NS_CURRENT_PID_TGID, namespace.device, namespace.inode, inner.address, 8)
            code.leave_if(failure != 0, PASS)
        in_samples = inner if namespace and namespace.is_samplers else outer
        return _Ids(outer >> 32, inner >> 32, inner & _LOW_HALF, in_samples & _LOW_HALF)

    def _is_in(self, family: BpfFd, code: Assembler, ids: _Ids) -> Value:
        is_member = code.let(0)
        for key in [ids.outer_pid, ids.inner_pid | _INNER_PID] if self._namespace else [ids.outer_pid]:
            with code.when(code.call(Helper.MAP_LOOKUP_ELEM, map_of(family.fileno()), code.let(key, 4).address) != 0):
                code.store(is_member, 1)
        return is_member
