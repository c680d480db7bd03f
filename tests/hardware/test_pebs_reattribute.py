import os
import subprocess
import threading
import time
import warnings

import numpy as np
import pytest

import perfev
from perfev import Attr, RecordType, pebs, records
from perfev.pebs.switches import switches_of
from perfev.records.event import Loss

from support import CORPUS, needs
from support.system import pinned
from support.workload import python

OUT = 1 << 13
A, B, C, WRONG = (10, 11), (20, 21), (10, 12), (99, 99)
TRACKING = Attr(context_switch=True)
PRECISE = TRACKING.replace(precise_ip=2, sample_period=100)
# It works until it is told to end, and gives way often.
WORKER = """import os, select
print(flush=True)
while not select.select([0], [], [], 0)[0]:
    sum(range({}))
    os.sched_yield()
"""


def spoiled(recording):
    """As after a late drain, each run of 50 samples has the ids of a later one."""
    samples = recording.samples
    drained_at = np.minimum(np.arange(len(samples)) // 50 * 50 + 50, len(samples) - 1)
    return recording.with_columns(pid=samples["pid"][drained_at], tid=samples["tid"][drained_at])


def tasks_of(recording):
    return list(zip(recording.samples["pid"].tolist(), recording.samples["tid"].tolist(), strict=True))


def starve_drain(sampler):
    """Until samples are lost, the thread that drains gets only the time that nothing else wants."""
    time.sleep(0.3)
    os.sched_setscheduler(sampler.drain_tid, os.SCHED_IDLE, os.sched_param(0))
    deadline = time.monotonic() + 20
    while sampler.lost < 20 and time.monotonic() < deadline:
        time.sleep(0.05)
    os.sched_setscheduler(sampler.drain_tid, os.SCHED_OTHER, os.sched_param(0))
    time.sleep(0.1)


def record_workers(work, meanwhile=lambda sampler: time.sleep(0.6), **keywords):
    """CPU-wide clock samples, of which only those of four workers and this process are kept."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen(python(WORKER.format(work)), **pipes) for _ in range(4)]
    try:
        for worker in workers:
            worker.stdout.readline()
        with perfev.Sampler("cpu-clock", target=perfev.Cpus(), period=200_000, track=["switch"], **keywords) as sampler:
            meanwhile(sampler)
    finally:
        for worker in workers:
            worker.communicate()
    own = [os.getpid(), *(worker.pid for worker in workers)]
    return sampler.recording.select(np.isin(sampler.recording.samples["pid"], own))


@needs("root")
def test_every_original_comes_back_and_survives_saving(tmp_path):
    original = record_workers(5000, ring_size=16 << 20)
    late = spoiled(original)
    assert len(set(tasks_of(original))) >= 4
    assert np.count_nonzero(late.samples["tid"] != original.samples["tid"]) > 50
    perfev.save(late, tmp_path / "late.data")
    for recording in late, perfev.load(tmp_path / "late.data"):
        fixed = pebs.reattribute(recording)
        assert tasks_of(fixed) == tasks_of(original)
        assert fixed.samples["reattributed"].all()
        assert tasks_of(recording) == tasks_of(late)
    perfev.save(fixed, tmp_path / "fixed.data")
    assert tasks_of(perfev.load(tmp_path / "fixed.data")) == tasks_of(original)


@needs("root")
def test_real_loss_never_gives_a_wrong_task():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", perfev.PerfevWarning)
        original = record_workers(0, starve_drain, ring_size=4096)
        fixed = pebs.reattribute(spoiled(original))
    assert original.lost_sideband
    sure = fixed.samples["reattributed"]
    assert sure.any()
    assert tasks_of(fixed.select(sure)) == tasks_of(original.select(sure))


@needs("perf_event")
def test_the_switch_records_of_a_process():
    def work():
        for _ in range(40):
            sum(range(50_000))
            time.sleep(0.0005)

    with pinned(), perfev.Sampler("cpu-clock", period=200_000, track=["switch"]) as sampler:
        thread = threading.Thread(target=work)
        thread.start()
        work()
        thread.join()
    original = sampler.recording
    fixed = pebs.reattribute(spoiled(original))
    sure = fixed.samples["reattributed"]
    assert sure.mean() > 0.8
    assert tasks_of(fixed.select(sure)) == tasks_of(original.select(sure))


@needs("corpus")
def test_the_columns_of_perfs_switch_records_equal_the_objects():
    recording = perfev.load(CORPUS / "perfdata/google+perf_data_converter/perf.data.intel_pt-4.14")
    objects = sorted(recording.records(records.SwitchCpuWide), key=lambda record: record.cpu)
    expected = [(r.cpu, r.time, r.out, [r.pid, r.tid], [r.next_prev_pid, r.next_prev_tid]) for r in objects]
    found = switches_of(recording)
    assert len(expected) > 100
    assert (
        list(zip(*(found[name].tolist() for name in ("cpu", "time", "out", "task", "other")), strict=True)) == expected
    )


def switch(made, time, before, after, cpu=0):
    made.sideband(RecordType.SWITCH_CPU_WIDE, "ii", *after, task=before, time=time, cpu=cpu, misc=OUT)
    made.sideband(RecordType.SWITCH_CPU_WIDE, "ii", *before, task=after, time=time + 2, cpu=cpu)


def sample_at(made, *times, cpu=0):
    for each in times:
        made.sample(pid=WRONG[0], time=each, cpu=cpu)


@pytest.mark.parametrize("byteorder", ["little", "big"])
def test_each_cpu_has_its_own_history(made_up_recording, byteorder):
    made = made_up_recording(TRACKING, byteorder=byteorder)
    switch(made, 100, A, B)
    switch(made, 200, B, C)
    switch(made, 150, (0, 0), A, cpu=5)
    sample_at(made, 50, 101, 160, 300)
    sample_at(made, 120, 170, cpu=5)
    sample_at(made, 400, cpu=2)  # nothing was switched there, so the recorded task is right
    fixed = pebs.reattribute(made.recording())
    assert tasks_of(fixed) == [A, B, (0, 0), B, A, C, WRONG]
    assert fixed.samples["reattributed"].tolist() == [True] * 6 + [False]


def test_an_exiting_task_has_no_id_in_its_last_switch(made_up_recording):
    made = made_up_recording(TRACKING)
    switch(made, 100, A, B)
    switch(made, 200, (-1, -1), C)
    sample_at(made, 150)
    assert tasks_of(pebs.reattribute(made.recording())) == [B]


def test_a_task_that_writes_no_records_is_named_by_its_neighbours(made_up_recording):
    made = made_up_recording(TRACKING)
    made.sideband(RecordType.SWITCH_CPU_WIDE, "ii", *B, task=A, time=100, misc=OUT)
    made.sideband(RecordType.SWITCH_CPU_WIDE, "ii", *B, task=C, time=200)
    sample_at(made, 50, 150, 250)
    assert tasks_of(pebs.reattribute(made.recording())) == [A, B, C]


def test_records_that_contradict_each_other_show_a_gap(made_up_recording):
    made = made_up_recording(TRACKING)
    switch(made, 100, A, B)
    switch(made, 300, C, A)
    sample_at(made, 50, 200, 400)
    with pytest.warns(perfev.PerfevWarning, match="missing around 1 samples"):
        fixed = pebs.reattribute(made.recording())
    assert tasks_of(fixed) == [A, WRONG, A]
    assert fixed.samples["reattributed"].tolist() == [True, False, True]


@pytest.mark.parametrize("lost_at", [250, 301])
def test_a_lost_record_shows_a_gap_that_fits_together(made_up_recording, lost_at):
    made = made_up_recording(TRACKING)
    switch(made, 100, A, B)
    made.sideband(RecordType.LOST, "QQ", 1, 4, time=lost_at)
    switch(made, 300, B, C)
    switch(made, 500, C, A)
    sample_at(made, 50, 200, 400, 600)
    with pytest.warns(perfev.PerfevWarning, match="missing around 2 samples"):
        assert tasks_of(pebs.reattribute(made.recording())) == [A, WRONG, C, WRONG]
    only_samples_were_lost = Loss(samples=4, exact=True)
    assert tasks_of(pebs.reattribute(made.recording(only_samples_were_lost))) == [A, B, C, A]


def test_a_tasks_own_records_cover_only_its_time_on_the_cpu(made_up_recording):
    made = made_up_recording(TRACKING)
    for at, task, misc in (100, A, OUT), (200, B, 0), (300, B, OUT), (400, C, 0), (500, A, 0):
        made.sideband(RecordType.SWITCH, "", task=task, time=at, misc=misc)
    sample_at(made, 50, 150, 250, 450)
    assert tasks_of(pebs.reattribute(made.recording())) == [A, WRONG, B, WRONG]


def test_a_sample_at_the_very_time_of_a_switch_keeps_its_task(made_up_recording):
    made = made_up_recording(TRACKING)
    switch(made, 100, A, B)
    made.sample(pid=A[0], tid=A[1], time=100)
    fixed = pebs.reattribute(made.recording())
    assert (tasks_of(fixed), fixed.samples["reattributed"].tolist()) == ([A], [False])


@pytest.mark.parametrize(
    ("multipliers", "recorded", "is_known"),
    [
        ([5], B, True),
        ([5], WRONG, True),
        ([0], WRONG, False),
        ([5, 0], WRONG, False),
        ([], B, False),
        ([], WRONG, True),
    ],
    ids=["stable", "stable and wrong", "unstable", "turned unstable", "unknown", "shown by the samples"],
)
def test_buffered_samples_need_the_hardwares_times(made_up_recording, multipliers, recorded, is_known):
    made = made_up_recording(PRECISE)
    for multiplier in multipliers:
        made.add(RecordType.TIME_CONV, "QQQ", 1, multiplier, 0)
    switch(made, 100, A, B)
    made.sample(pid=recorded[0], tid=recorded[1], time=150)
    recording = made.recording(kernel_release="6.12.0")
    if is_known:
        fixed = pebs.reattribute(recording)
    else:
        with pytest.warns(perfev.PerfevWarning, match="time of the drain"):
            fixed = pebs.reattribute(recording)
    assert tasks_of(fixed) == [B if is_known else recorded]
    assert fixed.samples["reattributed"].tolist() == [is_known]


def sampled_in_b(made_up_recording, attr):
    """By its time, the one sample is of B. Its recorded task is A."""
    made = made_up_recording(attr).add(RecordType.TIME_CONV, "QQQ", 1, 5, 0)
    switch(made, 100, A, B)
    return made.sample(pid=A[0], tid=A[1], time=150)


@pytest.mark.parametrize("attr", [PRECISE, PRECISE.replace(freq=True)], ids=["buffered", "not buffered"])
@pytest.mark.parametrize("kernel", ["5.10.0", "5.15.180", "6.1.15", "6.1.0-28-amd64", "6.2.2"])
def test_an_older_kernel_gives_precise_samples_another_time_than_switches(made_up_recording, kernel, attr):
    recording = sampled_in_b(made_up_recording, attr).recording(kernel_release=kernel)
    with pytest.warns(perfev.PerfevWarning, match="1 precise samples keep .* 6.1.16") as caught:
        fixed = pebs.reattribute(recording)
    assert (tasks_of(fixed), fixed.samples["reattributed"].tolist(), len(caught)) == ([A], [False], 1)


@pytest.mark.parametrize(
    ("attr", "metadata"),
    [
        *((PRECISE, {"kernel_release": kernel}) for kernel in ("6.1.16", "6.2.3", "6.3.0", "6.8.0-31-generic", None)),
        (PRECISE.replace(precise_ip=0), {}),
        (PRECISE.replace(type=perfev.EventType.SOFTWARE), {}),
        (PRECISE.replace(use_clockid=True), {}),
        (PRECISE, {"cpuid": "AuthenticAMD,25,17,0"}),
        (PRECISE.replace(freq=True), {"cpuid": "GenuineIntel,6,63,2"}),
    ],
)
def test_times_that_are_on_the_clock_of_the_switches(made_up_recording, attr, metadata):
    recording = sampled_in_b(made_up_recording, attr).recording(**{"kernel_release": "6.1.15"} | metadata)
    assert tasks_of(pebs.reattribute(recording)) == [B]


def test_an_empty_recording(made_up_recording):
    assert len(pebs.reattribute(made_up_recording(TRACKING).recording()).samples["reattributed"]) == 0


def test_what_cannot_be_reattributed(made_up_recording):
    untracked = made_up_recording(Attr()).sample().recording()
    with pytest.raises(perfev.EventError, match=r"track=\['switch'\]"):
        pebs.reattribute(untracked)
    with pytest.raises(TypeError, match="needs a Recording"):
        pebs.reattribute(untracked.samples)
    cut_short = made_up_recording(TRACKING).sideband(RecordType.SWITCH_CPU_WIDE, "", time=5)
    with pytest.raises(perfev.FormatError, match="too short"):
        pebs.reattribute(cut_short.recording())


@needs("perf_event")
def test_missing_fields_are_named():
    with perfev.Sampler("cpu-clock:pp", fields="ip,tid", track=["switch"]) as sampler:
        pass
    with pytest.raises(perfev.EventError, match="lack time and cpu"):
        pebs.reattribute(sampler.recording)
    first = Attr(type=1, precise_ip=2, sample_type=perfev.SampleType.TID)
    with perfev.Sampler(first, "task-clock", track=["switch"]) as sampler:
        time.sleep(0.01)
    with pytest.raises(perfev.EventError, match="the first event must sample all three"):
        pebs.reattribute(sampler.recording)
