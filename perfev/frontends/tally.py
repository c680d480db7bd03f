"""How many samples a recording has, what it has lost, and which may have the wrong pid."""

from typing import TYPE_CHECKING

from perfev.frontends.pid_quality import PidQuality

if TYPE_CHECKING:
    from perfev.records.recording import Recording


class Tally:
    """Adds up the batches of one recording."""

    def __init__(self) -> None:
        self.samples = 0
        self.lost = 0
        self._lost_sideband = 0
        self._dropped_by_hardware = 0
        self._throttled = 0
        self._pids = PidQuality()
        self._last_batch: Recording | None = None

    def add(self, batch: "Recording") -> None:
        self.samples += len(batch.samples)
        self.lost += batch.lost
        self._lost_sideband += batch.lost_sideband
        self._dropped_by_hardware += batch.lost_samples
        self._throttled += batch.throttled
        self._pids.add(batch)
        self._last_batch = batch

    def notes(self) -> list[str]:
        """A line for each way in which the samples are not all that happened, or not as it happened."""
        batch = self._last_batch
        if batch is None:
            return []
        notes = []
        if self.lost:
            amount = f"{self.lost:,}" if batch.lost_exact else f"at least {self.lost:,}"
            notes.append(f"{amount} samples were lost ({self.lost / (self.lost + self.samples):.1%})")
        if self._lost_sideband:
            notes.append(f"{self._lost_sideband:,} sideband records were lost, so some names may be wrong")
        if self._dropped_by_hardware:
            notes.append(f"the hardware dropped {self._dropped_by_hardware:,} samples")
        if self._throttled:
            notes.append(f"the kernel paused sampling {self._throttled:,} times for being too fast")
        if batch.metadata.truncated:
            notes.append("the file is cut short")
        if user_only := dict.fromkeys(event.name for event in batch.events if event.user_only and not event.is_dummy):
            notes.append(f"user only, with no samples from the kernel: {', '.join(user_only)}")
        return notes + self._pids.notes()
