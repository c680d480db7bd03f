"""The attrs that Counters opens."""

from perfev.abi.attr import Attr
from perfev.abi.enums import ReadFormat, SampleType
from perfev.events.terms import term_value, with_term_set
from perfev.host import Host
from perfev.kernel.syscall import DUMMY
from perfev.live.plan.groups import Member, PlannedGroup, Purpose, dummy_group
from perfev.targets import Targets, Thread, is_cpu_wide

_TIMES = ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING
CLOCK = DUMMY.replace(read_format=_TIMES)


def for_counting(groups: list[PlannedGroup], target: Targets, host: Host) -> list[PlannedGroup]:
    planned = [
        group.with_members(member._replace(attr=_attr(member, group, target, host)) for member in group.members)
        for group in groups
    ]
    # A task moves between core types, and the enabled time of one type's event does not say how long it ran in all.
    if not is_cpu_wide(target) and any(member.is_split for group in groups for member in group.members):
        planned.append(dummy_group(Purpose.TASK_CLOCK, CLOCK))
    return planned


def allows_user_reads(group: PlannedGroup, target: Targets, host: Host) -> bool:
    """Whether the measured thread could read that group's counter itself, without a system call.

    Not on a hybrid CPU: a thread can move to the other core type between learning the counter's number and reading
    it, and the instruction faults where that counter does not exist.
    """
    if not (isinstance(target, Thread) and len(group.members) == 1 and group.can_multiplex):
        return False
    pmu = host.pmus.get(group.pmu.pmu or "")
    return pmu is not None and pmu.is_core and not host._has_core_types


def _attr(member: Member, group: PlannedGroup, target: Targets, host: Host) -> Attr:
    read_format = _TIMES | ReadFormat.GROUP if len(group.members) > 1 else _TIMES
    # The modifiers :S and :P are about samples, and mean nothing here.
    sample_type = int(member.attr.sample_type) & ~int(SampleType.READ)
    precise_ip = 0 if member.event.max_precise else member.attr.precise_ip
    attr = member.attr.replace(read_format=read_format, sample_type=sample_type, precise_ip=precise_ip)
    if member.event._has_default_period:
        attr = attr.replace(sample_period=0)

    # arm64 lets a thread read only the counters that were opened for that, and some CPUs refuse it for long ones.
    if allows_user_reads(group, target, host) and host.setting("perf_user_access") == 1:
        pmu = host.pmus[str(group.pmu.pmu)]
        if not ("long" in pmu.term_names and term_value(attr, pmu, "long")):
            attr = with_term_set(attr, pmu, "rdpmc")
    return attr
