"""The answer of :func:`check`."""

from dataclasses import dataclass
from html import escape
from typing import Any

from perfev._text import printable
from perfev.abi.attr import Attr

_WORDS = {True: "yes", False: "no", None: "unknown"}


@dataclass(frozen=True, repr=False)
class Blocker:
    """One thing that stands, or may stand, in the way of large PEBS."""

    field: str
    """A sample field such as "data_page_size", an attr field such as "freq", or "pmu" for the machine itself."""
    reason: str
    event: str | None = None
    """The name of the event that has it; None if it is no one event's."""

    def __str__(self) -> str:
        return printable(f"{self.field}{f' of {self.event}' if self.event else ''}: {self.reason}")

    def __repr__(self) -> str:
        return f"<Blocker {self}>"


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether events get large PEBS. It is a prediction: the kernel reports nothing of the kind."""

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
        """None where it hangs on what the machine does not reveal."""
        return False if self.blockers else None if self.doubts else True

    def __bool__(self) -> bool:
        return self.large is True

    def _sections(self) -> list[tuple[str, list[str]]]:
        findings = [*map(str, self.blockers), *(f"perhaps {doubt}" for doubt in self.doubts), *self.notes]
        return [
            (f"Large PEBS: {_WORDS[self.large]}", list(map(printable, findings))),
            (f"pid and tid are right: {_WORDS[self.attribution_safe]}", [printable(self.attribution_reason)]),
        ]

    def __repr__(self) -> str:
        return "\n".join("\n  - ".join([heading, *lines]) for heading, lines in self._sections())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        body = "".join(
            f"<p><b>{heading}</b></p><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for heading, lines in self._sections()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
