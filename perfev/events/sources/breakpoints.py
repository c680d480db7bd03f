"""``mem:ADDRESS[/LENGTH][:ACCESS]``."""

from perfev.abi.event import Encoding, Event
from perfev.events.breakpoints import breakpoint_attr
from perfev.events.sources.source import Found
from perfev.events.syntax import EventText, key, number
from perfev.host import Host


def find(text: EventText, host: Host) -> Found | None:
    if key(text.parts[0]) != "mem" or len(text.parts) < 2:
        return None
    _, place, *rest = text.parts
    access = "rw"
    if rest and rest[0] and set(rest[0].lower()) <= set("rwx"):
        access = rest.pop(0)
    address, slash, length = place.partition("/")
    size = number(length, "a breakpoint's length") if slash else None
    attr = breakpoint_attr(number(address, "a breakpoint's address"), size, access)
    event = Event(text.written, (Encoding(attr, "breakpoint"),))
    return Found([event], "".join(rest) + text.modifiers, text.terms or [])
