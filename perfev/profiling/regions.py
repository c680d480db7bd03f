"""Counts for named parts of a program."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, overload

from perfev._native import OBJECTS
from perfev._util.text import printable, shortened
from perfev.abi.event import EventLike
from perfev.errors import StateError, warn
from perfev.host import Host
from perfev.kernel import forks
from perfev.live.counting.counters import Counters
from perfev.live.counting.counts import Counts
from perfev.profiling.counted_events import asked_or_default, for_quick_reads
from perfev.profiling.ledger import Ledger, Total
from perfev.tables.named import Named
from perfev.tables.printing import Tabular, TextTable
from perfev.targets import Thread

_SHOWN_REGIONS, _SHOWN_EVENTS = 30, 5
_F = TypeVar("_F", bound=Callable[..., Any])

if TYPE_CHECKING:
    from typing_extensions import Self

    class _Block:
        def __enter__(self) -> None: ...
        def __exit__(self, *exception: object) -> None: ...
        def __call__(self, function: _F) -> _F: ...

    class _RegionsBase:
        @overload
        def __call__(self, name: str) -> _Block: ...
        @overload
        def __call__(self, name: _F) -> _F: ...
        def __call__(self, name: Any) -> Any: ...
        def _continued(self, name: str, /) -> _Block: ...

else:
    _RegionsBase = OBJECTS["RegionsBase"]  # blocks.c says which of the private methods it calls


class RegionCounts(Named[Counts]):
    """What :meth:`Regions.read` gives: each region's name to its :class:`Counts`.

    Example::

        counts = regions.read()
        print(counts["parse"]["task-clock"] / counts.calls["parse"])
    """

    calls: dict[str, int]
    """How often each region had been entered at that moment."""

    def __init__(self, totals: dict[str, Total]) -> None:
        self._items = {name: total.counts for name, total in totals.items()}
        self.calls = {name: total.calls for name, total in totals.items()}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Each region's name to its ``calls``, and its ``counts`` as :meth:`Counts.to_dict` gives them, for JSON."""
        return {name: {"calls": self.calls[name], "counts": counts.to_dict()} for name, counts in self.items()}

    def _table(self) -> TextTable:
        if not self:
            return TextTable("", [], [], footer="no region has been entered")
        first = next(iter(self.values()))
        events = list(first)[:_SHOWN_EVENTS]
        header = ["region", "calls"]
        for event in events:
            remarks = ", ".join(filter(None, [first[event].unit, "user only" if first[event].user_only else ""]))
            header.append(f"{event} ({remarks})" if remarks else event)
        rows = [
            [name, f"{self.calls[name]:,}", *(_cell(self[name], event) for event in events)]
            for name in list(self)[:_SHOWN_REGIONS]
        ]
        is_cut = len(self) > len(rows) or len(first) > len(events)
        footer = f"... {len(self):,} regions and {len(first):,} events in all" if is_cut else ""
        return TextTable("", header, rows, "<", footer)


def _cell(counts: Counts, event: str) -> str:
    count = counts[event]
    return f"{count._value_text()} (counted {count.coverage:.1%})" if count._is_scaled else count._value_text()


class Regions(_RegionsBase, Tabular):
    """Counts for named parts of a program, added over calls and threads.

    ``regions(name)`` is a context manager and a decorator, and ``@regions`` alone takes the function's name. A region
    counts all that its own thread does within it, with the regions inside it. In a recursion nothing counts twice.

    A ``with`` block goes on counting across an ``await`` or a ``yield``, whatever the thread runs meanwhile. A
    decorated coroutine or generator counts only while it runs.

    :param events: as for :class:`Counters`. By default ``task-clock`` and ``page-faults``, with ``instructions`` and
        ``cycles`` where this machine has them.
    :param host: where the PMUs are described; by default this machine.

    Example::

        regions = perfev.Regions("instructions", "minor-faults")
        with regions("parse"):
            parse(text)
        print(regions.read()["parse"]["minor-faults"].value, regions.calls["parse"])
    """

    def __init__(self, *events: EventLike, host: Host | None = None) -> None:
        self._host = host or Host()
        groups = asked_or_default(events, self._host)
        self._events = [event.name for group in groups for event in group.events]
        self._groups = for_quick_reads(groups)
        self._is_closed = False
        self._start_afresh()
        self._join_thread()  # an event that cannot be counted is refused here, and not in the first region

    def read(self) -> RegionCounts:
        """The counts of each region so far, with those of calls that are under way. Once closed, the final ones."""
        return RegionCounts(self._ledger.totals())

    @property
    def calls(self) -> dict[str, int]:
        """How often each region has been entered, in all threads and at any depth of a recursion."""
        return self.read().calls

    @property
    def closed(self) -> bool:
        return self._is_closed

    def reset(self) -> None:
        """Forget the counts and the calls. A region that is open counts on from now."""
        self._ledger.reset()

    def close(self) -> None:
        """Keep the counts, and let go of every thread's counters. No region can be entered after this."""
        self._is_closed = True
        self._ledger.close()

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # Without the GIL, a threading.local and the counters in it would stay until the next garbage collection.
        if hasattr(self, "_ledger"):
            self._ledger.close()

    def __reduce__(self) -> str:
        raise TypeError("a Regions cannot be copied or pickled; what its read() gives can")

    def _table(self) -> TextTable:
        state = ", closed" if self.closed else ""
        return self.read()._table()._replace(title=f"Regions of {shortened(', '.join(self._events))}{state}")

    def _check_open(self) -> None:
        if self._is_closed:
            raise StateError("this Regions is closed")

    def _start_afresh(self) -> None:
        self._ledger = Ledger(self._events)
        self._local = threading.local()

    def _after_fork(self) -> None:
        """The child counts for itself, from nothing, so that the results of several processes can be added."""
        if self._is_closed:
            self._ledger.replace_lock()
        else:
            self._start_afresh()

    def _join_thread(self) -> None:
        """Only the thread holds on to its Counters, which therefore closes when the thread ends."""
        forks.register(self)
        # Under gevent each greenlet has a `_local` of its own, and those of one thread must share their meters.
        counters = self._ledger.counters_of_this_thread() or self._open_counters()
        self._local.counters = counters
        self._local.meters = self._ledger.account_of(counters).meters

    def _open_counters(self) -> Counters:
        counters = Counters(*self._groups, target=Thread(), host=self._host)
        counters._finalizer.atexit = False  # regions may still be entered while the interpreter shuts down
        counters.start()
        counters.read()  # whatever the first read has to page in is not to count in a region
        return counters

    def _meter(self, name: str) -> object:
        self._check_open()
        if not hasattr(self._local, "meters"):
            self._join_thread()
        if self._is_closed:  # another thread has closed it meanwhile, perhaps without seeing these counters
            self._ledger.close()
            self._check_open()
        return self._ledger.account_of(self._local.counters).meter(name)

    def _resumed(self, name: str) -> AbstractContextManager[None]:
        """The block for a later step of a generator or coroutine, which must be able to end even after close()."""
        return nullcontext() if self._is_closed else self._continued(name)

    def _decorate(self, function: Any, name: str | None) -> Any:
        from perfev.profiling.decorators import decorated

        if name is None:
            name = getattr(function, "__qualname__", None)
        if name is None:
            raise TypeError(f"a region's name is a str, not {shortened(repr(function))}")
        return decorated(function, name, self, self._resumed)

    def _left_elsewhere(self, name: str) -> None:
        warn(
            f"the region '{printable(name)}' was left by another thread than the one that entered it, and has "
            "counted only that one. Decorate the generator or coroutine instead, which follows it between threads"
        )
