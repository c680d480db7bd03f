"""The events of a recording, and the count of what it lost."""

from dataclasses import dataclass

from perfev.abi.attr import Attr, is_clock, is_software
from perfev.abi.enums import Software
from perfev.records.trace_format import TraceFormat

WALL_CLOCK = "wall-clock"
"""The name that a clock has with ``wall=True``."""


@dataclass(frozen=True, repr=False)
class RecordedEvent:
    """One event of a recording, with the attr that it was opened with.

    An event that was opened on several PMUs, as on a hybrid CPU, has an entry for each, all with the same name.

    >>> [event.name for event in recording.events]
    ['minor-faults']
    """

    name: str
    attr: Attr
    ids: tuple[int, ...] = ()
    """The kernel's id of each descriptor, as in the ``id`` column."""
    trace_format: TraceFormat | None = None
    """The layout of a tracepoint's payload, if this is one and the recording has its format."""

    @property
    def attrs(self) -> tuple[Attr]:
        """The attr as a tuple, so that this can stand wherever an :class:`Event` can."""
        return (self.attr,)

    @property
    def user_only(self) -> bool:
        """Whether it sampled user code and left out the kernel."""
        return self.attr.exclude_kernel and not self.attr.exclude_user

    @property
    def is_dummy(self) -> bool:
        """Whether it takes no samples, and was opened only for sideband records such as ``Mmap2``."""
        return is_software(self.attr, Software.DUMMY)

    @property
    def _is_wall_time(self) -> bool:
        return self.name == WALL_CLOCK and is_clock(self.attr)

    def __repr__(self) -> str:
        return f"<RecordedEvent {self.name!r}: {self.attr}>"


@dataclass(frozen=True)
class Loss:
    """How much did not reach a recording. :class:`Recording` explains each count."""

    samples: int = 0
    sideband: int = 0
    aux_bytes: int = 0
    exact: bool = False

    def __sub__(self, earlier: "Loss") -> "Loss":
        return Loss(
            self.samples - earlier.samples,
            self.sideband - earlier.sideband,
            self.aux_bytes - earlier.aux_bytes,
            self.exact,
        )
