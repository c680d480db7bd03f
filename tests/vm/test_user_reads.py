"""Reading a counter without a system call, on Arm."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import perfev
from perfev._native import lib
from vm.inside import only_in, sysctl

from support import workload

pytestmark = only_in("aarch64")

ROUNDS = 20_000_000
INSTRUCTIONS = 2 * ROUNDS

each_event = pytest.mark.parametrize("event", ["instructions", "cycles"])


def user_reads(counters):
    return lib.pe_counters_user_reads(counters._handle)


def by_system_call(counters, event):
    """The raw count, and the enabled and running times."""
    (fd,) = counters.fds(event)
    return struct.unpack("3Q", os.read(fd.fileno(), 24))


@pytest.fixture
def spin():
    return workload.library().spin


@pytest.fixture
def allowed():
    with sysctl("kernel.perf_user_access", 1):
        yield


@each_event
def test_a_user_read_lies_between_two_system_calls(allowed, spin, event):
    with perfev.Counters(event, target=perfev.Thread()) as counters:
        for done in range(1, 4):
            spin(ROUNDS)
            reads, before = user_reads(counters), by_system_call(counters, event)
            counts = counters.read()
            after, count = by_system_call(counters, event), counts[event]
            assert user_reads(counters) == reads + 1
            for earlier, value, later in zip(before, (count.raw, count.enabled, count.running), after, strict=True):
                assert earlier < value < later
            assert count.value == pytest.approx(done * INSTRUCTIONS, rel=0.02)


def test_user_reads_of_multiplexed_events_scale_to_the_truth(allowed, spin):
    with perfev.Counters(*(f"cycles/name=c{n}/" for n in range(12)), target=perfev.Thread()) as counters:
        spin(5 * ROUNDS)
        reads, counts = user_reads(counters), counters.read()
        # Those that are off the PMU just now need the system call.
        assert 0 < user_reads(counters) - reads < 12
    for count in counts.values():
        assert count.coverage < 0.8
        assert count.value == pytest.approx(5 * INSTRUCTIONS, rel=0.02)


@each_event
def test_without_the_setting_the_kernel_is_asked(spin, event):
    with sysctl("kernel.perf_user_access", 0), perfev.Counters(event, target=perfev.Thread()) as counters:
        spin(ROUNDS)
        assert counters.read()[event].value == pytest.approx(INSTRUCTIONS, rel=0.01)
        assert user_reads(counters) == 0


def test_another_thread_asks_the_kernel(allowed, spin):
    with ThreadPoolExecutor(1) as other, perfev.Counters("instructions", target=perfev.Thread()) as counters:
        spin(5 * ROUNDS)
        assert other.submit(counters.read).result()["instructions"].value == pytest.approx(5 * INSTRUCTIONS, rel=0.01)
        assert user_reads(counters) == 0
        counters.read()
        assert user_reads(counters) == 1


def test_a_stopped_counter_keeps_its_value(allowed, spin):
    with perfev.Counters("instructions", target=perfev.Thread()) as counters:
        spin(ROUNDS)
        counters.stop()
        spin(ROUNDS)
        assert counters.read()["instructions"].raw == by_system_call(counters, "instructions")[0]
        counters.start()
        spin(ROUNDS)
        assert counters.read()["instructions"].value == pytest.approx(2 * INSTRUCTIONS, rel=0.01)
        assert user_reads(counters) > 0
