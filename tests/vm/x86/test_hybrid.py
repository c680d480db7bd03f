"""A CPU with two types of core, each with a PMU of its own."""

import pytest
from vm.inside import sysctl
from vm.simpmu import cpu
from vm.x86.common import bare_sampler

import perfev
from perfev import Counters, Cpus, Process, Thread

from support.system import in_child, pinned

BIG, SMALL = 0, 1

each_target = pytest.mark.parametrize("target", [Thread(), Process(), Cpus()], ids=["Thread", "Process", "Cpus"])


def retire_on_both(on_big=3000, on_small=500):
    for core, events in (BIG, on_big), (SMALL, on_small):
        with pinned(core):
            cpu.retire(events)


@each_target
@pytest.mark.parametrize("events", [["instructions", "cycles"], ["{instructions,cycles}"]], ids=["apart", "group"])
def test_a_generic_event_adds_up_over_both_types(events, target):
    with Counters(*events, target=target) as counters:
        retire_on_both()
    assert [each.value for each in counters.read().values()] == [3500, 3500]


def test_by_cpu():
    with Counters("instructions", target=Cpus()) as counters:
        retire_on_both()
    by_cpu = counters.read().by_cpu()
    assert {core: counts["instructions"].value for core, counts in by_cpu.items()} == {BIG: 3000, SMALL: 500}


@each_target
def test_an_event_of_one_type_counts_only_there(target):
    with Counters("cpu_core/instructions/", "cpu_atom/instructions/", target=target) as counters:
        retire_on_both()
    assert [each.raw for each in counters.read().values()] == [3000, 500]


@each_target
def test_a_generic_event_that_one_type_lacks_counts_on_the_other_and_shows_its_coverage(target):
    with Counters("L1-dcache-load-misses", target=target) as counters:
        retire_on_both(3000, 30_000)
    count = counters.read()["L1-dcache-load-misses"]
    assert count.raw == 3000
    assert 0 < count.coverage < 0.99


def test_an_event_that_never_met_its_type_is_not_a_zero():
    with Counters("cpu_atom/instructions/", target=Thread()) as counters:
        cpu.retire(3000)
    with pytest.raises(perfev.NotCountedError):
        int(counters.read()["cpu_atom/instructions/"])


@each_target
@pytest.mark.parametrize("event", ["instructions:u", "instructions:upp", "instructions:uP"])
def test_samples_come_from_both_types_under_one_name(event, target):
    with bare_sampler(event, period=250, target=target) as sampler:
        retire_on_both()
    samples = sampler.recording.samples
    assert samples["cpu"].tolist() == [BIG] * 12 + [SMALL] * 2
    assert set(samples.event_names.tolist()) == {event}


def test_sampling_a_generic_event_that_one_type_lacks():
    with pytest.warns(perfev.PerfevWarning, match="cpu_atom"):
        sampler = bare_sampler("L1-dcache-load-misses", period=250)
    with sampler:
        retire_on_both()
    assert sampler.recording.samples["cpu"].tolist() == [BIG] * 12


def test_a_thread_that_moves_in_the_middle_of_a_read_does_not_crash():
    """The counter of slots does not exist on a small core, so rdpmc faults for it there."""

    def read_while_moved():
        with Counters("cpu_core/slots/", target=Thread()) as counters:
            cpu.retire(1000)
            with sysctl("simpmu.move_before_rdpmc", SMALL):
                return counters.read()["cpu_core/slots/"].raw

    with sysctl("simpmu.move_before_rdpmc", -1):
        assert in_child(read_while_moved) == 1000
