"""Live AUX data, from Intel's branch trace store."""

import os
import re
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from vm.simpmu import cpu
from vm.x86.common import bare_sampler, perf

import perfev
from perfev import Cpus, Process, Sampler, Thread

from support.system import pinned

EVENT = "intel_bts//u"
SMALL = 64 << 10
RECORD_SIZE = 24

each_target = pytest.mark.parametrize("target", [Thread(), Process(), Cpus([0])], ids=["Thread", "Process", "Cpus"])


def assert_same(branches, expected):
    assert branches.shape == expected.shape
    assert np.flatnonzero((branches != expected).any(axis=1))[:3].tolist() == []


def jumps(first, count):
    """Branches that all differ."""
    return [cpu.branch(cpu.IP + number, cpu.IP + 2 * number) for number in range(first, first + count)]


def pairs(steps):
    return np.array([(step.ip, step.target) for step in steps], np.uint64)


def traced(recording):
    data = b"".join(chunk.data for chunk in recording.aux_chunks())
    return np.frombuffer(data, np.uint64).reshape(-1, 3)[:, :2]


@each_target
def test_every_branch_arrives(target):
    with Sampler(EVENT, target=target) as sampler:
        cpu.execute(jumps(0, 1000))
    assert_same(traced(sampler.recording), pairs(jumps(0, 1000)))
    assert sampler.recording.lost_aux_bytes == 0


def test_a_small_area_wraps():
    with bare_sampler(EVENT, target=Thread(), aux_size=SMALL) as sampler:
        for done in range(20):
            cpu.execute(jumps(500 * done, 500))
            sampler.flush()
    assert_same(traced(sampler.recording), pairs(jumps(0, 10_000)))


@each_target
def test_nothing_is_traced_while_stopped(target):
    with bare_sampler(EVENT, target=target) as sampler:
        cpu.execute(jumps(0, 10))
        sampler.stop()
        cpu.execute(jumps(1000, 10))
        sampler.start()
        cpu.execute(jumps(10, 10))
    assert_same(traced(sampler.recording), pairs(jumps(0, 20)))


@each_target
def test_tracing_goes_on_after_an_overflow(target):
    too_many, later = jumps(0, 4 * SMALL // RECORD_SIZE), jumps(100_000, 100)
    with (
        pytest.warns(perfev.PerfevWarning, match="gaps"),
        bare_sampler(EVENT, target=target, aux_size=SMALL) as sampler,
    ):
        os.sched_setaffinity(perfev.drain_tid(), {0})  # where it cannot run while the branches are made
        cpu.execute(too_many)
        time.sleep(0.5)
        cpu.execute(later)
    recording = sampler.recording
    branches = traced(recording)
    assert_same(branches[-100:], pairs(later))
    assert_same(branches[:-100], pairs(too_many)[: len(branches) - 100])
    assert SMALL // 2 < RECORD_SIZE * (len(branches) - 100) <= SMALL
    assert any(perfev.AuxFlag.TRUNCATED in chunk.record.flags for chunk in recording.aux_chunks())


def test_the_threads_of_a_process_share_one_area_on_each_cpu():
    def jump_on(number, first):
        with pinned(number):
            cpu.execute(jumps(first, 10))

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as another:
        one.submit(int).result()
        another.submit(int).result()
        with Sampler(EVENT, aux_size=SMALL) as sampler:
            with open("/proc/self/maps") as maps:
                offsets = [int(line.split()[2], 16) for line in maps if "perf_event" in line]
            one.submit(jump_on, 0, 0).result()
            another.submit(jump_on, 0, 10).result()
            another.submit(jump_on, 1, 20).result()
            jump_on(1, 30)
    assert_same(traced(sampler.recording), pairs(jumps(0, 40)))
    assert len([offset for offset in offsets if offset > 0]) == os.cpu_count()


def test_the_flight_recorder_has_the_trace():
    with bare_sampler(EVENT, target=Thread(), aux_size=SMALL, overwrite=True) as sampler:
        cpu.execute(jumps(0, 100))
        sampler.stop()
        data = b"".join(piece.data for piece in sampler.snapshot().records(perfev.records.AuxTrace))
    assert b"".join(struct.pack("3Q", *pair, 16) for pair in pairs(jumps(0, 100)).tolist()) in data


@pytest.mark.parametrize(("target", "is_streamed"), [(Thread(), False), (Process(), True)], ids=["saved", "streamed"])
def test_perf_decodes_the_file_to_the_branches_that_were_made(tmp_path, target, is_streamed):
    program, path = cpu.program(), tmp_path / "perf.data"
    branches = program.calls() + program.loop(50) + program.returns()
    with Sampler(EVENT, target=target, output=path if is_streamed else None) as sampler:
        for _ in range(3):
            cpu.execute(branches)
            time.sleep(0.002)
    if not is_streamed:
        perfev.save(sampler.recording, path)
    assert_same(traced(perfev.load(path)), pairs(3 * branches))

    decoded = perf("script", "-i", path, "--itrace=be", "-F", "tid,ip,sym,addr")
    names = {program.outer: "outer", program.middle: "middle", program.inner: "inner"}

    def place(address):
        return f"{address:x} {names[max(start for start in names if start <= address)]}"

    # perf's decoder stops one branch before the end of each piece of a trace, in its own files too.
    expected = [
        f"{threading.get_native_id()} {place(source)} => {place(target)}"
        for piece in perfev.load(path).records(perfev.records.AuxTrace)
        for source, target, _ in struct.iter_unpack("3Q", piece.data[:-RECORD_SIZE])
    ]
    assert len(expected) >= 3 * (len(branches) - 1)
    assert [re.sub(r"\s+", " ", line).strip() for line in decoded.splitlines()] == expected
