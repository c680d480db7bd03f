"""Opening and closing, again and again."""

import pytest

from perfev import Counters, Sampler, Thread

from support import needs, system

pytestmark = needs("perf_event")
BYTES_FOR_A_ROUND = 900


@pytest.mark.slow
@pytest.mark.parametrize(
    "open_one",
    [
        lambda: Counters("minor-faults", "task-clock"),
        lambda: Sampler("minor-faults", target=Thread(), ring_size=1, track=()),
    ],
    ids=["counters", "sampler"],
)
def test_opening_and_closing_leaks_nothing(open_one, rounds, resident_bytes):
    with system.no_leaks():
        for done in rounds(2000):
            if done == 500:
                resident = resident_bytes()
            with open_one():
                pass
    assert resident_bytes() - resident < (done - 500) * BYTES_FOR_A_ROUND
