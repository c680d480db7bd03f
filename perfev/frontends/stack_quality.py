"""How many call stacks stop short, and what the user can do about it."""

import collections

import numpy as np

from perfev.abi.enums import BranchSampleType, SampleType
from perfev.analysis import Symbolized
from perfev.analysis.stacks.chains import Stop

_MOSTLY = 0.5
_MANY = 0.1
_REMEDIES = {
    Stop.NO_FRAME_POINTER.reason: (
        "the usual cause is code without frame pointers. Record with --call-graph unwind, or build it with "
        "-fno-omit-frame-pointer"
    ),
    Stop.COPY_TOO_SHORT.reason: (
        "the stack was larger than its copy, which ends after 64 KiB or at a page that was never touched. Build with "
        "-fno-omit-frame-pointer and record with -g"
    ),
    Stop.FILE_MISSING.reason: (
        "a program or library could not be read while it ran. Record with --call-graph dwarf, and give the files to "
        "--symfs"
    ),
    Stop.NO_RULE.reason: (
        "some code has neither unwind tables nor frame pointers. Install its debug file, build it with "
        "-fasynchronous-unwind-tables, or make its JIT keep frame pointers"
    ),
    Stop.TOO_DEEP.reason: "the stack has more frames than are kept. See max-stack and kernel.perf_event_max_stack",
    Stop.ARCHITECTURE.reason: "only 64-bit x86 and Arm programs are unwound. Use `perf report`, or record with -g",
    Stop.USER_PART_MISSING.reason: "the deferred user part did not arrive. Record with a larger ring",
}
_LBR_REMEDY = "the branch stack holds too few calls. Record with --call-graph unwind"
_REMEDIES_BY_METHOD = {
    (Stop.TOO_DEEP.reason, "lbr"): _LBR_REMEDY,
    (Stop.NO_FRAME_POINTER.reason, "lbr"): _LBR_REMEDY,
    (Stop.COPY_TOO_SHORT.reason, "dwarf"): (
        "the stack was larger than its copy. Record with --call-graph unwind, or with --call-graph dwarf,65528"
    ),
    (Stop.FILE_MISSING.reason, "dwarf"): (
        "a program or library is missing, or is not the one that ran. Give the recorded machine's files to --symfs"
    ),
}


class StackQuality:
    """Adds up the batches of one recording."""

    def __init__(self) -> None:
        self._stacks = 0
        self._reasons = collections.Counter[str]()
        self._method = "fp"

    def add(self, samples: Symbolized) -> None:
        if "truncated" not in samples or not len(samples):
            return
        methods = [_method_of(event.attr.sample_type, event.attr.branch_sample_type) for event in samples.events]
        self._method = next(filter(None, methods), "fp")
        # The samples of an event that was recorded without stacks say nothing about those of the others.
        with_stacks = [event.name for event, method in zip(samples.events, methods, strict=True) if method]
        reasons = samples["truncated_by"]
        if len(with_stacks) < sum(not event.is_dummy for event in samples.events):
            reasons = reasons[samples.event_names.isin(with_stacks)]
        self._stacks += len(reasons)
        counts = np.bincount(reasons.codes, minlength=len(reasons.names)).tolist()
        self._reasons.update({name: count for name, count in zip(reasons.names, counts, strict=True) if name and count})

    def notes(self, *, even_if_few: bool = False) -> list[str]:
        """One line if most stacks stop short, or with ``even_if_few`` if any does. Otherwise none.

        It has the remedy for each reason that accounts for a good part of them.
        """
        if not self._reasons:
            return []
        share = self._reasons.total() / self._stacks
        finding = f"{share:.1%} of the stacks stop short, so callers get too little"
        if share < _MOSTLY and not even_if_few:
            return []
        main = [(reason, count) for reason, count in self._reasons.most_common() if count >= _MANY * self._stacks]
        if not main:
            return [finding]
        if len(self._reasons) == 1:
            return [f"{finding}: {self._remedy(main[0][0])}"]
        remedies = [f"In {count / self._stacks:.1%}, {self._remedy(reason)}" for reason, count in main]
        return [". ".join([finding, *remedies])]

    def _remedy(self, reason: str) -> str:
        return _REMEDIES_BY_METHOD.get((reason, self._method), _REMEDIES[reason])


def _method_of(fields: SampleType, branches: BranchSampleType) -> str | None:
    if BranchSampleType.CALL_STACK in branches:
        return "lbr"
    if SampleType.CALLCHAIN not in fields:
        return None
    return "dwarf" if SampleType.STACK_USER in fields else "fp"
