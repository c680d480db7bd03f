"""From names and formulas to the groups to open, and to how each value follows from their counts."""

import errno
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perfev.abi.event import Event, Group
from perfev.errors import AccessError, Error, EventError, Message, SystemCallError, UnsupportedError
from perfev.events.resolve import parse_event
from perfev.host import Host
from perfev.metrics.binding import Binder, Bound
from perfev.metrics.catalog import Catalog, MetricLike, Request
from perfev.metrics.events import EventFinder, core_pmu_of
from perfev.metrics.fitting import fits
from perfev.metrics.formula import Definition, Formula, Origin
from perfev.metrics.grouping import Packer, identity
from perfev.metrics.machine import Machine
from perfev.targets import Targets, check_targets, is_cpu_wide

FOR_THE_WHOLE_MACHINE = "its formula is for the whole machine, and not for some of the CPUs"
_LACKS = EventError, UnsupportedError, AccessError


class Variant(NamedTuple):
    """A metric as one core type measures it, or as a CPU with only one type does."""

    definition: Definition
    core_type: str | None
    value: Bound | None
    """None if it cannot be measured. ``error`` then says why."""
    error: Error | None = None
    threshold: Bound | None = None
    whole: Bound | None = None

    @property
    def events(self) -> list[Event]:
        """Those that its value needs."""
        return [event for bound in (self.value, self.whole) if bound for event in bound.events.values()]


class Planned(NamedTuple):
    variant: Variant
    counted: dict[str, Event]
    """For each name in its formulas, the event that is opened for it."""

    @property
    def value_events(self) -> list[Event]:
        """Those that its value comes from, without those of its threshold."""
        return [self.counted[name] for name in self.variant.value.events] if self.variant.value else []


class MetricPlan(NamedTuple):
    metrics: dict[str, list[Planned]]
    groups: tuple[Group, ...]
    """What has to be opened, beside the groups that were there already."""
    core_types: tuple[str, ...]
    clock: str | None
    """For tasks on a hybrid CPU, the event whose enabled time is how long they ran, on whichever core type."""


class Planner:
    def __init__(self, target: Targets, host: Host, formulas: Iterable[Formula] = ()) -> None:
        self.machine = machine = Machine(host, target)
        self.catalog = Catalog(machine, formulas)
        finder = EventFinder(host)
        self._binders = {each: Binder(self.catalog, machine, finder, each) for each in machine.core_types or [None]}

    def variants(self, definitions: Sequence[Definition]) -> list[Variant]:
        """A metric's one variant, or on a hybrid CPU one for each core type that it can differ by."""
        variants = []
        for core_type in self._binders:
            # Where the tables have a formula for any core beside one for this type, the latter is meant.
            own = [each for wanted in (core_type, None) for each in definitions if each.core_type == wanted]
            if not own:
                continue
            variant = self._variant(own[0], core_type)
            if variant.value and not variant.value.is_for_core_type:
                return [variant._replace(core_type=self._only_core_type(variant.events))]
            variants.append(variant)
        if not variants:
            error = UnsupportedError(errno.ENOENT, f"it is only for {definitions[0].core_type}")
            return [Variant(definitions[0], None, None, error)]
        return variants

    def _variant(self, definition: Definition, core_type: str | None) -> Variant:
        binder = self._binders[core_type]
        try:
            value = binder.bind(definition)
            if needs_whole_machine(value) and not self.machine.covers_every_package:
                raise UnsupportedError(errno.EINVAL, FOR_THE_WHOLE_MACHINE)
            whole = binder.bind_beside(definition.whole, definition) if definition.whole else None
        except _LACKS as error:
            return Variant(definition, core_type, None, error)
        try:
            threshold = binder.bind_beside(definition.threshold, definition) if definition.threshold else None
        except _LACKS as error:
            if definition.origin is Origin.USER:
                return Variant(definition, core_type, None, error)
            threshold = None
        return Variant(definition, core_type, value, None, threshold, whole)

    def _only_core_type(self, events: list[Event]) -> str | None:
        types = {core_pmu_of(event, self.machine.host) for event in events}.intersection(self.machine.core_types)
        return types.pop() if len(types) == 1 else None


def needs_whole_machine(bound: Bound) -> bool:
    """Such a formula divides the count of all packages by their number, and would be wrong for one."""
    return bound.counts_the_machine and any(event.encodings[0].shared for event in bound.events.values())


def plan_metrics(
    asked: Iterable[MetricLike | Iterable[MetricLike]], target: Targets, host: Host, existing: Sequence[Group] = ()
) -> MetricPlan:
    """Raises if one of ``asked`` gives nothing. A group's metrics that lack something stay in, with the reason."""
    check_targets(target)
    items = _flattened(asked)
    planner = Planner(target, host, [item for item in items if isinstance(item, Formula)])
    variants: dict[str, list[Variant]] = {}
    for request in planner.catalog.requests(items):
        found = {name: planner.variants(definitions) for name, definitions in request.metrics.items()}
        if not any(variant.value for own in found.values() for variant in own):
            raise _refusal(request, next(iter(found.values()))[0])
        variants |= found

    machine = planner.machine
    flat = [(name, variant) for name, own in variants.items() for variant in own]
    groups, planned = _grouped([variant for _, variant in flat], machine, existing)
    metrics: dict[str, list[Planned]] = {name: [] for name in variants}
    for (name, _), each in zip(flat, planned, strict=True):
        metrics[name].append(each)

    clock = None
    if machine.core_types and not is_cpu_wide(target):
        # It is started last and stopped first, so its time lies within that of the others.
        (dummy,) = parse_event("dummy:u", host).events
        clock = "the clock of the metrics"
        groups.append(Group((dummy.named(clock),)))
    return MetricPlan(metrics, tuple(groups), machine.core_types, clock)


def _grouped(variants: list[Variant], machine: Machine, existing: Sequence[Group]) -> tuple[list[Group], list[Planned]]:
    """The groups to open, and each variant with its events among them."""
    packer = Packer(machine.host, lambda events: fits(events, machine), existing)
    together = [_may_be_grouped(each.definition, machine) and packer.fit_together(each.events) for each in variants]
    # The largest groups go first. Smaller metrics, and those whose events count apart, can then be found in them.
    order = sorted(range(len(variants)), key=lambda number: (not together[number], -len(variants[number].events)))
    places = {number: packer.place(variants[number].events, together=together[number]) for number in order}
    # A threshold often needs more events than the value. It gets them only if that takes no time from any value.
    for number in order:
        threshold = variants[number].threshold
        if threshold and packer.has_room_for(threshold.events.values()):
            places[number] = packer.place(threshold.events.values(), together=False) | places[number]
    groups = packer.finish()

    planned = []
    for number, variant in enumerate(variants):
        counted = {}
        for bound in filter(None, (variant.threshold, variant.whole, variant.value)):
            for text, event in bound.events.items():
                if draft := places[number].get(identity(event)):
                    counted[text] = draft.events[identity(event)]
        planned.append(Planned(variant, counted))
    return groups, planned


def _flattened(asked: Iterable[object]) -> list[MetricLike]:
    items: list[MetricLike] = []
    for item in asked:
        if isinstance(item, str | Formula):
            items.append(item)
        elif isinstance(item, Sequence) and not isinstance(item, bytes):
            items += _flattened(item)
        else:
            raise TypeError(f"a metric is a name or a Formula, not {type(item).__name__}")
    return items


def _may_be_grouped(definition: Definition, machine: Machine) -> bool:
    """The vendors mark the metrics whose group the kernel would accept, and then never find counters for."""
    if definition.constraint in ("NO_GROUP_EVENTS_NMI", "NO_NMI_WATCHDOG"):  # older tables have the second name
        return not machine.has_watchdog
    if definition.constraint == "NO_GROUP_EVENTS_SMT":
        return not machine.has_smt
    return definition.constraint != "NO_GROUP_EVENTS"


def reason_of(error: Error) -> str:
    """An error's message up to the end of its cause. The advice after that is too long for each row of a table."""
    message = str(error.args[-1])
    cause = error._cause if isinstance(error, SystemCallError) else None
    return "".join(message.partition(cause)[:2]) if cause else message


def _refusal(request: Request, variant: Variant) -> Error:
    assert variant.error
    message = Message(f"cannot measure {request.asked}: ", variant.error.args[-1])
    if isinstance(variant.error, SystemCallError):
        return type(variant.error)(variant.error.errno, message)
    return EventError(message)
