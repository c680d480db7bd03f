"""The answer of :func:`check`."""

from dataclasses import dataclass

from perfev._util.text import printable, shortened
from perfev.abi.attr import Attr
from perfev.tables.printing import Tabular, TextTable

_SHOWN = 20
_WORDS = {True: "yes", False: "no", None: "unknown"}


@dataclass(frozen=True, repr=False)
class Blocker:
    """One thing that stands, or may stand, in the way of large PEBS.

    Example::

        for blocker in pebs.check("cycles:pp", frequency=1000).blockers:
            print(blocker.field, blocker.reason)
    """

    field: str
    """A sample field such as "data_page_size" or an attr field such as "freq". It is "pmu" for the machine itself, and
    "open" for an event that the kernel refuses."""
    reason: str
    event: str | None = None
    """The name of the event that has it; None if it is no one event's."""

    def __str__(self) -> str:
        subject = f"{self.field} of {self.event}" if self.event else self.field
        return printable(f"{subject}: {self.reason}")

    def __repr__(self) -> str:
        return f"<Blocker {self}>"


def split_by_certainty(is_certain: dict[Blocker, bool]) -> tuple[tuple[Blocker, ...], tuple[Blocker, ...]]:
    """The blockers and the doubts of a Verdict."""
    blockers = tuple(blocker for blocker in is_certain if is_certain[blocker])
    doubts = tuple(blocker for blocker in is_certain if not is_certain[blocker])
    return blockers, doubts


@dataclass(frozen=True, repr=False)
class Verdict(Tabular):
    """What :func:`check` gives. It is a prediction, since the kernel does not report whether it uses large PEBS.

    Example::

        verdict = pebs.check("cycles:pp")
        if not verdict:
            print(verdict.blockers)
    """

    blockers: tuple[Blocker, ...]
    """What is known to prevent it."""
    doubts: tuple[Blocker, ...]
    """What prevents it on some machines that look like this one."""
    attribution_safe: bool | None
    """Whether no sample stays in the buffer over a context switch, so that pid and tid are right."""
    attribution_reason: str
    attrs: tuple[Attr, ...]
    """What was judged: the attrs of a Sampler, but for the bits that follow from its target, such as ``inherit``."""
    notes: tuple[str, ...] = ()

    @property
    def large(self) -> bool | None:
        """The answer. It is None where it depends on something that the machine does not reveal."""
        if self.blockers:
            return False
        return None if self.doubts else True

    def __bool__(self) -> bool:
        return self.large is True

    def _table(self) -> TextTable:
        found = [("blocks", each) for each in self.blockers] + [("perhaps", each) for each in self.doubts]
        rows = [[how, each.field, shortened(each.event or "", 40), each.reason] for how, each in found[:_SHOWN]]
        title = f"Large PEBS: {_WORDS[self.large]}; pid and tid are right: {_WORDS[self.attribution_safe]}"
        footer = list(self.notes[:_SHOWN])
        if len(found) > _SHOWN:
            footer.insert(0, f"... {len(found):,} findings in all")
        header = ["", "field", "event", "reason"]
        return TextTable(title, header, rows, "<<<<", "; ".join([*footer, self.attribution_reason]), max_cell=200)
