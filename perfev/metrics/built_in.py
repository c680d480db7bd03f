"""The metrics that are made of generic events, and so mean the same on every machine."""

from perfev.metrics.formula import Definition, Origin
from perfev.metrics.machine import Machine
from perfev.metrics.shares import whole_of
from perfev.targets import Cpus

_MISS_RATES = {
    "branch_miss_rate": ("branch-misses", "branches that were mispredicted"),
    "cache_miss_rate": ("cache-misses", "cache references that missed; the CPU decides which cache that is"),
    "l1d_miss_rate": ("L1-dcache-load-misses", "loads that missed the first-level data cache"),
    "llc_miss_rate": ("LLC-load-misses", "loads from the last-level cache that missed it"),
    "dtlb_miss_rate": ("dTLB-load-misses", "loads that missed the data TLB"),
}


def generic_metrics(machine: Machine) -> list[Definition]:
    definitions = [
        Definition("ipc", "instructions / cycles", Origin.BUILT_IN, description="Instructions per cycle"),
        Definition("cpi", "cycles / instructions", Origin.BUILT_IN, description="Cycles per instruction"),
    ]
    for name, (misses, what) in _MISS_RATES.items():
        expression = f"{misses} / {whole_of(misses)}"
        description = f"The share of {what}"
        definitions.append(Definition(name, expression, Origin.BUILT_IN, description=description, is_share=True))

    cpus_used = Definition(
        "cpus_used", "task-clock / 1e9 / duration_time", Origin.BUILT_IN, description="CPU time over elapsed time"
    )
    if isinstance(machine.target, Cpus):
        cpus_used = cpus_used._replace(lacks="the clock of a CPU runs on while it is idle; measure tasks or a cgroup")
    return [*definitions, cpus_used]
