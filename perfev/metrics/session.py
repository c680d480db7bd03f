"""Measuring metrics."""

import time
from collections.abc import Iterator, Sequence

from perfev._util.text import shortened
from perfev.abi.attr import Attr
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.live.session import Session
from perfev.metrics.catalog import MetricLike
from perfev.metrics.plan import plan_metrics
from perfev.metrics.reading import values_of
from perfev.metrics.values import MetricValues
from perfev.targets import THIS_PROCESS, Targets


class _Stopwatch:
    """Its state is one tuple, so that another thread or a signal handler never sees half of a change."""

    def __init__(self) -> None:
        self._state: tuple[float, float | None] = 0.0, None

    @property
    def seconds(self) -> float:
        earlier, started_at = self._state
        return earlier if started_at is None else earlier + time.perf_counter() - started_at

    def start(self) -> None:
        earlier, started_at = self._state
        if started_at is None:
            self._state = earlier, time.perf_counter()

    def stop(self) -> None:
        self._state = self.seconds, None

    def reset(self) -> None:
        self._state = 0.0, None if self._state[1] is None else time.perf_counter()


class Metrics(Session):
    """Figures that follow from counts, such as instructions per cycle, on a target.

    It works out the events, puts them into groups that fit the counters, and starts and stops as :class:`Counters`.

    :param metrics: each the name of a built-in metric or of a vendor's metric or group, or a :class:`Formula`.
    :param target: as for :class:`Counters`. The default is this process.
    :param host: where the PMUs and the vendor's tables are described; by default this machine.

    Example::

        with perfev.Metrics("topdown", "ipc") as metrics:
            work()
        print(metrics.read()["backend_bound"].value)
    """

    def __init__(
        self, *metrics: MetricLike | Sequence[MetricLike], target: Targets = THIS_PROCESS, host: Host | None = None
    ) -> None:
        host = host or Host()
        self._plan = plan_metrics(metrics, target, host)
        # With nothing to count, a Counters still has to start and follow the target.
        self._counters = counters = Counters(*(self._plan.groups or ["dummy:u"]), target=target, host=host)
        self._engine, self._names, self._open_blocks = counters._engine, counters._names, []
        self._engine.kind = "Metrics"  # what its messages call it
        self._stopwatch = _Stopwatch()

    @property
    def running(self) -> bool:
        """Whether it has been started, and neither stopped nor closed since."""
        return self._counters.running

    @property
    def attrs(self) -> tuple[Attr, ...]:
        """What was opened: an attr for each event and PMU."""
        return self._counters.attrs

    @property
    def groups(self) -> tuple[tuple[str, ...], ...]:
        """The names of the events in each group that was opened."""
        groups = (tuple(event.name for event in group.events) for group in self._plan.groups)
        return tuple(names for names in groups if names != (self._plan.clock,))

    def start(self) -> None:
        """Start or resume counting. The first call spawns a Command."""
        self._engine.check_open()
        self._stopwatch.start()
        self._counters.start()

    def stop(self) -> None:
        """Pause counting, and the time that ``duration_time`` stands for. The counts stay."""
        self._counters.stop()
        self._stopwatch.stop()

    def reset(self) -> None:
        """Zero the counts and the time."""
        self._engine.check_open()
        self._stopwatch.reset()
        self._counters.reset()

    def read(self) -> MetricValues:
        """The metrics over all that has been counted so far. It works while running, and after closing."""
        return values_of(self._plan, self._counters.read(), self._stopwatch.seconds)

    def intervals(self, seconds: float) -> Iterator[MetricValues]:
        """The metrics of each interval, as :meth:`Counters.intervals` gives the counts.

        :param seconds: the length of an interval.

        Example::

            for values in metrics.intervals(1):
                print(values["ipc"].value)
        """
        intervals = self._counters.intervals(seconds)

        def each() -> Iterator[MetricValues]:
            if not self._engine.has_started:
                self._stopwatch.start()
            for counts in intervals:
                assert counts.span
                yield values_of(self._plan, counts, counts.span[1] - counts.span[0])

        return each()

    def close(self) -> None:
        """Stop, keep the final result, and let go of everything. A Command that is still running is killed."""
        try:
            if self.running:
                self.stop()
        finally:
            self._counters.close()

    def __repr__(self) -> str:
        return f"<Metrics {shortened(', '.join(self._plan.metrics))} on {self.target}: {self._state}>"
