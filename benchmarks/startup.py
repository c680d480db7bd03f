"""What a user waits for before anything is measured."""

import time
from collections.abc import Iterator

from benchmarks.harness import Lab, Row, benchmark


@benchmark
def stat_command(lab: Lab) -> Iterator[Row]:
    def ours() -> float:
        return lab.seconds_of(*lab.perfev, "stat", "true")

    def peer() -> float:
        return lab.seconds_of(lab.python, "-c", "pass")

    def ours_after_a_pause() -> float:
        # A second after the last event on any task has closed, the kernel turns its scheduler hooks off. The next
        # event then waits for an RCU grace period while they are turned on again.
        time.sleep(1.2)
        return ours()

    work, beside = "`perfev stat true`, whole process", "`python -c pass`"
    yield Row(work, beside, *lab.medians(ours, peer, rounds=31), goal=5)
    yield Row("the same, after a pause", beside, *lab.medians(ours_after_a_pause, peer, rounds=7))


@benchmark
def importing(lab: Lab) -> Iterator[Row]:
    ours, peer = lab.script("", "from perfev import Counters"), lab.script("", "import numpy")
    times = lab.medians(ours.seconds, peer.seconds, rounds=21)
    yield Row("`from perfev import Counters`", "`import numpy`", *times, goal=0.4)
