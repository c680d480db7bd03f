"""The feature sections at the end of a file, which describe the machine, to and from ``Metadata``.

Each section has a reader and a writer, and the table ``_CODECS`` pairs them.
"""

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
MAX_FEATURES = 256
_HAS_BUILD_ID_SIZE = 1 << 15  # in the `misc` of a build id's entry; without it, the id has 20 bytes
_CPUMODE_MASK = 7
# This is for one section. A list such as "0-65535" takes a few bytes in the file, and megabytes as a tuple.
_MAX_LISTED_CPUS = 1 << 20


class Feature(enum.IntEnum):
    """perf's numbers for the sections that perfev reads or writes."""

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


class _Reader(Unpacker):
    listed_cpus = 0

    def cpu_list(self) -> tuple[int, ...]:
        cpus = parse_cpu_list(self.string())
        self.listed_cpus += len(cpus)
        if self.listed_cpus > _MAX_LISTED_CPUS:
            raise FormatError(f"it lists more than {_MAX_LISTED_CPUS:,} CPUs")
        return cpus

    def caps(self) -> dict[str, str]:
        """Read the names and values of a PMU's capabilities."""
        return dict(self.repeated(lambda: (self.string(), self.string())))


class _Codec(NamedTuple):
    read: Callable[[_Reader, Fields], Fields]
    """Takes the section and the fields from the sections before it, and gives more fields of Metadata."""
    write: Callable[[Packer, Metadata], bytes | None]
    """Gives the section, or None or no bytes if the metadata has nothing to put in it."""


def _text_codec(field: str) -> _Codec:
    """Make the codec of a section that is one string."""

    def read(reader: _Reader, _: Fields) -> Fields:
        return {field: reader.string() or None}

    def write(packer: Packer, metadata: Metadata) -> bytes | None:
        text = getattr(metadata, field)
        return packer.string(text) if text else None

    return _Codec(read, write)


def _listed(packer: Packer, items: list[bytes]) -> bytes | None:
    """Make a section that is a list, unless the list is empty."""
    return packer.repeated(items) if items else None


def _read_tracing_data(reader: _Reader, _: Fields) -> Fields:
    return {"tracing_data": reader.data}


def _write_tracing_data(_: Packer, metadata: Metadata) -> bytes | None:
    return metadata.tracing_data


def _read_build_ids(reader: _Reader, _: Fields) -> Fields:
    entries = []
    while reader.remaining:
        _type, misc, size = reader.unpack("IHH")
        entries.append((misc, reader.take(size - 8)))
    # Before Linux 2.6.35 an entry had no pid. The only sign of that is that the kernel's name comes 4 bytes earlier.
    has_pid = not any(body[24:].startswith(b"[kernel.kallsyms]") for _, body in entries)
    found = []
    for misc, body in entries:
        entry = Unpacker(body, reader.byteorder)
        pid = entry.unpack("i")[0] if has_pid else -1
        build_id, size = entry.unpack("20sB3x")
        if misc & _HAS_BUILD_ID_SIZE:
            build_id = build_id[:size]
        found.append(BuildId(decode(entry.take(entry.remaining)), build_id, pid, misc & _CPUMODE_MASK))
    return {"build_ids": tuple(found)}


def _write_build_ids(packer: Packer, metadata: Metadata) -> bytes:
    entries = []
    for each in metadata.build_ids:
        name = encode(each.filename)
        body = packer.pack("i20sB3x", each.pid, each.build_id, min(len(each.build_id), 20))
        body += name + bytes(4 - len(name) % 4)
        entries.append(packer.pack("IHH", 0, each.cpumode | _HAS_BUILD_ID_SIZE, 8 + len(body)) + body)
    return b"".join(entries)


def _read_cpu_counts(reader: _Reader, _: Fields) -> Fields:
    available, online = reader.unpack("II")
    return {"cpus_available": available or None, "cpus_online": online}


def _write_cpu_counts(packer: Packer, metadata: Metadata) -> bytes | None:
    if metadata.cpus_online is None:
        return None
    return packer.pack("II", metadata.cpus_available or 0, metadata.cpus_online)


def _read_total_memory(reader: _Reader, _: Fields) -> Fields:
    return {"total_memory": reader.u64() * 1024}


def _write_total_memory(packer: Packer, metadata: Metadata) -> bytes | None:
    if metadata.total_memory is None:
        return None
    return packer.pack("Q", metadata.total_memory // 1024)


def _read_command_line(reader: _Reader, _: Fields) -> Fields:
    # perf writes a list of strings, and hiperf one string. In that case, what stands where the size of the first
    # word should be is text, which reads as a huge number.
    if int.from_bytes(reader.data[4:8], reader.byteorder) > reader.remaining:
        return {"command_line": tuple(reader.string().split())}
    return {"command_line": reader.repeated(reader.string)}


def _write_command_line(packer: Packer, metadata: Metadata) -> bytes | None:
    return _listed(packer, [packer.string(word) for word in metadata.command_line])


def _read_topology(reader: _Reader, fields: Fields) -> Fields:
    packages = reader.repeated(reader.cpu_list)
    cores = reader.repeated(reader.cpu_list)
    # Later versions of perf added the place of each CPU, and then the dies. Only the size of the section shows which
    # are there. In a pipe, the section can also end in less than a word of padding.
    places = []
    n_cpus = fields.get("cpus_available") or 0
    if reader.remaining >= 8 * n_cpus:
        places = [CpuPlace(*reader.unpack("ii")) for _ in range(n_cpus)]
    dies = reader.repeated(reader.cpu_list) if places and reader.remaining >= 8 else ()
    if dies:
        places = [place._replace(die=reader.unpack("i")[0]) for place in places]
    return {"topology": Topology(packages, cores, dies, tuple(places))}


def _write_topology(packer: Packer, metadata: Metadata) -> bytes | None:
    def cpu_lists(domains: tuple[tuple[int, ...], ...]) -> bytes:
        return packer.repeated(packer.string(cpu_list_text(cpus)) for cpus in domains)

    topology = metadata.topology
    if topology is None:
        return None
    pieces = [cpu_lists(topology.packages), cpu_lists(topology.cores)]
    pieces += [packer.pack("ii", place.core, place.package) for place in topology.cpus]
    if topology.dies and topology.cpus:
        pieces.append(cpu_lists(topology.dies))
        pieces += [packer.pack("i", place.die or 0) for place in topology.cpus]
    return b"".join(pieces)


def _read_numa_nodes(reader: _Reader, _: Fields) -> Fields:
    def read_node() -> NumaNode:
        number, total_kib, free_kib = reader.unpack("IQQ")
        return NumaNode(number, total_kib * 1024, free_kib * 1024, reader.cpu_list())

    return {"numa_nodes": reader.repeated(read_node)}


def _write_numa_nodes(packer: Packer, metadata: Metadata) -> bytes | None:
    entries = []
    for node in metadata.numa_nodes:
        numbers = packer.pack("IQQ", node.node, node.total_memory // 1024, node.free_memory // 1024)
        entries.append(numbers + packer.string(cpu_list_text(node.cpus)))
    return _listed(packer, entries)


def _read_pmu_types(reader: _Reader, _: Fields) -> Fields:
    entries = reader.repeated(lambda: (reader.u32(), reader.string()))
    return {"pmu_types": {name: number for number, name in entries}}


def _write_pmu_types(packer: Packer, metadata: Metadata) -> bytes | None:
    entries = [packer.pack("I", number) + packer.string(name) for name, number in metadata.pmu_types.items()]
    return _listed(packer, entries)


def _read_groups(reader: _Reader, _: Fields) -> Fields:
    return {"groups": reader.repeated(lambda: EventGroup(reader.string(), reader.u32(), reader.u32()))}


def _write_groups(packer: Packer, metadata: Metadata) -> bytes | None:
    entries = [packer.string(name) + packer.pack("II", leader, size) for name, leader, size in metadata.groups]
    return _listed(packer, entries)


def _read_memory_topology(reader: _Reader, _: Fields) -> Fields:
    _version, block_size, n_nodes = reader.unpack("QQQ")
    bitmaps = {}
    for _node in range(n_nodes):
        node, _size, n_bits = reader.unpack("QQQ")
        # The bitmap is an array of words, with the lowest bits in the first.
        words = reader.words((n_bits + 63) // 64)
        bitmaps[node] = int.from_bytes(Packer("little").pack(f"{len(words)}Q", *words), "little")
    return {"memory_topology": MemoryTopology(block_size, bitmaps)}


def _write_memory_topology(packer: Packer, metadata: Metadata) -> bytes | None:
    if metadata.memory_topology is None:
        return None
    block_size, bitmaps = metadata.memory_topology
    version = 1
    pieces = [packer.pack("QQQ", version, block_size, len(bitmaps))]
    for node, bitmap in bitmaps.items():
        n_bits = max(bitmap.bit_length(), 1)
        n_words = (n_bits + 63) // 64
        words = Unpacker(bitmap.to_bytes(8 * n_words, "little"), "little").words(n_words)
        pieces.append(packer.pack(f"QQQ{n_words}Q", node, n_bits, n_bits, *words))
    return b"".join(pieces)


def _read_clock(reader: _Reader, _: Fields) -> Fields:
    _version, clockid, wall_time, sample_time = reader.unpack("IiQQ")
    return {"clock": ClockReference(clockid, wall_time, sample_time)}


def _write_clock(packer: Packer, metadata: Metadata) -> bytes | None:
    if metadata.clock is None or metadata.clock.clockid is None:
        return None
    version = 1
    return packer.pack("IiQQ", version, *metadata.clock)


def _read_hybrid_cpus(reader: _Reader, _: Fields) -> Fields:
    return {"pmu_cpus": dict(reader.repeated(lambda: (reader.string(), reader.cpu_list())))}


def _write_hybrid_cpus(packer: Packer, metadata: Metadata) -> bytes | None:
    entries = [packer.string(name) + packer.string(cpu_list_text(cpus)) for name, cpus in metadata.pmu_cpus.items()]
    return _listed(packer, entries)


# perf keeps the capabilities of the PMU "cpu" in one section, and those of all the other PMUs in another.
def _packed_caps(packer: Packer, caps: Mapping[str, str]) -> bytes:
    return packer.repeated(packer.string(name) + packer.string(value) for name, value in caps.items())


def _read_cpu_caps(reader: _Reader, _: Fields) -> Fields:
    caps = reader.caps()
    return {"pmu_caps": {"cpu": caps} if caps else {}}


def _write_cpu_caps(packer: Packer, metadata: Metadata) -> bytes | None:
    if "cpu" not in metadata.pmu_caps:
        return None
    return _packed_caps(packer, metadata.pmu_caps["cpu"])


def _read_other_caps(reader: _Reader, fields: Fields) -> Fields:
    entries = reader.repeated(lambda: (reader.caps(), reader.string()))
    return {"pmu_caps": fields.get("pmu_caps", {}) | {name: caps for caps, name in entries}}


def _write_other_caps(packer: Packer, metadata: Metadata) -> bytes | None:
    entries = []
    for name, caps in metadata.pmu_caps.items():
        if name != "cpu":
            entries.append(_packed_caps(packer, caps) + packer.string(name))
    return _listed(packer, entries)


_CODECS: dict[int, _Codec] = {
    Feature.TRACING_DATA: _Codec(_read_tracing_data, _write_tracing_data),
    Feature.BUILD_ID: _Codec(_read_build_ids, _write_build_ids),
    Feature.HOSTNAME: _text_codec("hostname"),
    Feature.OSRELEASE: _text_codec("kernel_release"),
    Feature.VERSION: _text_codec("perf_version"),
    Feature.ARCH: _text_codec("arch"),
    Feature.NRCPUS: _Codec(_read_cpu_counts, _write_cpu_counts),
    Feature.CPUDESC: _text_codec("cpu_description"),
    Feature.CPUID: _text_codec("cpuid"),
    Feature.TOTAL_MEM: _Codec(_read_total_memory, _write_total_memory),
    Feature.CMDLINE: _Codec(_read_command_line, _write_command_line),
    Feature.CPU_TOPOLOGY: _Codec(_read_topology, _write_topology),
    Feature.NUMA_TOPOLOGY: _Codec(_read_numa_nodes, _write_numa_nodes),
    Feature.PMU_MAPPINGS: _Codec(_read_pmu_types, _write_pmu_types),
    Feature.GROUP_DESC: _Codec(_read_groups, _write_groups),
    Feature.MEM_TOPOLOGY: _Codec(_read_memory_topology, _write_memory_topology),
    Feature.CPU_PMU_CAPS: _Codec(_read_cpu_caps, _write_cpu_caps),
    Feature.CLOCK_DATA: _Codec(_read_clock, _write_clock),
    Feature.HYBRID_TOPOLOGY: _Codec(_read_hybrid_cpus, _write_hybrid_cpus),
    Feature.PMU_CAPS: _Codec(_read_other_caps, _write_other_caps),
}


def read_features(sections: Mapping[int, bytes], byteorder: ByteOrder) -> Fields:
    """Give the fields of Metadata that those sections hold. A damaged section is left out, with a warning."""
    fields: Fields = {}
    for number, codec in _CODECS.items():
        if sections.get(number):
            try:
                fields |= codec.read(_Reader(sections[number], byteorder), fields)
            except ValueError as error:
                warn(f"the {Feature(number).name} section is damaged and is left out of the metadata: {error}")
    return fields


def write_features(metadata: Metadata) -> dict[int, bytes]:
    """Give the sections for the fields of the metadata, and unchanged those that it holds only as bytes."""
    packer = Packer(metadata.byteorder)
    sections = {number: data for number, data in metadata.features.items() if number not in _CODECS}
    for number, codec in _CODECS.items():
        if data := codec.write(packer, metadata):
            sections[number] = data
    return sections
