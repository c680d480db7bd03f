"""Tracepoints, probes, breakpoints, cgroups and BPF."""

import contextlib
import ctypes
import errno
import gc
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import perfev
from perfev import Cgroup, Command, Counters, EventError, Process, Sampler, Thread
from perfev._native import ffi

from support import bpf, needs, system, workload
from support.hosts import MadeUpMachine

pytestmark = needs("perf_event")
TRACING = needs("root", "tracefs")
PROBING = needs("root", "pmu:uprobe", "workload")
WATCHING = needs("breakpoints", "workload")
GETPPID = "syscalls:sys_enter_getppid"


def values(*events, work, **keywords):
    with Counters(*events, **keywords) as counters:
        work()
    return [count.value for count in counters.read().values()]


def getppids(times):
    return lambda: [os.getppid() for _ in range(times)]


def closes(numbers):
    for number in numbers:
        with contextlib.suppress(OSError):
            os.close(number)


@TRACING
def test_tracepoints_and_wildcards():
    with Counters("syscalls:sys_e*_getppid", " Syscalls : SYS_ENTER_getuid") as counters:
        getppids(123)()
    assert {name: count.value for name, count in counters.read().items()} == {
        GETPPID: 123,
        "syscalls:sys_exit_getppid": 123,
        "Syscalls : SYS_ENTER_getuid": 0,
    }
    assert "sched:sched_switch" in perfev.list_events("sched:*")
    with pytest.raises(EventError, match="Did you mean 'sched:sched_switch'"):
        perfev.parse_event("sched:sched_swich")


@TRACING
@pytest.mark.parametrize("target", [Process(), Thread()], ids=["process", "thread"])
def test_a_kernel_filter(target):
    event = perfev.tracepoint("syscalls:sys_enter_close", "fd >= 90010 && fd < 90030")
    assert values(event, work=lambda: closes(range(90000, 90100)), target=target) == [20]
    with system.no_leaks(), pytest.raises(EventError, match="refuses the filter 'nonsense > 1'"):
        Counters(event.where("nonsense > 1"), target=target)


@TRACING
def test_fields_live_and_after_saving(tmp_path):
    command = Command(
        workload.python("import os\nfor n in range(5):\n try: os.close(90000 + n)\n except OSError: pass")
    )
    events = (
        perfev.tracepoint("raw_syscalls:sys_enter", "id >= 0"),
        "syscalls:sys_exit_close",
        "sched:sched_process_ex*",
    )
    with Sampler(*events, target=command) as sampler:
        pass
    perfev.save(sampler.recording, tmp_path / "perf.data")
    for recording in sampler.recording, perfev.load(tmp_path / "perf.data"):
        calls = recording.trace("raw_syscalls:sys_enter")
        assert [args[0] for args in calls["args"] if 90000 <= args[0] < 90005] == list(range(90000, 90005))
        assert (calls["id"].dtype.kind, calls["args"].values.dtype.kind) == ("i", "u")
        assert recording.trace("syscalls:sys_exit_close")["ret"].tolist().count(-errno.EBADF) == 5
        (executed,) = recording.trace("sched:sched_process_exec")
        assert (executed["filename"], executed["pid"], executed["sample_pid"]) == (
            sys.executable,
            command.pid,
            command.pid,
        )
        (sample,) = recording.samples[recording.samples.event_names == "sched:sched_process_exec"]
        assert sample.fields["filename"] == sys.executable
    with pytest.raises(EventError, match="Did you mean 'syscalls:sys_exit_close'"):
        recording.trace("syscalls:sys_exit_clse")


@TRACING
def test_a_tracepoint_by_number_has_fields_too():
    with Sampler(perfev.parse_event("syscalls:sys_enter_close").attrs[0], target=Thread()) as sampler:
        closes([90001])
    assert 90001 in [sample.fields["fd"] for sample in sampler.recording.samples]


def test_tracefs_is_found_through_the_mount_table(tmp_path):
    machine = MadeUpMachine(tmp_path)
    with pytest.raises(perfev.UnsupportedError, match="mount -t tracefs nodev /sys/kernel/tracing"):
        perfev.parse_event("sched:sched_switch", machine.host)
    machine.write("proc/self/mounts", r"nodev /odd\040place tracefs rw 0 0").write(
        "odd place/events/sched/sched_switch/id", 42
    )
    assert perfev.parse_event("sched:sched_switch:k", machine.host).attrs[0].config == 42


@TRACING
def test_an_ordinary_user_is_told_about_tracefs():
    def parse():
        import perfev.events.libpfm

        system.drop_privileges(may_read_files=False)
        perfev.parse_event(GETPPID)

    perfev.parse_event(GETPPID)
    with pytest.raises(perfev.AccessError, match="may not read the tracepoints"):
        system.in_child(parse)


@TRACING
@needs("paranoid_2")
def test_only_system_call_tracepoints_fall_back_to_user_mode():
    calls, switches = perfev.tracepoint(GETPPID), perfev.tracepoint("sched:sched_switch")
    assert system.unprivileged(lambda: values(calls, work=getppids(30))) == [30]
    with pytest.raises(perfev.AccessError, match="only in the kernel"):
        system.unprivileged(lambda: Counters(switches))


@PROBING
def test_uprobes_by_name_and_offset_and_on_return():
    path, call = workload.library_path(), workload.library().call_probed
    by_name = perfev.uprobe(path, "probed")
    events = by_name, perfev.uprobe(path, by_name.attrs[0].probe_offset), perfev.uprobe(path, "probed", retprobe=True)
    with system.no_leaks():
        assert values(*events, work=lambda: call(321)) == [321] * 3
    assert events[2].name == "workload.so:probed%return"
    # Nothing outlives the descriptor: the code is as it was.
    address = ctypes.cast(workload.library().probed, ctypes.c_void_p).value
    if os.uname().machine == "x86_64":
        assert ctypes.string_at(address, 4) == Path(path).read_bytes()[by_name.attrs[0].probe_offset :][:4]


@PROBING
@needs("x86_64")
def test_a_probe_samples_arguments():
    with Sampler(perfev.uprobe(workload.library_path(), "probed"), registers=["di"]) as sampler:
        workload.library().call_probed(50)
    assert sampler.recording.samples.registers()["di"].tolist() == list(range(50))


@PROBING
@pytest.mark.native
@needs("x86_64")
def test_a_bare_library_name_and_an_ifunc():
    strlen = ctypes.CDLL("libc.so.6").strlen
    strlen(b"")

    def count(times):
        return values(
            perfev.uprobe("libc.so.6", "strlen"), work=lambda: [strlen(b"abc") for _ in range(times)], target=Thread()
        )[0]

    assert count(1500) - count(500) == 1000
    assert values(perfev.uprobe("libc.so.6", "getppid"), work=getppids(77)) == [77]


@PROBING
@needs("program:cc")
def test_a_library_that_is_not_loaded(tmp_path, monkeypatch):
    source = "static void real(void) {}\nstatic void *pick(void) { return real; }\n"
    source += 'void f(void) __attribute__((ifunc("pick")));\nvoid g(void) {}'
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libmine.so"], input=source.encode(), check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert perfev.uprobe("libmine.so", "g").probe == str(tmp_path / "libmine.so")
    for library, symbol, message in [
        ("libmine.so", "f", "is an IFUNC.*has not loaded"),
        ("libmine.so", "pik", "Did you mean 'pick'"),
        ("libmine.so", 1 << 30, "not in the code"),
        ("libnone.so", "f", "cannot find 'libnone.so'"),
        (__file__, "f", "as an ELF file"),
    ]:
        with pytest.raises(EventError, match=message):
            perfev.uprobe(library, symbol)


@PROBING
def test_a_probe_follows_this_process_s_later_threads_and_breaks_no_child():
    probe = perfev.uprobe("libc.so.6", "getppid")
    thread = threading.Thread(target=getppids(40))
    assert values(probe, work=lambda: (thread.start(), thread.join())) == [40]
    with pytest.warns(perfev.PerfevWarning, match="probes do not follow"):
        values(probe, work=lambda: subprocess.run(["sh", "-c", "sleep 0 && sleep 0 && exit"], check=True))


@PROBING
@pytest.mark.parametrize("kind", [Counters, Sampler])
def test_a_probe_on_a_command(kind):
    def calls(code):
        command = Command(workload.python(code), env={"WORD": "a"})
        with system.no_leaks(), kind(perfev.uprobe("libc.so.6", "getppid", name="it"), target=command) as measurement:
            pass
        assert command.returncode == 0
        return measurement.read()["it"].value if kind is Counters else len(measurement.recording.samples)

    assert (
        calls(
            "import os\nassert os.environ['WORD'] == 'a' and 'PATH' not in os.environ\nfor _ in range(55): os.getppid()"
        )
        == 55
    )
    with pytest.warns(perfev.PerfevWarning, match="Cgroup"):
        assert calls("import os\nos.getppid()\nif os.fork(): os.wait()") == 1
    with (
        system.no_leaks(),
        pytest.raises(FileNotFoundError),
        kind(perfev.uprobe("libc.so.6", "getppid"), target=Command(["no-such-program"])),
    ):
        pass


def test_a_kernel_without_kprobes(tmp_path):
    with pytest.raises(perfev.UnsupportedError, match="CONFIG_KPROBE_EVENTS"):
        perfev.kprobe("do_sys_open", host=perfev.Host(tmp_path))


@WATCHING
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(9, np.uint64)[3:4],
        ctypes.c_uint64,
        lambda: ffi.new("uint64_t *"),
        lambda: ffi.new("uint32_t[2]"),
        lambda: bytearray(8),
    ],
)
def test_watching_any_kind_of_object(make):
    place, library = make(), workload.library()
    writes, accesses = perfev.watch(place), perfev.watch(place, "rw")
    address = writes.attrs[0].bp_addr
    assert values(writes, accesses, work=lambda: (library.store(address, 100), library.load(address, 30))) == [100, 130]
    assert writes.attrs[0].bp_len == 8


@WATCHING
def test_a_watched_object_is_kept_alive_and_its_writer_is_found():
    array = np.zeros(4, np.uint64)
    alive, address = weakref.ref(array), array[2:].ctypes.data
    with Sampler(perfev.watch(array[2:3])) as sampler:
        del array
        gc.collect()
        alive()[:2] = 1
        workload.library().store(address, 7)
    samples = sampler.recording.samples
    assert samples["addr"].tolist() == [address] * 7
    assert 0 < samples[0].ip - ctypes.cast(workload.library().store, ctypes.c_void_p).value < 100


@WATCHING
def test_an_execution_breakpoint():
    address = ctypes.cast(workload.library().probed, ctypes.c_void_p).value
    assert values(perfev.watch(address, "x"), work=lambda: workload.library().call_probed(12)) == [12]


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (np.zeros(4), "bad length"),
        (np.zeros(16, np.uint8)[1:5], "bad alignment"),
        (0x1002, "bad alignment"),
        (np.zeros(4, np.uint16)[::2], "gaps"),
        (np.zeros(4)[0], "scalar is a copy"),
    ],
)
def test_what_cannot_be_watched(place, message):
    with pytest.raises(EventError, match=message):
        perfev.watch(place)


@WATCHING
def test_running_out_of_debug_registers():
    array = np.zeros(5, np.uint64)
    with system.no_leaks(), pytest.raises(perfev.ResourceError, match="all debug registers are in use"):
        Counters([perfev.watch(array[n : n + 1]) for n in range(5)])


@pytest.fixture
def cgroup():
    folder = Path(perfev.Host().cgroup_root) / f"perfev-test-{os.getpid()}"
    folder.mkdir()
    yield folder
    folder.rmdir()


def run_in(folder, calls):
    code = f"import os\nwith open('{folder}/cgroup.procs', 'w') as procs: procs.write('0')\n"
    code += f"for _ in range({calls}): os.getppid()"
    subprocess.run(workload.python(code), check=True)


@TRACING
@needs("cgroups")
def test_a_cgroup_counts_only_its_own(cgroup):
    for path in cgroup, f"/{cgroup.name}":
        with system.no_leaks(), Counters(GETPPID, target=Cgroup(path)) as counters:
            getppids(50)()
            run_in(cgroup, 200)
        assert (counters.read()[GETPPID].value, counters.read()[GETPPID].scope) == (200, "cgroup")


@TRACING
@needs("cgroups")
def test_the_cgroup_field_resolves_to_a_path(cgroup):
    with (
        Sampler(GETPPID, fields=["cgroup"], target=Cgroup(cgroup)) as whole,
        Sampler(GETPPID, fields=["cgroup"]) as own,
    ):
        run_in(cgroup, 20)
        (cgroup / "later").mkdir()
        run_in(cgroup / "later", 5)
        (cgroup / "later").rmdir()
    expected = [f"/{cgroup.name}"] * 20 + [f"/{cgroup.name}/later"] * 5
    assert own.recording.cgroup_paths().tolist() == expected
    assert whole.recording.cgroup_paths().tolist()[:20] == expected[:20]
    assert len(whole.recording.samples) == 25


@PROBING
@needs("cgroups")
@pytest.mark.slow
def test_a_probe_on_a_cgroup_follows_every_task(cgroup):
    assert values(
        perfev.uprobe("libc.so.6", "getppid"),
        target=Cgroup(cgroup),
        work=lambda: [run_in(cgroup, 10) for _ in range(3)],
    ) == [30]


@TRACING
@needs("x86_64")
@pytest.mark.parametrize(("verdict", "expected"), [(0, 0), (1, 25)])
def test_a_bpf_program_is_attached_and_queried(verdict, expected):
    # A tracepoint's programs, and their verdicts, hold for the whole machine, so no other test may use this one.
    name = "syscalls:sys_enter_getsid"
    with bpf.returning(bpf.TRACEPOINT, verdict) as program, Counters(name) as counters:
        assert counters.fds(name)[0].query_bpf() == []
        counters.attach_bpf(name, program)
        for _ in range(25):
            os.getsid(0)
        assert counters.fds(name)[0].query_bpf() == [bpf.id_of(program)]
        with bpf.returning(bpf.PERF_EVENT, 0) as wrong, pytest.raises(OSError, match="not a BPF program of the type"):
            counters.attach_bpf(name, wrong.fileno())
    assert counters.read()[name].value == expected


@TRACING
@needs("x86_64")
def test_bpf_output_is_read():
    # The program would run for any process that makes the call, so it is one that hardly any makes.
    name = "syscalls:sys_enter_sched_rr_get_interval"
    with (
        Sampler("bpf-output", target=perfev.Cpus(), track=()) as sampler,
        bpf.perf_event_array(sampler.fds_by_cpu("bpf-output")) as table,
        bpf.writing(table, 0x1234ABCD) as program,
        Counters(name) as counters,
    ):
        counters.attach_bpf(name, program)
        for _ in range(40):
            os.sched_rr_get_interval(0)
    assert [sample.raw for sample in sampler.recording.samples if sample.pid == os.getpid()] == [
        b"\xcd\xab\x34\x12"
    ] * 40
