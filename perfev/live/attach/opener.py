"""Opening a planned group at one site, and taking the plan's fallbacks where the kernel refuses."""

import errno
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from perfev._native import address_of, ffi
from perfev._util.text import encode
from perfev.abi.attr import Attr
from perfev.abi.enums import OpenFlag
from perfev.errors import SystemCallError, TargetError
from perfev.events import traits
from perfev.host import Host
from perfev.host.files import out_of_descriptors
from perfev.kernel import features
from perfev.kernel.fd import HasFileno, PerfFd
from perfev.kernel.syscall import open_descriptor
from perfev.live.plan.groups import Member, PlannedGroup


class Site(NamedTuple):
    """Where a group is opened: on a thread, on a CPU, or on both."""

    pid: int
    cpu: int
    flags: int = OpenFlag.FD_CLOEXEC
    inherit: bool = False
    threads_only: bool = False
    from_exec: bool = False

    @property
    def thread(self) -> int | None:
        """The thread that it is opened on, if any."""
        return self.pid if self.pid > 0 and not self.flags & OpenFlag.PID_CGROUP else None

    @property
    def is_always_on(self) -> bool:
        """ENABLE and DISABLE miss a thread that is being cloned, so these events need another way to start and stop."""
        return self.inherit or self.from_exec


class Opened(NamedTuple):
    group: PlannedGroup
    """As the kernel accepted it, after any fallbacks."""
    site: Site
    fds: list[PerfFd]
    """One for each member."""

    def close(self) -> None:
        for fd in reversed(self.fds):
            fd.close()


class LeftOut(NamedTuple):
    """A member that its core type does not have."""

    member: Member
    error: SystemCallError
    cpus: set[int]
    """The CPUs on which it would have been opened."""


class GroupTorn(Exception):
    """The thread cloned or ended while its group was half open. Opening it again can work."""


@cache
def _lasting_string(text: str) -> Any:
    """The kernel reads a probe's string again whenever a task inherits the event, so it is never freed."""
    return ffi.new("char[]", encode(text))


class Opener:
    """Once a group has opened somewhere, it is opened the same way everywhere, so that its parts add up."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._settled: dict[PlannedGroup, PlannedGroup] = {}
        self._left_out: dict[PlannedGroup, list[LeftOut]] = {}
        self._attrs: dict[tuple[object, ...], Attr] = {}
        self.program_for: Callable[[Member, Site], HasFileno | None] = lambda member, site: None
        """Gives the BPF program, if any, that an event is to get as soon as it is open."""

    @property
    def left_out(self) -> list[LeftOut]:
        return [each for of_group in self._left_out.values() for each in of_group]

    def open(self, planned: PlannedGroup, site: Site, *, may_retry: bool = False) -> Opened | None:
        """None if every member was left out. With ``may_retry``, a refusal that a clone can cause raises GroupTorn."""
        fds: list[PerfFd] = []
        try:
            group = self._open_members(planned, site, fds, may_retry)
            if len(fds) > 1 and site.inherit and not site.from_exec:
                fds[0].enable()
        except BaseException:
            Opened(planned, site, fds).close()
            raise
        self._settled[planned] = group
        for each in self._left_out.get(planned, ()):
            each.cpus.add(site.cpu)
        return Opened(group, site, fds) if fds else None

    def _open_members(self, planned: PlannedGroup, site: Site, fds: list[PerfFd], may_retry: bool) -> PlannedGroup:
        group = self._settled.get(planned, planned)
        left_out = []
        # A fallback changes only the refused member and those after it, so what is open stays open.
        while (position := len(fds)) < len(group.members):
            member, attr = group.members[position], self._attr_at(site, group, position)
            leader = fds[0].fileno() if fds else -1
            program = self.program_for(member, site)
            result = open_descriptor(attr, site.pid, site.cpu, leader, site.flags)
            if not isinstance(result, int):
                fds.append(PerfFd(result, attr, member.event.name))
                if program:
                    fds[-1].set_bpf(program)
                if member.event.filter:
                    fds[-1].set_filter(member.event.filter)
                continue

            _raise_if_final(result, member, site)
            lesser = None if planned in self._settled else self._fallback(group, position, result)
            if lesser is None and may_retry and fds and result in (errno.EINVAL, errno.ENODEV):
                raise GroupTorn
            if lesser is None:
                raise self._explained(result, member, attr, site, leader)
            if len(lesser.members) < len(group.members):
                left_out.append(LeftOut(member, self._explained(result, member, attr, site, leader), set()))
            group = lesser
        self._left_out.setdefault(planned, left_out)
        return group

    def _fallback(self, group: PlannedGroup, position: int, code: int) -> PlannedGroup | None:
        from perfev.live.plan import fallbacks

        kernel = fallbacks.Kernel(features.kernel_has, features.bare_refusal)
        return fallbacks.next_group(fallbacks.Refusal(group, position, code, self._host, kernel))

    def _explained(self, code: int, member: Member, attr: Attr, site: Site, leader: int) -> SystemCallError:
        from perfev.kernel.diagnosis.attempt import Attempt
        from perfev.kernel.diagnosis.opening import explain

        place = site.pid, site.cpu, leader, site.flags
        return explain(Attempt(member.event.name, attr, self._host, *place, member.encoding, member.event.probe), code)

    def _attr_at(self, site: Site, group: PlannedGroup, position: int) -> Attr:
        """It is the same for every thread and CPU, of which there can be thousands."""
        key = group, position, site.inherit, site.threads_only, site.from_exec
        if key not in self._attrs:
            self._attrs[key] = _attr_at(site, group, position)
        return self._attrs[key]


def _raise_if_final(code: int, member: Member, site: Site) -> None:
    """These have one cause each, and without a free descriptor nothing could even be imported."""
    name = member.event.name
    if code == errno.ESRCH:
        raise TargetError(errno.ESRCH, f"cannot open {name}: there is no task {site.pid}, or it has ended")
    if code == errno.EMFILE:
        raise out_of_descriptors(f"open {name}")


def _attr_at(site: Site, group: PlannedGroup, position: int) -> Attr:
    member, is_leader = group.members[position], position == 0
    # A group is enabled only once it is whole. A top-down metric that joins a running leader would count nothing.
    starts_enabled = site.inherit and not site.from_exec and len(group.members) == 1
    changes: dict[str, int] = {
        "inherit": site.inherit,
        "inherit_thread": site.inherit and site.threads_only,
        "disabled": is_leader and not starts_enabled,
        "enable_on_exec": is_leader and (site.from_exec or (site.inherit and member.stands_by)),
    }
    if member.event.probe is not None:
        changes["config1"] = address_of(_lasting_string(member.event.probe))
    # After an exec, the watched address and the probe's string mean nothing.
    is_bound_to_memory = member.event.watched is not None or traits.is_probe(member.encoding)
    if is_bound_to_memory and site.inherit and not site.from_exec and features.can_remove_on_exec():
        changes["remove_on_exec"] = True
    return member.attr.replace(**changes)
