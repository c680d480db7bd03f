"""Recordings from real machines, against what perf reads in them."""

import dataclasses
import json
import re
import subprocess

import numpy as np
import pytest

import perfev
from perfev import records

from support import CORPUS, digest, needs

FOLDER = CORPUS / "perfdata"
INDEX = json.loads((FOLDER / "index.json").read_text()) if FOLDER.is_dir() else {"absent": None}
EVERY_FILE = pytest.mark.parametrize("name", INDEX)
pytestmark = needs("corpus")


def load(ending):
    return perfev.load(FOLDER / next(name for name in INDEX if name.endswith(ending)))


@EVERY_FILE
def test_load_objects_and_stream(name):
    expected, recording = INDEX[name]["expected"], perfev.load(FOLDER / name)
    assert digest.of_columns([recording], expected) == expected
    assert digest.of_objects(recording.records(perfev.Sample), expected) == expected
    for batch_size in 5000, 1 << 23:
        batches = list(perfev.stream(FOLDER / name, batch_size=batch_size))
        assert digest.of_columns(batches, expected) == expected
        assert sum(batch.lost for batch in batches) == recording.lost
        assert sum(len(list(batch.records(records.Record))) for batch in batches) == len(
            list(recording.records(records.Record))
        )
        if "time" in expected:
            assert np.concatenate([batch.samples["time"] for batch in batches]).tolist() == sorted(
                recording.samples["time"].tolist()
            )


@EVERY_FILE
def test_save_and_load(name, tmp_path):
    expected, recording = INDEX[name]["expected"], perfev.load(FOLDER / name)
    perfev.save(recording, tmp_path / "perf.data")
    again = perfev.load(tmp_path / "perf.data")
    assert digest.of_columns([again], expected) == expected
    assert list(again.records(records.Record)) == list(recording.records(records.Record))
    assert (again.events, again.lost, again.lost_exact, again.lost_samples) == (
        recording.events,
        recording.lost,
        recording.lost_exact,
        recording.lost_samples,
    )
    assert dataclasses.replace(again.metadata, features={}) == dataclasses.replace(recording.metadata, features={})
    unknown = {
        number: data
        for number, data in recording.metadata.features.items()
        if number > 100 or number in (20, 21, 25, 26)
    }
    assert unknown.items() <= again.metadata.features.items()


@needs("program:perf")
@pytest.mark.parametrize(
    "name", [name for name in INDEX if not re.search("jbeich|openharmony|intel_pt|hw_index|perf-kernel", name)]
)
def test_perf_reads_what_we_save(name, tmp_path):
    """Left out are the files of other tools, and those whose AUX data perf would try to decode."""
    perfev.save(perfev.load(FOLDER / name), tmp_path / "perf.data")
    report = subprocess.run(
        ["perf", "report", "--stats", "-i", tmp_path / "perf.data"], capture_output=True, text=True, errors="replace"
    )
    assert (
        int(re.search(r"SAMPLE events: +(\d+)", report.stdout + "SAMPLE events: 0")[1])
        == INDEX[name]["expected"]["samples"]
    ), report.stderr


def test_metadata():
    metadata = load("sleep.data").metadata
    assert (metadata.arch, metadata.kernel_release[:8], metadata.event_names) == ("x86_64", "5.15.193", ("cycles:Pu",))
    assert "record" in metadata.command_line
    assert metadata.hostname and metadata.cpu_description in INDEX["mstange+linux-perf-data/sleep.data"]["machine"]
    assert sum(map(len, metadata.topology.cores)) == len(metadata.topology.cpus) == metadata.cpus_online
    assert metadata.pmu_types["software"] == 1
    assert int(metadata.pmu_caps["cpu"]["max_precise"]) in range(4)
    assert 2020 < int(str(load("sleep.data").wall_time()[0])[:4]) < 2030
    assert "[kernel.kallsyms]" in [each.filename for each in load("singleprocess-3.8").metadata.build_ids]
    assert [group[1:] for group in load("group_desc-4.14").metadata.groups] == [(0, 2)]
    assert set(load("hybrid_topology").metadata.pmu_cpus) == {"cpu_core", "cpu_atom"}
    assert load("s390x/tracepoint.file.data").metadata.byteorder == "big"
    assert load("fp.uncompress.data").metadata.command_line[:2] == ("hiperf", "record")


def test_losses():
    assert (load("lost_samples-4.4").lost_samples, load("lost_samples-4.4").lost) == (2, 0)
    assert (load("perf_g_fp.data").lost, load("perf_g_fp.data").lost_exact) == (590, False)
    assert load("throttled-3.4").throttled > 0


@pytest.mark.parametrize("name", ["perf.data.intel_pt-4.14", "perf.data.piped.intel_pt-4.14"])
def test_intel_pt_bytes_come_with_their_records(name):
    chunks = list(load(name).aux_chunks())
    assert [len(chunk.data) for chunk in chunks] == [chunk.record.aux_size for chunk in chunks]
    assert sum(len(chunk.data) for chunk in chunks) > 100_000
    assert chunks[0].data.startswith(b"\x02\x82" * 8)  # a trace starts with a synchronisation packet


@pytest.mark.parametrize("guest", ["aarch64", "ppc64el", "s390x"])
def test_tracepoint_fields_are_those_that_perf_printed(guest):
    recording = load(f"{guest}/tracepoint.file.data")
    lines = (FOLDER / f"qemu-{guest}/tracepoint.file.script.txt").read_text().splitlines()
    for sample, line in zip(recording.samples, lines, strict=True):
        assert f" {sample.event_name}: " in line
        if sample.event_name == "raw_syscalls:sys_enter":
            assert line.endswith(f"NR {sample.fields['id']} ({', '.join(f'{arg:x}' for arg in sample.fields['args'])})")
        else:
            printed = {name: value for name, value in re.findall(r"(\w+)=(\S+)", line) if name != "prev_state"}
            assert printed and printed == {name: str(sample.fields[name]) for name in printed}


@pytest.mark.parametrize(
    "ending", ["s390x/tracepoint.file.data", "LinuxTracepoints/perf.data", "LinuxTracepoints/pipe.data"]
)
def test_trace_columns_agree_with_fields(ending):
    recording, compared = load(ending), 0
    for number, event in enumerate(recording.events):
        samples = recording.samples[recording.samples["event"] == number]
        for row, sample in zip(recording.trace(event.name), samples, strict=True) if event.trace_format else ():
            for name, value in sample.fields.items():
                assert row[name].tolist() == list(value) if isinstance(row[name], np.ndarray) else row[name] == value
            compared += 1
    assert compared == len(recording.samples)


def test_registers_have_the_names_of_the_recorded_machine():
    samples = load("fibo.compressed2.pipe.data").samples
    user = samples[samples["cpumode"] == perfev.CpuMode.USER]
    assert len(user) == 495
    assert user.registers()["ip"].tolist() == user["ip"].tolist()
    arm = load("perf_with_arm_regs.data").samples[0].regs_user
    assert (arm.names[-3:], arm.pc) == (("lr", "sp", "pc"), 0x7127FC0F48)
