"""The sums by which the corpus describes a recording."""

from collections import Counter

import numpy as np

_BRANCH_FIELDS = "from_ip", "to_ip", "cycles", "mispred"
_SCALARS = (
    "ip",
    "period",
    "addr",
    "pid",
    "tid",
    "cpu",
    "time",
    "weight",
    "data_src",
    "phys_addr",
    "data_page_size",
    "code_page_size",
)


def _wrapped(sums, names):
    return {name: sums[name] % 2**64 for name in names}


def of_columns(recordings, names):
    sums = Counter()
    for samples in (recording.samples for recording in recordings):
        sums["samples"] += len(samples)
        for name in filter(samples.__contains__, _SCALARS):
            column = samples[name]
            sums[name] += int((column.view(np.uint32) if column.dtype == np.int32 else column).sum(dtype=np.uint64))
        if "callchain" in samples:
            sums["callchain_entries"] += len(samples["callchain"].values)
            sums["callchain_sum"] += int(samples["callchain"].values.sum())
        if "branch_stack" in samples:
            sums["branch_entries"] += len(samples["branch_stack"].values)
            for name in _BRANCH_FIELDS:
                sums[f"branch_{name}"] += int(samples["branch_stack"].values[name].sum(dtype=np.uint64))
    return _wrapped(sums, names)


def of_objects(samples, names):
    sums = Counter()
    for sample in samples:
        sums["samples"] += 1
        for name in _SCALARS:
            sums[name] += (getattr(sample, name) or 0) % (2**32 if name in ("pid", "tid", "cpu") else 2**64)
        sums["callchain_entries"] += len(sample.callchain or ())
        sums["callchain_sum"] += sum(sample.callchain or ())
        for branch in sample.branch_stack or ():
            sums["branch_entries"] += 1
            for name in _BRANCH_FIELDS:
                sums[f"branch_{name}"] += getattr(branch, name)
    return _wrapped(sums, names)
