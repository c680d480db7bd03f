"""Arm SPE takes one event at a time, so events that only choose different operations are opened as one."""

import errno

from perfev.abi.attr import Attr
from perfev.abi.event import Event, Group
from perfev.errors import ResourceError
from perfev.host import Host, Pmu

_FILTERS = "branch_filter", "load_filter", "store_filter"


def with_one_event(groups: list[Group], host: Host) -> tuple[list[Group], list[str]]:
    """Give the groups with their lone SPE events made one, as ``mem.loads()`` and ``mem.stores()`` need.

    Also give a warning if that one samples more than was asked for.
    """
    lone = [group for group in groups if len(group.events) == 1 and _is_spe(group.events[0])]
    events = [group.events[0] for group in lone]
    if len(events) < 2 or len({tuple(encoding.pmu for encoding in event.encodings) for event in events}) > 1:
        return groups, []

    names = " and ".join(event.name for event in events)
    encodings = []
    for alike in zip(*(event.encodings for event in events), strict=True):
        attr = _joined([encoding.attr for encoding in alike], host.pmus[str(alike[0].pmu)])
        if attr is None:
            raise ResourceError(
                errno.EBUSY,
                f"cannot open {names} together: Arm SPE takes one event at a time, and these differ in more than "
                "which operations they choose. Give them the same settings, or sample one",
            )
        encodings.append(alike[0]._with(attr=attr))
    joined = events[0]._with(name="+".join(event.name for event in events), encodings=tuple(encodings))

    warnings = []
    if len({event.attrs[0].config2 for event in events}) > 1:
        warnings.append(f"Arm SPE has one min_latency for {names}, so both get the lowest; select by weight")
    return [Group((joined,)) if group is lone[0] else group for group in groups if group not in lone[1:]], warnings


def _is_spe(event: Event) -> bool:
    return all((encoding.pmu or "").startswith("arm_spe") for encoding in event.encodings)


def _joined(attrs: list[Attr], pmu: Pmu) -> Attr | None:
    """Give the attr that samples the operations of all, or None if they differ in more than that."""
    filters = sum(1 << bit for name in _FILTERS if name in pmu.term_names for bit in pmu.term(name).bits)
    if not all(attr.config & filters for attr in attrs):  # without a filter, it samples every operation
        return None
    chosen = 0
    for attr in attrs:
        chosen |= attr.config & filters
    min_latency = min(attr.config2 for attr in attrs)
    first, *others = (attr.replace(config=attr.config | chosen, config2=min_latency) for attr in attrs)
    return first if all(other == first for other in others) else None
