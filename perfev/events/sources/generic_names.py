"""The names that mean the same on every machine, such as ``cycles`` and ``minor-faults``."""

from collections.abc import Iterator

from perfev.abi.enums import EventType
from perfev.events import generic, terms
from perfev.events.sources.source import Entry, Found
from perfev.events.syntax import EventText
from perfev.host import Host


def find(text: EventText, host: Host) -> Found | None:
    attr = terms.generic_event(text.parts[0], host)
    if attr is None:
        return None
    event = terms.event_of(terms.with_common_terms(attr, text.terms or []), text.parts[0], host)
    return Found([event], text.modifiers_after_name, [])


def entries(host: Host) -> Iterator[Entry]:
    for name, *aliases in generic.names_by_type(EventType.SOFTWARE).values():
        yield Entry(name, "software", tuple(aliases), unit="ns" if name.endswith("-clock") else "")
    if not host.core_pmus:
        return
    for name, *aliases in generic.names_by_type(EventType.HARDWARE).values():
        yield Entry(name, "hardware", tuple(aliases))
    for name, *_ in generic.names_by_type(EventType.HW_CACHE).values():
        yield Entry(name, "cache")
