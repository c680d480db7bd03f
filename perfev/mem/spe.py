"""What the samples of Arm SPE say beyond the ordinary columns."""

import numpy as np

from perfev.errors import EventError
from perfev.mem.raw_tables import RawTable, bit
from perfev.records.columns import Columns
from perfev.records.recording import Recording, samples_of
from perfev.records.samples import Samples
from perfev.records.spe.events import ABSENT_SOURCE, ACCESS_CLASS, BRANCH_CLASS, OTHER_CLASS, RAW_FIELDS, spe_pmu_types
from perfev.records.spe.sources import Events

_RAW = np.dtype(RAW_FIELDS)
_OPS = {0: "other", 2: "load", 3: "store", 4: "branch"}  # twice the class, and 1 more for a store
_OF_AN_ACCESS = {
    "l1_miss": Events.L1_MISS,
    "llc_miss": Events.LLC_MISS,
    "tlb_walk": Events.TLB_WALK,
    "remote": Events.REMOTE,
}


def spe_operations(recording: Recording | Samples) -> Columns:
    """A row for each sample, with the kind of operation that Arm SPE sampled and what happened to it.

    A value is null where it does not apply, as ``taken`` to a load, and in the rows of other events.

    :param recording: a recording of Arm SPE, or a selection of its samples.

    Example::

        mispredicted = samples[mem.spe_operations(samples)["mispredicted"]]
    """
    samples = samples_of(recording, "spe_operations")
    pmu_types = spe_pmu_types(samples.metadata)
    numbers = [
        number
        for number, event in enumerate(samples.events)
        if event.attr.type in pmu_types or event.name.startswith("arm_spe")
    ]
    if not numbers:
        raise EventError("these samples are not from Arm SPE; sample arm_spe//, or mem.loads() on a machine with it")
    if "raw" not in samples:
        raise EventError("spe_operations needs the column raw, which the fields of load() or stream() have left out")

    table = RawTable(samples, numbers, _RAW.itemsize)
    kind, operation, source, events, target = (
        table.number_at(offset, dtype.str[1:]) for dtype, offset, *_ in (_RAW.fields or {}).values()
    )
    is_access, is_branch = kind == ACCESS_CLASS, kind == BRANCH_CLASS
    is_store = is_access & bit(operation, 0)
    table.add_labels("op", 2 * kind + is_store, _OPS, is_access | is_branch | (kind == OTHER_CLASS))
    table.add("retired", events & np.uint64(Events.RETIRED) != 0)
    # Only one family of loads and stores, whose bits 7 to 5 are 0 and whose bit 1 is set, can be atomic or exclusive.
    is_special = operation & 0b1110_0010 == 0b10
    table.add("atomic", is_special & bit(operation, 2), is_access)
    table.add("exclusive", is_special & bit(operation, 3), is_access)
    for name, event in _OF_AN_ACCESS.items():
        table.add(name, events & np.uint64(event) != 0, is_access)
    table.add("source", source, source != ABSENT_SOURCE)
    table.add("conditional", bit(operation, 0), is_branch)
    table.add("indirect", bit(operation, 1), is_branch)
    table.add("taken", events & np.uint64(Events.NOT_TAKEN) == 0, is_branch)
    table.add("mispredicted", events & np.uint64(Events.MISPREDICTED) != 0, is_branch)
    table.add("target_ip", target, is_branch & (target != 0))
    table.add("events", events)
    return table.finish(formats={"events": "hex"})
