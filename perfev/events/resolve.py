"""Event strings, Events and Attrs, to Events for one host."""

from collections import Counter
from collections.abc import Iterable

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import EventType
from perfev.abi.event import Event, EventLike, Group
from perfev.errors import Error, EventError, Message, Remedy
from perfev.events import generic, syntax, terms
from perfev.events.modifiers import apply_modifiers, for_group_member
from perfev.events.sources import SOURCES, vendor
from perfev.events.sources.source import Found
from perfev.events.syntax import EventText, GroupText, has_wildcard, key
from perfev.host import Host

_GENERIC_TYPES = EventType.SOFTWARE, EventType.HARDWARE, EventType.HW_CACHE
_MOST_PMUS_NAMED = 40


def parse_event(text: str, host: Host | None = None) -> Event | Group:
    """Resolve one event, or one ``{group}``, without opening it.

    :param text: the event in perf's syntax.
    :param host: the machine that it is for; by default this one.

    Example::

        perfev.parse_event("cycles:upp").attrs
    """
    found = parse_events(text, host)
    if len(found) > 1:
        raise EventError(f"{text!r} names {len(found)} events; parse_events() takes lists and wildcards")
    return found[0]


def parse_events(text: str, host: Host | None = None) -> list[Event | Group]:
    """Resolve a list of events and groups, with an event for each match of a wildcard.

    :param text: the events in perf's syntax, with commas between them.
    :param host: the machine that they are for; by default this one.

    Example::

        perfev.parse_events("{cycles,instructions},sched:sched_wake*")
    """
    if not isinstance(text, str):
        raise TypeError(f"an event is a string, an Event or an Attr, not {type(text).__name__}")
    host = host or Host()
    found: list[Event | Group] = []
    for item in syntax.parse(text):
        if isinstance(item, GroupText):
            leader, *others = item.members
            events = _resolve(leader, item.modifiers, host)
            for member in others:
                events += _resolve(member, for_group_member(item.modifiers), host)
            found.append(Group(tuple(events)))
        else:
            found += _resolve(item, "", host)
    return found


def tracepoint(name: str, filter: str | None = None, *, host: Host | None = None) -> Event:
    """The event of one tracepoint.

    :param name: "system:name".
    :param filter: a condition on its fields, in the kernel's syntax.
    :param host: the machine that it is for; by default this one.

    Example::

        perfev.tracepoint("syscalls:sys_enter_write", "count > 4096")
    """
    event = parse_event(name, host)
    if not (isinstance(event, Event) and event.tracepoint):
        raise EventError(f"{name!r} is not a tracepoint, which has the form system:name")
    return event if filter is None else event.where(filter)


def resolve_all(events: Iterable[EventLike | Iterable[EventLike]], host: Host) -> list[Group]:
    """Whatever Counters and Sampler take, as groups, in which no name comes twice."""
    groups = [Group(item.events) for event in events for item in _items(event, host)]
    if not groups:
        raise EventError(Message("no event was given; ", Remedy.LIST_EVENTS, " shows what there is"))
    names = Counter(event.name for group in groups for event in group.events)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise EventError(f"{repeated[0]!r} is given twice; rename one with the term name=... or with event.named()")
    return groups


def _items(event: EventLike | Iterable[EventLike], host: Host) -> list[Event | Group]:
    if isinstance(event, Event | Group):
        return [event]
    if isinstance(event, Attr):
        name = generic.name_of(event)
        # The big cores of a hybrid CPU have the type RAW as their own, and their codes are not the small cores'.
        own = [terms.on_pmu(event, pmu) for pmu in host.core_pmus if pmu.type == event.type == EventType.RAW]
        return [Event(name, tuple(own)) if own else terms.event_of(event, name, host)]
    if isinstance(event, list | tuple):
        return [item for each in event for item in _items(each, host)]
    return parse_events(event, host)  # type: ignore[arg-type]


def _resolve(text: EventText, group_modifiers: str, host: Host) -> list[Event]:
    found = _find(text, host)
    if found is None:
        raise _unknown(text, host)
    given_names = [value for term, value in text.terms or [] if key(term) == "name" and value]
    resolved = []
    for event in found.events:
        if given_names:
            name = given_names[-1]
        elif event.tracepoint and has_wildcard(text.head):
            name = f"{event.name}:{found.modifiers}".rstrip(":")
        else:
            name = text.written
        event = event.map_attrs(lambda attr: terms.with_common_terms(attr, found.terms)).named(name)
        resolved.append(apply_modifiers(event, "".join((found.modifiers + group_modifiers).split())))
    return resolved


def is_named(text: str, host: Host) -> bool:
    """Whether some source has the name of that one event. It is quick, since it looks for no near names.

    It raises if a source has the name, and cannot make an event of it.
    """
    item = syntax.parse(text)[0]
    return isinstance(item, EventText) and _find(item, host) is not None


def _find(text: EventText, host: Host) -> Found | None:
    first_error: Error | None = None
    for source in SOURCES:
        answer = source.find(text, host)
        if isinstance(answer, Found):
            return answer
        first_error = first_error or answer
    if first_error:
        raise first_error
    return None


def _unknown(text: EventText, host: Host) -> EventError:
    name = text.parts[0]
    known = [names[0] for event_type in _GENERIC_TYPES for names in generic.names_by_type(event_type).values()]
    known += [alias for pmu in host.pmus.values() for alias in pmu.alias_names]
    known += vendor.names(host)
    advice = f" {vendor.why_unknown(host)}" if "." in name or "_" in name else ""
    if text.terms is not None:
        families = sorted({pmu.family for pmu in host.pmus.values()})
        hint = did_you_mean(name, [*families, *known])
        listed = ", ".join(families[:_MOST_PMUS_NAMED])
        return EventError(f"unknown PMU or event {name!r}.{hint} This machine's PMUs are: {listed}.{advice}")
    words = name.replace(";", " ").split()
    if len(words) > 1 and set(words) <= set(known):
        return EventError(f"unknown event {name!r}. Separate events with commas, as in {','.join(words)!r}")
    hint = did_you_mean(name, known) or Message(" ", Remedy.LIST_EVENTS, " shows what there is.")
    return EventError(Message(f"unknown event {name!r}.", hint, advice))
