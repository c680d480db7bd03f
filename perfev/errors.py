"""The exceptions and the warning."""

import enum
import sys
import warnings
from collections.abc import Mapping


class Remedy(enum.Enum):
    """Something that a message tells the user to do. The value is how to do it from Python."""

    LIST_EVENTS = "perfev.list_events()"
    LIST_METRICS = "perfev.list_metrics()"
    FORMULA = "perfev.Formula(name, expression)"
    LOAD_PARTIAL_FILE = "perfev.load(..., partial=True)"
    PARTIAL = "partial=True"
    MAX_RATIO = "max_ratio"
    EVENT = "event="
    SYMFS = "symfs="
    SYMFS_ROOT = "symfs='/'"
    KALLSYMS = "kallsyms="
    RING_SIZE = "ring_size"
    INCLUSIVE = "inclusive=True"
    SOURCE_DIRS = "source_dirs="
    NORMALIZE = "normalize=True"


class Message(str):
    """The text of an error or a warning, which keeps its remedies as values so that a front end can respell them.

    As a string it speaks Python: ``Message("raise ", Remedy.MAX_RATIO)`` is "raise max_ratio". To add to a
    Message, make it a part of another. An f-string would keep only the text.
    """

    _parts: tuple[str | Remedy, ...]

    def __new__(cls, *parts: str | Remedy) -> "Message":
        message = super().__new__(cls, "".join(part.value if isinstance(part, Remedy) else part for part in parts))
        message._parts = parts
        return message

    def spelled(self, spellings: Mapping[Remedy, str]) -> str:
        """The text, with each remedy as ``spellings`` has it."""
        pieces = []
        for part in self._parts:
            if isinstance(part, Remedy):
                pieces.append(spellings[part])
            elif isinstance(part, Message):
                pieces.append(part.spelled(spellings))
            else:
                pieces.append(part)
        return "".join(pieces)


class Error(Exception):
    """The parent of every perfev exception."""


class EventError(Error, ValueError):
    """An unknown event name, a bad term, or settings that cannot go together."""


class FormatError(Error, ValueError):
    """A damaged file or record. ``offset`` is the byte at which the damage was found, if there is one."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message, offset)
        self.message = message
        self.offset = offset

    def __str__(self) -> str:
        return self.message if self.offset is None else f"{self.message} (at offset {self.offset:#x})"


class NotCountedError(Error):
    """The event was enabled but never got a counter, so it has no value."""


class StateError(Error, ValueError):
    """The object cannot do this now: it is closed, belongs to the parent of a fork, or was set up another way."""


class SystemCallError(Error, OSError):
    """The kernel refused. ``errno`` is the kernel's."""

    _cause: str | None = None
    """The part of the message that says why, without what was tried and without the advice."""

    @classmethod
    def _because(cls, code: int, cause: str, *, doing: str = "", advice: str = "") -> "SystemCallError":
        """The error "cannot <doing>: <cause>. <advice>"."""
        opening = f"cannot {doing}: " if doing else ""
        error = cls(code, Message(opening, cause, ". " if advice else "", advice))
        error._cause = cause
        return error


class UnsupportedError(SystemCallError):
    """This machine cannot do it."""


class AccessError(SystemCallError, PermissionError):
    """The paranoid level, a missing capability or a seccomp filter forbids it."""


class ResourceError(SystemCallError):
    """Out of descriptors, locked memory, debug registers or counters."""


class TargetError(SystemCallError):
    """The process, thread, CPU or cgroup is not there."""


class CommandNotFoundError(TargetError, FileNotFoundError):
    """A Command's program or working directory is not there."""


class PerfevWarning(UserWarning):
    """A result is incomplete, or will not mean what it seems to."""


def warn(message: str) -> None:
    """Issue a PerfevWarning at the nearest line that is not perfev's own."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "perfev":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PerfevWarning, stacklevel=level)
