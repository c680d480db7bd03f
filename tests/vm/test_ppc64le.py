"""POWER10's PMU driver, with its branch history, on a kernel with 64 KiB pages."""

import mmap

import numpy as np
import pytest

import perfev
from vm.inside import in_marked_loop, marks, only_in

from support import workload

pytestmark = only_in("ppc64le")

PAGE = 64 << 10
ROUNDS = 5_000_000
PERIOD = 200_000


def sample_the_loop(event="instructions:u", **keywords):
    spin = marks().spin_holding
    with perfev.Sampler(event, period=PERIOD, target=perfev.Thread(), **keywords) as sampler:
        spin(ROUNDS, 0, 0)
    return sampler.recording


def test_a_known_loop_is_counted():
    spin = workload.library().spin
    with perfev.Counters("instructions:u", target=perfev.Thread()) as counters:
        spin(4 * ROUNDS)
    assert counters.read()["instructions:u"].value == pytest.approx(8 * ROUNDS, rel=0.05)


@pytest.mark.parametrize("event", ["instructions:u", "instructions:uP"])
def test_each_overflow_gives_a_sample_in_the_loop(event):
    assert len(in_marked_loop(sample_the_loop(event).samples)) == pytest.approx(2 * ROUNDS / PERIOD, rel=0.1)


def test_branch_stacks_hold_the_branch_of_the_loop():
    samples = in_marked_loop(sample_the_loop(branches="any").samples)
    start, branches = marks().loop_address(), samples["branch_stack"]
    assert len(samples) > 40
    assert np.median(branches.lengths) >= 8
    is_the_loop = (branches.values["from_ip"] == start + 4) & (branches.values["to_ip"] == start)
    assert is_the_loop.mean() > 0.9
    newest = samples[len(samples) // 2].branch_stack[0]
    assert (newest.from_ip, newest.to_ip) == (start + 4, start)


def test_branch_stacks_survive_a_file(tmp_path):
    recording = sample_the_loop(branches="any")
    perfev.save(recording, tmp_path / "perf.data")
    stacks = [sample.branch_stack for sample in recording.samples]
    assert any(stacks)
    assert [sample.branch_stack for sample in perfev.load(tmp_path / "perf.data").samples] == stacks


def test_a_branch_filter_that_the_pmu_lacks_is_refused_by_name():
    with pytest.raises(perfev.UnsupportedError, match="any_return"):
        perfev.Sampler("instructions:u", branches="any_ret")


def test_the_base_page_has_64_kib():
    assert mmap.PAGESIZE == PAGE
    pages = workload.Pages(100)
    with perfev.Sampler("minor-faults", fields=["addr", "phys_addr", "data_page_size"]) as sampler:
        pages.touch()
    samples = pages.within(sampler.recording.samples)
    assert samples["addr"].tolist() == pages.addresses
    assert set(samples["data_page_size"]) == {PAGE}
    assert samples.valid("phys_addr").all()
    assert not (samples["phys_addr"] % PAGE).any()


@pytest.mark.parametrize("ring_size", [1, 4096, PAGE + 1])
def test_a_small_ring_is_rounded_up_to_such_pages_and_wraps(ring_size):
    pages, rounds, touch = workload.Pages(100), 40, workload.library().touch_again_and_again
    fields = ["ip", "tid", "time", "addr", "cpu", "period"]
    with perfev.Sampler("minor-faults", fields=fields, ring_size=ring_size, target=perfev.Thread()) as sampler:
        for _ in range(rounds):
            touch(pages.address, pages.count, PAGE, 1)
            sampler.flush()
    assert pages.within(sampler.recording.samples)["addr"].tolist() == pages.addresses * rounds
    assert sampler.recording.lost == 0
