"""The twins of a Sampler's events in one Python process."""

import os
from typing import Any

from perfev._native import ffi, lib
from perfev.errors import SystemCallError
from perfev.live.attach.attachment import Attachment
from perfev.live.attach.opener import Opened
from perfev.live.plan import python_frames
from perfev.live.plan.groups import Purpose
from perfev.live.plan.plan import Plan
from perfev.live.sampling.description import Description
from perfev.live.sampling.loss import lost_by
from perfev.live.sampling.rings import Rings
from perfev.live.sampling.switching import Switch
from perfev.targets import Targets


class Twins:
    """They open stopped. ``python`` is the Sampler's ``struct pe_python``."""

    def __init__(self, python: Any, pid: int, target: Targets, ordinary: Attachment, rings: Rings) -> None:
        self.pid = pid
        self._python, self._ordinary, self._rings = python, ordinary, rings
        self._attachment = Attachment(target, ordinary.host, for_rings=True)
        self._process: Any = None

    def open(self, description: Description, channel_fd: int, signal_data: int) -> None:
        """The process must have its handler by now. If this fails, :meth:`close` leaves nothing open."""
        at_cpu = {(each.group, each.site.cpu): each for each in self._ordinary.of_purpose(Purpose.EVENTS)}
        twin_groups = {group: python_frames.twin_of(group, signal_data) for group, _ in at_cpu}
        self._attachment.open(Plan((), tuple(twin_groups.values()), ()))

        ordinary_groups = {twin: group for group, twin in twin_groups.items()}
        event_numbers = {fd: number for number, (_, fds) in enumerate(description.members) for fd in fds}
        twins = []
        for each in self._opened:
            ordinary = at_cpu[ordinary_groups[each.group], each.site.cpu]
            for fd, ordinary_fd in zip(each.fds, ordinary.fds, strict=True):
                self._rings.share(fd, ordinary_fd)
                twins.append((fd.fileno(), fd is each.fds[0], fd.id(), ordinary_fd.id(), event_numbers[ordinary_fd]))
        self._switch = Switch(self._opened, self._rings)
        self._process = lib.pe_python_adopt(self._python, self.pid, channel_fd, twins, len(twins))
        if not self._process:
            raise SystemCallError(ffi.errno, f"cannot map its channel: {os.strerror(ffi.errno)}")

    @property
    def _opened(self) -> list[Opened]:
        return self._attachment.of_purpose(Purpose.EVENTS)

    @property
    def state(self) -> int:
        """One of PE_PYTHON_ACTIVE and its kin."""
        state: int = lib.pe_python_state(self._python, self._process)
        return state

    @property
    def has_ended(self) -> bool:
        return self.state != lib.PE_PYTHON_ACTIVE or self._attachment.tasks.has_ended

    def on(self) -> None:
        if lib.pe_python_set_sampling(self._python, self._process, True):
            self._switch.enable_inherited([self.pid])
            self._switch.on()

    def off(self) -> None:
        lib.pe_python_set_sampling(self._python, self._process, False)
        self._switch.off()

    def lost(self) -> int:
        return sum(lost_by(fd) for each in self._opened for fd in each.fds)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            lib.pe_python_release(self._python, process)
        for each in self._opened:
            for fd in each.fds:
                self._rings.forget(fd)
        self._attachment.close()
