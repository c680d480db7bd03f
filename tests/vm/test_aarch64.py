"""Arm's PMU driver. The emulator takes one cycle for an instruction, so the truth is known for both."""

import mmap

import numpy as np
import pytest

import perfev
from vm.inside import in_marked_loop, marks, only_in, setting

from support import system, workload

pytestmark = only_in("aarch64")

COUNTERS = 7
ROUNDS = 10_000_000
INSTRUCTIONS = 2 * ROUNDS
MAP_HUGETLB, MAP_HUGE_SHIFT = 0x40000, 26

each_target = pytest.mark.parametrize("target", [perfev.Thread(), perfev.Process()], ids=["thread", "process"])


def cycles(count, modifiers=""):
    return [f"cycles/name=c{number}/{modifiers}" for number in range(count)]


def group(events):
    return "{" + ",".join(events) + "}"


@pytest.fixture
def spin():
    return workload.library().spin


@each_target
@pytest.mark.parametrize("event", ["instructions", "instructions:u", "cycles", "armv8_pmuv3/inst_retired/", "r8"])
def test_a_known_loop_is_counted_within_one_percent(spin, event, target):
    with perfev.Counters(event, target=target) as counters:
        spin(5 * ROUNDS)
    count = counters.read()[event]
    assert count.value == pytest.approx(5 * INSTRUCTIONS, rel=0.01)
    assert (count.value, count.coverage) == (count.raw, 1)


def test_kernel_mode_leaves_the_loop_out(spin):
    with perfev.Counters("instructions:k", target=perfev.Thread()) as counters:
        spin(ROUNDS)
    assert 0 < counters.read()["instructions:k"].value < INSTRUCTIONS / 20


@each_target
def test_twelve_multiplexed_events_each_scale_to_the_truth(spin, target):
    with perfev.Counters(*cycles(12), target=target) as counters:
        spin(10 * ROUNDS)
    counts = counters.read()
    assert len(counts) == 12
    for count in counts.values():
        assert count.coverage == pytest.approx(COUNTERS / 12, abs=0.15)
        assert count.raw < 0.8 * 10 * INSTRUCTIONS
        assert count.value == pytest.approx(10 * INSTRUCTIONS, rel=0.02)


def test_groups_are_multiplexed_whole(spin):
    events = cycles(12)
    with perfev.Counters(group(events[:6]), group(events[6:]), target=perfev.Thread()) as counters:
        spin(10 * ROUNDS)
    counts = list(counters.read().values())
    assert len({count.running for count in counts[:6]}) == len({count.running for count in counts[6:]}) == 1
    for count in counts:
        assert count.coverage == pytest.approx(0.5, abs=0.1)
        assert count.value == pytest.approx(10 * INSTRUCTIONS, rel=0.02)


@each_target
def test_a_group_larger_than_the_pmu_is_refused(target):
    with system.no_leaks(), pytest.raises(perfev.UnsupportedError, match=r"more counters than the PMU has.*Split"):
        perfev.Counters(group(cycles(12)), target=target)


@each_target
def test_an_event_that_never_got_a_counter_has_no_value(spin, target):
    with perfev.Counters(*cycles(COUNTERS, "D"), "instructions", target=target) as counters:
        spin(ROUNDS)
    counts = counters.read()
    assert counts["c0"].value > INSTRUCTIONS
    assert counts["instructions"].coverage == 0
    assert "not counted" in str(counts)
    with pytest.raises(perfev.NotCountedError, match="never got a counter"):
        int(counts["instructions"])


@each_target
def test_a_pinned_event_without_a_counter_has_no_value(spin, target):
    with perfev.Counters(*cycles(COUNTERS + 1, "D"), target=target) as counters:
        spin(ROUNDS)
    assert sorted(count.counted for count in counters.read().values()) == [False] + [True] * COUNTERS


def test_an_event_that_the_pmu_lacks_is_refused():
    with pytest.raises(perfev.UnsupportedError, match=r"branch-misses: the PMU armv8\w+ does not have this event"):
        perfev.Counters("branch-misses")


# Only cycles are sampled: the emulator delivers the overflows of instructions late.
@each_target
def test_each_overflow_gives_a_sample_in_the_loop(target):
    spin = marks().spin_holding
    with perfev.Sampler("cycles:u", period=1_000_000, target=target) as sampler:
        spin(5 * ROUNDS, 0, 0)
    samples = in_marked_loop(sampler.recording.samples)
    assert len(samples) == pytest.approx(100, abs=2)
    assert set(samples["period"]) == {1_000_000}
    assert set(samples["cpumode"]) == {perfev.CpuMode.USER}
    assert sampler.recording.lost == 0


def test_the_periods_of_frequency_sampling_add_up_to_the_count(spin):
    with perfev.Sampler("cycles", frequency=1000, target=perfev.Thread()) as sampler:
        spin(10 * ROUNDS)
    assert sampler.recording.samples["period"].sum() == pytest.approx(10 * INSTRUCTIONS, rel=0.1)


def test_a_sampling_leader_reads_its_group():
    spin = marks().spin_holding
    with perfev.Sampler("{cycles,instructions}:Su", period=1_000_000, target=perfev.Thread()) as sampler:
        spin(ROUNDS, 0, 0)
    instructions = [sample.read[1].value for sample in in_marked_loop(sampler.recording.samples)]
    assert len(instructions) == pytest.approx(20, abs=1)
    assert np.median(np.diff(instructions)) == pytest.approx(1_000_000, rel=0.01)


def test_the_highest_precision_that_works_samples():
    spin = marks().spin_holding
    with perfev.Sampler("cycles:uP", period=1_000_000) as sampler:
        spin(ROUNDS, 0, 0)

    def opens(precise_ip):
        try:
            perfev.perf_event_open(sampler.attrs[0].replace(precise_ip=precise_ip)).close()
        except perfev.UnsupportedError:
            return False
        return True

    assert sampler.attrs[0].precise_ip == max(filter(opens, range(4)))
    assert len(in_marked_loop(sampler.recording.samples)) == pytest.approx(20, abs=1)


def test_branch_stacks_are_refused_by_name():
    with pytest.raises(perfev.UnsupportedError, match="has no branch stack"):
        perfev.Sampler("cycles:u", branches="any")


@pytest.mark.parametrize("size", [64 << 10, 2 << 20, 32 << 20], ids=["64KiB", "2MiB", "32MiB"])
def test_hugetlb_page_sizes(size):
    touch = workload.library().touch
    flags = mmap.MAP_PRIVATE | MAP_HUGETLB | (size.bit_length() - 1) << MAP_HUGE_SHIFT
    pool = f"/sys/kernel/mm/hugepages/hugepages-{size >> 10}kB/nr_hugepages"
    with setting(pool, 3), mmap.mmap(-1, 3 * size, flags=flags) as memory:
        start = np.frombuffer(memory, np.uint8).ctypes.data
        with perfev.Sampler("minor-faults", fields=["addr", "phys_addr", "data_page_size"]) as sampler:
            touch(start, 3, size)
    samples = sampler.recording.samples
    samples = samples[(samples["addr"] >= start) & (samples["addr"] < start + 3 * size)]
    assert samples["addr"].tolist() == [start, start + size, start + 2 * size]
    assert samples["data_page_size"].tolist() == [size] * 3
    assert len(set(samples["phys_addr"])) == 3
    assert not (samples["phys_addr"] % size).any()
