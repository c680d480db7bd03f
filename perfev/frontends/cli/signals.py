"""The signals that end a measurement. They are queued, so that the results are still written."""

import contextlib
import os
import select
import signal
from collections import deque
from collections.abc import Iterator
from types import FrameType


class Signals:
    """Catches SIGINT, SIGTERM and SIGHUP between :meth:`catch` and :meth:`release`."""

    def __init__(self) -> None:
        self._arrived: deque[int] = deque()
        self.ignored_by_caller: list[int] = []

    def catch(self) -> None:
        """SIGINT counts even if it was ignored, as it is for a script's background job: `kill -INT` ends perf too."""
        # SIGCHLD only wakes next(), so that a command's end is seen at once and its time is not rounded up.
        numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGCHLD]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, the measurement outlives the terminal
            numbers.append(signal.SIGHUP)
        # The kernel gives SIGCHLD to the thread that spawned the command, which would leave the main thread asleep.
        # Python writes to this pipe whichever thread has got a signal.
        self._wakeups, self._write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._earlier_wakeup_fd = signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        self._earlier = {number: signal.signal(number, self._on_signal) for number in numbers}
        self.ignored_by_caller = [n for n in (signal.SIGINT, signal.SIGTERM) if self._earlier[n] == signal.SIG_IGN]

    def release(self) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._earlier_wakeup_fd)
        os.close(self._wakeups)
        os.close(self._write_end)

    @contextlib.contextmanager
    def as_the_caller_set_them(self) -> Iterator[None]:
        """For starting a command. An exec keeps an ignored signal ignored, but gives a caught one its default."""
        for number in self.ignored_by_caller:
            signal.signal(number, signal.SIG_IGN)
        try:
            yield
        finally:
            for number in self.ignored_by_caller:
                signal.signal(number, self._on_signal)

    def next(self, timeout: float) -> int | None:
        """The next signal, SIGCHLD included, or None after at most ``timeout`` seconds."""
        if not self._arrived:
            poller = select.poll()
            poller.register(self._wakeups, select.POLLIN)
            if poller.poll(max(timeout, 0) * 1000):
                os.read(self._wakeups, select.PIPE_BUF)
        return self._arrived.popleft() if self._arrived else None

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._arrived.append(number)


def is_in_foreground() -> bool:
    """Whether a Ctrl-C at the terminal goes to this process group, and so to the command as well."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:  # there is no terminal
        return False
