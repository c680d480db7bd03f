"""The events that formulas name, and whether this machine can count them."""

import errno
from typing import NamedTuple

from perfev.abi.event import Event
from perfev.errors import AccessError, Error, EventError, UnsupportedError
from perfev.events import traits
from perfev.events.resolve import is_named, parse_event
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.targets import Thread


class Found(NamedTuple):
    event: Event
    is_for_core_type: bool
    """The name leaves the core type open, and the event has been narrowed to one."""


def core_pmu_of(event: Event, host: Host) -> str | None:
    """The name of the core PMU that counts an event, or None if something else does."""
    encoding = event.encodings[0]
    pmu = host.pmus.get(encoding.pmu or "")
    return pmu.name if pmu and pmu.is_core else None


def _on_pmu(name: str, pmu: str) -> str:
    """The name of an event on one PMU: "cpu_core/cycles/u" for "cycles:u", and "cpu_core/a,b/" for "a/b/"."""
    if "/" in name:
        return f"{pmu}/{name.replace('/', ',', 1)}"
    event, _, modifiers = name.partition(":")
    return f"{pmu}/{event}/{modifiers}"


class EventFinder:
    """Many metrics use the same events, so it keeps every answer."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._resolved: dict[str, Event | Error | None] = {}
        self._refusals: dict[Event, Error | None] = {}

    def is_known(self, name: str) -> bool:
        return isinstance(self._resolve(name), Event)

    def why_unknown(self, name: str) -> str:
        """A short reason. The search for near names is left out, since one CPU's tables can lack hundreds."""
        resolved = self._resolve(name)
        if isinstance(resolved, Error):
            return f"{name}: {resolved.strerror if isinstance(resolved, OSError) else resolved}"
        return f"this machine has no event {name}"

    def has(self, name: str, core_type: str | None) -> bool:
        try:
            return self.is_known(name) and bool(self.find(name, core_type))
        except UnsupportedError:
            return False

    def find(self, name: str, core_type: str | None) -> Found:
        """The event, for that core type unless its name says another. Raises if it cannot be counted."""
        event = self._resolve(name)
        if not isinstance(event, Event):
            (event,) = parse_event(name, self._host).events  # this raises the error, with its hints
        names_its_pmu = name.partition("/")[0].lower() in self._host.pmus
        is_narrowed = core_type is not None and not names_its_pmu and core_pmu_of(event, self._host) is not None
        if is_narrowed:
            own = tuple(encoding for encoding in event.encodings if encoding.pmu == core_type)
            if not own:
                raise UnsupportedError(errno.ENOENT, f"{core_type} has no event {name}")
            event = event._with(encodings=own, name=_on_pmu(name, str(core_type)))
        if event not in self._refusals:
            self._refusals[event] = self._refusal(event)
        if refusal := self._refusals[event]:
            raise refusal
        return Found(event, is_narrowed)

    def _resolve(self, name: str) -> Event | Error | None:
        if name not in self._resolved:
            try:
                self._resolved[name] = parse_event(name, self._host).events[0] if is_named(name, self._host) else None
            except (EventError, UnsupportedError, AccessError) as error:
                self._resolved[name] = error
        return self._resolved[name]

    def _refusal(self, event: Event) -> Error | None:
        """A name can resolve though the PMU lacks the event, or this user may not count it. Only the kernel knows."""
        if not self._host._is_this_machine or traits.needs_no_counter(event.encodings[0]):
            return None
        try:
            Counters(event, target=Thread(), host=self._host).close()
        except (AccessError, UnsupportedError) as error:
            return error
        return None
