"""When a run is measured, by ``-D`` and ``--timeout``."""

import math
import time
from collections.abc import Sequence


class Schedule:
    """One run, which begins when this is made.

    :param switch_times: the seconds after the beginning at which measuring starts, stops, starts again and so on.
    :param timeout: the seconds from the first start to the end of the run. As in perf, a delay is not part of them.
    """

    def __init__(self, switch_times: Sequence[float], timeout: float | None) -> None:
        self._began = time.monotonic()
        self._switches = [self._began + seconds for seconds in switch_times]
        self._timeout = math.inf if timeout is None else timeout
        self._deadline = math.inf
        self._measuring_since: float | None = None
        self._earlier_seconds = 0.0
        self.has_measured = False

    @property
    def is_measuring(self) -> bool:
        return self._measuring_since is not None

    @property
    def will_measure(self) -> bool:
        """Whether measuring is going on, or is still to start."""
        return self.is_measuring or bool(self._switches)

    @property
    def is_switch_due(self) -> bool:
        return bool(self._switches) and time.monotonic() >= self._switches[0]

    @property
    def has_timed_out(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def seconds_until_due(self) -> float:
        """The time until the next switch or the timeout."""
        return max(min([self._deadline, *self._switches[:1]]) - time.monotonic(), 0)

    @property
    def measured_seconds(self) -> float:
        if self._measuring_since is None:
            return self._earlier_seconds
        return self._earlier_seconds + time.monotonic() - self._measuring_since

    def note_start(self) -> None:
        del self._switches[:1]
        self._measuring_since = time.monotonic()
        if not self.has_measured:
            self.has_measured = True
            self._deadline = self._measuring_since + self._timeout

    def note_stop(self) -> None:
        del self._switches[:1]
        self._earlier_seconds = self.measured_seconds
        self._measuring_since = None
