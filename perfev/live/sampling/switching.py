"""Starting and stopping the groups of a Sampler."""

from perfev.events import traits
from perfev.host import tasks
from perfev.kernel.fd import PerfFd
from perfev.kernel.ioctls import Ioctls
from perfev.live.attach.opener import Opened
from perfev.live.attach.threads import wait_for_clones
from perfev.live.plan.groups import Purpose
from perfev.live.sampling.rings import Rings


class Switch:
    """Switches some groups on and off.

    ENABLE and DISABLE miss a thread that is being cloned. So an inherited event is switched by giving it a ring and
    taking that away, which holds for all of its copies at once: without a ring, it writes and loses nothing.

    One that takes interrupts is also disabled while it has no ring, or it would go on slowing the target. A thread
    that this misses costs only those interrupts. One that ENABLE missed would never be sampled, so ENABLE is repeated
    when the clones that were under way are over, and only then does the event get its ring.
    """

    def __init__(self, opened: list[Opened], rings: Rings) -> None:
        plain: list[PerfFd] = []
        rerouted: list[PerfFd] = []
        interrupting: list[PerfFd] = []
        tracers = set(rings.tracers)
        for each in opened:
            # A trace stays connected, since the hardware holds on to its AUX area while the event runs.
            if each.site.is_always_on and tracers.isdisjoint(each.fds):
                rerouted += each.fds
            else:
                rings.connect(each)
            if not each.site.is_always_on:
                plain.append(each.fds[0])
            elif _takes_interrupts(each):
                interrupting.append(each.fds[0])

        self._enable_inherited = Ioctls((fd, "ENABLE", 0) for fd in interrupting)
        connections = [(fd, "SET_OUTPUT", rings.owner_for(fd).fileno()) for fd in rerouted]
        self._on = Ioctls([*connections, *((fd, "ENABLE", 0) for fd in plain)])
        # Disabling comes first, because it moves what the hardware has buffered to the ring.
        disablings = [(fd, "DISABLE", 0) for fd in plain + interrupting]
        self._off = Ioctls([*disablings, *((fd, "SET_OUTPUT", -1) for fd in rerouted)])
        Ioctls((fd, "DISABLE", 0) for fd in interrupting).run()

    def enable_inherited(self, pids: list[int]) -> None:
        """The step before :meth:`on`, for a target with those processes."""
        if self._enable_inherited:
            self._enable_inherited.run()
            wait_for_clones(tasks.threads_of_families(pids))
            self._enable_inherited.run()

    def on(self) -> None:
        self._on.run()

    def off(self) -> None:
        self._off.run()


def _takes_interrupts(opened: Opened) -> bool:
    group = opened.group
    if any(each.attr.sigtrap for each in group.members):
        return True
    return group.purpose is Purpose.EVENTS and any(traits.takes_interrupts(each.encoding) for each in group.members)
