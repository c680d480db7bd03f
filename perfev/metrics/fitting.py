"""Whether some events of one core PMU can have counters at the same time."""

import contextlib
import re
from collections.abc import Sequence

from perfev.abi.attr import Attr
from perfev.abi.event import Event
from perfev.events import generic, terms, traits
from perfev.events.vendor import counter_constraint
from perfev.host import Host
from perfev.kernel.syscall import DUMMY, open_descriptor
from perfev.metrics.machine import Machine

_COUNTERS_OF_ANY_PMU = ("0", "1", "2", "3")


def fits(events: Sequence[Event], machine: Machine) -> bool:
    """This machine's kernel knows every rule of its PMU, and is asked. For another machine there are the tables."""
    host = machine.host
    if not host._is_this_machine:
        choices = [_counters_for(event, host) for event in events if not traits.is_top_down_metric(event.encodings[0])]
        return _can_assign([*choices, _COUNTERS_OF_ANY_PMU] if machine.has_watchdog else choices)
    attrs = [event.attrs[0] for event in events]
    if machine.has_watchdog:  # the kernel checks a group against an empty PMU
        cycles = generic.lookup("cycles")
        assert cycles
        attrs.append(terms.for_core_pmu(cycles, host.pmus[str(events[0].encodings[0].pmu)], host))
    return _opens_as_group(attrs)


def _opens_as_group(attrs: Sequence[Attr]) -> bool:
    """It is opened on the caller's user mode, which takes no privilege, and never runs."""
    with contextlib.ExitStack() as descriptors:
        leader = -1
        for attr in attrs:
            code = {"type": attr.type, "config": attr.config, "config1": attr.config1, "config2": attr.config2}
            # Arm's driver leaves a disabled leader out of its sum, unless an exec would enable it.
            bare = DUMMY.replace(**code, disabled=leader < 0, enable_on_exec=leader < 0, exclude_guest=True)
            descriptor = open_descriptor(bare, group_fd=leader)
            if isinstance(descriptor, int):
                return False
            descriptors.callback(descriptor.close)
            if leader < 0:
                leader = descriptor.slot[0]
    return True


def _counters_for(event: Event, host: Host) -> Sequence[str]:
    encoding = event.encodings[0]
    if traits.is_slots(encoding):
        return ["slots"]
    # The table's name can be any part of the event's, as in cpu/uops_issued.any,cmask=1/k.
    for word in re.split("[/,:]", event.name):
        if constraint := counter_constraint(word, str(encoding.pmu), host):
            return [counter.strip() for counter in constraint.split(",")]
    return _COUNTERS_OF_ANY_PMU


def _can_assign(choices: Sequence[Sequence[str]]) -> bool:
    """Whether each event can have one of its counters to itself. An event makes way if it has another to go to."""
    holders: dict[str, int] = {}

    def assign(event: int, tried: set[str]) -> bool:
        for counter in choices[event]:
            if counter not in tried:
                tried.add(counter)
                if counter not in holders or assign(holders[counter], tried):
                    holders[counter] = event
                    return True
        return False

    return all(assign(event, set()) for event in range(len(choices)))
