"""What a joined recording can say about the kernel, of which it has only one."""

from collections.abc import Sequence

import numpy as np

from perfev.abi.record_enums import CpuMode
from perfev.analysis.joining.descriptions import is_same_boot
from perfev.analysis.spaces.sideband import KERNEL, sideband_of
from perfev.analysis.symbols.machine import kernel_build_id
from perfev.errors import warn
from perfev.records.kinds import Ksymbol, Mmap
from perfev.records.recording import Recording
from perfev.tables.arrays import Array


def with_kernel_samples(runs: Sequence[Recording]) -> list[Recording]:
    """The runs whose kernel matters. If there is none, the first run's will do."""
    return [run for run in runs if np.any(run.samples["cpumode"] == CpuMode.KERNEL)] or [runs[0]]


def unshared_kernel_records(runs: Sequence[Recording]) -> list[Array]:
    """For each run, the places of the records about kernel code that would give another run's samples wrong names."""
    if all(is_same_boot(runs[0].metadata, run.metadata) for run in runs):
        return [np.empty(0, np.uint64) for _ in runs]
    regions = {id(run): _kernel_regions(run) for run in runs}
    sampled = [set(regions[id(run)].values()) for run in with_kernel_samples(runs)]
    shared = set.intersection(*sampled)
    if any(each != shared for each in sampled):
        what = "the kernel's modules and BPF programs that differ" if shared else "kernel addresses"
        warn(
            f"these recordings are of different kernels or boots, so {what} get no names; "
            "to keep those, symbolize each recording and join the samples"
        )
    return [
        np.array([place for place, region in regions[id(run)].items() if region not in shared], np.uint64)
        for run in runs
    ]


def _kernel_regions(run: Recording) -> dict[int, object]:
    """By the place of each record that maps kernel code, a value that is equal for the same code at one address."""
    metadata = run.metadata
    kernel = metadata.kernel_release, kernel_build_id(metadata)
    sideband = sideband_of(run)
    regions: dict[int, object] = {}
    for row in np.flatnonzero(sideband.changed_spaces == KERNEL).tolist():
        record, place = sideband.records[row], int(sideband.places[row])
        if isinstance(record, Ksymbol):
            regions[place] = kernel, record.addr, record.len, record.name
        elif isinstance(record, Mmap):
            regions[place] = kernel, record.addr, record.len, record.filename, record.pgoff
    return regions
