"""kprobes and uprobes, on each architecture."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

import perfev
from vm.inside import GUEST, only_in

from support import system, workload

pytestmark = only_in()

CALLS = 300
GETPPID = {"aarch64": "__arm64_sys_getppid", "ppc64le": "sys_getppid", "s390x": "__s390x_sys_getppid"}.get(GUEST)
RESULT_REGISTER = {"aarch64": "x0", "ppc64le": "r3", "s390x": "r2"}.get(GUEST)

entry_and_return = pytest.mark.parametrize("retprobe", [False, True], ids=["entry", "return"])


@pytest.fixture(scope="module")
def address():
    symbols = Path("/proc/kallsyms").read_text()
    line_start = symbols.rindex("\n", 0, symbols.index(f" {GETPPID}\n")) + 1
    return int(symbols[line_start : line_start + 16], 16)


@pytest.fixture(scope="module")
def armed_kprobes(address):
    """A function that gives the kernel's own list of them. It may name an alias, so the address tells ours."""
    listing = Path("/sys/kernel/debug/kprobes/list")
    subprocess.run(["mount", "-t", "debugfs", "debugfs", "/sys/kernel/debug"], check=True)
    yield lambda: [line for line in listing.read_text().splitlines() if 0 <= int(line.split()[0], 16) - address <= 16]
    subprocess.run(["umount", "/sys/kernel/debug"], check=True)


def count(event, work, **keywords):
    with perfev.Counters(event, **keywords) as counters:
        work(CALLS)
    return counters.read()[event.name].value


@entry_and_return
@pytest.mark.parametrize("target", [perfev.Thread(), perfev.Process()], ids=["thread", "process"])
def test_a_kprobe_by_name_counts_each_call(retprobe, target):
    assert count(perfev.kprobe(GETPPID, retprobe), workload.library().call_getppid, target=target) == CALLS


@entry_and_return
def test_a_kprobe_by_address_counts_each_call(address, retprobe):
    assert count(perfev.kprobe(address, retprobe), workload.library().call_getppid) == CALLS


def test_a_kprobe_follows_a_later_thread():
    def in_a_thread(calls):
        thread = threading.Thread(target=workload.library().call_getppid, args=[calls])
        thread.start()
        thread.join()

    assert count(perfev.kprobe(GETPPID), in_a_thread) == CALLS


def test_a_kprobe_counts_in_a_command():
    command = perfev.Command(workload.python(f"import posix\nfor _ in range({CALLS}): posix.getppid()"))
    assert count(perfev.kprobe(GETPPID), lambda calls: None, target=command) == CALLS


def test_a_kprobe_is_sampled_at_its_function(address):
    call = workload.library().call_getppid
    with perfev.Sampler(perfev.kprobe(GETPPID)) as sampler:
        call(CALLS)
    samples = sampler.recording.samples
    assert len(samples) == CALLS
    assert {(sample.tid, sample.cpumode) for sample in samples} == {(threading.get_native_id(), perfev.CpuMode.KERNEL)}
    # POWER has its probe after the instructions that calls from within the kernel skip.
    assert all(0 <= ip - address <= 16 for ip in samples["ip"].tolist())


def test_a_kretprobe_sees_the_result():
    with perfev.Sampler(perfev.kprobe(GETPPID, True), fields=["regs_intr"], registers=RESULT_REGISTER) as sampler:
        parent = os.getppid()
    assert [sample.regs_intr[RESULT_REGISTER] for sample in sampler.recording.samples] == [parent]


@entry_and_return
def test_an_unknown_kernel_function_is_named(retprobe):
    with system.no_leaks(), pytest.raises(perfev.UnsupportedError, match="has no function 'no_such_function'"):
        perfev.Counters(perfev.kprobe("no_such_function", retprobe))


def test_an_address_outside_the_kernels_code_is_refused():
    with pytest.raises(perfev.UnsupportedError, match=r"0x1000.*that address"):
        perfev.Counters(perfev.kprobe(0x1000))


def test_a_kprobe_needs_privilege():
    with pytest.raises(perfev.AccessError, match="kprobe needs CAP_PERFMON"):
        system.unprivileged(lambda: perfev.Counters(perfev.kprobe(GETPPID)).close())


@entry_and_return
@pytest.mark.parametrize("kind", [perfev.Counters, perfev.Sampler])
def test_no_kprobe_is_left_after_closing(armed_kprobes, kind, retprobe):
    with system.no_leaks(), kind(perfev.kprobe(GETPPID, retprobe)):
        assert armed_kprobes()
        assert Path("/sys/kernel/tracing/kprobe_events").read_text() == ""
    assert armed_kprobes() == []


@entry_and_return
def test_a_uprobe_counts_each_call(retprobe):
    assert count(perfev.uprobe(workload.library_path(), "probed", retprobe), workload.library().call_probed) == CALLS


def test_a_uprobe_finds_a_library_by_its_bare_name():
    assert count(perfev.uprobe("libc.so.6", "getppid"), lambda calls: [os.getppid() for _ in range(calls)]) == CALLS


def test_a_uprobe_sees_each_argument():
    call = workload.library().call_probed
    with perfev.Sampler(perfev.uprobe(workload.library_path(), "probed"), registers=RESULT_REGISTER) as sampler:
        call(CALLS)
    assert sampler.recording.samples.registers()[RESULT_REGISTER].tolist() == list(range(CALLS))
