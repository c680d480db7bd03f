"""The names in a CPU vendor's manual, such as ``mem_load_retired.l3_miss``."""

from perfev.abi.event import Encoding, Event
from perfev.events import terms
from perfev.events.modifiers import split_off_modifiers
from perfev.events.sources.source import Found
from perfev.events.syntax import EventText
from perfev.host import Host


def find(text: EventText, host: Host) -> Found | None:
    from perfev.events import libpfm  # it needs ctypes, which most programs then never load

    parts, modifiers = split_off_modifiers(text)
    attr = libpfm.lookup(":".join(parts))
    if attr is None:
        return None
    # A vendor's code is for one core type, so unlike a raw code it does not go to every core PMU.
    pmu = host._pmu_of_type(attr.type)
    encoding = terms.on_pmu(attr, pmu) if pmu else Encoding(attr)
    return Found([Event("", (encoding,))], modifiers, text.terms or [])
