"""The exceptions and the warning."""

import sys
import warnings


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
