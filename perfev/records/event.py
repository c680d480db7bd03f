"""What a recording knows about its events, and about what it lacks."""

from dataclasses import dataclass

from perfev.abi.attr import Attr, is_software
from perfev.abi.enums import Software
from perfev.records.trace_format import TraceFormat


@dataclass(frozen=True, repr=False)
class RecordedEvent:
    """One attr of a recording. An event that was opened on several PMUs has an entry for each, under one name."""

    name: str
    attr: Attr
    ids: tuple[int, ...] = ()
    """The kernel's id of each descriptor, as in the ``id`` column."""
    trace_format: TraceFormat | None = None

    @property
    def attrs(self) -> tuple[Attr]:
        return (self.attr,)

    @property
    def user_only(self) -> bool:
        return self.attr.exclude_kernel and not self.attr.exclude_user

    @property
    def is_dummy(self) -> bool:
        """Whether it is there only to carry sideband records."""
        return is_software(self.attr, Software.DUMMY)

    def __repr__(self) -> str:
        return f"<RecordedEvent {self.name!r}: {self.attr}>"


@dataclass(frozen=True)
class Loss:
    """What did not reach a recording."""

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
