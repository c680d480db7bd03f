"""A code from the CPU's manual, as in ``r1a8``."""

from perfev.abi.attr import Attr
from perfev.abi.enums import EventType
from perfev.events import terms
from perfev.events.sources.source import Found
from perfev.events.syntax import EventText
from perfev.host import Host


def find(text: EventText, host: Host) -> Found | None:
    code = terms.RAW_CODE.fullmatch(text.parts[0])
    if code is None:
        return None
    attr = terms.with_common_terms(Attr(type=EventType.RAW, config=int(code[1], 16)), text.terms or [])
    return Found([terms.event_of(attr, text.parts[0], host)], text.modifiers_after_name, [])
