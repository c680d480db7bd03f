"""Iterating over what a Sampler has captured, with ``for`` or ``async for``."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from perfev._util.lazy import cached_property
from perfev.live.sampling.capture import Capture
from perfev.live.session import POLL_SECONDS
from perfev.records.event import Loss
from perfev.records.spe.events import spe_pmu_types

if TYPE_CHECKING:
    from typing_extensions import Self

    from perfev.records.recording import Recording
    from perfev.records.spe.reader import PacketReader


class BatchSource:
    """Cuts a capture into Recordings. One that is made stays here until it is handed over, so none can be lost."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.ready: list[Recording] = []
        """One batch at most. Each batch comes in a new list."""
        self.is_exhausted = False
        self._has_given_records = False
        self._reported = Loss(exact=capture.is_loss_exact)
        self._signs_of_loss = 0
        self._last_start_given: int | None = None  # the start whose records have all been put in batches

    def prepare(self, even_if_empty: bool) -> None:
        self.capture.call(lambda: self._prepare(even_if_empty))
        self.capture.warn_of_max_bytes()

    def hand_over(self) -> Recording | None:
        """Of several threads, only one can delete the batch. Ctrl-C could follow a call of pop(), and lose it."""
        ready = self.ready
        try:
            batch = ready[0]
            del ready[0]
        except IndexError:
            return None
        return batch

    def _prepare(self, even_if_empty: bool) -> None:
        capture = self.capture
        capture.check_not_forked()
        # The mappings of a stopped Sampler's target go on arriving, and wait for the batches of the next start.
        if self.ready or self._last_start_given == capture.n_starts:
            return
        # This is asked first, so that the last batch is sure to have the last records.
        self.is_exhausted = not capture.is_running or capture.attachment.tasks.has_ended
        capture.collect(frees_room=True)
        has_new_loss = self.is_exhausted or capture.signs_of_loss != self._signs_of_loss
        total = capture.loss() if has_new_loss else self._reported
        if capture.held or total != self._reported or (even_if_empty and not self.is_exhausted):
            self.ready, capture.held[:], self._reported = [self._decode(total - self._reported)], [], total
        self._signs_of_loss = capture.signs_of_loss
        if not capture.is_running:
            self._last_start_given = capture.n_starts

    @cached_property
    def _packet_reader(self) -> PacketReader | None:
        """The packets of Arm SPE need the sideband of earlier batches, so one reader sees them all."""
        if not spe_pmu_types(self.capture.metadata):
            return None
        from perfev.records.spe.reader import PacketReader

        return PacketReader()

    def _decode(self, loss: Loss) -> Recording:
        from perfev.records.recording import decode_recording

        capture = self.capture
        pieces = capture.held
        if self._has_given_records and capture.preamble:
            pieces = [capture.preamble, *pieces]
        batch = decode_recording(pieces, capture.events, capture.metadata, loss, packet_reader=self._packet_reader)
        batch = batch._with_parts(capture.python_parts())
        batch._is_later_batch = self._has_given_records
        self._has_given_records = self._has_given_records or bool(capture.held)
        return batch


class Batches:
    """What :meth:`Sampler.batches` gives: an iterator of Recordings, for ``for`` and for ``async for``."""

    def __init__(self, source: BatchSource, timeout: float | None, start: Callable[[], None]) -> None:
        self._source, self._timeout = source, timeout
        self._start = start  # a bound method, which also keeps the Sampler open
        self._last_look = 0.0

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Recording:
        deadline = self._deadline()
        while True:
            time.sleep(self._pause(deadline))
            self._look(deadline)
            if (batch := self._source.hand_over()) is not None:
                return batch
            if self._source.is_exhausted:
                raise StopIteration

    async def __anext__(self) -> Recording:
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
        """The wait before the next look, without which a self-sampling program gets a batch about each batch."""
        if not self._source.capture.is_running:
            return 0
        return max(min(self._last_look + POLL_SECONDS, deadline) - time.monotonic(), 0)

    def _look(self, deadline: float) -> None:
        capture = self._source.capture
        if not (capture.has_started or capture.is_closed):
            self._start()
        self._last_look = time.monotonic()
        self._source.prepare(even_if_empty=self._last_look >= deadline)
