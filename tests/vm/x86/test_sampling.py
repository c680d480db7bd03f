"""Samples of counters that overflow, on Intel's and AMD's drivers."""

import os
import threading

import pytest
from vm.simpmu import cpu
from vm.x86.common import bare_sampler, record

import perfev
from perfev import Cpus, Process, Sampler, Thread

from support import bpf

each_target = pytest.mark.parametrize("target", [Thread(), Process(), Cpus([0])], ids=["Thread", "Process", "Cpus"])


@each_target
def test_each_overflow_gives_one_sample(target):
    ips = [cpu.IP + 4 * n for n in range(25)]
    recording = record("instructions:u", [cpu.instruction(ip, events=100) for ip in ips], period=100, target=target)
    samples = recording.samples
    assert samples["ip"].tolist() == ips
    assert {(each.pid, each.tid, each.cpu, each.period) for each in samples} == {
        (os.getpid(), threading.get_native_id(), 0, 100)
    }
    assert recording.lost == 0


def test_samples_have_their_symbols():
    program = cpu.program()
    with Sampler("instructions:u", period=100) as sampler:
        cpu.execute([cpu.instruction(program.loop_start, events=200), cpu.instruction(program.outer_call, events=100)])
    assert perfev.symbolize(sampler.recording)["symbol"].tolist() == ["inner", "inner", "outer"]


def test_a_sample_has_the_mode_of_its_instruction():
    steps = [cpu.instruction(events=100), cpu.instruction(cpu.KERNEL_IP, events=100)]
    samples = record("cycles", steps, period=100).samples
    assert samples["cpumode"].tolist() == [perfev.CpuMode.USER, perfev.CpuMode.KERNEL]


@each_target
def test_a_stopped_sampler_takes_no_interrupts(target):
    with bare_sampler("instructions:u", period=1000, target=target) as sampler:
        cpu.retire(3000)
        sampler.stop()
        before = cpu.interrupts()
        cpu.retire(20_000)
        while_stopped = cpu.interrupts() - before
        sampler.start()
        cpu.retire(2000)
    assert while_stopped == 0
    assert len(sampler.recording.samples) == 5


def test_a_sampler_that_was_never_started_takes_no_interrupts():
    sampler = Sampler("instructions:u", period=1000)
    before = cpu.interrupts()
    cpu.retire(20_000)
    sampler.close()
    assert cpu.interrupts() == before


@pytest.mark.parametrize("target", [Thread(), Cpus([0])], ids=["Thread", "Cpus"])
def test_set_period(target):
    with bare_sampler("instructions:u", period=1000, target=target) as sampler:
        cpu.retire(5000)
        sampler.set_period(100)
        cpu.retire(700)
    assert sampler.recording.samples["period"].tolist() == [1000] * 5 + [100] * 7


def test_a_leader_samples_the_counts_of_its_group():
    samples = record("{cycles,instructions}:S", [cpu.instruction(events=300)], period=100, target=Thread()).samples
    assert samples["read"].values["value"].tolist() == [100, 100, 200, 200, 300, 300]


@pytest.mark.parametrize(("verdict", "kept"), [(0, 0), (1, 10)])
def test_a_bpf_program_filters_samples(verdict, kept):
    with (
        bpf.returning(bpf.PERF_EVENT, verdict) as program,
        bare_sampler("cycles:u", period=100, target=Thread()) as sampler,
    ):
        sampler.attach_bpf("cycles:u", program)
        cpu.retire(1000)
    assert len(sampler.recording.samples) == kept
