import concurrent.futures
import errno
import mmap
import os
import pickle
import random
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import perfev
from perfev import (
    Command,
    Counters,
    EventError,
    PerfevWarning,
    Process,
    ReadFormat,
    Sampler,
    SampleType,
    Thread,
    records,
)
from perfev.kernel import features
from perfev.live.attach import opener

from support import encoding, needs, requirements, seeds, system, workload
from support.workload import HUGE_PAGE, PAGE, SLACK, Pages

pytestmark = needs("perf_event")
OWN_TARGETS = pytest.mark.parametrize("target", [Process(), Thread()], ids=["process", "thread"])


def sampled(work, *events, **keywords):
    with Sampler(*events or ["minor-faults"], **{"fields": ["tid", "addr"]} | keywords) as sampler:
        work()
    return sampler.recording


@OWN_TARGETS
def test_each_fault_is_sampled_in_order(target):
    pages = Pages(3000)
    recording = sampled(pages.touch, target=target)
    samples = pages.within(recording.samples)
    assert samples["addr"].tolist() == pages.addresses
    assert set(samples["tid"]) == {threading.get_native_id()}
    assert (recording.lost, recording.lost_sideband, recording.throttled) == (0, 0, 0)
    assert len(recording.samples) < 3000 + SLACK
    assert [event.name for event in recording.events] == ["minor-faults"]
    assert list(pickle.loads(pickle.dumps(recording)).records()) == list(recording.records())


@needs("root")
def test_physical_addresses_are_those_of_pagemap():
    pages = Pages(2000)
    with Sampler("minor-faults", fields=["addr", "phys_addr", "data_page_size"]) as sampler:
        pages.touch()
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            entries = struct.unpack("2000Q", os.pread(pagemap.fileno(), 8 * 2000, pages.address // PAGE * 8))
    samples = pages.within(sampler.recording.samples)
    assert samples["phys_addr"].tolist() == [entry % 2**55 * PAGE for entry in entries]
    assert samples.valid("phys_addr").all()
    assert set(samples["data_page_size"]) == {PAGE}


@needs("huge_pages")
def test_huge_pages_show_as_2_mib():
    pages = Pages(8, huge=True)
    samples = pages.within(sampled(pages.touch, fields=["addr", "data_page_size"]).samples)
    assert samples["data_page_size"].tolist() == [HUGE_PAGE] * 8


@needs("workload")
@pytest.mark.native
def test_nothing_is_lost_while_a_c_call_holds_the_gil():
    pages, work = Pages(4096), workload.library(holding_the_gil=True).touch_again_and_again
    recording = sampled(
        lambda: work(pages.address, 4096, PAGE, 80), fields=["ip", "tid", "time", "addr", "cpu", "data_page_size"]
    )
    assert recording.lost == 0
    assert len(pages.within(recording.samples)) == 4096 * 80  # many times what the rings hold


@needs("format_lost", "two_cpus")  # on one CPU the drain thread would keep up
def test_with_one_page_of_ring_samples_and_lost_add_up_to_the_count():
    # A Command's events count nothing before they have a ring.
    with Sampler(
        "minor-faults", target=Command(workload.toucher(20_000 * 4096 // PAGE)), ring_size=1, stack_size=1024
    ) as sampler:
        sampler.wait()
        count = sum(fd.read().value for fd in sampler.fds("minor-faults"))
    recording = sampler.recording
    assert recording.lost_exact
    assert recording.lost > 0
    assert len(recording.samples) + recording.lost == count


def test_without_format_lost_the_loss_is_a_lower_bound(monkeypatch):
    def as_an_old_kernel(real):
        return lambda attr, *rest: (
            errno.EINVAL if attr.read_format & ReadFormat.LOST or attr.build_id else real(attr, *rest)
        )

    monkeypatch.setattr(opener, "open_descriptor", as_an_old_kernel(opener.open_descriptor))
    monkeypatch.setattr(features, "kernel_has", lambda attr: not (attr.read_format & ReadFormat.LOST or attr.build_id))
    with Sampler("minor-faults", target=Thread()) as sampler:
        sampler._engine.rings.all[0].fd.pause_output()
        Pages(500).touch()
        sampler._engine.rings.all[0].fd.pause_output(False)
        Pages(1).touch()
    assert not sampler.recording.lost_exact
    assert 500 <= sampler.recording.lost < 500 + SLACK


@OWN_TARGETS
def test_a_period_of_100(target):
    pages = Pages(5000)
    with system.pinned():
        samples = pages.within(sampled(pages.touch, target=target, period=100, fields=["addr", "period"]).samples)
    assert samples["period"].tolist() == [100] * 50
    assert set(np.diff(samples["addr"])) == {100 * PAGE}


def test_the_last_records_of_a_target_that_exits_arrive():
    command = Command(workload.toucher(300))
    recording = sampled(lambda: None, target=command)
    everything = list(recording.records())
    assert (type(everything[-1]), everything[-1].pid) == (records.Exit, command.pid)
    assert next(recording.records(records.Comm)).exec
    assert os.path.realpath(sys.executable) in {mapping.filename for mapping in recording.records(records.Mmap2)}
    steps = np.diff(recording.samples["addr"].astype(np.int64))
    assert np.count_nonzero(steps == PAGE) >= 299


def test_threads_old_and_new_and_children_are_sampled():
    old, new, forked = Pages(500), Pages(600), Pages(700)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        old_tid = pool.submit(threading.get_native_id).result()
        with Sampler("minor-faults", fields=["tid", "addr"]) as sampler:
            pool.submit(old.touch).result()
            thread = threading.Thread(target=new.touch)
            thread.start()
            thread.join()
            child = system.in_child(lambda: (forked.touch(), os.getpid())[1])
    samples = sampler.recording.samples
    for pages, tid in (old, old_tid), (new, thread.native_id), (forked, child):
        assert pages.within(samples)["tid"].tolist() == [tid] * pages.count
    assert (np.diff(samples["time"].astype(np.int64)) >= 0).all()
    assert {thread.native_id, child} <= {fork.tid for fork in sampler.recording.records(records.Fork)}


@OWN_TARGETS
def test_nothing_is_sampled_while_stopped(target):
    before, first, between, second = (Pages(100) for _ in range(4))
    sampler = Sampler("minor-faults", fields=["addr"], target=target)
    before.touch()
    assert len(sampler.recording.samples) == 0
    sampler.start()
    first.touch()
    assert len(first.within(sampler.recording.samples)) == 100
    sampler.stop()
    between.touch()
    with open(os.memfd_create("code"), "r+b") as file:
        file.truncate(PAGE)
        mmap.mmap(file.fileno(), PAGE, prot=mmap.PROT_EXEC).close()
    sampler.start()
    second.touch()
    sampler.close()
    assert [len(pages.within(sampler.recording.samples)) for pages in (before, first, between, second)] == [
        0,
        100,
        0,
        100,
    ]
    assert sampler.recording.lost == 0
    # What changed while it was stopped is there, with the time at which it changed.
    (mapping,) = (each for each in sampler.recording.records(records.Mmap2) if each.filename == "/memfd:code (deleted)")
    times = [pages.within(sampler.recording.samples)["time"] for pages in (first, second)]
    assert times[0][-1] < mapping.time < times[1][0]


def test_what_exists_at_the_start_is_described():
    recording = sampled(lambda: None)
    with open("/proc/self/maps") as maps:
        code = {int(line.split("-")[0], 16) for line in maps if "x" in line.split()[1] and "python" in line}
    assert code & {mapping.addr for mapping in recording.records(records.Mmap2)}
    assert threading.get_native_id() in {comm.tid for comm in recording.records(records.Comm)}
    assert list(sampled(lambda: None, track=()).records(records.Record)) == []


def test_switch_records():
    at_first = workload.times_blocked()
    recording = sampled(lambda: workload.block(20), target=Thread(), track=["switch"])
    at_most = workload.times_blocked() - at_first
    switches = list(recording.records(records.Switch))
    assert 20 <= sum(switch.out and not switch.preempted for switch in switches) <= at_most
    assert [switch.out for switch in switches] == [True, False] * (len(switches) // 2)


@pytest.mark.parametrize("seed", seeds(25))
def test_random_fields_decode_exactly(seed):
    """A byte left over or missing in any record would warn or raise."""
    rng = random.Random(seed)
    choices = [
        flag
        for flag in SampleType
        if flag != SampleType.BRANCH_STACK and (flag != SampleType.PHYS_ADDR or requirements.available("root"))
    ]
    fields = [SampleType.ADDR, *rng.sample(choices, rng.randint(1, len(choices)))]
    pages = Pages(40)
    recording = sampled(
        pages.touch,
        rng.choice(["minor-faults", "{minor-faults,major-faults}"]),
        fields=fields,
        target=Thread(),
        stack_size=rng.choice([None, 24]),
    )
    samples = pages.within(recording.samples)
    assert samples["addr"].tolist() == pages.addresses
    encoding.assert_objects_agree_with_columns(recording.samples)
    last = samples[-1]
    assert last.tid in (None, threading.get_native_id())
    assert last.data_page_size in (None, PAGE)
    assert last.transaction in (None, 0)
    assert last.code_page_size is None or last.code_page_size.bit_count() == 1


def test_a_leader_reads_its_group():
    pages = Pages(1000)
    recording = sampled(pages.touch, "{minor-faults,page-faults}:S", period=100, target=Thread())
    values = recording.samples["read"].values["value"].reshape(-1, 2)
    assert set(recording.samples["event"]) == {0}
    assert np.diff(values[:, 0]).tolist() == [100] * (len(values) - 1)
    assert len(values) >= 10
    assert [reading.id for reading in recording.samples[0].read] == [event.ids[0] for event in recording.events]
    assert recording.metadata.groups[0][1:] == (0, 2)


@needs("x86_64")
def test_registers_and_the_user_stack():
    pages = Pages(10)
    samples = pages.within(
        sampled(pages.touch, fields=["ip", "addr", "regs_user", "regs_intr"], stack_size=256).samples
    )
    assert samples.registers()["ip"].tolist() == samples.registers("regs_intr")["ip"].tolist() == samples["ip"].tolist()
    sample = samples[0]
    assert sample.regs_user.ip == sample.regs_user["ip"] == sample.ip
    assert len(sample.regs_user) == 20
    assert len(sample.stack_user) == 256
    chosen = sampled(Pages(1).touch, registers="sp, IP").samples[0].regs_user
    assert list(chosen.to_dict()) == ["sp", "ip"]


@needs("x86_64", "workload")
def test_a_stack_dump_starts_at_the_stack_pointer():
    pages = Pages(1)
    library = workload.library()
    sample = pages.within(
        sampled(lambda: library.touch(pages.address, 1, PAGE), fields=["addr"], stack_size=64).samples
    )[0]
    # touch() keeps nothing on the stack, so the first word is its return address.
    return_address = int.from_bytes(sample.stack_user[:8], "little")
    with open("/proc/self/maps") as maps:
        spans = [[int(n, 16) for n in line.split()[0].split("-")] for line in maps if "x" in line.split()[1]]
    assert any(start <= return_address < end for start, end in spans)


def test_default_rates_and_fields():
    with Sampler("minor-faults", "cpu-clock", "task-clock/period=12345/", "cpu-clock/name=precise/pp") as sampler:
        pass
    rates = [(attr.freq, attr.sample_period) for attr in sampler.attrs]
    assert rates == [(False, 1), (True, min(4000, perfev.Host().max_sample_rate)), (False, 12345), (False, 100_003)]
    assert {"ip", "pid", "tid", "time", "cpu", "period"} <= set(sampler.recording.samples.columns)
    assert not any(attr.wakeup_events or attr.use_clockid for attr in sampler.attrs)
    with Sampler("minor-faults/period=7/", "major-faults", "cpu-clock", period=9) as sampler:
        assert [attr.sample_period for attr in sampler.attrs] == [7, 9, 10_000]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"period": 1, "frequency": 1}, "not both"),
        ({"period": 0}, "period must be"),
        ({"frequency": 1.5}, "frequency must be"),
        ({"fields": ["phys_adr"]}, "Did you mean 'phys_addr'"),
        ({"track": ["swich"]}, "Did you mean 'switch'"),
        ({"clock": "monotonik"}, "Did you mean 'monotonic'"),
        ({"ring_size": 0}, "ring_size"),
        ({"max_bytes": None}, "max_bytes"),
        ({"stack_size": 1 << 16}, "stack_size"),
        ({"overwrite": True, "output": "x"}, "drains nothing"),
    ],
)
def test_bad_keywords(keywords, message):
    with system.no_leaks(), pytest.raises(EventError, match=message):
        Sampler("minor-faults", **keywords)


@pytest.mark.parametrize("clock", [None, "monotonic", "CLOCK_BOOTTIME", time.CLOCK_REALTIME])
def test_sample_times_as_wall_time(clock):
    pages, stamps = Pages(1), []
    recording = sampled(
        lambda: (
            time.sleep(0.05),
            stamps.append(time.time_ns()),
            pages.touch(),
            stamps.append(time.time_ns()),
            time.sleep(0.05),
        ),
        clock=clock,
    )
    moment = pages.within(recording.samples)["time"]
    assert stamps[0] - 10**7 < recording.wall_time(moment)[0].astype(np.int64) < stamps[1] + 10**7
    if clock == time.CLOCK_REALTIME:
        assert stamps[0] <= moment[0] <= stamps[1]


@needs("hardware_pmu", "workload")
def test_the_period_of_a_hardware_event_can_change():
    with Sampler("cycles", period=2_000_000, target=Thread()) as sampler:
        workload.library().spin(2 * 10**7)
        sampler.set_period(3_000_000)
        workload.library().spin(2 * 10**7)
    periods = sampler.recording.samples["period"].tolist()
    assert periods == sorted(periods)
    assert set(periods) == {2_000_000, 3_000_000}


@pytest.mark.parametrize(
    ("event", "target", "message"),
    [
        ("minor-faults", Thread(), "would not show"),
        ("task-clock", Thread(), "would not show"),
        ("task-clock", Process(), "inherited"),
    ],
)
def test_a_period_cannot_change_where_samples_would_misstate_it(event, target, message):
    with Sampler(event, target=target) as sampler, pytest.raises(EventError, match=message):
        sampler.set_period(10)


def test_what_is_past_max_bytes_counts_as_lost():
    pages = Pages(3000)
    with (
        pytest.warns(PerfevWarning, match="max_bytes"),
        Sampler("minor-faults", fields=["addr"], max_bytes=24 * 1000, target=Thread(), track=()) as sampler,
    ):
        pages.touch()
        sampler.flush()
        count = sampler.fds("minor-faults")[0]
        sampler.stop()
        count = count.read().value
    assert len(sampler.recording.samples) == 1000
    assert sampler.recording.lost == count - 1000


@needs("root")
def test_cpus():
    pages = Pages(300)
    with system.pinned() as cpu:
        samples = sampled(pages.touch, fields=["tid", "addr", "cpu"], target=perfev.Cpus([cpu]), track=()).samples
    own = pages.within(samples[samples["pid"] == os.getpid()])
    assert own["cpu"].tolist() == [cpu] * 300


def test_one_drain_thread_serves_all_and_none_samples_it():
    pages = Pages(5000)
    with (
        Sampler("minor-faults", fields=["tid", "addr"]) as outer,
        Sampler("minor-faults", fields=["tid", "addr"]) as inner,
        Counters("minor-faults") as counters,
    ):
        tid = perfev.drain_tid()
        assert outer.drain_tid == inner.drain_tid == tid
        pages.touch()
    for sampler in outer, inner:
        assert len(pages.within(sampler.recording.samples)) == 5000
        assert tid not in sampler.recording.samples["tid"]
    assert tid not in counters.read().by_origin()
    assert perfev.drain_tid() is None


@pytest.mark.slow
def test_numpy_waits_until_columns_are_wanted():
    code = """
import sys, os, threading
before = os.listdir("/proc/self/fd"), os.listdir("/proc/self/task")
import perfev
assert (os.listdir("/proc/self/fd"), os.listdir("/proc/self/task")) == before
with perfev.Counters("minor-faults") as counters, perfev.Sampler("minor-faults") as sampler:
    repr(counters.read())
assert "numpy" not in sys.modules
sampler.recording.samples
assert "numpy" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
