"""The metadata of a live recording."""

import os
import re
import sys

from perfev import __version__
from perfev._util.text import decode
from perfev.abi.record_enums import CpuMode
from perfev.binary.build_id import build_id_in_notes
from perfev.host import Host, files
from perfev.records.metadata import BuildId, CpuPlace, MemoryTopology, Metadata, NumaNode, Topology


def describe(host: Host) -> Metadata:
    system = os.uname()
    cpu = _first_cpu(host)
    has_cpus = host.read("sys/devices/system/cpu/online") is not None
    kernel_id = build_id_in_notes(files.read_bytes(host.path("sys/kernel/notes")) or b"")
    x86_id = [cpu.get(name) for name in ("vendor_id", "cpu family", "model", "stepping")]
    return Metadata(
        hostname=system.nodename,
        kernel_release=host.kernel_release or system.release,
        arch=system.machine,
        perf_version=f"perfev {__version__}",
        cpu_description=cpu.get("model name") or cpu.get("cpu"),
        cpuid=",".join(map(str, x86_id)) if all(x86_id) else _arm_id(host),
        cpus_available=host.online_cpus[-1] + 1 if has_cpus else None,
        cpus_online=len(host.online_cpus) if has_cpus else None,
        total_memory=_kibibytes(host.read("proc/meminfo"), "MemTotal") or None,
        command_line=tuple(sys.orig_argv),
        topology=_topology(host) if has_cpus else None,
        numa_nodes=tuple(_numa_node(host, node, cpus) for node, cpus in host.numa_nodes.items()),
        memory_topology=memory_topology(host),
        build_ids=(BuildId("[kernel.kallsyms]", kernel_id, -1, CpuMode.KERNEL),) if kernel_id else (),
        pmu_types={name: pmu.type for name, pmu in host.pmus.items() if pmu.type is not None},
        pmu_caps={name: caps for name, pmu in host.pmus.items() if (caps := pmu.caps)},
        pmu_cpus={pmu.name: pmu.cpus for pmu in host.core_pmus if pmu.cpus and host._has_core_types},
    )


def _arm_id(host: Host) -> str | None:
    """The MIDR register, as perf stores it. It says what the data sources in the packets of Arm SPE mean."""
    return host.read("sys/devices/system/cpu/cpu0/regs/identification/midr_el1")


def _first_cpu(host: Host) -> dict[str, str]:
    """Only the start of cpuinfo is read, because the kernel takes time over each CPU."""
    try:
        with open(host.path("proc/cpuinfo"), "rb", buffering=0) as file:
            return files.key_values(decode(file.read(4096)))
    except OSError:
        return {}


def _kibibytes(meminfo: str | None, name: str) -> int:
    found = re.search(rf"{name}:\s*(\d+)", meminfo or "")
    return int(found[1]) << 10 if found else 0


def _topology(host: Host) -> Topology | None:
    packages, cores, dies = (host.domains(level) for level in ("package", "core", "die"))
    if not (packages and cores):
        return None

    def place(cpu: int) -> CpuPlace:
        ids = [host.topology_id(cpu, level) for level in ("core", "package", "die")]
        core, package, die = (-1 if number is None else number for number in ids)  # an offline CPU has none
        return CpuPlace(core, package, die if dies else None)

    return Topology(packages, cores, dies, tuple(map(place, range(host.online_cpus[-1] + 1))))


def _numa_node(host: Host, node: int, cpus: tuple[int, ...]) -> NumaNode:
    meminfo = host.read(f"sys/devices/system/node/node{node}/meminfo")
    return NumaNode(node, _kibibytes(meminfo, "MemTotal"), _kibibytes(meminfo, "MemFree"), cpus)


def memory_topology(host: Host) -> MemoryTopology | None:
    block_size = host.read("sys/devices/system/memory/block_size_bytes")
    if not (block_size and host.numa_nodes):
        return None

    def bitmap(node: int) -> int:
        names = files.list_folder(host.path(f"sys/devices/system/node/node{node}"))
        return sum(1 << int(name[6:]) for name in names if re.fullmatch(r"memory\d+", name))

    return MemoryTopology(int(block_size, 16), {node: bitmap(node) for node in host.numa_nodes})
