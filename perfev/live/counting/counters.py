"""Counting events."""

import errno
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from perfev._native import OBJECTS, address_of, ffi, lib
from perfev.abi.attr import Attr
from perfev.abi.event import EventLike
from perfev.errors import EventError
from perfev.host import Host
from perfev.live.counting.counts import Counts
from perfev.live.counting.engine import Counting
from perfev.live.counting.layout import Layout
from perfev.live.plan.groups import Purpose
from perfev.live.plan.plan import make_plan
from perfev.live.session import Session
from perfev.targets import THIS_PROCESS, Targets

_start, _stop = lib.pe_counters_start, lib.pe_counters_stop

if TYPE_CHECKING:

    class _Reader:
        def _connect(self, owner: object, address: int, /) -> None: ...
        def read(self) -> Counts: ...
        def read_into(self, array: Any, /) -> None: ...

else:
    _Reader = OBJECTS["Reader"]


class Counters(Session, _Reader):
    """Exact counts of events on a target.

    It opens stopped. A ``with`` block starts it, and the end of the outermost one stops and closes it. Any thread may
    call any method.

    :param events: each a string in perf's syntax, an :class:`Event`, a :class:`Group` or an :class:`Attr`.
    :param target: a :class:`Process`, :class:`Thread`, :class:`Command`, :class:`Cpus` or :class:`Cgroup`, or a list
        of processes and threads. The default is this process.
    :param host: where the PMUs are described; by default this machine.

    Example::

        with perfev.Counters("task-clock", "minor-faults") as counters:
            work()
        print(counters.read()["minor-faults"].value)
    """

    _engine: Counting
    _spawned_at: float | None = None  # kept until intervals() has accounted for the time since
    _bound: object = None  # what _bind gave for the last array

    def __init__(self, *events: EventLike, target: Targets = THIS_PROCESS, host: Host | None = None) -> None:
        host = host or Host()
        plan = make_plan(events, None, target, host)
        engine = Counting(target, host)
        with self._opening(engine, plan):
            engine.open(plan)
            self._connect(engine.handle, address_of(engine.handle))
        self._handle, self._failure = engine.handle, engine.failure
        self._new_template(0)

    @property
    def running(self) -> bool:
        """Whether it has been started, and neither stopped nor closed since."""
        return not self._engine.is_closed and bool(lib.pe_counters_is_running(self._handle))

    @property
    def attrs(self) -> tuple[Attr, ...]:
        """What was opened: an attr for each event and PMU."""
        attrs = {}
        for each in self._engine.attachment.of_purpose(Purpose.EVENTS):
            for member, fd in zip(each.group.members, each.fds, strict=True):
                if not member.is_added:
                    attrs[fd.name, each.group] = fd.attr
        return tuple(attrs.values())

    def start(self) -> None:
        """Start or resume counting. The first call spawns a Command."""
        engine = self._engine
        if result := _start(self._handle):
            raise self._failure(result, "start")
        if not engine.has_started:
            try:
                if engine.attachment.launcher:
                    engine.call_soon(self._spawn_at_first_start)
            finally:
                engine.has_started = True

    def _spawn_at_first_start(self) -> None:
        """Of several threads that start at once, one spawns the Command while the others wait for the engine."""
        engine = self._engine
        if engine.attachment.launcher and engine.attachment.launcher.is_waiting:
            self._spawned_at = time.monotonic()
            engine.spawn()

    def stop(self) -> None:
        """Pause counting. The counts stay. Once closed, it does nothing."""
        if (result := _stop(self._handle)) and (self._engine.is_forked or result != -errno.EBADF):
            raise self._failure(result, "stop")

    def reset(self) -> None:
        """Zero the counts and their times."""
        if result := lib.pe_counters_reset(self._handle):
            raise self._failure(result, "reset")
        self._spawned_at = None

    def intervals(self, seconds: float) -> Iterator[Counts]:
        """The counts of each interval, as ``perf stat -I`` gives them, until the target ends or ``stop()``.

        It starts counting if that was never done. For a Command, the first call counts from the command's start.

        :param seconds: the length of an interval. They end at whole multiples of it, however long the caller takes,
            and one that the caller misses becomes part of the next.

        Example::

            for counts in counters.intervals(1):
                print(counts.span, counts["task-clock"].value)
        """
        if not 0 < seconds < math.inf:
            raise EventError(f"an interval is a number of seconds above 0, not {seconds}")
        self._engine.check_open()
        return self._intervals(seconds)

    def _intervals(self, seconds: float) -> Iterator[Counts]:
        previous = self.read()
        if not self._engine.has_started:
            self.start()
        began = time.monotonic()
        if (spawned_at := self._spawned_at) is not None:
            previous, began = Counts._of(previous._layout, bytes(len(previous._cells))), spawned_at
            self._spawned_at = None
        last_end, has_ended = 0.0, False
        while not has_ended:
            elapsed = time.monotonic() - began
            has_ended = self.wait((elapsed // seconds + 1) * seconds - elapsed)
            current, end = self.read(), time.monotonic() - began
            yield Counts._of(current._layout, (current - previous)._cells, (last_end, end))
            previous, last_end = current, end

    def _new_template(self, resets: int) -> tuple[int, Counts]:
        """What C copies for each reading that follows that many resets."""
        first = self._engine.layout
        self._template = template = resets, Counts._of(Layout(first.rows, first.token, resets), b"")
        return template

    def _bind(self, array: Any) -> tuple[object, int, object]:
        shape = len(self._engine.layout.rows), 3
        wanted = f"read_into needs a writable, contiguous uint64 array of shape {shape}"
        try:
            view = memoryview(array)
        except TypeError:
            raise TypeError(f"{wanted}, not a {type(array).__name__}") from None
        is_uint64 = view.itemsize == 8 and view.format.lstrip("@=") in ("Q", "L")
        if not (is_uint64 and view.shape in (shape, (math.prod(shape),)) and view.c_contiguous and not view.readonly):
            raise ValueError(f"{wanted}; this one has the format {view.format!r} and the shape {view.shape}")
        pointer = ffi.from_buffer("uint64_t[]", view, require_writable=True)
        if address_of(pointer) % view.itemsize:
            raise ValueError(f"{wanted}; the memory of this one is not aligned")
        return array, address_of(pointer), pointer
