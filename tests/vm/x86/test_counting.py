"""Counts, on Intel's and AMD's drivers."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from vm.inside import GUEST
from vm.simpmu import cpu
from vm.x86.common import count

import perfev
from perfev import Counters, Cpus, Process, Thread

from support.system import in_child, unprivileged

EVENTS = 10_200
GENERAL_COUNTERS = {"skylake": 4, "zen4": 6}.get(GUEST, 8)

each_target = pytest.mark.parametrize("target", [Thread(), Process(), Cpus()], ids=["Thread", "Process", "Cpus"])


@each_target
@pytest.mark.parametrize("events", [["instructions", "cycles"], ["{instructions,cycles}"]], ids=["apart", "group"])
def test_counts_are_exact(events, target):
    assert count(*events, retired=EVENTS, target=target) == [EVENTS, EVENTS]


def test_a_cache_event():
    assert count("L1-dcache-load-misses", retired=EVENTS) == [EVENTS]


def test_modifiers_choose_the_mode():
    with Counters("instructions:u", "instructions:k", "instructions") as counters:
        cpu.execute([cpu.instruction(events=300), cpu.instruction(cpu.KERNEL_IP, events=40)])
    assert [each.value for each in counters.read().values()] == [300, 40, 340]


def test_without_privilege_only_user_mode_is_counted_and_the_count_says_so():
    def count_both_modes():
        with Counters("instructions") as counters:
            cpu.execute([cpu.instruction(events=300), cpu.instruction(cpu.KERNEL_IP, events=40)])
        result = counters.read()["instructions"]
        return result.value, result.user_only

    assert unprivileged(count_both_modes) == (300, True)


@each_target
def test_nothing_is_counted_while_stopped(target):
    with Counters("instructions", target=target) as counters:
        cpu.retire(100)
        counters.stop()
        cpu.retire(5000)
        counters.start()
        cpu.retire(20)
    assert counters.read()["instructions"].value == 120


def test_a_process_includes_later_threads_and_children():
    with Counters("instructions") as counters, ThreadPoolExecutor(1) as other:
        cpu.retire(1)
        other.submit(cpu.retire, 20).result()
        in_child(cpu.retire, 300)
    assert counters.read()["instructions"].value == 321


def test_a_command_is_counted():
    # What cpu.retire(777) does, without the seconds that importing NumPy takes here.
    retire = "import fcntl, struct; fcntl.ioctl(open('/proc/simpmu'), 0x4000, struct.pack('7Q', 777, *[0] * 6))"
    with Counters("instructions", target=perfev.Command([sys.executable, "-ISc", retire])) as counters:
        cpu.retire(5000)
    assert counters.read()["instructions"].value == 777


def test_multiplexed_events_share_the_counters_and_are_scaled():
    names = [f"branch-misses/name=event{n}/" for n in range(GENERAL_COUNTERS + 3)]
    retired = 0
    with Counters(*names, target=Thread()) as counters:
        while retired < 100 * EVENTS and not all(each.raw for each in counters.read().values()):
            cpu.retire(EVENTS)
            retired += EVENTS
    counts = counters.read().values()
    assert sum(each.raw for each in counts) == GENERAL_COUNTERS * retired
    assert sum(each.coverage for each in counts) == pytest.approx(GENERAL_COUNTERS, rel=0.15)
    assert min(each.coverage for each in counts) < 1
    for each in counts:
        assert each.value == pytest.approx(each.raw / each.coverage, abs=1)


def test_a_group_that_cannot_fit_is_refused():
    names = ",".join(f"branch-misses/name=event{n}/" for n in range(GENERAL_COUNTERS + 1))
    with pytest.raises(perfev.Error, match="group"):
        Counters(f"{{{names}}}", target=Thread())
