"""The verdict on a recording after the fact."""

import dataclasses
import struct
import subprocess
import sys

import pytest

import perfev
from perfev import Attr, CpuMode, RecordType, SampleType, pebs
from perfev.frontends.tally import Tally
from perfev.pebs.recorded import was_cpu_wide

from support import CORPUS, ROOT, needs
from support.programs import run

PRECISE = Attr(precise_ip=2, sample_period=100_003)
OUT = 1 << 13
A, B = (10, 10), (20, 20)
SAFE, DOUBTFUL, UNSAFE = "6.1.195", "6.8.0", "5.10.0"


def on(made_up, kernel, name="skylake", **metadata):
    recording = made_up.recording()
    caps = {"cpu": {"pmu_name": name, "max_precise": "3"}} if name else {}
    metadata = {"kernel_release": kernel, "pmu_caps": caps, "pmu_types": {"cpu": 4}} | metadata
    recording.metadata = dataclasses.replace(recording.metadata, **metadata)
    return recording


def with_threads(made_up, thread):
    return made_up.add(RecordType.THREAD_MAP, "Qq16x", 1, thread)


def switch(made_up, time, old, new):
    made_up.sideband(RecordType.SWITCH_CPU_WIDE, "ii", *new, task=old, time=time, misc=OUT)
    made_up.sideband(RecordType.SWITCH_CPU_WIDE, "ii", *old, task=new, time=time + 2)


@pytest.mark.parametrize("name", ["haswell", "skylake", "icelake", "pantherlake_hybrid"])
@pytest.mark.parametrize("kernel", ["5.10.23", SAFE, "6.8.0", "7.3.0"])
def test_it_agrees_with_the_verdict_beforehand(made_up_intel, made_up_recording, name, kernel):
    host = made_up_intel(name, kernel).host
    machine = {
        "pmu_caps": {pmu.name: pmu.caps for pmu in host.core_pmus},
        "pmu_types": {pmu.name: pmu.type for pmu in host.core_pmus},
    }
    for more in [{}, {"frequency": 99}, {"branches": "any"}, {"fields": "time,weight"}, {"fields": "time,callchain"}]:
        for target, thread in (perfev.Cpus(), -1), (perfev.Process(), 7):
            before = pebs.check("cycles:upp", target=target, host=host, **more)
            after = pebs.inspect(on(with_threads(made_up_recording(*before.attrs), thread), kernel, **machine))
            for facts in "blockers", "doubts":
                assert {each.field for each in getattr(after, facts)} == {each.field for each in getattr(before, facts)}
            assert (after.large, after.attribution_safe) == (before.large, before.attribution_safe)


@pytest.mark.parametrize(
    ("kernel", "thread", "safe"), [(UNSAFE, -1, False), (DOUBTFUL, -1, None), (SAFE, -1, True), (UNSAFE, 7, True)]
)
def test_only_the_samples_of_buffered_events_are_suspect(made_up_recording, kernel, thread, safe):
    clock = Attr(type=perfev.EventType.SOFTWARE, precise_ip=2, sample_period=1)
    made_up = with_threads(made_up_recording(PRECISE, PRECISE.replace(precise_ip=0), clock), thread)
    found = pebs.inspect(on(made_up.sample(event=0).sample(event=1).sample(event=2), kernel))
    assert (found.large, found.attribution_safe, found.suspect.tolist()) == (True, safe, [not safe, False, False])
    assert ("may be wrong in 1 of 3 samples" in repr(found)) == (not safe)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("perf record -ga -e cycles:pp", True),
        ("perf record -e cycles:pp --cpu=3 sleep 1", True),
        ("perf record -c 9 -p 12", False),
        ("perf record -o data -- ls -a", None),
    ],
)
def test_an_old_file_has_only_its_command_line(made_up_recording, words, expected):
    recording = on(made_up_recording(PRECISE).sample(), UNSAFE, command_line=tuple(words.split()))
    assert was_cpu_wide(recording) is expected
    assert pebs.inspect(recording).attribution_safe is (None if expected is None else not expected)


@pytest.mark.parametrize(
    ("metadata", "large"),
    [
        ({"cpuid": "GenuineIntel,6,85,4"}, True),
        ({"cpuid": "GenuineIntel,6,63,2"}, False),
        ({"cpuid": "GenuineIntel,6,85,4", "kernel_release": "4.1.0"}, False),
        ({"cpuid": "GenuineIntel,6,255,0"}, None),
        ({"cpuid": "AuthenticAMD,25,17,0"}, False),
        ({"arch": "aarch64", "cpuid": "0x00000000410fd080"}, False),
        ({"pmu_types": {}, "kernel_release": None}, None),
    ],
)
def test_a_file_without_caps(made_up_recording, metadata, large):
    assert pebs.inspect(on(made_up_recording(PRECISE), SAFE, None, **metadata)).large is large


def test_it_says_where_a_hypervisor_would_matter(made_up_recording):
    assert "virtual machine" in repr(pebs.inspect(on(made_up_recording(PRECISE), SAFE, "icelake")))
    assert not pebs.inspect(on(made_up_recording(PRECISE), SAFE, "skylake")).notes


def switched(made_up_recording, pid_at_15, *, mode=CpuMode.USER, time_mult=1):
    """A runs until the time 20, and then B."""
    made_up = made_up_recording(PRECISE.replace(context_switch=True)).add(RecordType.TIME_CONV, "3Q", 0, time_mult, 0)
    made_up.sample(pid=10, time=10).sample(pid=pid_at_15, time=15, mode=mode)
    switch(made_up, 20, A, B)
    return made_up.sample(pid=20, time=30)


@pytest.mark.parametrize("kernel", [SAFE, DOUBTFUL])
def test_switch_records_count_for_more_than_the_version(made_up_recording, kernel):
    right = pebs.inspect(on(switched(made_up_recording, 10), kernel))
    assert (right.attribution_safe, right.suspect.any()) == (True, False)
    recording = on(switched(made_up_recording, 20), kernel)
    wrong = pebs.inspect(recording)
    assert (wrong.attribution_safe, wrong.suspect.tolist()) == (False, [False, True, False])
    assert not pebs.inspect(pebs.reattribute(recording)).suspect.any()


@pytest.mark.parametrize("pid_at_15", [10, 20])
@pytest.mark.parametrize(("kernel", "safe"), [(UNSAFE, False), ("6.1.15", True), ("6.2.2", None)])
def test_switch_records_prove_nothing_where_samples_have_other_times(made_up_recording, kernel, safe, pid_at_15):
    found = pebs.inspect(on(switched(made_up_recording, pid_at_15), kernel))
    assert (found.attribution_safe, found.suspect.tolist()) == (safe, [not safe] * 3)
    assert "reattribute" not in repr(found)


def test_the_example_finds_the_planted_sample(made_up_recording, tmp_path):
    perfev.save(on(switched(made_up_recording, 20), DOUBTFUL), tmp_path / "perf.data")
    output = run(sys.executable, ROOT / "examples/wrong_pids.py", tmp_path / "perf.data")
    assert [line for line in output.splitlines() if "belong" in line] == ["1 samples of pid 20 belong to pid 10"]


@needs("module:matplotlib")
def test_the_plot_has_the_suspect_part_of_each_process(made_up_recording):
    from matplotlib.figure import Figure

    ax = perfev.plot.attribution(on(switched(made_up_recording, 20), DOUBTFUL), ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["pid 20", "pid 10"]
    assert [[bar.get_width() for bar in bars] for bars in ax.containers] == [[1, 1], [1, 0]]
    with pytest.raises(perfev.EventError, match="no sample"):
        perfev.plot.attribution(on(made_up_recording(PRECISE), SAFE), ax=ax)


def test_what_proves_nothing(made_up_recording):
    assert pebs.inspect(on(switched(made_up_recording, 20, mode=CpuMode.KERNEL), SAFE)).attribution_safe
    assert pebs.inspect(on(switched(made_up_recording, 10, time_mult=0), DOUBTFUL)).suspect.all()


@pytest.mark.parametrize(("kernel", "warns"), [(UNSAFE, True), (SAFE, False)])
def test_report_warns(made_up_recording, tmp_path, kernel, warns):
    made_up = with_threads(made_up_recording(PRECISE.replace(sample_type=SampleType.PERIOD)), -1).sample(1).sample(1)
    perfev.save(on(made_up, kernel), tmp_path / "perf.data")
    report = run(sys.executable, "-m", "perfev", "report", "-s", "pid", "-i", tmp_path / "perf.data")
    assert ("2 samples may have the wrong pid" in report) == warns


def test_later_batches_are_judged_by_what_the_first_said(made_up_recording):
    tally = Tally()
    tally.add(on(with_threads(made_up_recording(PRECISE), 7).sample(), UNSAFE))
    tally.add(on(made_up_recording(PRECISE).sample(), UNSAFE))
    assert not tally.notes()


@needs("root", "program:perf")
@pytest.mark.parametrize(("options", "expected"), [(["-C", "0"], True), ([], False)])
def test_the_target_of_perfs_own_files(tmp_path, options, expected):
    argv = [
        "perf",
        "record",
        "-q",
        "-N",
        "-B",
        "--synth=no",
        "-e",
        "dummy:u",
        *options,
        "-o",
        tmp_path / "data",
        "true",
    ]
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL)
    recording = perfev.load(tmp_path / "data")
    (threads,) = [each for each in recording.records(perfev.records.Unknown) if each.type == RecordType.THREAD_MAP]
    assert struct.unpack_from("=Q", threads.data) == (1,)
    assert was_cpu_wide(recording) is expected


@needs("corpus")
@pytest.mark.parametrize(
    ("name", "cpu_wide", "large", "fields"),
    [
        ("google+perf_data_converter/perf.data.lost_samples-4.4", False, False, {"time"}),
        ("google+perf_data_converter/perf.data.branch-4.14", False, False, {"freq", "branch_stack"}),
        ("google+perf_data_converter/perf.data.weight_struct", True, False, {"weight_struct"}),
        ("google+perf_data_converter/perf.data.hybrid_topology", False, False, {"freq"}),
        ("google+perf_data_converter/perf.data.callgraph_and_branch-3.8", True, False, {"precise_ip", "pmu"}),
        ("mstange+linux-perf-data/sleep.compressed.data", False, False, {"pmu"}),
    ],
)
def test_real_files(name, cpu_wide, large, fields):
    recording = perfev.load(CORPUS / "perfdata" / name)
    found = pebs.inspect(recording)
    assert (was_cpu_wide(recording), found.large, {each.field for each in found.blockers}) == (cpu_wide, large, fields)
    assert found.attribution_safe and found.suspect.shape == (len(recording.samples),)
