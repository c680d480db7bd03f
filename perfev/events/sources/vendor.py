"""The names in a CPU vendor's manual, such as ``mem_load_retired.l3_miss``.

The tables and libpfm4 are imported only when they are asked, which in most programs is never.
"""

from collections.abc import Iterator

from perfev.abi.event import Encoding, Event
from perfev.errors import EventError, warn
from perfev.events import terms
from perfev.events.modifiers import split_off_modifiers
from perfev.events.sources.pmus import on_each
from perfev.events.sources.source import Entry, Found
from perfev.events.syntax import EventText
from perfev.host import Host


def find_in_tables(text: EventText, host: Host) -> Found | EventError | None:
    from perfev.events.vendor.catalog import catalog_of, pmu_name

    catalog = catalog_of(host)
    parts, modifiers = split_off_modifiers(text)
    # libpfm4 writes a colon for the dot, and a few of Intel's names have colons of their own.
    found = catalog.named(".".join(parts)) or catalog.named(":".join(parts))
    if not found:
        return None
    event = found[0][0]
    pmus = list(dict.fromkeys(pmu for _, own in found for pmu in own))
    if not pmus:
        needed = f"the PMU {pmu_name(event.pmu)}" if event.pmu else "the CPU's hardware PMU"
        raise EventError(f"{event.name} is an event of {needed}, which this machine does not have")
    try:
        return Found([on_each(pmus, [(event.name, None), *(text.terms or [])], host)], modifiers, [])
    except EventError as error:
        if event.problem and not host.tables:
            return error  # libpfm4 may have the code that these tables cannot give
        raise


def entries(host: Host) -> Iterator[Entry]:
    from perfev.events.vendor.catalog import catalog_of

    try:
        events = list(catalog_of(host).events())
    except EventError as error:
        warn(f"the vendor's events are not listed: {error}")
        return
    by_name: dict[str, Entry] = {}
    for event, pmus in events:
        encoding = f"{pmus[0].family}/{event.terms}/"
        details = f"{event.details} Must be precise." if event.must_be_precise else event.details
        entry = Entry(event.name, "vendor", (), encoding, event.unit, event.description, details)
        if first := by_name.get(event.name):  # another core type has it too
            details = f"{first.details} {entry.description} {entry.details}"
            entry = first._replace(encoding=f"{first.encoding} {encoding}", details=details)
        by_name[event.name] = entry
    for name in sorted(by_name):
        yield by_name[name]


def find_in_libpfm(text: EventText, host: Host) -> Found | EventError | None:
    from perfev.events import libpfm

    if not libpfm.speaks_for(host):
        return None
    parts, modifiers = split_off_modifiers(text)
    try:
        attr = libpfm.lookup(":".join(parts))
    except EventError as error:
        return error  # if the tables have the name, their reason says more
    if attr is None:
        return None
    # A vendor's code is for one core type, so unlike a raw code it does not go to every core PMU.
    pmu = host._pmu_of_type(attr.type)
    encoding = terms.on_pmu(attr, pmu) if pmu else Encoding(attr)
    return Found([Event("", (encoding,))], modifiers, text.terms or [])


def names(host: Host) -> list[str]:
    """The names to suggest for a misspelled one."""
    from perfev.events import libpfm
    from perfev.events.vendor.catalog import catalog_of

    in_tables = [event.name for event, _ in catalog_of(host).events()]
    return in_tables or (list(libpfm.event_names()) if libpfm.speaks_for(host) else [])


def why_unknown(host: Host) -> str:
    """Where a vendor's name was looked for, and what to install if there are no tables."""
    from perfev.events import libpfm
    from perfev.events.vendor.catalog import catalog_of

    catalog = catalog_of(host)
    if catalog.indexes:
        return f"It is not in {catalog.origin}."
    sentences = [catalog.advice]
    if libpfm.speaks_for(host) and libpfm.is_installed():
        sentences.append("libpfm4 does not know it for this CPU.")
    elif libpfm.speaks_for(host):
        sentences.append("The last resort is libpfm4, which is not installed.")
    return " ".join(sentences)
