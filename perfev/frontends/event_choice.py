"""The events that the user asked for, and those default events that work here."""

import errno
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from perfev.abi.enums import EventType
from perfev.abi.event import Event, Group
from perfev.errors import AccessError, Error, UnsupportedError
from perfev.events.resolve import resolve_all
from perfev.frontends.parsing import Parser
from perfev.frontends.time_events import TimeEvent
from perfev.host import Host
from perfev.kernel.syscall import DUMMY, errno_of

if TYPE_CHECKING:
    from perfev.metrics.plan import MetricPlan

_SOFTWARE_DEFAULTS = {"task-clock", "cpu-clock", "context-switches", "cpu-migrations", "page-faults"}


def add_event_option(parser: Parser) -> None:
    parser.add_argument(
        "-e", "--event", action="append", default=[], metavar="EVENTS", help="events in perf's syntax; can be repeated"
    )


class Choice(NamedTuple):
    """The events to measure. ``lacking`` has the reason for each default event that is left out."""

    groups: list[Group]
    lacking: dict[str, str]
    time_events: Sequence[TimeEvent] = ()
    metrics: "MetricPlan | None" = None
    """Its groups are among ``groups``."""

    @property
    def events(self) -> list[Event]:
        """The events that the kernel measures, and that are shown."""
        hidden = self.metrics.clock if self.metrics else None
        return [event for group in self.groups for event in group.events if event.name != hidden]

    @property
    def names(self) -> list[str]:
        """Every event, the time events too, in the order in which they were given."""
        names = [event.name for event in self.events]
        for event in self.time_events:
            names.insert(event.position, event.name)
        return names

    def notes(self) -> list[str]:
        """A line for each reason, with the events that are left out for it."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.lacking.items():
            by_reason.setdefault(reason, []).append(name)
        return [f"{reason}: {', '.join(names)}" for reason, names in by_reason.items()]


def has_no_hardware_pmu(host: Host) -> bool:
    """True only if sysfs lists the PMUs and none is the CPU's, and the kernel knows no hardware event either."""
    if not host.pmus or host.core_pmus:
        return False
    return errno_of(DUMMY.replace(type=EventType.HARDWARE, config=0)) == errno.ENOENT


def choose(
    asked: Sequence[str], defaults: Sequence[str], try_out: Callable[[Sequence[str]], None], host: Host
) -> Choice:
    """All the events in ``asked``, and after them those in ``defaults`` that this machine and this user can open.

    ``try_out`` opens some events and closes them again, and raises what the kernel's refusal gives.
    """
    lacking = {}
    if defaults and has_no_hardware_pmu(host):
        # Opening these would only make the library work out a diagnosis for each, which takes time.
        reason = "not supported by this machine, which has no hardware PMU"
        lacking = {name: reason for name in defaults if name not in _SOFTWARE_DEFAULTS}
    refusals = _refusals([name for name in defaults if name not in lacking], try_out)
    for name, refusal in refusals.items():
        is_forbidden = isinstance(refusal, AccessError)
        lacking[name] = "not permitted to this user" if is_forbidden else "not supported by this machine"

    working = [name for name in defaults if name not in lacking]
    if refusals and not (asked or working):
        raise next(iter(refusals.values()))
    groups = resolve_all(asked, host) if asked else []
    named = {event.name for group in groups for event in group.events}
    if more := [name for name in working if name not in named]:
        groups = groups + resolve_all(more, host)
    return Choice(groups, {name: lacking[name] for name in defaults if name in lacking})


def _refusals(names: Sequence[str], try_out: Callable[[Sequence[str]], None]) -> dict[str, Error]:
    """The error of each event that cannot be opened. Usually all can, so they are first tried together."""
    if not names:
        return {}
    try:
        try_out(names)
    except (AccessError, UnsupportedError) as error:
        if len(names) == 1:
            return {names[0]: error}
        return {name: refusal for name in names for refusal in _refusals([name], try_out).values()}
    return {}
