"""Intel's top-down metrics, such as topdown-retiring, which open only in a group that the event slots leads."""

from perfev.abi.event import Event
from perfev.events import traits
from perfev.host import Host
from perfev.live.plan.groups import Member, PlannedGroup


def is_metric(member: Member, host: Host) -> bool:
    pmu = host.pmus.get(member.encoding.pmu or "") if traits.is_top_down_metric(member.encoding) else None
    return pmu is not None and "slots" in pmu.alias_names


def with_slots_leaders(groups: list[PlannedGroup], host: Host) -> list[PlannedGroup]:
    """The groups, with slots at the head of each that has a metric.

    One counter serves slots and all of the metrics, so in groups of their own they would take turns. As perf does,
    this gathers those that were given alone into one group.
    """
    lone_metrics = {
        _modes(group.members[0]) for group in groups if len(group.members) == 1 and is_metric(group.members[0], host)
    }
    result: list[PlannedGroup] = []
    gathering_at: dict[object, int] = {}
    for group in groups:
        first = group.members[0]
        is_lone = len(group.members) == 1 and (is_metric(first, host) or traits.is_slots(first.encoding))
        if not (is_lone and _modes(first) in lone_metrics):
            result.append(group)
            continue
        index = gathering_at.setdefault(_modes(first), len(result))
        if index == len(result):
            result.append(group)
        elif any(member.attr.config == first.attr.config for member in result[index].members):
            result.append(group)  # a group can hold each metric only once
        else:
            result[index] = result[index].with_members((*result[index].members, first))
    return [_led_by_slots(group, host) for group in result]


def _modes(member: Member) -> object:
    """All that must be equal for two of these events to share a counter."""
    return member.encoding.pmu, member.attr.replace(config=0)


def _led_by_slots(group: PlannedGroup, host: Host) -> PlannedGroup:
    metrics = [member for member in group.members if is_metric(member, host)]
    if not metrics:
        return group
    slots = next((member for member in group.members if traits.is_slots(member.encoding)), None)
    others = [member for member in group.members if member is not slots]
    if slots is None:
        attr = metrics[0].attr.replace(config=traits.SLOTS)
        encoding = metrics[0].encoding._with(attr=attr)
        slots = Member(Event("slots", (encoding,)), encoding, attr, is_added=True)

    # The kernel takes pinned and exclusive only from the leader.
    former = group.members[0].attr
    leader = slots._replace(attr=slots.attr.replace(pinned=former.pinned, exclusive=former.exclusive))
    others = [member._replace(attr=member.attr.replace(pinned=False, exclusive=False)) for member in others]
    return group.with_members((leader, *others))
