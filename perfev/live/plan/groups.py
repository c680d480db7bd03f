"""Groups of events as the kernel takes them: each on one PMU."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.event import Encoding, Event, Group
from perfev.errors import EventError
from perfev.events import traits


class Purpose(enum.Enum):
    """What a group is opened for. All but the first are dummy events, whose names are these values."""

    EVENTS = "the user's events"
    ADDRESS_SPACES = "the records of mappings and tasks"
    """Sideband records that go on while a Sampler is stopped, and that come from every thread of a process."""
    SIDEBAND = "the sideband records"
    """Those that start and stop with the samples."""
    TASK_CLOCK = "the clock of a task"
    """Its enabled time is how long the target ran, on whichever core type."""
    PROBED_CLOCK = "the clock of the probed tasks"
    UNPROBED_CLOCK = "the clock of all tasks"
    """It gets ahead of PROBED_CLOCK when a task runs that the probes could not follow."""
    DESCENDANTS = "the watch on descendants"
    """Its descriptor hangs up when the last task that has inherited it ends."""
    MARKER = "a marker of new threads"


class Member(NamedTuple):
    """An event on one PMU."""

    event: Event
    encoding: Encoding
    """As the user asked for it."""
    attr: Attr
    """As it is to be opened, but for the bits that follow from where."""
    is_split: bool = False
    """The event is opened once for each core type of a hybrid CPU, and the parts make up one measurement."""
    is_added: bool = False
    """The user did not ask for it, but the kernel needs it in this group."""
    has_default_rate: bool = False
    is_unwound: bool = False
    """Its copies of the stack are unwound as they arrive, and are not stored."""
    stands_by: bool = False
    """Whether it is switched off while its twins do all the work."""


class PlannedGroup:
    """Members that are opened as one group, wherever the target is. The first leads."""

    def __init__(self, members: tuple[Member, ...], pmu: Encoding, purpose: Purpose = Purpose.EVENTS) -> None:
        self.members = members
        self.pmu = pmu
        """The encoding of the member that decides where they can be opened."""
        self.purpose = purpose

    @property
    def can_multiplex(self) -> bool:
        return not all(traits.needs_no_counter(member.encoding) for member in self.members)

    @property
    def has_probe(self) -> bool:
        return any(traits.is_probe(member.encoding) for member in self.members)

    def cpus_among(self, cpus: tuple[int, ...]) -> list[int]:
        """Those of the CPUs that have its PMU."""
        return sorted(cpus if self.pmu.cpus is None else set(cpus) & set(self.pmu.cpus))

    def with_members(self, members: Iterable[Member]) -> "PlannedGroup":
        return PlannedGroup(tuple(members), self.pmu, self.purpose)

    def with_attr(self, index: int, attr: Attr) -> "PlannedGroup":
        members = list(self.members)
        members[index] = members[index]._replace(attr=attr)
        return self.with_members(members)


def dummy_group(purpose: Purpose, attr: Attr) -> PlannedGroup:
    encoding = Encoding(attr)
    return PlannedGroup((Member(Event(purpose.value, (encoding,)), encoding, attr),), encoding, purpose)


def split_by_pmu(group: Group) -> list[PlannedGroup]:
    """One group for each core type, or each box of an uncore family. Software events join every one of them."""
    bound = [event for event in group.events if not _goes_with_any_pmu(event)]
    widest = max(bound or group.events, key=lambda event: len(event.encodings))
    pmu_names = {encoding.pmu for encoding in widest.encodings}
    is_shared = widest.encodings[0].shared
    has_several = len(pmu_names) > 1
    for event in group.events:
        is_elsewhere = event in bound and has_several and not pmu_names >= {each.pmu for each in event.encodings}
        if is_elsewhere or event.encodings[0].shared != is_shared:
            raise EventError(f"{event.name} and {widest.name} cannot be one group: they are on different PMUs")

    planned = []
    for pmu in widest.encodings:
        members = [
            Member(event, encoding, encoding.attr, is_split=has_several and not is_shared)
            for event in group.events
            for encoding in event.encodings
            if not has_several or event not in bound or encoding.pmu == pmu.pmu
        ]
        planned.append(PlannedGroup(tuple(members), pmu))
    return planned


def _goes_with_any_pmu(event: Event) -> bool:
    encoding = event.encodings[0]
    if len(event.encodings) > 1 or encoding.shared:
        return False
    return traits.needs_no_counter(encoding) or encoding.pmu == "msr"
