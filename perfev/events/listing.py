"""The events that a machine has names for."""

import contextlib
import fnmatch
from collections.abc import Iterator, Sequence
from typing import NamedTuple, overload

from perfev.abi.enums import EventType
from perfev.errors import EventError, SystemCallError
from perfev.events import generic
from perfev.events.syntax import key, split_terms
from perfev.events.tracepoints import has_wildcard
from perfev.host import Host
from perfev.tables.printing import Tabular, TextTable

_SHOWN = 60


class EventName(str):
    """A name to give to Counters or Sampler, which also says what it is."""

    kind: str
    """"software", "hardware", "cache", "pmu" or "tracepoint"."""
    aliases: tuple[str, ...]
    encoding: str
    unit: str

    @property
    def name(self) -> str:
        return str(self)


class _Entry(NamedTuple):
    name: str
    kind: str
    aliases: tuple[str, ...] = ()
    encoding: str = ""
    unit: str = ""


class EventList(Tabular, Sequence[EventName]):
    """Event names, which show as a table."""

    def __init__(self, names: Sequence[EventName]) -> None:
        self._names = tuple(names)

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> EventName: ...
    @overload
    def __getitem__(self, index: slice) -> "EventList": ...
    def __getitem__(self, index: int | slice) -> "EventName | EventList":
        return EventList(self._names[index]) if isinstance(index, slice) else self._names[index]

    def _table(self) -> TextTable:
        rows = [[name, name.kind, name.encoding or ", ".join(name.aliases), name.unit] for name in self._names[:_SHOWN]]
        footer = f"... {len(self):,} events in all; a pattern narrows the list" if len(self) > _SHOWN else ""
        return TextTable("", ["event", "kind", "also", "unit"], rows, "<<<<", footer if rows else "no events")


def list_events(pattern: str = "*", host: Host | None = None) -> EventList:
    """The events whose name or alias contains ``pattern`` or matches it as a wildcard, or whose kind it is.

    Generic hardware and cache events are listed if there is a hardware PMU, which may still lack some of them.
    Tracepoints are listed if tracefs can be read.
    """
    wanted = key(pattern) if has_wildcard(pattern) else f"*{key(pattern)}*"
    names = []
    for entry in _entries(host or Host()):
        if key(pattern) == entry.kind or any(fnmatch.fnmatchcase(key(n), wanted) for n in (entry.name, *entry.aliases)):
            name = EventName(entry.name)
            name.kind, name.aliases, name.encoding, name.unit = entry[1:]
            names.append(name)
    return EventList(names)


def _entries(host: Host) -> Iterator[_Entry]:
    kinds = {EventType.SOFTWARE: "software"}
    if host.core_pmus:
        kinds |= {EventType.HARDWARE: "hardware", EventType.HW_CACHE: "cache"}
    for event_type, kind in kinds.items():
        for name, *aliases in generic.names_by_type(event_type).values():
            yield _Entry(name, kind, () if kind == "cache" else tuple(aliases), unit="ns" * name.endswith("-clock"))

    listed = set()
    for pmu in host.pmus.values():
        for alias_name in pmu.alias_names:
            if (pmu.family, alias_name) in listed:
                continue
            listed.add((pmu.family, alias_name))
            with contextlib.suppress(EventError):
                alias = pmu.alias(alias_name)
                parameters = "".join(f",{term}=?" for term, value in split_terms(alias.terms) if value == "?")
                yield _Entry(f"{pmu.family}/{alias_name}{parameters}/", "pmu", (alias_name,), alias.terms, alias.unit)

    with contextlib.suppress(SystemCallError):
        for system, name in host._tracefs.all():
            yield _Entry(f"{system}:{name}", "tracepoint")
