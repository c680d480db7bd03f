"""What a user waits for before anything is measured."""

from collections.abc import Iterator

from benchmarks.harness import Lab, Row, benchmark


@benchmark
def stat_command(lab: Lab) -> Iterator[Row]:
    times = lab.medians(
        lambda: lab.seconds_of(*lab.perfev, "stat", "true"), lambda: lab.seconds_of(lab.python, "-c", "pass"), rounds=31
    )
    yield Row("`perfev stat true`, whole process", "`python -c pass`", *times, goal=5)


@benchmark
def importing(lab: Lab) -> Iterator[Row]:
    ours, peer = lab.script("", "from perfev import Counters"), lab.script("", "import numpy")
    times = lab.medians(ours.seconds, peer.seconds, rounds=21)
    yield Row("`from perfev import Counters`", "`import numpy`", *times, goal=0.4)
