"""A command should start as it would from the caller's shell, without what Python or perfev changed in this process."""

import functools
import os
import resource
from collections.abc import Callable

from perfev.host.files import read_bytes

_COERCED_LOCALES = "C.UTF-8", "C.utf8", "UTF-8"


def callers_environment() -> dict[str, str] | None:
    """The environment with the caller's own LC_CTYPE, or None if this process still has that.

    In the C locale, Python sets LC_CTYPE to a UTF-8 locale as it starts (PEP 538). That would change how a command
    such as sort or grep works, and how fast. The kernel keeps the environment that a process started with.
    """
    if os.environ.get("LC_CTYPE") not in _COERCED_LOCALES:
        return None
    at_start = read_bytes("/proc/self/environ")
    if at_start is None:
        return None
    environment = dict(os.environ)
    del environment["LC_CTYPE"]
    for entry in at_start.split(b"\0"):
        if entry.startswith(b"LC_CTYPE="):
            environment["LC_CTYPE"] = os.fsdecode(entry.removeprefix(b"LC_CTYPE="))
            break
    return environment


class DescriptorLimit:
    """The limit on open descriptors as it is now. Opening many events raises it, but a command may rely on it."""

    def __init__(self) -> None:
        self._limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def restorer(self) -> Callable[[], None] | None:
        """A ``preexec_fn`` that gives a child the earlier limit, or None if the limit has not changed."""
        if resource.getrlimit(resource.RLIMIT_NOFILE) == self._limits:
            return None
        return functools.partial(resource.setrlimit, resource.RLIMIT_NOFILE, self._limits)
