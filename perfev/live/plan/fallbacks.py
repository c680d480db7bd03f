"""What to try next when the kernel refuses a member of a group. Each step still gives a true result."""

import errno
from collections.abc import Callable
from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.enums import ReadFormat, SampleType
from perfev.events import traits
from perfev.events.terms import as_own_event
from perfev.host import Host, Pmu
from perfev.kernel.syscall import DUMMY
from perfev.live.plan import drivers
from perfev.live.plan.groups import Member, PlannedGroup
from perfev.live.plan.sampling import default_frequency


class Kernel(NamedTuple):
    """The questions that a step may ask, since one errno has many causes."""

    has: Callable[[Attr], bool]
    """Whether it knows every bit of an attr."""
    bare_refusal: Callable[[Attr, bool], int]
    """The errno for an event's code alone, with or without exclude_guest, or 0 if that opens."""


class Refusal(NamedTuple):
    group: PlannedGroup
    position: int
    """Which member was refused."""
    errno: int
    host: Host
    kernel: Kernel

    @property
    def member(self) -> Member:
        return self.group.members[self.position]

    @property
    def attr(self) -> Attr:
        return self.member.attr

    @property
    def pmu(self) -> Pmu | None:
        return self.host.pmus.get(self.member.encoding.pmu or "")

    def with_attr(self, attr: Attr) -> PlannedGroup:
        return self.group.with_attr(self.position, attr)


def next_group(refusal: Refusal) -> PlannedGroup | None:
    """The group after the first step that applies, or None if the refusal stands."""
    for errnos, step in _STEPS:
        if refusal.errno in errnos and (group := step(refusal)):
            return group
    return None


def _in_user_mode(refusal: Refusal) -> PlannedGroup | None:
    """Kernel mode is denied to the rest of the group as well, so they all change at once."""
    if not _means_something_in_user_mode(refusal.member, refusal.host):
        return None
    members = list(refusal.group.members)
    for position in range(refusal.position, len(members)):
        member = members[position]
        if _means_something_in_user_mode(member, refusal.host):
            pmu = refusal.host.pmus.get(member.encoding.pmu or "")
            attr = drivers.with_exclusions_applied(traits.in_user_mode(member.attr), pmu)
            members[position] = member._replace(attr=attr)
    return refusal.group.with_members(members)


def _means_something_in_user_mode(member: Member, host: Host) -> bool:
    attr, encoding = member.attr, member.encoding
    if attr.exclude_kernel or attr.exclude_user or attr.exclude_hv:  # the user has chosen the modes
        return False
    if SampleType.PHYS_ADDR in attr.sample_type:  # it needs the same privilege in any mode
        return False
    pmu = host.pmus.get(encoding.pmu or "")
    if pmu and drivers.is_ibs(pmu) and "swfilt" not in pmu.term_names:
        return False
    fires_only_in_kernel = traits.fires_only_in_kernel(encoding, member.event.tracepoint)
    return not (fires_only_in_kernel or traits.takes_no_exclusions(encoding) or traits.is_probe(encoding))


def _without_kernel_frames(refusal: Refusal) -> PlannedGroup | None:
    attr = refusal.attr
    if attr.exclude_kernel and SampleType.CALLCHAIN in attr.sample_type and not attr.exclude_callchain_kernel:
        return refusal.with_attr(attr.replace(exclude_callchain_kernel=True))
    return None


def _without_lost_count(refusal: Refusal) -> PlannedGroup | None:
    attr = refusal.attr
    if ReadFormat.LOST in attr.read_format and not refusal.kernel.has(DUMMY.replace(read_format=ReadFormat.LOST)):
        return refusal.with_attr(attr.replace(read_format=attr.read_format ^ ReadFormat.LOST))
    return None


def _without_build_ids(refusal: Refusal) -> PlannedGroup | None:
    if refusal.attr.build_id and not refusal.kernel.has(DUMMY.replace(build_id=True)):
        return refusal.with_attr(refusal.attr.replace(build_id=False))
    return None


def _with_plain_weight(refusal: Refusal) -> PlannedGroup | None:
    """Before Linux 5.12 a load has only its one latency."""
    attr, struct = refusal.attr, SampleType.WEIGHT_STRUCT
    if not (traits.is_memory_event(attr) and struct in attr.sample_type):
        return None
    if refusal.kernel.has(DUMMY.replace(sample_type=struct)):
        return None
    return refusal.with_attr(attr.replace(sample_type=attr.sample_type ^ struct | SampleType.WEIGHT))


def _without_guests(refusal: Refusal) -> PlannedGroup | None:
    """Apple's PMUs cannot count in a virtual machine, and neither can one that is passed through to a guest."""
    attr, bare_refusal = refusal.attr, refusal.kernel.bare_refusal
    if attr.exclude_guest or attr.exclude_host or traits.needs_no_counter(refusal.member.encoding):
        return None
    if bare_refusal(attr, False) == errno.EOPNOTSUPP and bare_refusal(attr, True) == 0:
        return refusal.with_attr(attr.replace(exclude_guest=True))
    return None


def _under_the_pmus_own_code(refusal: Refusal) -> PlannedGroup | None:
    own = as_own_event(refusal.attr, refusal.pmu, refusal.host) if refusal.pmu else None
    return refusal.with_attr(own) if own else None


def _without_this_core_type(refusal: Refusal) -> PlannedGroup | None:
    """A generic event can exist on one core type and not on another. The opener says what was left out."""
    member = refusal.member
    if not member.is_split or len(member.event.encodings) < 2:
        return None
    if refusal.kernel.bare_refusal(member.attr, member.attr.exclude_guest) not in (errno.ENOENT, errno.EINVAL):
        return None
    return refusal.group.with_members(each for each in refusal.group.members if each is not member)


def _less_precise(refusal: Refusal) -> PlannedGroup | None:
    # Without precision, a memory event would go on sampling, but with no address, source or latency.
    # One that is precise without being asked to is so because its vendor says that it works no other way.
    must_be_precise = traits.is_memory_event(refusal.attr) or not refusal.member.encoding.attr.precise_ip
    least = 1 if must_be_precise else 0
    if not refusal.member.event.max_precise or refusal.attr.precise_ip <= least:
        return None
    attr = refusal.attr.replace(precise_ip=refusal.attr.precise_ip - 1)
    if attr.precise_ip == 0 and refusal.member.has_default_rate:
        # The default period is meant for PEBS. At an interrupt for each sample, it is far too fast.
        fields = attr.sample_type | SampleType.PERIOD
        attr = attr.replace(sample_freq=default_frequency(refusal.host), sample_type=fields)
    return refusal.with_attr(attr)


_DENIED = errno.EACCES, errno.EPERM
_STEPS: list[tuple[tuple[int, ...], Callable[[Refusal], PlannedGroup | None]]] = [
    (_DENIED, _in_user_mode),
    (_DENIED, _without_kernel_frames),
    ((errno.EINVAL,), _without_lost_count),
    ((errno.EINVAL,), _without_build_ids),
    ((errno.EINVAL,), _with_plain_weight),
    ((errno.EOPNOTSUPP,), _without_guests),
    ((errno.ENOENT,), _under_the_pmus_own_code),
    ((errno.ENOENT, errno.EINVAL), _without_this_core_type),
    ((errno.ENOENT, errno.EINVAL, errno.EOPNOTSUPP), _less_precise),
]
