"""Which part of an attr the kernel refuses, found by trying without each."""

from collections.abc import Callable, Iterator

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


def _removals(attr: Attr) -> Iterator[tuple[str, Callable[[Attr], Attr]]]:
    """Each optional thing that the attr asks for, and how to go without it."""

    def without_bit(name: str, bit: int) -> Callable[[Attr], Attr]:
        def changed(attr: Attr) -> Attr:
            rest = int(getattr(attr, name)) & ~bit
            # A branch filter needs some kind of branch.
            return attr.replace(**{name: with_a_kind(rest) if name == "branch_sample_type" else rest})

        return changed

    def without(*names: str) -> Callable[[Attr], Attr]:
        return lambda attr: attr.replace(**dict.fromkeys(names, 0))

    flag_fields = ("branch_sample_type", "branch filter "), ("sample_type", ""), ("read_format", "read_format ")
    for (name, prefix), kind in zip(flag_fields, (BranchSampleType, SampleType, ReadFormat), strict=True):
        known = {flag.value: prefix + str(flag.name).lower() for flag in kind}
        for bit in range(64):
            if getattr(attr, name) >> bit & 1:
                yield known.get(1 << bit, f"bit {bit} of {name}"), without_bit(name, 1 << bit)
    if traits.has_exclusions(attr):
        yield "exclusions", without(*traits.EXCLUSIONS)
    handled = {
        "type",
        "config",
        "sample_period",
        "sample_freq",
        "disabled",
        "clockid",
        *traits.EXCLUSIONS,
        *dict(flag_fields),
    }
    for name in attr.to_dict():
        if name not in handled and not name.startswith("bp_"):
            yield name, without(name)
    if attr.sample_period:
        yield "sampling", without("sample_period", "freq", "precise_ip")


def culprit(attempt: Attempt) -> Finding | None:
    """Take things away until the event opens, and then put back each that it can do with."""
    removals = dict(_removals(attempt.attr))

    def works_without(names: list[str]) -> bool:
        attr = attempt.attr
        for name in names:
            attr = removals[name](attr)
        return attempt.works(attr)

    needed = next(([name] for name in removals if works_without([name])), None)
    if needed is None:
        needed = list(removals)
        if not needed or not works_without(needed):
            return None
        for name in removals:
            rest = [other for other in needed if other != name]
            needed = rest if works_without(rest) else needed
    return (UnsupportedError, "; ".join(_lack(attempt, name) for name in needed)) if needed else None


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
    reasons = {
        "sampling": f"{source} can count this event, but cannot sample it at that rate or at all",
        "exclusions": f"{source} cannot tell user from kernel or host from guest; drop modifiers such as :u",
        "branch_stack": f"{source} has no branch stack: that takes a hardware event and LBR, BRBE or BHRB",
        "precise_ip": "precise_ip is only for sampling"
        if not attr.sample_period
        else f"{source} does not offer precise_ip={attr.precise_ip} for it; :P takes the highest that works",
        "use_clockid": f"{source} cannot use that clock; monotonic and monotonic_raw work for all events",
        "freq": f"{source} needs a period, not a frequency",
    }
    return reasons.get(feature, f"{source} refuses {feature} for it")
