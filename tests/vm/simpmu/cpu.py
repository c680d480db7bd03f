"""Making the simulated CPU execute instructions, in the calling thread. Nothing else causes a hardware event.

To choose each sample, give each instruction as many events as the period, which the drivers want to be at least 2:

    with perfev.Sampler(mem.loads(), period=16) as sampler:
        cpu.execute([cpu.load(ip, addr, Source.RAM, latency=300, events=16) for ip, addr in accesses])
"""

import ctypes
import enum
import fcntl
import functools
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

IP = 0x401000
KERNEL_IP = 0xFFFF_FFFF_8100_1000
# What the top-down register says of every 255 slots.
TOPDOWN = {"retiring": 72, "bad-spec": 30, "fe-bound": 51, "be-bound": 102}
JOULES_FOR_AN_EVENT = 2**-14
LBR_DEPTH = 32

_RETIRE, _EXECUTE = 0x4000, 0x4001


class Kind(enum.IntEnum):
    """Every hardware event counts every kind, but for the events of loads and of stores. ANY is both of those."""

    ANY = 0
    LOAD = 1
    STORE = 2
    OTHER = 3
    CONDITIONAL = 4
    JUMP = 5
    CALL = 6
    RETURN = 7


class Source(enum.IntEnum):
    """What served an access. These are Intel's codes, which the simulator translates for IBS."""

    L1 = 1
    L2 = 3
    L3 = 4
    MODIFIED_IN_ANOTHER_CORE = 7  # the small cores of the hybrid model have another code for it
    RAM = 10
    REMOTE_RAM = 11


class Step(NamedTuple):
    """One instruction. A branch is taken once; then the instruction causes ``events`` events."""

    kind: Kind
    events: int
    ip: int
    addr: int = 0
    source: int = 0
    latency: int = 0
    target: int = 0
    cycles: int = 0
    mispredicted: bool = False


def instruction(ip: int = IP, *, events: int = 1) -> Step:
    """One that neither accesses memory nor branches. With an address of the kernel's, it runs in kernel mode."""
    return Step(Kind.OTHER, events, ip)


def load(ip: int, addr: int, source: Source = Source.L3, latency: int = 55, *, events: int = 1) -> Step:
    """On Intel it is an event of ``mem-loads`` only if its latency is above the threshold, which is at least 3."""
    return Step(Kind.LOAD, events, ip, addr, source, latency)


def store(ip: int, addr: int, source: Source = Source.L1, latency: int = 9, *, events: int = 1) -> Step:
    return Step(Kind.STORE, events, ip, addr, source, latency)


def branch(ip: int, target: int, kind: Kind = Kind.CONDITIONAL, *, cycles: int = 1, mispredicted: bool = False) -> Step:
    """A taken branch, for the LBR and BTS. It causes no event, so a sample's stack is the branches before it.

    On skylake and icelake, a filter that is narrower than "any" makes the driver decode the instruction at ``ip``.
    It must then be a real branch in a page that is present, as those of :func:`program` are.
    """
    return Step(kind, 0, ip, target=target, cycles=cycles, mispredicted=mispredicted)


def execute(steps: Sequence[Step]) -> None:
    """Go through the steps. No context switch comes between them, which would clear the LBR."""
    array = np.array(steps, np.uint64)
    fcntl.ioctl(_device(), _EXECUTE, struct.pack("2Q", array.ctypes.data, len(array)))


def retire(events: int, ip: int = IP, addr: int = 0, source: Source = Source.L3, latency: int = 55) -> None:
    """Cause that many of every event, after a made-up history of branches that fills the LBR."""
    _retire(events, ip, addr, source, latency)


def interrupts() -> int:
    """How often the PMUs of all CPUs have interrupted since boot."""
    return _retire(0, IP, 0, 0, 0)[1]


def last_record_was_buffered() -> bool:
    """Whether the driver had chosen large PEBS when the newest PEBS record was written."""
    return bool(_retire(0, IP, 0, 0, 0)[0])


def user_reads() -> int:
    """How often user space has executed ``rdpmc`` since boot."""
    return int(Path("/proc/sys/simpmu/user_reads").read_text())


class Program(NamedTuple):
    """Addresses in program.S, where ``outer`` calls ``middle``, which calls ``inner``, which has a loop."""

    outer: int
    outer_call: int
    outer_return: int
    middle: int
    middle_call: int
    middle_return: int
    inner: int
    loop_start: int
    loop_branch: int
    inner_return: int

    def calls(self) -> list[Step]:
        """The branches from ``outer`` into ``inner``."""
        return [branch(self.outer_call, self.middle, Kind.CALL), branch(self.middle_call, self.inner, Kind.CALL)]

    def loop(self, rounds: int, *, cycles: int = 1, mispredicted: bool = False) -> list[Step]:
        return [branch(self.loop_branch, self.loop_start, cycles=cycles, mispredicted=mispredicted)] * rounds

    def returns(self) -> list[Step]:
        """The branches from ``inner`` back into ``outer``."""
        return [
            branch(self.inner_return, self.middle_return, Kind.RETURN),
            branch(self.middle_return, self.outer_return, Kind.RETURN),
        ]


def program() -> Program:
    """Load program.S, and make its page present in this process."""
    library = ctypes.CDLL(str(Path(__file__).with_name("libprogram.so")))
    addresses = Program(*(ctypes.c_uint64 * len(Program._fields)).in_dll(library, "addresses"))
    ctypes.string_at(addresses.outer, 1)
    return addresses


def _retire(events: int, ip: int, addr: int, source: int, latency: int) -> tuple[int, ...]:
    answer = fcntl.ioctl(_device(), _RETIRE, struct.pack("7Q", events, ip, addr, source, latency, 0, 0))
    return struct.unpack("7Q", answer)[5:]


@functools.cache
def _device() -> int:
    return os.open("/proc/simpmu", os.O_RDWR)
