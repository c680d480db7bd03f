"""Resolved events: what a name means on one machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from perfev._util.text import shortened
from perfev._util.values import Frozen
from perfev.abi.attr import Attr
from perfev.targets import cpu_list_text

if TYPE_CHECKING:
    from typing_extensions import Self


class Encoding(Frozen):
    """An event as one PMU takes it.

    :param attr: what is opened.
    :param pmu: the PMU's name in sysfs, if it is known.

    Example::

        perfev.parse_event("cycles").encodings  # one for each core type of a hybrid CPU
    """

    attr: Attr
    pmu: str | None
    cpus: tuple[int, ...] | None
    """For a shared PMU its ``cpumask``; for any other the CPUs that have it, or None for all."""
    shared: bool
    """The PMU counts for a package, a core or a device, and takes no task."""

    def __init__(
        self, attr: Attr, pmu: str | None = None, cpus: tuple[int, ...] | None = None, shared: bool = False
    ) -> None:
        self._set(attr=attr, pmu=pmu, cpus=cpus, shared=shared)

    def __repr__(self) -> str:
        cpus = "" if self.cpus is None else f", on CPUs {shortened(cpu_list_text(self.cpus))}"
        shared = ", shared" if self.shared else ""
        return f"<Encoding for {self.pmu!r}{shared}{cpus}: {self.attr}>"


class Event(Frozen):
    """One named measurement, which :func:`parse_event` makes from text.

    :param name: what its count or its samples are called.
    :param encodings: an :class:`Encoding` for each PMU that it needs.
    :param scale: what a raw count is multiplied by, to give ``unit``.

    Example::

        perfev.parse_event("minor-faults").replace(exclude_kernel=True).named("faults")
    """

    name: str
    encodings: tuple[Encoding, ...]
    scale: float
    unit: str
    max_precise: bool
    """perf's ``:P``: open with the highest ``precise_ip`` that works. A vendor's table can ask for it too."""
    _has_default_period: bool
    """Its ``sample_period`` is only what a vendor's table suggests. A Sampler's own rate overrides it."""
    filter: str | None
    """A tracepoint or address filter, in the kernel's syntax."""
    tracepoint: str | None
    """A tracepoint's "system:name", whatever the event is called."""
    probe: str | None
    """A uprobe's file or a kprobe's function. The kernel takes it by a pointer, which is made at opening."""
    watched: object
    """The object whose memory a breakpoint watches, which the event keeps alive."""

    def __init__(
        self,
        name: str,
        encodings: tuple[Encoding, ...],
        *,
        scale: float = 1.0,
        unit: str = "",
        max_precise: bool = False,
        filter: str | None = None,
        tracepoint: str | None = None,
        probe: str | None = None,
        watched: object = None,
        _has_default_period: bool = False,
    ) -> None:
        self._set(name=name, encodings=encodings, scale=scale, unit=unit, max_precise=max_precise)
        self._set(filter=filter, tracepoint=tracepoint, probe=probe, watched=watched)
        self._set(_has_default_period=_has_default_period)

    def _compared(self) -> tuple[object, ...]:
        """The watched object can be an array, which neither hashes nor compares as one value."""
        return tuple(value for name, value in vars(self).items() if name != "watched")

    @property
    def attrs(self) -> tuple[Attr, ...]:
        return tuple(encoding.attr for encoding in self.encodings)

    @property
    def events(self) -> tuple[Self]:
        """This event alone, so that code can treat an Event as a :class:`Group` of one."""
        return (self,)

    def map_attrs(self, change: Callable[[Attr], Attr]) -> Self:
        """A copy with each attr changed.

        :param change: a function from an attr to the new one.
        """
        encodings = tuple(encoding._with(attr=change(encoding.attr)) for encoding in self.encodings)
        rates = [(each.attr.sample_period, each.attr.freq) for each in encodings]
        keeps_rate = rates == [(attr.sample_period, attr.freq) for attr in self.attrs]
        return self._with(encodings=encodings, _has_default_period=self._has_default_period and keeps_rate)

    def replace(self, **fields: int) -> Self:
        """A copy with some fields changed, for every PMU.

        :param fields: the fields of :class:`Attr` and their new values.
        """
        changed = self.map_attrs(lambda attr: attr.replace(**fields))
        return changed._with(
            _has_default_period=changed._has_default_period and "sample_period" not in fields,
            max_precise=changed.max_precise and fields.get("precise_ip") != 0,
        )

    def named(self, name: str) -> Self:
        """A copy under another name."""
        return self._with(name=name)

    def where(self, filter: str) -> Self:
        """A copy that the kernel filters.

        :param filter: a condition on a tracepoint's fields, such as ``"prev_pid == 1"``, or an address filter.
        """
        return self._with(filter=filter)

    def __repr__(self) -> str:
        more = f" and {len(self.encodings) - 1} more" if len(self.encodings) > 1 else ""
        return f"<Event {self.name!r}: {self.attrs[0]}{more}>"


class Group(Frozen):
    """Events that the kernel schedules together, so that they count over exactly the same time.

    :param events: the events. The first leads.

    Example::

        perfev.parse_event("{cycles,instructions}")
    """

    events: tuple[Event, ...]

    def __init__(self, events: tuple[Event, ...]) -> None:
        self._set(events=events)

    @property
    def name(self) -> str:
        return "{" + ",".join(event.name for event in self.events) + "}"

    @property
    def attrs(self) -> tuple[Attr, ...]:
        return tuple(attr for event in self.events for attr in event.attrs)

    def __repr__(self) -> str:
        return f"<Group {shortened(repr(self.name))}>"


EventLike: TypeAlias = str | Event | Group | Attr
