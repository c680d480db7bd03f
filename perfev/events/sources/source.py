"""What a source of events is asked, and what it answers."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from perfev.abi.event import Event
from perfev.errors import Error
from perfev.events.syntax import EventText, Terms
from perfev.host import Host


class Found(NamedTuple):
    """The events that a text names, and the parts of the text that are still to be applied to them."""

    events: list[Event]
    modifiers: str
    terms: Terms


class Entry(NamedTuple):
    """One line of :func:`list_events`."""

    name: str
    kind: str
    aliases: tuple[str, ...] = ()
    encoding: str = ""
    unit: str = ""
    description: str = ""
    details: str = ""


class Source(NamedTuple):
    find: Callable[[EventText, Host], Found | Error | None]
    """Gives None for a text that is not its kind. It raises if the text is its kind and is wrong, and it returns the
    error instead if a later source may still know the text."""
    entries: Callable[[Host], Iterable[Entry]] | None = None
