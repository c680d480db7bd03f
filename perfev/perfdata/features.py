"""The feature sections that become Metadata: for each, how it is read and how it is written."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from perfev._util.text import decode, encode
from perfev.abi.attr import ByteOrder
from perfev.errors import FormatError, warn
from perfev.perfdata.packing import Packer, Unpacker
from perfev.records.metadata import (
    BuildId,
    ClockReference,
    CpuPlace,
    EventGroup,
    MemoryTopology,
    Metadata,
    NumaNode,
    Topology,
)
from perfev.targets import cpu_list_text, parse_cpu_list

Fields = dict[str, Any]
_HAS_BUILD_ID_SIZE = 1 << 15
_MAX_LISTED_CPUS = 1 << 20  # in one section; "0-65535" is short to write and long to hold


class Feature(enum.IntEnum):
    TRACING_DATA = 1
    BUILD_ID = 2
    HOSTNAME = 3
    OSRELEASE = 4
    VERSION = 5
    ARCH = 6
    NRCPUS = 7
    CPUDESC = 8
    CPUID = 9
    TOTAL_MEM = 10
    CMDLINE = 11
    EVENT_DESC = 12
    CPU_TOPOLOGY = 13
    NUMA_TOPOLOGY = 14
    BRANCH_STACK = 15
    PMU_MAPPINGS = 16
    GROUP_DESC = 17
    AUXTRACE = 18
    MEM_TOPOLOGY = 22
    DIR_FORMAT = 24
    COMPRESSED = 27
    CPU_PMU_CAPS = 28
    CLOCK_DATA = 29
    HYBRID_TOPOLOGY = 30
    PMU_CAPS = 31
    PERFEV = 240  # far above the numbers of perf, simpleperf and hiperf


class _Reader(Unpacker):
    listed_cpus = 0

    def cpu_list(self) -> tuple[int, ...]:
        cpus = parse_cpu_list(self.string())
        self.listed_cpus += len(cpus)
        if self.listed_cpus > _MAX_LISTED_CPUS:
            raise FormatError(f"it lists more than {_MAX_LISTED_CPUS:,} CPUs")
        return cpus

    def caps(self) -> dict[str, str]:
        return dict(self.repeated(lambda: (self.string(), self.string())))


class _Codec(NamedTuple):
    read: Callable[[_Reader, Fields], Fields]
    """From the section, and the fields of the sections before it, to more fields."""
    write: Callable[[Packer, Metadata], bytes | None]
    """None or empty if the metadata has nothing for this section."""


def _text(field: str) -> _Codec:
    return _Codec(
        lambda r, _: {field: r.string() or None}, lambda p, m: getattr(m, field) and p.string(getattr(m, field))
    )


def _read_command_line(reader: _Reader, _: Fields) -> Fields:
    # hiperf writes one string, whose length then stands where perf has the number of words.
    is_one_string = int.from_bytes(reader.data[4:8], reader.byteorder) > reader.remaining
    return {"command_line": tuple(reader.string().split()) if is_one_string else reader.repeated(reader.string)}


def _read_build_ids(reader: _Reader, _: Fields) -> Fields:
    entries = []
    while reader.remaining:
        _type, misc, size = reader.unpack("IHH")
        entries.append((misc, reader.take(size - 8)))
    # Before Linux 2.6.35 an entry had no pid, which shows in where the kernel's name is.
    has_pid = not any(body[24:].startswith(b"[kernel.kallsyms]") for _, body in entries)
    found = []
    for misc, body in entries:
        entry = Unpacker(body, reader.byteorder)
        pid, (digest, size) = entry.unpack("i")[0] if has_pid else -1, entry.unpack("20sB3x")
        digest = digest[:size] if misc & _HAS_BUILD_ID_SIZE else digest
        found.append(BuildId(decode(entry.take(entry.remaining)), digest, pid, misc & 7))
    return {"build_ids": tuple(found)}


def _write_build_ids(packer: Packer, metadata: Metadata) -> bytes:
    def entry(each: BuildId) -> bytes:
        name = encode(each.filename)
        body = (
            packer.pack("i20sB3x", each.pid, each.build_id, min(len(each.build_id), 20))
            + name
            + bytes(4 - len(name) % 4)
        )
        return packer.pack("IHH", 0, each.cpumode | _HAS_BUILD_ID_SIZE, 8 + len(body)) + body

    return b"".join(map(entry, metadata.build_ids))


def _read_topology(reader: _Reader, fields: Fields) -> Fields:
    packages, cores = reader.repeated(reader.cpu_list), reader.repeated(reader.cpu_list)
    # Later versions of perf added the rest. What pads a pipe's record is less than a word.
    count = fields.get("cpus_available") or 0
    places = [CpuPlace(*reader.unpack("ii")) for _ in range(count if reader.remaining >= 8 * count else 0)]
    dies = reader.repeated(reader.cpu_list) if places and reader.remaining >= 8 else ()
    if dies:
        places = [place._replace(die=reader.unpack("i")[0]) for place in places]
    return {"topology": Topology(packages, cores, dies, tuple(places))}


def _write_topology(packer: Packer, metadata: Metadata) -> bytes | None:
    def lists(domains: tuple[tuple[int, ...], ...]) -> bytes:
        return packer.repeated(packer.string(cpu_list_text(cpus)) for cpus in domains)

    topology = metadata.topology
    if topology is None:
        return None
    data = lists(topology.packages) + lists(topology.cores)
    data += b"".join(packer.pack("ii", place.core, place.package) for place in topology.cpus)
    if topology.dies and topology.cpus:
        data += lists(topology.dies) + b"".join(packer.pack("i", place.die or 0) for place in topology.cpus)
    return data


def _read_numa(reader: _Reader, _: Fields) -> Fields:
    def node() -> NumaNode:
        return NumaNode(reader.u32(), reader.u64() << 10, reader.u64() << 10, reader.cpu_list())

    return {"numa_nodes": reader.repeated(node)}


def _write_numa(packer: Packer, metadata: Metadata) -> bytes | None:
    def node(each: NumaNode) -> bytes:
        sizes = packer.pack("IQQ", each.node, each.total_memory >> 10, each.free_memory >> 10)
        return sizes + packer.string(cpu_list_text(each.cpus))

    return packer.repeated(map(node, metadata.numa_nodes)) if metadata.numa_nodes else None


def _read_memory(reader: _Reader, _: Fields) -> Fields:
    _version, block_size, count = reader.unpack("QQQ")
    bitmaps = {}
    for _node in range(count):
        node, _size, bits = reader.unpack("QQQ")
        data = reader.take(-(-bits // 64) * 8)
        words = (
            b"".join(data[at : at + 8][::-1] for at in range(0, len(data), 8)) if reader.byteorder == "big" else data
        )
        bitmaps[node] = int.from_bytes(words, "little")
    return {"memory_topology": MemoryTopology(block_size, bitmaps)}


def _write_memory(packer: Packer, metadata: Metadata) -> bytes | None:
    if metadata.memory_topology is None:
        return None
    block_size, bitmaps = metadata.memory_topology
    data = packer.pack("QQQ", 1, block_size, len(bitmaps))
    for node, bitmap in bitmaps.items():
        bits = max(bitmap.bit_length(), 1)
        words = Unpacker(bitmap.to_bytes(-(-bits // 64) * 8, "little"), "little").words(-(-bits // 64))
        data += packer.pack(f"QQQ{len(words)}Q", node, bits, bits, *words)
    return data


def _read_clock(reader: _Reader, _: Fields) -> Fields:
    return {"clock": ClockReference(*reader.unpack("4xiQQ"))}


def _write_clock(packer: Packer, metadata: Metadata) -> bytes | None:
    return packer.pack("IiQQ", 1, *metadata.clock) if metadata.clock and metadata.clock.clockid is not None else None


def _read_pmu_caps(reader: _Reader, fields: Fields) -> Fields:
    found = reader.repeated(lambda: (reader.caps(), reader.string()))
    return {"pmu_caps": fields.get("pmu_caps", {}) | {name: caps for caps, name in found}}


def _caps(packer: Packer, caps: Mapping[str, str]) -> bytes:
    return packer.repeated(packer.string(name) + packer.string(value) for name, value in caps.items())


def _listed(packer: Packer, items: list[bytes]) -> bytes | None:
    return packer.repeated(items) if items else None


_CODECS: dict[int, _Codec] = {
    Feature.TRACING_DATA: _Codec(lambda r, _: {"tracing_data": r.data}, lambda _, m: m.tracing_data),
    Feature.BUILD_ID: _Codec(_read_build_ids, _write_build_ids),
    Feature.HOSTNAME: _text("hostname"),
    Feature.OSRELEASE: _text("kernel_release"),
    Feature.VERSION: _text("perf_version"),
    Feature.ARCH: _text("arch"),
    Feature.NRCPUS: _Codec(
        lambda r, _: {"cpus_available": r.u32() or None, "cpus_online": r.u32()},
        lambda p, m: None if m.cpus_online is None else p.pack("II", m.cpus_available or 0, m.cpus_online),
    ),
    Feature.CPUDESC: _text("cpu_description"),
    Feature.CPUID: _text("cpuid"),
    Feature.TOTAL_MEM: _Codec(
        lambda r, _: {"total_memory": r.u64() << 10},
        lambda p, m: None if m.total_memory is None else p.pack("Q", m.total_memory >> 10),
    ),
    Feature.CMDLINE: _Codec(
        _read_command_line,
        lambda p, m: _listed(p, [p.string(word) for word in m.command_line]),
    ),
    Feature.CPU_TOPOLOGY: _Codec(_read_topology, _write_topology),
    Feature.NUMA_TOPOLOGY: _Codec(_read_numa, _write_numa),
    Feature.PMU_MAPPINGS: _Codec(
        lambda r, _: {"pmu_types": {name: number for number, name in r.repeated(lambda: (r.u32(), r.string()))}},
        lambda p, m: _listed(p, [p.pack("I", number) + p.string(name) for name, number in m.pmu_types.items()]),
    ),
    Feature.GROUP_DESC: _Codec(
        lambda r, _: {"groups": r.repeated(lambda: EventGroup(r.string(), r.u32(), r.u32()))},
        lambda p, m: _listed(p, [p.string(name) + p.pack("II", leader, size) for name, leader, size in m.groups]),
    ),
    Feature.MEM_TOPOLOGY: _Codec(_read_memory, _write_memory),
    Feature.CPU_PMU_CAPS: _Codec(
        lambda r, _: {"pmu_caps": {"cpu": caps} if (caps := r.caps()) else {}},
        lambda p, m: _caps(p, m.pmu_caps["cpu"]) if "cpu" in m.pmu_caps else None,
    ),
    Feature.CLOCK_DATA: _Codec(_read_clock, _write_clock),
    Feature.HYBRID_TOPOLOGY: _Codec(
        lambda r, _: {"pmu_cpus": dict(r.repeated(lambda: (r.string(), r.cpu_list())))},
        lambda p, m: _listed(p, [p.string(name) + p.string(cpu_list_text(cpus)) for name, cpus in m.pmu_cpus.items()]),
    ),
    Feature.PMU_CAPS: _Codec(
        _read_pmu_caps,
        lambda p, m: _listed(
            p, [_caps(p, caps) + p.string(name) for name, caps in m.pmu_caps.items() if name != "cpu"]
        ),
    ),
}


def read_features(sections: Mapping[int, bytes], byteorder: ByteOrder) -> Fields:
    """The fields of Metadata. A section that makes no sense costs only its own fields."""
    fields: Fields = {}
    for number, codec in _CODECS.items():
        if sections.get(number):
            try:
                fields |= codec.read(_Reader(sections[number], byteorder), fields)
            except ValueError as error:
                warn(f"the {Feature(number).name} section is damaged and is left out of the metadata: {error}")
    return fields


def write_features(metadata: Metadata) -> dict[int, bytes]:
    """The sections for the metadata's fields, beside those that it holds only as bytes."""
    packer = Packer(metadata.byteorder)
    written = {number: codec.write(packer, metadata) for number, codec in _CODECS.items()}
    as_they_came = {number: data for number, data in metadata.features.items() if number not in _CODECS}
    return as_they_came | {number: data for number, data in written.items() if data}
