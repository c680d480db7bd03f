"""What the front ends say about samples whose pid may be wrong."""

from typing import TYPE_CHECKING

from perfev.events.traits import may_be_buffered

if TYPE_CHECKING:
    from perfev.pebs.inspection import Inspector
    from perfev.records.recording import Recording


class PidQuality:
    """Counts, batch after batch, the samples that large PEBS may have given to another task."""

    def __init__(self) -> None:
        self._inspector: Inspector | None = None
        self._suspect = 0

    def add(self, batch: "Recording") -> None:
        if not any(may_be_buffered(event.attr) for event in batch.events):
            return
        if self._inspector is None:
            from perfev.pebs import inspection  # it is slow to import, and few recordings need it

            self._inspector = inspection.Inspector()
        self._suspect += int(self._inspector(batch).suspect.sum())

    def notes(self) -> list[str]:
        if not self._suspect:
            return []
        return [
            f"{self._suspect:,} samples may have the wrong pid, and so the wrong names: with large PEBS they can wait "
            "in the CPU's buffer while it switches tasks. With a frequency (-F) none waits; with --switch-events and "
            "Linux 6.3 or later, perfev.pebs.reattribute() repairs them"
        ]
