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
from perfev.events.resolve import resolve_all
from perfev.host import Host
from perfev.kernel.counter_set import CELL_SIZE
from perfev.live.attach.attachment import check_target
from perfev.live.counting.counts import Counts
from perfev.live.counting.engine import Counting
from perfev.live.session import Session
from perfev.targets import THIS_PROCESS, Target

_start, _stop = lib.pe_counters_start, lib.pe_counters_stop

if TYPE_CHECKING:

    class _Reader:
        def read(self) -> Counts: ...
        def read_into(self, array: Any, /) -> None: ...

else:
    _Reader = OBJECTS["Reader"]


class Counters(Session, _Reader):
    """Exact counts of events on a target. It opens stopped; a ``with`` block starts it, and stops and closes it.

    An event is a string in perf's syntax, an :class:`Event` or an :class:`Attr`. Any thread may call any method.
    """

    _engine: Counting
    _spawned_at: float | None = None  # until intervals() has accounted for the time since

    def __init__(self, *events: EventLike, target: Target = THIS_PROCESS, host: Host | None = None) -> None:
        check_target(target)
        host = host or Host()
        groups = resolve_all(events, host)
        engine = Counting(target, host)
        with self._opening(engine, groups):
            engine.open(groups)
        self._handle, self._failure = engine.handle, engine.failure
        self._plan, self._size, self._counts_class = engine.plan, engine.n_cells * CELL_SIZE, Counts
        self._address = address_of(self._handle)

    @property
    def attrs(self) -> tuple[Attr, ...]:
        """What was opened: an attr for each event and PMU."""
        opened = self._engine.deployment.opened
        return tuple(
            {(fd.name, each.unit): fd.attr for each in opened for fd in each.fds if fd.name in self._names}.values()
        )

    def start(self) -> None:
        """Start or resume counting. The first call spawns a Command."""
        engine = self._engine
        if result := _start(self._handle):
            raise self._failure(result, "start")
        engine.is_running = True
        if not engine.has_started:
            engine.has_started = True
            if engine.deployment.launcher:
                with engine.lock:
                    self._spawned_at = time.monotonic()
                    engine.deployment.begin()
                    engine.name_origin_after_command()

    def stop(self) -> None:
        """Pause counting. The counts stay. Once closed, it does nothing."""
        if (result := _stop(self._handle)) and (self._engine.is_forked or result != -errno.EBADF):
            raise self._failure(result, "stop")
        self._engine.is_running = False

    def reset(self) -> None:
        """Zero the counts and their times."""
        if result := lib.pe_counters_reset(self._handle):
            raise self._failure(result, "reset")
        self._plan = self._plan._replace(resets=self._plan.resets + 1)
        self._spawned_at = None

    def intervals(self, seconds: float) -> Iterator[Counts]:
        """The counts of each interval, as ``perf stat -I`` gives them, until the target ends or ``stop()``.

        It starts counting if that was never done. The intervals end at whole multiples of ``seconds`` from the
        first, however long the caller takes; one that the caller misses is part of the next. For a Command, the
        first call counts from its start.
        """
        if not 0 < seconds < math.inf:
            raise EventError(f"an interval is a number of seconds above 0, not {seconds}")
        self._engine.check_open()
        return self._intervals(seconds)

    def _intervals(self, seconds: float) -> Iterator[Counts]:
        previous = self.read()
        if not self._engine.has_started:
            self.start()
        began, last_end, has_ended = time.monotonic(), 0.0, False
        if self._spawned_at is not None:
            previous, began, self._spawned_at = Counts._of(self._plan, bytes(self._size)), self._spawned_at, None
        while not has_ended:
            elapsed = time.monotonic() - began
            has_ended = self.wait((elapsed // seconds + 1) * seconds - elapsed)
            current, end = self.read(), time.monotonic() - began
            yield Counts._of(self._plan, (current - previous)._cells, (last_end, end))
            previous, last_end = current, end

    def _bind(self, array: Any) -> tuple[object, int, object]:
        shape = len(self._names), 3
        wanted = f"read_into needs a writable, contiguous uint64 array of shape {shape}"
        try:
            view = memoryview(array)
        except TypeError:
            raise TypeError(f"{wanted}, not a {type(array).__name__}") from None
        is_uint64 = view.itemsize == 8 and view.format.lstrip("@=") in ("Q", "L")
        if not (is_uint64 and view.shape in (shape, (math.prod(shape),)) and view.c_contiguous and not view.readonly):
            raise ValueError(f"{wanted}; this one has the format {view.format!r} and the shape {view.shape}")
        pointer = ffi.from_buffer("uint64_t[]", view, require_writable=True)
        return array, address_of(pointer), pointer
