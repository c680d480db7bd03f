"""Groups of events as the kernel takes them: one for each PMU, checked against that PMU's rules."""

import errno
from dataclasses import dataclass

from perfev.abi.attr import Attr
from perfev.abi.event import Encoding, Event, Group
from perfev.errors import EventError, UnsupportedError, warn
from perfev.events import traits
from perfev.targets import Cgroup, Cpus, Target


@dataclass(eq=False)
class Member:
    """An event on one PMU. ``attr`` becomes what the kernel agreed to."""

    event: Event
    encoding: Encoding
    attr: Attr


@dataclass(eq=False)
class Unit:
    """Members that are opened as one group, wherever the target is."""

    members: list[Member]
    pmu: Encoding
    """The encoding of the member that decides where they can be opened."""
    is_split: bool
    """It is one of several that together make up a measurement, as on a hybrid CPU."""

    @property
    def can_multiplex(self) -> bool:
        return not all(traits.needs_no_counter(member.encoding) for member in self.members)

    @property
    def has_probe(self) -> bool:
        return any(traits.is_probe(member.encoding) for member in self.members)


def units_of(groups: list[Group], target: Target, *, sampling: bool) -> list[Unit]:
    for group in groups:
        for event in group.events:
            for encoding in event.encodings:
                _check_rules(event, encoding, target, sampling)
    return [unit for group in groups for unit in _split_by_pmu(group)]


def _goes_with_any_pmu(event: Event) -> bool:
    encoding = event.encodings[0]
    return (
        len(event.encodings) == 1
        and not encoding.shared
        and (traits.needs_no_counter(encoding) or encoding.pmu == "msr")
    )


def _split_by_pmu(group: Group) -> list[Unit]:
    bound = [event for event in group.events if not _goes_with_any_pmu(event)]
    widest = max(bound or group.events, key=lambda event: len(event.encodings))
    pmus = {encoding.pmu for encoding in widest.encodings}
    is_shared = widest.encodings[0].shared
    for event in group.events:
        is_apart = event in bound and len(pmus) > 1 and not pmus >= {encoding.pmu for encoding in event.encodings}
        if is_apart or event.encodings[0].shared != is_shared:
            raise EventError(f"{event.name} and {widest.name} cannot be one group: they are on different PMUs")

    def members(pmu: Encoding) -> list[Member]:
        found = ((event, encoding) for event in group.events for encoding in event.encodings)
        return [
            Member(event, e, e.attr) for event, e in found if len(pmus) == 1 or event not in bound or e.pmu == pmu.pmu
        ]

    return [Unit(members(pmu), pmu, is_split=len(pmus) > 1 and not is_shared) for pmu in widest.encodings]


def _check_rules(event: Event, encoding: Encoding, target: Target, sampling: bool) -> None:
    """The kernel answers each of these with a bare errno, and one of them with "no such event"."""
    pmu, attr = encoding.pmu, encoding.attr
    broken_rules = {
        f"{pmu} can only count; use Counters": sampling and (encoding.shared or pmu == "thread_imc"),
        f"{pmu} can only sample; use Sampler": not sampling and pmu == "trace_imc",
        f"{pmu} follows a task; use Process, Thread or Command, or core_imc for CPUs": (
            pmu == "thread_imc" and isinstance(target, Cpus | Cgroup)
        ),
        f"{pmu} cannot tell user from kernel or host from guest; leave out modifiers such as :u": (
            traits.takes_no_exclusions(encoding) and traits.has_exclusions(attr)
        ),
        f"the cpumask of {pmu} is empty, so no CPU can read it": encoding.shared and not encoding.cpus,
    }
    for rule, is_broken in broken_rules.items():
        if is_broken:
            code = errno.ENOENT if pmu == "trace_imc" and not sampling else errno.EINVAL
            raise UnsupportedError(code, f"cannot open {event.name}: {rule}")
    if attr.exclude_kernel and traits.fires_only_in_kernel(encoding, event.tracepoint):
        warn(f"{event.name} fires only in the kernel, so with the kernel excluded it is likely to read 0")
