"""These need a real PMU, and skip elsewhere."""

import os

import numpy as np
import pytest

import perfev
from perfev import Thread, lbr, mem, pebs

from support import needs
from support.system import pinned

PERIOD = 100_003


def work():
    return sum(number * number for number in range(500_000))


def sampler_or_skip(make):
    try:
        return make()
    except perfev.UnsupportedError as error:
        pytest.skip(str(error))


@needs("pebs")
def test_no_sample_stays_in_a_large_buffer():
    event, _ = pebs.make_large("instructions:upp", period=PERIOD, fields="ip,tid")
    assert pebs.check(event, target=Thread()).large is True
    with pinned(), perfev.Sampler(event, target=Thread()) as sampler:
        work()
        sampler.flush()
        flushed = len(sampler.recording.samples)
        sampler.stop()
        instructions = sum(fd.read().value for fd in sampler.fds(event.name))
    recording = sampler.recording
    assert flushed > 100
    assert len(recording.samples) + recording.lost_samples == pytest.approx(instructions / PERIOD, rel=0.05)
    assert set(recording.samples["pid"].tolist()) == {os.getpid()}


@needs("pebs", "root")
def test_switch_records_confirm_a_safe_attribution():
    keywords = {"target": perfev.Cpus(), "period": PERIOD}
    verdict = pebs.check("instructions:upp", **keywords)
    if not (verdict.large and verdict.attribution_safe):
        pytest.skip(str(verdict))
    with perfev.Sampler("instructions:upp", track=["switch"], **keywords) as sampler:
        work()
    own = sampler.recording.select(sampler.recording.samples["pid"] == os.getpid())
    assert len(own.samples) > 100
    assert np.mean(pebs.reattribute(own).samples["tid"] == own.samples["tid"]) > 0.99


@needs("pebs")
def test_loads_have_addresses_levels_and_latencies():
    array = np.ones(1 << 24)
    order = np.random.default_rng(0).integers(len(array), size=1 << 22)
    with sampler_or_skip(lambda: perfev.Sampler(mem.loads(30, user_only=True), period=101, target=Thread())) as sampler:
        array.take(order)
    samples = sampler.recording.samples
    inside = samples[(samples["addr"] >= array.ctypes.data) & (samples["addr"] < array.ctypes.data + array.nbytes)]
    assert len(inside) > 10
    assert np.median(inside["weight"]) >= 30
    assert set(mem.levels(inside)) - {"L1", "unknown"}


@needs("branch_stack")
def test_branches_give_edges_and_blocks():
    with perfev.Sampler("cycles:u", branches="any,u", target=Thread()) as sampler:
        work()
    edges, blocks = lbr.hot_edges(sampler.recording), lbr.basic_blocks(sampler.recording)
    assert edges["count"].sum() > len(sampler.recording.samples) > 0
    assert blocks["count"].sum() > edges["count"].sum() / 2
    assert np.isin(blocks["start_ip"], edges["to_ip"]).all()


@needs("branch_stack")
def test_call_stack_mode_gives_callers():
    with sampler_or_skip(lambda: perfev.Sampler("cycles:u", branches="call_stack,u", target=Thread())) as sampler:
        work()
    stacks = lbr.call_stacks(sampler.recording)
    assert (stacks.values[stacks.offsets[:-1]] == sampler.recording.samples["ip"]).all()
    assert stacks.lengths.max() > 2
