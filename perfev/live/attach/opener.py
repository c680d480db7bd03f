"""Opening a unit at one site, and settling for less where that still gives a true result."""

import errno
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from perfev._native import address_of, ffi
from perfev._util.text import encode
from perfev.abi.attr import Attr
from perfev.abi.enums import OpenFlag, ReadFormat, SampleType
from perfev.abi.event import Encoding, Event
from perfev.errors import TargetError
from perfev.events import traits
from perfev.events.terms import as_own_event
from perfev.host import Host
from perfev.host.files import out_of_descriptors
from perfev.kernel.fd import PerfFd
from perfev.kernel.syscall import DUMMY, errno_of, open_descriptor
from perfev.live.plan.groups import Member, Unit

_WEIGHTS = SampleType.WEIGHT | SampleType.WEIGHT_STRUCT


class Site(NamedTuple):
    """Where a unit is opened."""

    pid: int
    cpu: int
    flags: int = OpenFlag.FD_CLOEXEC
    inherit: bool = False
    threads_only: bool = False
    from_exec: bool = False

    @property
    def origin(self) -> int | None:
        """The thread that it is opened on."""
        return self.pid if self.pid > 0 and not self.flags & OpenFlag.PID_CGROUP else None

    @property
    def is_always_on(self) -> bool:
        """ENABLE and DISABLE would miss a thread that is being cloned, so these events never get them."""
        return self.inherit or self.from_exec


class Opened(NamedTuple):
    unit: Unit
    site: Site
    fds: list[PerfFd]
    """One for each member; the first leads."""

    def close(self) -> None:
        for fd in reversed(self.fds):
            fd.close()


class GroupTorn(Exception):
    """The thread cloned or ended while its group was half open. Opening it again can work."""


def dummy_unit(name: str, attr: Attr = DUMMY) -> Unit:
    """An event of our own, which counts nothing."""
    encoding = Encoding(attr)
    return Unit([Member(Event(name, (encoding,)), encoding, attr)], encoding, is_split=False)


@cache
def _lasting_string(text: str) -> Any:
    """The kernel reads a probe's string again whenever a task inherits the event, so it is never freed."""
    return ffi.new("char[]", encode(text))


class Opener:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._settled: set[Member] = set()
        self._attrs: dict[tuple[Member, bool, tuple[bool, ...]], Attr] = {}

    def open(self, unit: Unit, site: Site, *, may_retry: bool = False) -> Opened:
        """With ``may_retry``, a refusal that a clone can cause raises GroupTorn."""
        opened = Opened(unit, site, [])
        try:
            for member in unit.members:
                leader = opened.fds[0].fileno() if opened.fds else -1
                opened.fds.append(self._open_member(member, site, leader, may_retry))
                if member.event.filter:
                    opened.fds[-1].set_filter(member.event.filter)
        except BaseException:
            opened.close()
            raise
        return opened

    def _open_member(self, member: Member, site: Site, leader: int, may_retry: bool) -> PerfFd:
        cache_key = member, leader < 0, site[3:]
        while True:
            if cache_key not in self._attrs:
                self._attrs[cache_key] = _placed(member, site, is_leader=leader < 0)
            attr = self._attrs[cache_key]
            result = open_descriptor(attr, site.pid, site.cpu, leader, site.flags)
            if not isinstance(result, int):
                self._settled.add(member)
                return PerfFd(result, attr, member.event.name)
            if result == errno.ESRCH:
                raise TargetError(
                    errno.ESRCH, f"cannot open {member.event.name}: there is no task {site.pid}, or it has ended"
                )
            if result == errno.EMFILE:
                raise out_of_descriptors(f"open {member.event.name}")
            if may_retry and leader >= 0 and result in (errno.EINVAL, errno.ENODEV):
                raise GroupTorn
            lesser = None if member in self._settled else next(self._fallbacks(member, result), None)
            if lesser is None:
                from perfev.kernel.diagnosis.attempt import Attempt
                from perfev.kernel.diagnosis.opening import explain

                event = member.event
                where = site.pid, site.cpu, leader, site.flags
                raise explain(Attempt(event.name, attr, *where, self._host, member.encoding, event.probe), result)
            member.attr = lesser
            del self._attrs[cache_key]

    def _fallbacks(self, member: Member, code: int) -> Iterator[Attr]:
        attr = member.attr
        if code in (errno.EACCES, errno.EPERM):
            has_callchain = SampleType.CALLCHAIN in attr.sample_type
            if not attr.exclude_kernel and _means_something_in_user_mode(member):
                yield traits.in_user_mode(attr)
            if attr.exclude_kernel and has_callchain and not attr.exclude_callchain_kernel:
                yield attr.replace(exclude_callchain_kernel=True)
        if code == errno.EINVAL:
            if ReadFormat.LOST in attr.read_format and not kernel_has(DUMMY.replace(read_format=ReadFormat.LOST)):
                yield attr.replace(read_format=attr.read_format ^ ReadFormat.LOST)
            if attr.build_id and not kernel_has(DUMMY.replace(build_id=True)):
                yield attr.replace(build_id=False)
        if code == errno.ENOENT and (pmu := self._host.pmus.get(member.encoding.pmu or "")):
            yield from as_own_event(attr, pmu, self._host)
        # Without precision, a memory event would go on sampling, but with no address, source or latency.
        is_memory_event = SampleType.DATA_SRC in attr.sample_type and attr.sample_type & _WEIGHTS
        can_step_down = member.event.max_precise and attr.precise_ip > bool(is_memory_event)
        if code in (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOENT) and can_step_down:
            yield attr.replace(precise_ip=attr.precise_ip - 1)


def kernel_has(attr: Attr) -> bool:
    """Whether the kernel knows every bit of that attr."""
    return errno_of(attr) not in (errno.EINVAL, errno.E2BIG)


def _means_something_in_user_mode(member: Member) -> bool:
    attr, encoding = member.attr, member.encoding
    chose_modes = attr.exclude_user or attr.exclude_hv
    has_one_mode = (
        traits.fires_only_in_kernel(encoding, member.event.tracepoint)
        or traits.takes_no_exclusions(encoding)
        or traits.is_probe(encoding)
    )
    return not (chose_modes or has_one_mode or SampleType.PHYS_ADDR in attr.sample_type)


def _placed(member: Member, site: Site, *, is_leader: bool) -> Attr:
    event = member.event
    changes: dict[str, int] = {
        "inherit": site.inherit,
        "inherit_thread": site.inherit and site.threads_only,
        "disabled": is_leader and (site.from_exec or not site.inherit),
        "enable_on_exec": is_leader and site.from_exec,
    }
    if event.probe is not None:
        changes["config1"] = address_of(_lasting_string(event.probe))
    # After an exec, the watched address and the probe's string mean nothing.
    is_bound_to_memory = event.watched is not None or traits.is_probe(member.encoding)
    if is_bound_to_memory and site.inherit and not site.from_exec and can_remove_on_exec():
        changes["remove_on_exec"] = True
    return member.attr.replace(**changes)


def can_remove_on_exec() -> bool:
    return kernel_has(DUMMY.replace(remove_on_exec=True))
