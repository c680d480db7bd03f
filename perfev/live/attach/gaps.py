"""Finding out, when a measurement ends, which tasks it has missed."""

import contextlib
import time

from perfev.errors import ResourceError
from perfev.kernel.fd import PerfFd
from perfev.live.attach.opener import Opened
from perfev.live.plan.groups import Purpose

PROBES = (
    "the target has started threads or programs that its probes do not follow, as inheriting a probe would make their "
    "forks fail. A Cgroup target covers them"
)
DESCENDANTS = (
    "the target has ended, but processes that it started are still running. What they do from now on is not "
    "measured. To cover it, make the target wait for them, or use a cgroup"
)
# Helpers, such as multiprocessing's resource tracker, end a moment after their parent does.
_GRACE_SECONDS = 0.1


def probes_missed_tasks(opened: list[Opened]) -> bool:
    probed = [each.fds[0] for each in opened if each.group.purpose is Purpose.PROBED_CLOCK]
    everything = [each.fds[0] for each in opened if each.group.purpose is Purpose.UNPROBED_CLOCK]
    # The clock of all tasks was opened later and is read first, so it is ahead only if other tasks have run.
    return any(
        (wide.read().enabled or 0) > (narrow.read().enabled or 0)
        for wide, narrow in zip(everything, probed, strict=True)
    )


def has_descendants(watches: list[PerfFd]) -> bool:
    """Whether any task that has inherited one of those events still lives. Their own threads have ended."""
    deadline = time.monotonic() + _GRACE_SECONDS
    for watch in watches:
        # An event that has no ring always reports a hang-up. A ring with no room for records will do, and if the
        # locked-memory budget has not even that, the question stays open.
        with contextlib.suppress(ResourceError), watch.mmap(0) as ring:
            if not ring.wait(deadline - time.monotonic()):
                return True
    return False
