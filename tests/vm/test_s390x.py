"""A big-endian kernel: it must read our attrs as they are meant, and we its records."""

import os
import re
import subprocess
import sys
import threading
import time

import pytest

import perfev
from perfev import records
from vm.inside import only_in

from support import system, workload

pytestmark = only_in("s390x")

FAULTS = perfev.Attr(type=perfev.EventType.SOFTWARE, config=perfev.Software.PAGE_FAULTS_MIN)
FIELDS = ["ip", "tid", "time", "addr", "cpu", "period", "callchain", "phys_addr", "data_page_size"]


def faults_counted(attr, work):
    with perfev.perf_event_open(attr) as fd:
        work()
        return fd.read().value


def perf(*arguments):
    return subprocess.run(["perf", *arguments], capture_output=True, text=True, check=True).stdout


def recording_of(pages):
    with perfev.Sampler("minor-faults", fields=FIELDS) as sampler:
        pages.touch()
    return sampler.recording


def test_the_first_flag_is_the_top_bit():
    assert sys.byteorder == "big"
    assert bytes(perfev.Attr(disabled=True))[40:48] == b"\x80" + bytes(7)


@pytest.mark.parametrize(
    ("flag", "expected"), [("exclude_kernel", 1000), ("exclude_hv", 1000), ("exclude_user", 0), ("disabled", 0)]
)
def test_the_kernel_obeys_a_flag(flag, expected):
    counted = faults_counted(FAULTS.replace(**{flag: True}), workload.Pages(1000).touch)
    assert expected <= counted < expected + workload.SLACK


@pytest.mark.parametrize("inherit", [False, True])
def test_the_kernel_obeys_inherit(inherit):
    thread = threading.Thread(target=workload.Pages(1000).touch)
    counted = faults_counted(FAULTS.replace(inherit=inherit), lambda: (thread.start(), thread.join()))
    assert 1000 * inherit <= counted < 1000 * inherit + workload.SLACK


@pytest.mark.parametrize("precise_ip", [1, 2])
def test_perf_reads_the_bit_fields_that_we_write(tmp_path, precise_ip):
    with perfev.Sampler("minor-faults:u" + "p" * precise_ip, clock="monotonic", output=tmp_path / "perf.data"):
        workload.Pages(10).touch()
    line = perf("evlist", "-v", "-i", tmp_path / "perf.data").splitlines()[0]
    shown = dict(re.findall(r"(\w+): (\d+)", line))
    wanted = {"precise_ip": str(precise_ip), "exclude_kernel": "1", "exclude_user": None, "use_clockid": "1"}
    assert {name: shown.get(name) for name in wanted} == wanted


def test_sample_fields_narrower_than_a_word():
    pages, tids = workload.Pages(100), []

    def touch():
        tids.append(threading.get_native_id())
        pages.touch()

    with system.pinned(1), perfev.Sampler("minor-faults", fields=FIELDS, clock="monotonic") as sampler:
        began, thread = time.monotonic_ns(), threading.Thread(target=touch)
        thread.start()
        thread.join()
    samples = pages.within(sampler.recording.samples)
    assert samples["addr"].tolist() == pages.addresses
    assert {(s.pid, s.tid, s.cpu, s.cpumode, s.period, s.data_page_size) for s in samples} == {
        (os.getpid(), tids[0], 1, perfev.CpuMode.USER, 1, 4096)
    }
    assert began < samples["time"][0] < samples["time"][-1] < time.monotonic_ns()


def test_sideband_records():
    command = perfev.Command(["sleep", "0.01"])
    with perfev.Sampler("minor-faults", target=command, track=["mmap", "comm", "task", "switch"]) as sampler:
        pass

    def those(kind):
        return [record for record in sampler.recording.records() if isinstance(record, kind)]

    assert [(comm.pid, comm.comm) for comm in those(records.Comm)] == [(command.pid, "sleep")]
    assert [ended.pid for ended in those(records.Exit)] == [command.pid]
    (libc,) = [mapping for mapping in those(records.Mmap2) if mapping.filename.endswith("/libc.so.6")]
    assert (libc.pid, libc.prot) == (command.pid, 5)
    assert those(records.Switch)


def test_tracepoint_fields():
    with perfev.Sampler("syscalls:sys_enter_lseek", target=perfev.Thread()) as sampler, pytest.raises(OSError):
        os.lseek(987, 0x0102030405060708, os.SEEK_END)
    (sample,) = sampler.recording.samples
    wanted = {"common_pid": threading.get_native_id(), "fd": 987, "offset": 0x0102030405060708, "whence": os.SEEK_END}
    assert {name: sample.fields[name] for name in wanted} == wanted
    assert sampler.recording.trace("syscalls:sys_enter_lseek")["offset"].tolist() == [wanted["offset"]]


def test_a_recording_survives_a_file(tmp_path):
    pages, path = workload.Pages(100), tmp_path / "perf.data"
    recording = recording_of(pages)
    perfev.save(recording, path)
    loaded = perfev.load(path)
    assert path.read_bytes()[:8] == b"2ELIFREP"
    assert (loaded.metadata.byteorder, loaded.metadata.arch) == ("big", "s390x")
    assert [event.attr for event in loaded.events] == [event.attr for event in recording.events]
    assert pages.within(loaded.samples)["addr"].tolist() == pages.addresses
    assert list(loaded.records()) == list(recording.records())


def test_perf_reads_our_file(tmp_path):
    recording = recording_of(workload.Pages(100))
    perfev.save(recording, tmp_path / "perf.data")
    lines = perf("script", "-i", tmp_path / "perf.data", "-F", "tid,addr").splitlines()
    assert len(lines) >= 100
    assert [line.split() for line in lines] == [[str(s.tid), f"{s.addr:x}"] for s in recording.samples]


def test_we_read_perfs_file(tmp_path):
    path = tmp_path / "perf.data"
    perf("record", "--no-buildid", "--no-bpf-event", "-e", "minor-faults:u", "-c", "1", "-d", "-o", path, "true")
    lines = perf("script", "-i", path, "-F", "tid,addr").splitlines()
    recording = perfev.load(path)
    assert len(lines) > 10
    assert [line.split() for line in lines] == [[str(s.tid), f"{s.addr:x}"] for s in recording.samples]
    assert (recording.events[0].attr.exclude_kernel, recording.events[0].attr.exclude_user) == (True, False)
