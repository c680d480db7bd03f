"""Iterating over what a Sampler has captured, with ``for`` or ``async for``."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from typing_extensions import Self

from perfev.live.sampling.capture import Capture
from perfev.live.session import POLL_SECONDS
from perfev.records.event import Loss

if TYPE_CHECKING:
    from perfev.records.recording import Recording


class BatchSource:
    """Cuts a capture into Recordings. One that is made stays here until it is handed over, so none can be lost."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.ready: Recording | None = None
        self.is_exhausted = self._has_given_records = False
        self._reported, self._signs_of_loss = Loss(exact=capture.is_loss_exact), 0

    def prepare(self, even_if_empty: bool) -> None:
        from perfev.records.recording import decode_recording

        capture = self.capture
        with capture.lock:
            if capture.is_forked:
                raise capture.closed_error()
            if self.ready is not None:
                return
            # Asked first, so that the last batch is sure to have the last records.
            self.is_exhausted = is_over = not capture.is_running or capture.deployment.has_ended
            capture.collect(frees_room=True)
            total = capture.loss() if is_over or capture.signs_of_loss != self._signs_of_loss else self._reported
            if capture.held or total != self._reported or (even_if_empty and not is_over):
                batch = decode_recording(capture.held, capture.events, capture.metadata, total - self._reported)
                batch._is_later_batch = self._has_given_records
                self._has_given_records |= bool(capture.held)
                self.ready, capture.held, self._reported = batch, [], total
            self._signs_of_loss = capture.signs_of_loss
        capture.warn_of_max_bytes()

    def hand_over(self) -> "Recording | None":
        batch, self.ready = self.ready, None
        return batch


class Batches:
    """What :meth:`Sampler.batches` gives."""

    def __init__(self, source: BatchSource, timeout: float | None, start: Callable[[], None]) -> None:
        self._source, self._timeout = source, timeout
        self._start = start  # a bound method, which also keeps the Sampler open
        self._last_look = 0.0

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> "Recording":
        deadline = self._deadline()
        while True:
            time.sleep(self._pause(deadline))
            self._look(deadline)
            if (batch := self._source.hand_over()) is not None:
                return batch
            if self._source.is_exhausted:
                raise StopIteration

    async def __anext__(self) -> "Recording":
        import asyncio

        deadline = self._deadline()
        while True:
            await asyncio.sleep(self._pause(deadline))
            await asyncio.to_thread(self._look, deadline)
            if (batch := self._source.hand_over()) is not None:
                return batch
            if self._source.is_exhausted:
                raise StopAsyncIteration

    def __repr__(self) -> str:
        return f"<Batches, timeout={self._timeout}>"

    def _deadline(self) -> float:
        return float("inf") if self._timeout is None else time.monotonic() + self._timeout

    def _pause(self, deadline: float) -> float:
        """Looks are spaced out: a program that samples itself would otherwise get a batch about each batch."""
        if not self._source.capture.is_running:
            return 0
        return max(min(self._last_look + POLL_SECONDS, deadline) - time.monotonic(), 0)

    def _look(self, deadline: float) -> None:
        capture = self._source.capture
        if not (capture.has_started or capture.is_closed):
            self._start()
        self._last_look = time.monotonic()
        self._source.prepare(even_if_empty=self._last_look >= deadline)
