"""Event strings, Events and Attrs, to Events for one host."""

from collections import Counter
from collections.abc import Iterable

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr, is_clock
from perfev.abi.enums import EventType
from perfev.abi.event import Encoding, Event, EventLike, Group
from perfev.errors import EventError, Message, Remedy, SystemCallError
from perfev.events import generic, syntax, terms
from perfev.events.breakpoints import breakpoint_attr
from perfev.events.modifiers import LEADER_ONLY, apply_modifiers, looks_like_modifiers, normalized
from perfev.events.syntax import EventText, GroupText, Terms, key
from perfev.events.terms import RAW_CODE, Encoded, NoSuchTerm
from perfev.events.tracepoints import has_wildcard, tracepoint_events
from perfev.host import Host, Pmu

_GENERIC_TYPES = EventType.SOFTWARE, EventType.HARDWARE, EventType.HW_CACHE


def parse_event(text: str, host: Host | None = None) -> Event | Group:
    """Resolve one event, or one ``{group}``, in perf's syntax, without opening it."""
    found = parse_events(text, host)
    if len(found) > 1:
        raise EventError(f"{text!r} names {len(found)} events; parse_events() takes lists and wildcards")
    return found[0]


def parse_events(text: str, host: Host | None = None) -> list[Event | Group]:
    """Resolve a comma-separated list of events and groups, with an event for each match of a wildcard."""
    if not isinstance(text, str):
        raise TypeError(f"an event is a string, an Event or an Attr, not {type(text).__name__}")
    host = host or Host()
    found: list[Event | Group] = []
    for item in syntax.parse(text):
        if isinstance(item, GroupText):
            shared = normalized(item.modifiers)
            members = [
                _resolve(m, shared.translate(LEADER_ONLY) if n else shared, host) for n, m in enumerate(item.members)
            ]
            found.append(Group(tuple(event for events in members for event in events)))
        else:
            found += _resolve(item, "", host)
    return found


def tracepoint(name: str, filter: str | None = None, *, host: Host | None = None) -> Event:
    """One tracepoint, "system:name", with a filter on its fields such as ``"prev_pid == 1"``."""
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
        # The big cores of a hybrid CPU have the type RAW as their own, and their codes are not the small cores'.
        own = [terms.on_pmu(event, pmu) for pmu in host.core_pmus if pmu.type == event.type == EventType.RAW]
        name = generic.name_of(event)
        return [Event(name, tuple(own)) if own else _from_attr(name, event, host)]
    if isinstance(event, list | tuple):
        return [item for each in event for item in _items(each, host)]
    return parse_events(event, host)  # type: ignore[arg-type]


def _from_attr(name: str, attr: Attr, host: Host) -> Event:
    """The event on each PMU that the attr's type stands for."""
    is_generic = attr.type in (EventType.HARDWARE, EventType.HW_CACHE)
    pmu_type = attr.config >> generic.PMU_TYPE_SHIFT if is_generic else attr.type
    encodings = [Encoding(attr)]
    if (pmu_type == 0 if is_generic else attr.type == EventType.RAW) and host.core_pmus:
        encodings = [terms.on_pmu(terms.for_core_pmu(attr, pmu, host), pmu) for pmu in host.core_pmus]
    elif pmu_type > EventType.BREAKPOINT or pmu_type == EventType.RAW:
        encodings = [terms.on_pmu(attr, pmu) for pmu in host.pmus.values() if pmu.type == pmu_type][:1] or encodings
    return Event(name, tuple(encodings), unit="ns" if is_clock(attr) else "")


def _resolve(text: EventText, group_modifiers: str, host: Host) -> list[Event]:
    parts = [part.strip() for part in text.head.split(":")]
    modifiers, common = text.modifiers, text.terms or []
    if key(parts[0]) == "mem" and len(parts) > 1:
        events, modifiers = [_breakpoint(parts[1:3], text)], "".join(parts[3:]) + modifiers
        if len(parts) > 2 and not set(parts[2].lower()) <= set("rwx"):
            modifiers = parts[2] + modifiers
    elif text.terms is not None and len(parts) == 1 and (pmus := terms.find_pmus(parts[0], host)):
        events, common = [_from_terms(pmus, text.terms, host)], []
    elif event := _by_name(parts[0], common, host):
        events, modifiers, common = [event], "".join(parts[1:]) + modifiers, []
    else:
        if len(parts) > 1 and looks_like_modifiers(parts[-1]) and not _is_tracepoint(parts, host):
            modifiers = parts.pop() + modifiers
        events = _tracepoints_or_vendor_event(parts, text, host)

    given_name = next((value for name, value in reversed(text.terms or []) if key(name) == "name" and value), None)
    resolved = []
    for event in events:
        name = f"{event.name}:{modifiers}".rstrip(":") if has_wildcard(text.head) and event.tracepoint else text.written
        event = event.map_attrs(lambda attr: terms.with_common_terms(attr, common)).named(given_name or name)
        resolved.append(apply_modifiers(event, "".join((modifiers + group_modifiers).split())))
    return resolved


def _breakpoint(parts: list[str], text: EventText) -> Event:
    address, slash, length = parts[0].partition("/")
    access = parts[1] if len(parts) > 1 and parts[1] and set(parts[1].lower()) <= set("rwx") else "rw"
    size = syntax.number(length, "a breakpoint's length") if slash else None
    attr = breakpoint_attr(syntax.number(address, "a breakpoint's address"), size, access)
    return Event(text.written, (Encoding(attr, "breakpoint"),))


def _from_terms(pmus: list[Pmu], given: Terms, host: Host) -> Event:
    encoded: list[Encoded] = []
    failures: list[NoSuchTerm] = []
    for pmu in pmus:
        try:
            encoded.append(terms.encode_terms(pmu, given, host))
        except NoSuchTerm as failure:
            failures.append(failure)
    if not encoded:
        raise EventError(*failures[0].args)
    names = [str(each.encoding.pmu) for each in encoded]
    families = sorted({"cpu" if host.pmus[name].is_core else host.pmus[name].family for name in names})
    if len(families) > 1 or len({each[1:] for each in encoded}) > 1:
        choices = ", ".join(families if len(families) > 1 else names)
        raise EventError(f"that event means different things on {choices}; choose one, as in {names[0]}/.../")
    _, scale, unit = encoded[0]
    return Event("", tuple(each.encoding for each in encoded), scale=scale, unit=unit)


def _by_name(name: str, given: Terms, host: Host) -> Event | None:
    attr = generic.lookup(name)
    if attr is None:
        if pmus := [pmu for pmu in host.pmus.values() if terms.named(name, pmu.alias_names)]:
            return _from_terms(pmus, [(name, None), *given], host)
        if not (raw := RAW_CODE.fullmatch(name)):
            return None
        attr = Attr(type=EventType.RAW, config=int(raw[1], 16))
    return _from_attr(name, terms.with_common_terms(attr, given), host)


def _is_tracepoint(parts: list[str], host: Host) -> bool:
    """Whether a last part that could be modifiers is in fact a tracepoint's name."""
    try:
        return len(parts) == 2 and parts[0] in host._tracefs.systems() and parts[1] in host._tracefs.names(parts[0])
    except SystemCallError:
        return False


def _tracepoints_or_vendor_event(parts: list[str], text: EventText, host: Host) -> list[Event]:
    from perfev.events import libpfm

    if len(parts) == 2 and "." not in parts[0]:
        try:
            return tracepoint_events(parts[0], parts[1], host)
        except (EventError, SystemCallError):
            if has_wildcard(text.head) or not (attr := libpfm.lookup(":".join(parts))):
                raise
    elif not (attr := libpfm.lookup(":".join(parts))):
        raise _unknown(parts[0], text, host)
    # A vendor's code is for one core type, so unlike a raw code it does not go to every core PMU.
    own = [terms.on_pmu(attr, pmu) for pmu in host.pmus.values() if pmu.type == attr.type]
    return [Event("", (own[0] if own else Encoding(attr),))]


def _unknown(name: str, text: EventText, host: Host) -> EventError:
    from perfev.events import libpfm

    known = [names[0] for event_type in _GENERIC_TYPES for names in generic.names_by_type(event_type).values()]
    known += [alias for pmu in host.pmus.values() for alias in pmu.alias_names]
    if text.terms is not None:
        families = sorted({pmu.family for pmu in host.pmus.values()})
        hint = did_you_mean(name, [*families, *known])
        return EventError(f"unknown PMU or event {name!r}.{hint} This machine's PMUs are: {', '.join(families[:40])}.")
    hint = did_you_mean(name, [*known, *libpfm.event_names()]) or Message(
        " ", Remedy.LIST_EVENTS, " shows what there is."
    )
    if not libpfm.is_installed() and ("." in name or "_" in name):
        hint = Message(hint, f" {libpfm.NOT_INSTALLED}")
    elif "." in name:
        hint = Message(hint, " libpfm4 does not know it for this CPU.")
    return EventError(Message(f"unknown event {name!r}.", hint))
