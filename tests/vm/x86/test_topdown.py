"""The top-down metrics, which the driver works out from the slots counter that must lead their group."""

import time

import pytest
from vm.simpmu import cpu
from vm.x86.common import bare_sampler, count, on_big_core

import perfev
from perfev import Cpus, Process, Thread

from support.system import in_child

SLOTS = 255 * 40
RETIRING = 72 * 40
SLOTS_AND_RETIRING = f"{{{on_big_core('slots')},{on_big_core('topdown-retiring')}}}"

each_target = pytest.mark.parametrize("target", [Thread(), Process(), Cpus([0])], ids=["Thread", "Process", "Cpus"])


@each_target
def test_the_four_shares(target):
    names = ",".join(on_big_core(name) for name in ["slots", *(f"topdown-{share}" for share in cpu.TOPDOWN)])
    shares = [share * 40 for share in cpu.TOPDOWN.values()]
    assert count(f"{{{names}}}", retired=SLOTS, target=target) == [SLOTS, *shares]


@each_target
def test_a_metric_alone_gets_its_leader(target):
    assert count("topdown-retiring", retired=SLOTS, target=target) == [RETIRING]


def test_metrics_outside_a_group_beside_other_events():
    assert count("topdown-retiring", "instructions", "topdown-be-bound", retired=SLOTS) == [RETIRING, SLOTS, 102 * 40]


def test_a_group_without_slots_gets_them():
    assert count("{topdown-retiring,topdown-be-bound}", retired=SLOTS) == [RETIRING, 102 * 40]


@each_target
def test_shares_add_up_over_reads_sleeps_and_stops(target):
    with perfev.Counters(SLOTS_AND_RETIRING, target=target) as counters:
        for done in range(1, 4):
            cpu.retire(SLOTS)
            time.sleep(0.002)
            assert [each.value for each in counters.read().values()] == [done * SLOTS, done * RETIRING]
            counters.stop()
            cpu.retire(SLOTS)
            counters.start()


def test_a_child_is_included():
    with perfev.Counters(SLOTS_AND_RETIRING) as counters:
        cpu.retire(SLOTS)
        in_child(cpu.retire, SLOTS)
    assert [each.value for each in counters.read().values()] == [2 * SLOTS, 2 * RETIRING]


def test_a_group_that_slots_lead_is_sampled_on_its_second_event():
    names = ",".join(on_big_core(name) for name in ("slots", "instructions", "topdown-retiring"))
    with bare_sampler(f"{{{names}}}:S", period=SLOTS, target=Thread()) as sampler:
        cpu.retire(3 * SLOTS)
    read = sampler.recording.samples["read"]
    assert read.values["value"].reshape(-1, 3).tolist() == [[n * SLOTS, n * SLOTS, n * RETIRING] for n in (1, 2, 3)]
