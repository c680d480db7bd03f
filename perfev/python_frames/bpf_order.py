"""Finding out whether an event's BPF program runs before the kernel takes the time of the sample, or after."""

import contextlib
import errno
import mmap
import time
from functools import cache

from perfev.abi.attr import Attr
from perfev.abi.enums import EventType, SampleType, Software
from perfev.errors import UnsupportedError
from perfev.kernel import bpf
from perfev.kernel.bpf_assembler import Assembler, Helper, Memory, value_of_map
from perfev.kernel.fd import perf_event_open
from perfev.python_frames.bpf_program import PASS

_FAULTS = Attr(
    type=EventType.SOFTWARE,
    config=Software.PAGE_FAULTS,
    sample_period=1,
    sample_type=SampleType.TIME,
    use_clockid=True,
    clockid=time.CLOCK_MONOTONIC,
    exclude_kernel=True,
    exclude_hv=True,
    disabled=True,
)


@cache
def runs_before_the_time_is_taken() -> bool:
    """Kernels differ, so this tries it on a page fault of the calling thread."""
    with contextlib.ExitStack() as resources:
        noted = bpf.new_map(bpf.MapType.ARRAY, 4, 8, 1, is_mappable=True)
        resources.callback(noted.close)
        program = _noting_the_first_time(noted)
        resources.callback(program.close)
        event = resources.enter_context(perf_event_open(_FAULTS))
        event.set_bpf(program)
        ring = resources.enter_context(event.mmap(mmap.PAGESIZE))
        fresh = resources.enter_context(mmap.mmap(-1, mmap.PAGESIZE))
        event.enable()
        fresh[0] = 1
        event.disable()

        first_sample = ring.read()[:16]
        with mmap.mmap(noted.fileno(), mmap.PAGESIZE) as view:
            program_time = int.from_bytes(view[:8], "little")
    if not (first_sample and program_time):
        raise UnsupportedError(errno.EOPNOTSUPP, "this kernel has not run the BPF program of an event")
    return program_time <= int.from_bytes(first_sample[8:], "little")


def _noting_the_first_time(noted: bpf.BpfFd) -> bpf.BpfFd:
    code = Assembler()
    first_time = Memory(value_of_map(noted.fileno()), 0)

    def main() -> None:
        with code.when(first_time == 0):
            code.store(first_time, code.call(Helper.KTIME_GET_NS))
        code.leave(PASS)

    return bpf.load(bpf.ProgramType.PERF_EVENT, *code.assemble(main))
