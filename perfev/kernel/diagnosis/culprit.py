"""Which part of an attr the kernel refuses, found by trying without each."""

from collections.abc import Callable, Iterator
from functools import partial

from perfev.abi.attr import Attr
from perfev.abi.enums import BranchSampleType, ReadFormat, SampleType
from perfev.errors import UnsupportedError
from perfev.events import traits
from perfev.events.branches import with_a_kind
from perfev.kernel.diagnosis.attempt import Attempt, Finding

_FIRST_KERNEL = {
    **dict.fromkeys(["data_page_size", "code_page_size"], (5, 11)),
    **dict.fromkeys(["weight_struct", "build_id"], (5, 12)),
    **dict.fromkeys(["inherit_thread", "remove_on_exec", "sigtrap", "sig_data"], (5, 13)),
    "read_format lost": (6, 0),
    "branch filter priv_save": (6, 1),
    "config3": (6, 3),
    "branch filter counters": (6, 8),
}


_FLAG_FIELDS = {
    "branch_sample_type": (BranchSampleType, "branch filter "),
    "sample_type": (SampleType, ""),
    "read_format": (ReadFormat, "read_format "),
}
# These say which event it is and how it is switched, so the event cannot do without them.
_ESSENTIAL = {"type", "config", "sample_period", "sample_freq", "disabled", "clockid", "bp_type", "bp_addr", "bp_len"}


def _without_flag(field: str, flag: int, attr: Attr) -> Attr:
    rest = int(getattr(attr, field)) & ~flag
    if field == "branch_sample_type":
        rest = with_a_kind(rest)  # the kernel refuses a branch filter with no kind of branch
    return attr.replace(**{field: rest})


def _without_fields(fields: list[str], attr: Attr) -> Attr:
    return attr.replace(**dict.fromkeys(fields, 0))


def _removals(attr: Attr) -> Iterator[tuple[str, Callable[[Attr], Attr]]]:
    """Each optional thing that the attr asks for, with the function that takes it out of an attr."""
    for field, (kind, prefix) in _FLAG_FIELDS.items():
        names = {flag.value: prefix + str(flag.name).lower() for flag in kind}
        for bit in range(64):
            if getattr(attr, field) >> bit & 1:
                yield names.get(1 << bit, f"bit {bit} of {field}"), partial(_without_flag, field, 1 << bit)
    if traits.has_exclusions(attr):
        yield "exclusions", partial(_without_fields, traits.EXCLUSIONS)
    for field in attr.to_dict():
        if field not in {*_ESSENTIAL, *_FLAG_FIELDS, *traits.EXCLUSIONS}:
            yield field, partial(_without_fields, [field])
    if attr.sample_period:
        yield "sampling", partial(_without_fields, ["sample_period", "freq", "precise_ip"])


def culprit(attempt: Attempt) -> Finding | None:
    """Take settings away until the event opens, and then put back each one that the kernel accepts."""
    removals = dict(_removals(attempt.attr))

    def works_without(names: list[str]) -> bool:
        attr = attempt.attr
        for name in names:
            attr = removals[name](attr)
        return attempt.works(attr)

    for name in removals:
        if works_without([name]):
            return Finding(UnsupportedError, _lack(attempt, name))
    refused = list(removals)
    if not works_without(refused):
        return None
    for name in removals:
        others = [other for other in refused if other != name]
        if works_without(others):
            refused = others
    if not refused:
        return None
    return Finding(UnsupportedError, "; ".join(_lack(attempt, name) for name in refused))


def _lack(attempt: Attempt, feature: str) -> str:
    attr, pmu, version = attempt.attr, attempt.pmu, attempt.host.kernel_version
    source = f"the PMU {pmu.name}" if pmu else "this event"
    if feature.startswith("bit "):
        return f"this kernel is too old for {feature}, or no kernel has it"
    if (first := _FIRST_KERNEL.get(feature)) and version and version < first:
        release = attempt.host.kernel_release
        return f"this kernel, {release}, is too old for {feature}, which came with Linux {first[0]}.{first[1]}"
    if feature == "read" and attr.inherit:
        return "on an inherited event the read field needs tid beside it, and Linux 6.12; Thread and Cpus need neither"
    if feature == "precise_ip" and not attr.sample_period:
        return "precise_ip is only for sampling"
    reasons = {
        "sampling": f"{source} can count this event, but cannot sample it at that rate or at all",
        "exclusions": f"{source} cannot tell user from kernel or host from guest; drop modifiers such as :u",
        "branch_stack": f"{source} has no branch stack: that takes a hardware event and LBR, BRBE or BHRB",
        "precise_ip": f"{source} does not offer precise_ip={attr.precise_ip} for it; :P takes the highest that works",
        "use_clockid": f"{source} cannot use that clock; monotonic and monotonic_raw work for all events",
        "freq": f"{source} needs a period, not a frequency",
    }
    return reasons.get(feature, f"{source} refuses {feature} for it")
