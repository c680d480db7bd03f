"""Finding out what a Sampler's plan comes to, after the fallbacks that opening it would take."""

import errno
from collections.abc import Iterator
from typing import NamedTuple

from perfev.abi.enums import SampleType
from perfev.errors import AccessError, SystemCallError, UnsupportedError
from perfev.events import traits
from perfev.host import Host, tasks
from perfev.live.attach.opener import Opener, Site
from perfev.live.plan import drivers, fallbacks
from perfev.live.plan.groups import PlannedGroup

# Another machine's kernel cannot be asked, and is taken to know every attr and event.
_ABLE_KERNEL = fallbacks.Kernel(has=lambda attr: True, bare_refusal=lambda attr, exclude_guest: 0)


class Outcome(NamedTuple):
    group: PlannedGroup
    refusal: SystemCallError | None
    """Why it cannot be opened."""


def outcome_of(group: PlannedGroup, host: Host) -> Outcome:
    """On this machine the kernel answers, for the calling thread. The events never run, and are closed at once."""
    if not (host._is_this_machine and any(member.attr.precise_ip for member in group.members)):
        return _predicted(group, host)
    try:
        opened = Opener(host).open(group, Site(0, -1))
    except AccessError:  # it has no bearing on large PEBS, and the Sampler may run with more privilege
        return _predicted(group, host)
    except SystemCallError as refusal:
        return Outcome(group, refusal)
    if opened is None:
        return Outcome(group.with_members(()), None)
    opened.close()
    return Outcome(opened.group, None)


def _predicted(group: PlannedGroup, host: Host) -> Outcome:
    """The same fallbacks, for the refusals that the host's description lets one foresee."""
    position = 0
    while position < len(group.members):
        for error in _foreseen_refusals(group, position, host):
            lesser = fallbacks.next_group(fallbacks.Refusal(group, position, error.errno or 0, host, _ABLE_KERNEL))
            if lesser:
                group = lesser
                break
            if not isinstance(error, AccessError):
                return Outcome(group, error)
        else:
            position += 1
    return Outcome(group, None)


def _foreseen_refusals(group: PlannedGroup, position: int, host: Host) -> Iterator[SystemCallError]:
    member = group.members[position]
    attr, pmu = member.attr, host.pmus.get(member.encoding.pmu or "")
    is_privileged = tasks.capabilities() & {"CAP_PERFMON", "CAP_SYS_ADMIN"}
    if not attr.exclude_kernel and (host.paranoid or 0) >= 2 and not is_privileged:
        yield AccessError(errno.EACCES, "kernel mode is denied")
    if pmu is None:
        return
    if traits.is_mem_loads(member.encoding) and "mem-loads-aux" in pmu.alias_names:
        has_leader = any(traits.is_mem_loads_aux(earlier.encoding) for earlier in group.members[:position])
        if SampleType.DATA_SRC in attr.sample_type and not has_leader:
            yield UnsupportedError(errno.ENODATA, "on this CPU it needs mem-loads-aux to lead its group")
    if attr.precise_ip == 3 and drivers.lacks_level_3(member.encoding, pmu):
        yield UnsupportedError(errno.EINVAL, "this CPU does not offer precise_ip=3 for loads")
