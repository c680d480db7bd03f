"""Letting the ordinary events stand by while their twins do all the work, as _native/python_standby.h describes."""

from typing import Any

from perfev._native import ffi, lib
from perfev.kernel.fd import PerfFd, perf_event_open
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.attachment import Attachment
from perfev.live.attach.launcher import ThreadLauncher
from perfev.live.plan.groups import Purpose


class Standby:
    """It comes before a command is spawned. ``native`` is a ``struct pe_standby``."""

    def __init__(self, attachment: Attachment) -> None:
        launcher = attachment.launcher
        fds = [
            each.fds[0].fileno() for each in attachment.of_purpose(Purpose.EVENTS) if each.group.members[0].stands_by
        ]
        # An exec uses up the enable_on_exec of the event that it meets, and new processes copy that of the original.
        # A gate has the original itself. A thread could swap it with its child, unless one event is not inherited.
        self._not_inherited: PerfFd | None = None
        if isinstance(launcher, ThreadLauncher) and fds:
            self._not_inherited = perf_event_open(DUMMY, launcher.tid)
        elif launcher:
            fds = []
        native = lib.pe_standby_new(fds, len(fds))
        if not native:
            raise MemoryError
        self.native: Any = ffi.gc(native, lib.pe_standby_free)

    def set_sampling(self, is_sampling: bool) -> None:
        lib.pe_standby_set_sampling(self.native, is_sampling)

    def close(self) -> None:
        if self._not_inherited:
            self._not_inherited.close()
