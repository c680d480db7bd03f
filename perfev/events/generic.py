"""The names that mean the same on every machine: hardware, cache and software events."""

import itertools
from functools import cache

from perfev.abi.attr import Attr
from perfev.abi.enums import Cache, CacheOp, CacheResult, EventType, Hardware, Software
from perfev.events.syntax import key

# Each list starts with the name that perfev itself uses.
HARDWARE = {
    Hardware.CPU_CYCLES: ["cycles", "cpu-cycles"],
    Hardware.INSTRUCTIONS: ["instructions"],
    Hardware.CACHE_REFERENCES: ["cache-references"],
    Hardware.CACHE_MISSES: ["cache-misses"],
    Hardware.BRANCH_INSTRUCTIONS: ["branches", "branch-instructions"],
    Hardware.BRANCH_MISSES: ["branch-misses"],
    Hardware.BUS_CYCLES: ["bus-cycles"],
    Hardware.STALLED_CYCLES_FRONTEND: ["stalled-cycles-frontend", "idle-cycles-frontend"],
    Hardware.STALLED_CYCLES_BACKEND: ["stalled-cycles-backend", "idle-cycles-backend"],
    Hardware.REF_CPU_CYCLES: ["ref-cycles"],
}
SOFTWARE = {
    Software.CPU_CLOCK: ["cpu-clock"],
    Software.TASK_CLOCK: ["task-clock"],
    Software.PAGE_FAULTS: ["page-faults", "faults"],
    Software.CONTEXT_SWITCHES: ["context-switches", "cs"],
    Software.CPU_MIGRATIONS: ["cpu-migrations", "migrations"],
    Software.PAGE_FAULTS_MIN: ["minor-faults", "page-faults-min"],
    Software.PAGE_FAULTS_MAJ: ["major-faults", "page-faults-maj"],
    Software.ALIGNMENT_FAULTS: ["alignment-faults"],
    Software.EMULATION_FAULTS: ["emulation-faults"],
    Software.DUMMY: ["dummy"],
    Software.BPF_OUTPUT: ["bpf-output"],
    Software.CGROUP_SWITCHES: ["cgroup-switches"],
}
_CACHES = {
    Cache.L1D: ["L1-dcache", "l1-d", "l1d", "L1-data"],
    Cache.L1I: ["L1-icache", "l1-i", "l1i", "L1-instruction"],
    Cache.LL: ["LLC", "L2"],
    Cache.DTLB: ["dTLB", "d-tlb", "Data-TLB"],
    Cache.ITLB: ["iTLB", "i-tlb", "Instruction-TLB"],
    Cache.BPU: ["branch", "bpu", "btb", "bpc"],
    Cache.NODE: ["node"],
}
_CACHE_PREFIXES = tuple(name.lower() for names in _CACHES.values() for name in names)
_OPS = {
    CacheOp.READ: ["load", "loads", "read"],
    CacheOp.WRITE: ["store", "stores", "write"],
    CacheOp.PREFETCH: ["prefetch", "prefetches", "speculative-read", "speculative-load"],
}
_RESULTS = {CacheResult.ACCESS: ["refs", "reference", "ops", "access"], CacheResult.MISS: ["misses", "miss"]}
_ONLY_OPS = {Cache.L1I: [CacheOp.READ, CacheOp.PREFETCH], Cache.ITLB: [CacheOp.READ], Cache.BPU: [CacheOp.READ]}
PMU_TYPE_SHIFT = 32  # on a hybrid CPU, the upper half of a generic event's config picks the PMU


@cache
def _cache_names() -> dict[int, list[str]]:
    names = {}
    for level, result in itertools.product(_CACHES, _RESULTS):
        for op in _ONLY_OPS.get(level, _OPS):
            usual = _OPS[op][0] + "-misses" if result == CacheResult.MISS else _OPS[op][1]
            # The operation and the result come in either order, and a read and an access can go unsaid.
            ops, results = list(_OPS[op]), list(_RESULTS[result])
            if op == CacheOp.READ:
                ops.append("")
            if result == CacheResult.ACCESS:
                results.append("")
            endings = [*itertools.product(ops, results), *itertools.product(results, ops)]
            others = ("-".join(filter(None, (name, *ending))) for name in _CACHES[level] for ending in endings)
            names[level | op << 8 | result << 16] = [f"{_CACHES[level][0]}-{usual}", *others]
    return names


def names_by_type(event_type: int) -> dict[int, list[str]]:
    """The names of each config of a generic type."""
    if event_type == EventType.HW_CACHE:
        return _cache_names()
    tables: dict[int, dict[Hardware, list[str]] | dict[Software, list[str]]]
    tables = {EventType.HARDWARE: HARDWARE, EventType.SOFTWARE: SOFTWARE}
    return {int(config): names for config, names in tables.get(event_type, {}).items()}


@cache
def _configs_by_key(event_type: int) -> dict[str, int]:
    return {key(name): config for config, names in names_by_type(event_type).items() for name in names}


def lookup(name: str) -> Attr | None:
    event_types = [EventType.SOFTWARE, EventType.HARDWARE]
    # The cache events have thousands of spellings, so their table is made only for a name that starts like one.
    if key(name).startswith(_CACHE_PREFIXES):
        event_types.append(EventType.HW_CACHE)
    for event_type in event_types:
        if (config := _configs_by_key(event_type).get(key(name))) is not None:
            return Attr(type=event_type, config=config)
    return None


def name_of(attr: Attr) -> str:
    """A name in perf's syntax for an attr that came without one."""
    config = attr.config if attr.type == EventType.SOFTWARE else attr.config % (1 << PMU_TYPE_SHIFT)
    if known := names_by_type(attr.type).get(config):
        name = known[0]
    elif attr.type == EventType.RAW:
        name = f"r{attr.config:x}"
    elif attr.type == EventType.BREAKPOINT:
        access = "".join(letter for bit, letter in enumerate("rwx") if attr.bp_type >> bit & 1)
        name = f"mem:{attr.bp_addr:#x}/{attr.bp_len}:{access}"
    elif attr.type == EventType.TRACEPOINT:
        name = f"tracepoint/config={attr.config:#x}/"
    else:
        name = f"type{attr.type}/config={attr.config:#x}/"
    excluded = {"u": attr.exclude_user, "k": attr.exclude_kernel, "h": attr.exclude_hv}
    modes = "".join(mode for mode in excluded if not excluded[mode]) if any(excluded.values()) else ""
    modifiers = modes + "p" * attr.precise_ip
    if modifiers and not name.endswith("/"):
        return f"{name}:{modifiers}"
    return name + modifiers
