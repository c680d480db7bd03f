"""How many call stacks stop short, and what the user can do about it."""

from perfev.abi.enums import BranchSampleType, SampleType
from perfev.analysis import Symbolized

_MOSTLY = 0.5
_REMEDIES = {
    "fp": (
        "the usual cause is code without frame pointers. Build it with -fno-omit-frame-pointer, or record with "
        "--call-graph lbr, or with --call-graph dwarf for `perf report` to unwind"
    ),
    "lbr": "the branch stack holds too few calls. Build with -fno-omit-frame-pointer and record with -g",
    "dwarf": "they were copied for DWARF unwinding, which perfev does not do. Use `perf report`, or record with -g",
}


class StackQuality:
    """Adds up the batches of one recording."""

    def __init__(self) -> None:
        self._stacks = 0
        self._truncated = 0
        self._method = "fp"

    def add(self, samples: Symbolized) -> None:
        if "truncated" not in samples or not len(samples):
            return
        methods = [_method_of(event.attr.sample_type, event.attr.branch_sample_type) for event in samples.events]
        self._method = next(filter(None, methods), "fp")
        # The samples of an event that was recorded without stacks say nothing about those of the others.
        with_stacks = [event.name for event, method in zip(samples.events, methods, strict=True) if method]
        truncated = samples["truncated"]
        if len(with_stacks) < sum(not event.is_dummy for event in samples.events):
            truncated = truncated[samples.event_names.isin(with_stacks)]
        self._stacks += len(truncated)
        self._truncated += int(truncated.sum())

    def notes(self, *, even_if_few: bool = False) -> list[str]:
        """One line if most stacks stop short, or with ``even_if_few`` if any does. Otherwise none."""
        if not self._truncated:
            return []
        share = self._truncated / self._stacks
        finding = f"{share:.1%} of the stacks stop short, so callers get too little"
        if share >= _MOSTLY:
            return [f"{finding}: {_REMEDIES[self._method]}"]
        return [finding] if even_if_few else []


def _method_of(fields: SampleType, branches: BranchSampleType) -> str | None:
    if BranchSampleType.CALL_STACK in branches:
        return "lbr"
    if SampleType.CALLCHAIN not in fields:
        return None
    return "dwarf" if SampleType.STACK_USER in fields else "fp"
