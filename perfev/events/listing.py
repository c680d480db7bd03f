"""The events that a machine has names for."""

import fnmatch

from perfev.events.sources import SOURCES
from perfev.events.sources.source import Entry
from perfev.events.syntax import has_wildcard, key, plain
from perfev.host import Host
from perfev.tables.listed import Listed
from perfev.tables.printing import TextTable

_SHOWN = 60


class EventName(str):
    """A name to give to Counters or Sampler, which also says what it is.

    Example::

        name = perfev.list_events("page-faults")[0]
        print(name, name.kind, name.aliases)
    """

    kind: str
    """"software", "hardware", "cache", "pmu", "tracepoint" or "vendor"."""
    aliases: tuple[str, ...]
    encoding: str
    unit: str
    description: str
    """What the vendor's table says that it counts. Other kinds of event have none."""

    @property
    def name(self) -> str:
        return str(self)


class EventList(Listed[EventName]):
    """What :func:`list_events` gives: a sequence of :class:`EventName`, which shows as a table.

    Example::

        counters = perfev.Counters(*perfev.list_events("*-faults"))
    """

    def _table(self) -> TextTable:
        rows = [
            [name, name.kind, name.description or name.encoding or ", ".join(name.aliases), name.unit]
            for name in self._names[:_SHOWN]
        ]
        footer = f"... {len(self):,} events in all; a pattern narrows the list" if len(self) > _SHOWN else ""
        return TextTable("", ["event", "kind", "also", "unit"], rows, "<<<<", footer if rows else "no events")


def list_events(pattern: str = "*", host: Host | None = None) -> EventList:
    """The events that a machine has names for.

    Generic hardware and cache events are listed if there is a hardware PMU, which may still lack some of them.
    Tracepoints are listed if tracefs can be read, and the vendor's events if there are tables for the CPU.

    :param pattern: a part of a name or an alias, words of a description, a wildcard for names, or a kind such as
        "tracepoint".
    :param host: the machine; by default this one.

    Example::

        perfev.list_events("fault")
    """
    host = host or Host()
    wanted = key(pattern) if has_wildcard(pattern) else f"*{key(pattern)}*"
    words = [] if has_wildcard(pattern) else plain(pattern).lower().split()
    names = []
    for entry in (entry for source in SOURCES if source.entries for entry in source.entries(host)):
        is_match = any(fnmatch.fnmatchcase(key(name), wanted) for name in (entry.name, *entry.aliases))
        if is_match or key(pattern) == entry.kind or _is_described_by(entry, words):
            name = EventName(entry.name)
            name.kind, name.aliases, name.encoding, name.unit = entry.kind, entry.aliases, entry.encoding, entry.unit
            name.description = entry.description
            names.append(name)
    return EventList(names)


def _is_described_by(entry: Entry, words: list[str]) -> bool:
    if not (words and entry.description):
        return False
    text = f"{entry.name} {entry.description} {entry.details}".lower()
    return all(word in text for word in words)
