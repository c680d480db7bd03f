"""Where and how a recording was made."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from perfev._util.text import size_text
from perfev.abi.attr import ByteOrder
from perfev.tables.printing import Tabular, TextTable


class BuildId(NamedTuple):
    """The build id of a file that was mapped. The kernel has the filename "[kernel.kallsyms]"."""

    filename: str
    build_id: bytes
    pid: int = -1
    cpumode: int = 0


class ClockReference(NamedTuple):
    """One moment in nanoseconds, both on the wall clock and on the clock of the samples.

    ``clockid`` names the clock of the samples. It is None for the kernel's default one, which has no number.
    """

    clockid: int | None
    wall_time: int
    sample_time: int


class CpuPlace(NamedTuple):
    """The numbers of the core, package and die that a CPU is part of."""

    core: int
    package: int
    die: int | None = None


class Topology(NamedTuple):
    """The CPUs of each package, core and die, and the place of each CPU. Old files lack the last two."""

    packages: tuple[tuple[int, ...], ...]
    cores: tuple[tuple[int, ...], ...]
    dies: tuple[tuple[int, ...], ...] = ()
    cpus: tuple[CpuPlace, ...] = ()


class NumaNode(NamedTuple):
    """A NUMA node, with its memory in bytes and its CPUs."""

    node: int
    total_memory: int
    free_memory: int
    cpus: tuple[int, ...]


class MemoryTopology(NamedTuple):
    """Which physical memory is on which node: block ``n`` starts at the address ``n * block_size``."""

    block_size: int
    bitmaps: Mapping[int, int]
    """For each node, a number in which bit ``n`` is set if it has block ``n``."""


class EventGroup(NamedTuple):
    """Events that were scheduled together. They are ``recording.events[leader : leader + size]``."""

    name: str
    leader: int
    size: int


@dataclass(frozen=True, repr=False)
class Metadata(Tabular):
    """Where and how a recording was made. A field is None or empty if the recording does not say.

    >>> perfev.load("perf.data").metadata.arch
    'x86_64'
    """

    hostname: str | None = None
    kernel_release: str | None = None
    arch: str | None = None
    perf_version: str | None = None
    cpu_description: str | None = None
    cpuid: str | None = None
    cpus_available: int | None = None
    cpus_online: int | None = None
    total_memory: int | None = None
    """The size of the machine's memory, in bytes."""
    command_line: tuple[str, ...] = ()
    topology: Topology | None = None
    numa_nodes: tuple[NumaNode, ...] = ()
    memory_topology: MemoryTopology | None = None
    build_ids: tuple[BuildId, ...] = ()
    event_names: tuple[str, ...] = ()
    groups: tuple[EventGroup, ...] = ()
    pmu_types: Mapping[str, int] = field(default_factory=dict)
    """For each PMU, the ``type`` that an attr gives to select it."""
    pmu_caps: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    pmu_cpus: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The CPUs of each core PMU of a hybrid machine."""
    clock: ClockReference | None = None
    """What :meth:`Recording.wall_time` needs to turn sample times into dates."""
    tracing_data: bytes | None = None
    """The tracepoint formats as perf stores them. Each event has its own as ``trace_format``."""
    features: Mapping[int, bytes] = field(default_factory=dict)
    """The bytes of each feature section by its number, unknown ones included."""
    byteorder: ByteOrder = sys.byteorder
    truncated: bool = False
    """The file was cut short or never finished, and was read with ``partial=True``."""

    def _table(self) -> TextTable:
        facts = {
            "host": self.hostname,
            "kernel": self.kernel_release,
            "arch": self.arch,
            "cpu": self.cpu_description,
            "cpus online": self.cpus_online,
            "memory": self.total_memory and size_text(self.total_memory),
            "written by": self.perf_version,
            "command line": " ".join(self.command_line),
            "events": ", ".join(self.event_names),
            "build ids": len(self.build_ids),
            "byte order": self.byteorder,
            "truncated": self.truncated,
        }
        return TextTable("", ["metadata", ""], [[name, str(fact)] for name, fact in facts.items() if fact], "<<")
