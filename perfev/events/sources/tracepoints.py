"""``system:name``, with wildcards."""

import contextlib
import fnmatch
from collections.abc import Iterator

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import EventType
from perfev.abi.event import Encoding, Event
from perfev.errors import Error, EventError, SystemCallError
from perfev.events.modifiers import split_off_modifiers
from perfev.events.sources.source import Entry, Found
from perfev.events.syntax import EventText, has_wildcard, key
from perfev.host import Host


def find(text: EventText, host: Host) -> Found | Error | None:
    parts, modifiers = split_off_modifiers(text)
    if len(parts) == 1 and len(text.parts) == 2 and _exists(text.parts[0], text.parts[1], host):
        parts, modifiers = text.parts, text.modifiers  # the tracepoint's name only looks like modifiers
    if len(parts) != 2 or "." in parts[0]:
        return None
    try:
        return Found(_events(parts[0], parts[1], host), modifiers, text.terms or [])
    except (EventError, SystemCallError) as error:
        if has_wildcard(text.head):
            raise
        return error  # a vendor's "event:umask" has the same form


def _exists(system: str, name: str, host: Host) -> bool:
    try:
        tracefs = host._tracefs
        return system in tracefs.systems() and name in tracefs.names(system)
    except SystemCallError:
        return False


def _matching(names: list[str], pattern: str) -> list[str]:
    if has_wildcard(pattern):
        return [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
    if pattern in names:
        return [pattern]
    return [name for name in names if key(name) == key(pattern)][:1]


def _events(system_pattern: str, name_pattern: str, host: Host) -> list[Event]:
    tracefs = host._tracefs
    events = []
    for system in _matching(tracefs.systems(), system_pattern):
        for name in _matching(tracefs.names(system), name_pattern):
            encoding = Encoding(Attr(type=EventType.TRACEPOINT, config=tracefs.id(system, name)), "tracepoint")
            events.append(Event(f"{system}:{name}", (encoding,), tracepoint=f"{system}:{name}"))
    if not events:
        wanted = f"{system_pattern}:{name_pattern}"
        raise EventError(f"unknown tracepoint {wanted!r}.{did_you_mean(wanted, map(':'.join, tracefs.all()))}")
    return events


def entries(host: Host) -> Iterator[Entry]:
    with contextlib.suppress(SystemCallError):
        for system, name in host._tracefs.all():
            yield Entry(f"{system}:{name}", "tracepoint")
