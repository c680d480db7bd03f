"""Reading a counter without a system call. The guest's kernel emulates the instruction."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from vm.inside import setting
from vm.simpmu import cpu
from vm.x86.common import IS_HYBRID

from perfev import Counters, Thread


def read(counters):
    """The one event's value, and whether rdpmc was executed for it."""
    before = cpu.user_reads()
    (count,) = counters.read().values()
    return count.value, cpu.user_reads() > before


@pytest.mark.parametrize("event", ["instructions", "branch-misses"], ids=["fixed counter", "general counter"])
def test_a_thread_reads_its_own_counter(event):
    with Counters(event, target=Thread()) as counters:
        for done in range(1, 4):
            cpu.retire(1000)
            value, by_rdpmc = read(counters)
            assert value == done * 1000
            assert by_rdpmc != IS_HYBRID  # see test_hybrid.py for why it is not safe there


def test_another_thread_asks_the_kernel():
    with ThreadPoolExecutor(1) as other, Counters("instructions", target=Thread()) as counters:
        cpu.retire(1000)
        assert other.submit(read, counters).result() == (1000, False)


def test_where_the_instruction_is_forbidden_the_kernel_is_asked():
    switch = min(Path("/sys/bus/event_source/devices").glob("cpu*/rdpmc"))
    with setting(switch, 0), Counters("instructions", target=Thread()) as counters:
        cpu.retire(1000)
        assert read(counters) == (1000, False)


def test_reset_and_stop():
    with Counters("instructions", target=Thread()) as counters:
        cpu.retire(1000)
        counters.reset()
        cpu.retire(30)
        counters.stop()
        cpu.retire(1000)
        assert read(counters)[0] == 30
        counters.start()
        cpu.retire(4)
        assert read(counters)[0] == 34
