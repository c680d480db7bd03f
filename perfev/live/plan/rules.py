"""What can be said against an event before it is opened."""

import errno
from collections.abc import Iterator, Sequence

from perfev.abi.attr import is_software
from perfev.abi.enums import SampleType, Software
from perfev.abi.event import Encoding, Event
from perfev.errors import ResourceError, UnsupportedError
from perfev.events import traits
from perfev.live.plan.groups import PlannedGroup
from perfev.targets import Targets, is_cpu_wide

_NEEDS_A_MAPPED_PAGE = SampleType.PHYS_ADDR | SampleType.DATA_PAGE_SIZE
_IMC_MODES = "core_imc", "thread_imc", "trace_imc"
_S = SampleType
_TRACE_IMC_FIELDS = _S.IP | _S.TID | _S.TIME | _S.CPU | _S.PERIOD | _S.ID | _S.IDENTIFIER | _S.STREAM_ID


def check(event: Event, target: Targets, *, is_sampling: bool) -> None:
    """Raise for what the kernel would refuse with a bare errno, which is then the exception's."""
    for encoding in event.encodings:
        if encoding.pmu == "trace_imc" and not is_sampling:
            raise UnsupportedError(errno.ENOENT, f"cannot open {event.name}: trace_imc can only sample; use Sampler")
        if rule := _broken_rule(encoding, target, is_sampling):
            raise UnsupportedError(errno.EINVAL, f"cannot open {event.name}: {rule}")


def check_together(events: Sequence[Event]) -> None:
    by_mode = {event.encodings[0].pmu: event.name for event in events if event.encodings[0].pmu in _IMC_MODES}
    if len(by_mode) > 1:
        raise ResourceError(
            errno.EBUSY,
            f"cannot open {' and '.join(by_mode.values())} together: core_imc, thread_imc and trace_imc are modes of "
            "the same hardware, which is in one of them at a time",
        )


def check_fields(groups: list[PlannedGroup]) -> None:
    """The trace_imc driver fills in few fields. It gives garbage for others, and a call chain crashes the kernel."""
    for member in (member for group in groups for member in group.members if member.encoding.pmu == "trace_imc"):
        if unfilled := [
            str(flag.name).lower() for flag in _S if flag & member.attr.sample_type & ~int(_TRACE_IMC_FIELDS)
        ]:
            raise UnsupportedError(
                errno.EINVAL,
                f"cannot open {member.event.name}: trace_imc does not record {', '.join(unfilled)}, "
                "only ip, tid, time, cpu, period and ids",
            )


def _broken_rule(encoding: Encoding, target: Targets, is_sampling: bool) -> str | None:
    pmu = encoding.pmu
    if is_sampling and (encoding.shared or pmu == "thread_imc"):
        return f"{pmu} can only count; use Counters"
    if pmu == "thread_imc" and is_cpu_wide(target):
        return f"{pmu} follows a task; use Process, Thread or Command, or core_imc for CPUs"
    if traits.takes_no_exclusions(encoding) and traits.has_exclusions(encoding.attr):
        return f"{pmu} cannot tell user from kernel or host from guest; leave out modifiers such as :u"
    if encoding.shared and not encoding.cpus:
        return f"the cpumask of {pmu} is empty, so no CPU can read it"
    return None


def warnings_about(groups: list[PlannedGroup], *, is_sampling: bool) -> Iterator[str]:
    """What would open, and give a result that misleads."""
    for member in (member for group in groups for member in group.members):
        event, attr = member.event, member.attr
        if attr.exclude_kernel and traits.fires_only_in_kernel(member.encoding, event.tracepoint):
            yield f"{event.name} fires only in the kernel, so with the kernel excluded it is likely to read 0"
        if member.encoding.pmu == "trace_imc" and not member.has_default_rate:
            yield f"the firmware sets the rate of {event.name}, so the period or frequency has no effect"
        if is_sampling and is_software(attr, Software.PAGE_FAULTS) and attr.sample_type & _NEEDS_A_MAPPED_PAGE:
            yield (
                f"{event.name} fires before the page is mapped, so phys_addr and data_page_size are unknown "
                "for a first touch; minor-faults fires afterwards, and has them"
            )
