"""``system:name``, with wildcards."""

import fnmatch

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import EventType
from perfev.abi.event import Encoding, Event
from perfev.errors import EventError
from perfev.events.syntax import key
from perfev.host import Host


def has_wildcard(text: str) -> bool:
    return any(character in text for character in "*?[")


def _matching(names: list[str], pattern: str) -> list[str]:
    if has_wildcard(pattern):
        return [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
    return [pattern] if pattern in names else [name for name in names if key(name) == key(pattern)][:1]


def tracepoint_events(system_pattern: str, name_pattern: str, host: Host) -> list[Event]:
    tracefs = host._tracefs
    systems = _matching(tracefs.systems(), system_pattern)
    found = [(system, name) for system in systems for name in _matching(tracefs.names(system), name_pattern)]
    if not found:
        wanted = f"{system_pattern}:{name_pattern}"
        raise EventError(f"unknown tracepoint {wanted!r}.{did_you_mean(wanted, map(':'.join, tracefs.all()))}")
    attrs = {
        f"{system}:{name}": Attr(type=EventType.TRACEPOINT, config=tracefs.id(system, name)) for system, name in found
    }
    return [Event(name, (Encoding(attr, "tracepoint"),), tracepoint=name) for name, attr in attrs.items()]
