"""The registers of AMD's instruction-based sampling, as typed columns.

With the field ``raw``, the driver stores the CPU's IBS capabilities in 32 bits, and then the registers in order.
"""

from typing import NamedTuple

import numpy as np

from perfev.abi.attr import Attr
from perfev.errors import EventError
from perfev.events.traits import HARDWARE_TYPES
from perfev.mem.raw_tables import RawTable, bit, bits
from perfev.records.columns import Columns
from perfev.records.metadata import Metadata
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.tables.arrays import Array

_HAS_BRANCH_TARGET, _HAS_FETCH_EXTENSION, _HAS_ZEN_4 = 5, 9, 11  # bits of the capabilities
_OP_REGISTERS, _FETCH_REGISTERS = 7, 3  # those that every CPU has
_OPS = {0: "other", 1: "load", 2: "store", 3: "load and store"}
_SOURCES_OF_ZEN_4 = {1: "local cache", 2: "near cache", 3: "DRAM", 5: "far cache", 6: "long-latency memory", 7: "I/O"}
_SOURCES_OF_ZEN_4 |= {8: "extension memory", 12: "peer memory"}
_EARLIER = 32  # added to the number of an earlier CPU's source, which has another meaning
_EARLIER_SOURCES = {2: "local cache", 3: "DRAM", 4: "remote cache", 7: "I/O"}
_SOURCES = _SOURCES_OF_ZEN_4 | {_EARLIER + number: name for number, name in _EARLIER_SOURCES.items()}
_CACHE_SOURCES = 1, 2, 5, _EARLIER + 2  # those for which the state of the line is given
_IO_SOURCES = 7, _EARLIER + 7
_PAGE_SIZES = np.array([4 << 10, 2 << 20, 1 << 30, 0], np.uint64)
_FETCH_PAGE_SIZES_OF_ZEN_3 = np.array([4 << 10, 16 << 10, 2 << 20, 1 << 30], np.uint64)


class _Model(NamedTuple):
    family: int = 0
    model: int = 0

    @classmethod
    def of(cls, metadata: Metadata) -> "_Model":
        numbers = (metadata.cpuid or "").split(",")[1:3]
        return cls(*map(int, numbers)) if all(number.isdecimal() for number in numbers) else cls()

    @property
    def has_zen_3_errata(self) -> bool:
        """AMD's errata 1238, 1293 and 1347 make some bits of these CPUs wrong."""
        return self.family == 0x19 and self.model < 0x10

    @property
    def tells_state_of_line(self) -> bool:
        """Zen 3 does not say whether the cache that had a line had changed it."""
        return not (self.family == 0x19 and (self.model < 0x10 or 0x20 <= self.model < 0x60))

    @property
    def needs_translated_fetch(self) -> bool:
        """Whether the status of a fetch means nothing unless its physical address is valid."""
        is_late_model = 0x50 <= self.model < 0x60 or 0x80 <= self.model < 0xB0 or 0xC0 <= self.model < 0xD0
        return self.family > 0x1A or (self.family == 0x1A and is_late_model)


def ibs_op(recording: Recording | Samples) -> Columns:
    """A row for each sample, with what AMD's ``ibs_op`` says about the operation: its cycles, its access, its branch.

    A value is null where the hardware does not give it, where an erratum spoils it, and in the rows of other events.

    :param recording: a recording of ``ibs_op`` with the field raw, or a selection of its samples.

    Example::

        operations = mem.ibs_op(recording)
        mispredicted = recording.samples[operations["mispredicted"]]
    """
    samples, table = _table(recording, "ibs_op", _OP_REGISTERS)
    capabilities = table.number_at(0, "u4")
    ip, timing, origin, access, addr, phys_addr, target = (_register(table, number) for number in range(1, 8))
    is_zen_4 = bit(capabilities, _HAS_ZEN_4)
    pmu_caps = samples.metadata.pmu_caps.get("ibs_op", {})

    table.add("ip", ip, ~bit(timing, 38))
    table.add_labels("op", bits(access, 0, 2), _OPS)
    table.add("tag_to_retire", bits(timing, 16, 16))
    table.add("completion_to_retire", bits(timing, 0, 16))
    table.add("microcode", bit(timing, 40))

    is_branch = bit(timing, 37)
    table.add("branch", is_branch)
    for name, number in ("taken", 35), ("mispredicted", 36), ("is_return", 34):
        table.add(name, bit(timing, number), is_branch)
    table.add("fused", bit(timing, 39))
    table.add("target_ip", target, is_branch & bit(capabilities, _HAS_BRANCH_TARGET) & (target != 0))

    has_addr, is_translated = bit(access, 17), bit(access, 18)
    table.add("addr", addr, has_addr)
    table.add("phys_addr", phys_addr, is_translated & (phys_addr != 0) & (has_addr | ~is_zen_4))
    model = _Model.of(samples.metadata)
    is_spoiled = (bit(access, 16) | bit(access, 21)) & model.has_zen_3_errata
    sources = np.where(is_zen_4, bits(origin, 0, 3) | bits(origin, 6, 2) << 3, bits(origin, 0, 3) + _EARLIER)
    # What the registers say of the caches means nothing for an uncached access, unless that went to a device.
    knows_caches = ~bit(access, 14) | (np.isin(sources, _IO_SOURCES) & ~is_spoiled)
    is_load = bit(access, 0)
    _add_access(table, access, is_spoiled, knows_caches)
    _add_source(table, origin, sources, is_load & knows_caches & ~is_spoiled, model)
    table.add("remote_socket", bit(origin, 9), ~is_spoiled & ("rmtsocket" in pmu_caps))
    table.add("streaming_store", bit(origin, 8), ~is_spoiled & ("strmst" in pmu_caps))
    _add_translation(table, access, is_zen_4, has_size_field="dtlb_pgsize" in pmu_caps)
    return table.finish()


def ibs_fetch(recording: Recording | Samples) -> Columns:
    """A row for each sample, with what AMD's ``ibs_fetch`` says about the fetch of an instruction.

    A value is null where the hardware does not give it, where an erratum spoils it, and in the rows of other events.

    :param recording: a recording of ``ibs_fetch`` with the field raw, or a selection of its samples.

    Example::

        missed = recording.samples[mem.ibs_fetch(recording)["l1_tlb_miss"]]
    """
    samples, table = _table(recording, "ibs_fetch", _FETCH_REGISTERS)
    capabilities = table.number_at(0, "u4")
    status, addr, phys_addr, extension = (_register(table, number) for number in range(4))
    model = _Model.of(samples.metadata)
    is_completed, is_translated = bit(status, 50), bit(status, 52)
    has_status = is_translated | (not model.needs_translated_fetch)
    has_zen_4_status = has_status & bit(capabilities, _HAS_ZEN_4)
    has_extension = bit(capabilities, _HAS_FETCH_EXTENSION) & table.has(_size(_FETCH_REGISTERS + 1))
    page_sizes = (_FETCH_PAGE_SIZES_OF_ZEN_3 if model.has_zen_3_errata else _PAGE_SIZES)[bits(status, 53, 2)]

    table.add("addr", addr)
    table.add("phys_addr", phys_addr, is_translated & (phys_addr != 0))
    table.add("completed", is_completed)
    table.add("latency", bits(status, 32, 16), has_status)
    table.add("op_cache_miss", bit(status, 60), has_zen_4_status)
    table.add("l1_miss", bit(status, 51), has_status & (not model.has_zen_3_errata))
    table.add("l2_miss", bit(status, 58), has_status & is_completed)
    table.add("l3_miss", bit(status, 61), has_zen_4_status)
    table.add("l1_tlb_miss", bit(status, 55), has_status)
    table.add("l2_tlb_miss", bit(status, 56), has_status)
    table.add("tlb_refill_latency", bits(extension, 0, 16), has_status & has_extension)
    table.add("page_size", page_sizes, is_translated & (page_sizes > 0))
    return table.finish()


def _add_access(table: RawTable, access: Array, is_spoiled: Array, knows_caches: Array) -> None:
    width = bits(access, 22, 4).astype(np.uint16)
    table.add("width", np.uint16(1) << width >> 1, width > 0)
    flags = {"locked": 15, "misaligned": 8, "prefetch": 21, "uncached": 14, "write_combining": 13}
    for name, number in flags.items():
        table.add(name, bit(access, number))
    table.add("l1_miss", bit(access, 7), knows_caches)
    table.add("l2_miss", bit(access, 20), knows_caches & ~is_spoiled)
    table.add("joined_miss", bit(access, 16))
    table.add("open_misses", bits(access, 26, 6), ~is_spoiled)
    table.add("miss_latency", bits(access, 32, 16), knows_caches)


def _add_source(table: RawTable, origin: Array, sources: Array, is_sound: Array, model: _Model) -> None:
    table.add_labels("source", sources, _SOURCES, is_sound)
    table.add("modified", ~bit(origin, 5), is_sound & np.isin(sources, _CACHE_SOURCES) & model.tells_state_of_line)
    table.add("remote_node", bit(origin, 4), is_sound & np.isin(sources, list(_SOURCES)))


def _add_translation(table: RawTable, access: Array, is_zen_4: Array, *, has_size_field: bool) -> None:
    is_translated, l1_miss, l2_miss = bit(access, 18), bit(access, 2), bit(access, 3)
    table.add("l1_tlb_miss", l1_miss, is_translated | (not has_size_field))
    table.add("l2_tlb_miss", l2_miss, is_translated | (not has_size_field))
    table.add("tlb_refill_latency", bits(access, 48, 16), is_translated | ~is_zen_4)

    # Before Zen 5, each level of the TLB has its own two bits, which give the size only where that level hit.
    size_in_l1, size_in_l2 = bits(access, 4, 2), bits(access, 6, 1) | bits(access, 19, 1) << 1
    sizes = _PAGE_SIZES[size_in_l1 if has_size_field else np.where(l1_miss, size_in_l2, size_in_l1)]
    table.add("page_size", sizes, is_translated & (sizes > 0) & (has_size_field | ~(l1_miss & l2_miss)))


def _table(recording: Recording | Samples, pmu: str, registers: int) -> tuple[Samples, RawTable]:
    samples = samples_of(recording, pmu)
    numbers = [number for number, event in enumerate(samples.events) if _is_on(pmu, event.attr, samples.metadata)]
    if not numbers:
        raise EventError(f"these samples are not from AMD's {pmu}; sample {pmu}//")
    if "raw" not in samples:
        raise EventError(f"the registers of {pmu} were not sampled; add raw to fields, or use `perf record -R`")
    return samples, RawTable(samples, numbers, _size(registers))


def _is_on(pmu: str, attr: Attr, metadata: Metadata) -> bool:
    if pmu not in metadata.pmu_types:
        return False
    # The driver of AMD's core PMU hands its precise events, such as cycles:p, to ibs_op.
    is_handed_over = pmu == "ibs_op" and attr.precise_ip > 0 and attr.type in HARDWARE_TYPES
    return is_handed_over or attr.type == metadata.pmu_types[pmu]


def _size(registers: int) -> int:
    """Give the size of a payload with that many registers."""
    return 4 + 8 * registers


def _register(table: RawTable, number: int) -> Array:
    return table.number_at(_size(number))
