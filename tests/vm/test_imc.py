"""Linux's IMC driver, on the made-up hardware of imc/. It has no events but those that a test causes."""

import ctypes
import errno
import itertools
import os
import threading
import time
from pathlib import Path

import pytest

import perfev
from perfev import Command, Counters, Cpus, Process, Sampler, Thread
from vm.inside import marks, only_in, setting

from support import system

pytestmark = only_in("powernv")

# Two chips of two cores of two threads.
CPUS = range(8)
READS, WRITES = "nest_mcs01_imc/PM_MCS01_READS/", "nest_mcs01_imc/PM_MCS01_WRITES/"
OTHER_READS = "nest_mcs23_imc/PM_MCS23_READS/"
CORE, THREAD, TRACE = "core_imc/CPM_INSTRUCTIONS/", "thread_imc/CPM_INSTRUCTIONS/", "trace_imc/trace_cycles/"


@pytest.fixture(autouse=True, scope="module")
def _every_cpu_online():
    """The guest boots with one, since until late in the boot an idle CPU spins, which is slow to emulate."""
    for cpu in CPUS[1:]:
        Path(f"/sys/devices/system/cpu/cpu{cpu}/online").write_text("1")
    os.sched_setaffinity(0, CPUS)


def door(name):
    """The file through which a test speaks to the hardware. The names are those under imc-causes in the catalog."""
    return Path("/sys/firmware/opal/powercap", name, "powercap-current")


def cause(name, events, cpu):
    with system.pinned(cpu):
        door(name).write_text(str(events))


def cause_on_every_cpu(name):
    """Each CPU has its own decimal digit, so a count shows which CPUs are in it, and how often."""
    for cpu in CPUS:
        cause(name, 10**cpu, cpu)


def trace(*ips):
    """Make the hardware record those addresses for the calling thread."""
    for ip in ips:
        door("upper-ip").write_text(str(ctypes.c_int32(ip >> 32).value))
        door("trace").write_text(str(ctypes.c_int32(ip).value))


def raw(parts, event):
    return {key: counts[event].raw for key, counts in parts.items()}


def test_the_catalog_is_listed_with_its_units():
    assert {name: name.unit for name in perfev.list_events("imc")} == {
        READS: "MiB",
        WRITES: "bytes",
        OTHER_READS: "",
        "nest_mcs23_imc/PM_MCS23_WRITES/": "bytes",
        "core_imc/CPM_CYCLES/": "",
        CORE: "",
        "thread_imc/CPM_CYCLES/": "",
        THREAD: "",
        TRACE: "",
    }


@pytest.mark.parametrize("target", [Process(), Cpus()], ids=["process", "cpus"])
def test_nest_counts_each_chip_once(target):
    with Counters(READS, target=target) as counters:
        assert len(counters.fds(READS)) == 2
        cause_on_every_cpu("mcs01-reads")
    counts = counters.read()
    assert (counts[READS].raw, counts[READS].scope) == (1111_1111, "shared")
    assert raw(counts.by_package(), READS) == {0: 1111, 1: 1111_0000}


def test_core_counts_each_core_once():
    with Counters(CORE) as counters:
        cause_on_every_cpu("instructions")
    counts = counters.read()
    assert (counts[CORE].value, counts[CORE].scope) == (1111_1111, "shared")
    assert raw(counts.by_cpu(), CORE) == {0: 11, 2: 1100, 4: 11_0000, 6: 1100_0000}
    assert raw(counts.by_package(), CORE) == {0: 1111, 1: 1111_0000}


@pytest.mark.parametrize(
    ("cpus", "on_their_chips", "on_their_cores"),
    [([3], 1111, 1100), ([4, 5], 1111_0000, 11_0000), ([1, 7], 1111_1111, 1100_0011)],
)
def test_cpus_select_their_chips_and_cores(cpus, on_their_chips, on_their_cores):
    with Counters(READS, CORE, target=Cpus(cpus)) as counters:
        cause_on_every_cpu("mcs01-reads")
        cause_on_every_cpu("instructions")
    assert [count.raw for count in counters.read().values()] == [on_their_chips, on_their_cores]


def test_every_cpu_maps_to_the_descriptor_of_its_chip_and_core():
    with Counters(READS, CORE) as counters:
        for event, cpus_in_each in (READS, 4), (CORE, 2):
            fds = [fd.fileno() for fd in counters.fds(event)]
            assert counters.fds_by_cpu(event) == {cpu: fds[cpu // cpus_in_each] for cpu in CPUS}


def test_scales_and_units_are_the_firmwares():
    with Counters(f"{{{READS},{WRITES}}}", OTHER_READS, "core_imc/CPM_CYCLES/") as counters:
        cause("mcs01-reads", 3 * 8192, cpu=1)
        cause("mcs01-writes", 5, cpu=6)
        cause("mcs23-reads", 7, cpu=2)
        cause("cycles", 11, cpu=5)
    assert [(count.raw, count.value, count.unit) for count in counters.read().values()] == [
        (3 * 8192, 3, "MiB"),
        (5, 5 * 64, "bytes"),
        (7, 7, ""),
        (11, 11 * 512, ""),
    ]


@pytest.mark.parametrize("event", ["PM_MCS01_WRITES", "nest_mcs01_imc/event=0x108/", "nest_mcs01_imc/offset=0x108/"])
def test_other_names_of_a_counter(event):
    with Counters(event) as counters:
        cause("mcs01-writes", 9, cpu=0)
    assert counters.read()[event].raw == 9


def test_a_name_that_cores_and_threads_share_is_not_guessed():
    with pytest.raises(perfev.EventError, match="core_imc, thread_imc"):
        Counters("CPM_INSTRUCTIONS")


@pytest.mark.parametrize(
    ("event", "target"),
    [(READS, Cpus()), (CORE, Cpus()), (THREAD, Process()), (THREAD, Thread())],
    ids=["nest", "core", "process", "thread"],
)
def test_only_what_happens_while_started_is_counted(event, target):
    """The hardware runs from the opening on, and is never cleared."""
    name = "mcs01-reads" if event == READS else "instructions"
    counters = Counters(event, target=target)
    try:
        cause(name, 1, cpu=1)
        counters.start()
        cause(name, 10, cpu=1)
        counters.stop()
        cause(name, 100, cpu=1)
        counters.start()
        cause(name, 1000, cpu=5)
        assert counters.read()[event].raw == 1010
        counters.reset()
        for _ in range(3):
            cause(name, 2**31 - 1, cpu=5)
        assert counters.read()[event].raw == 3 * (2**31 - 1)
    finally:
        counters.close()


def test_a_count_goes_on_when_the_cpu_of_the_mask_goes_offline():
    with Counters(READS, CORE) as before:
        cause("mcs01-reads", 1, cpu=4)
        cause("instructions", 1, cpu=4)
        with setting("/sys/devices/system/cpu/cpu4/online", 0), Counters(READS, CORE, target=Cpus([5])) as after:
            cause("mcs01-reads", 10, cpu=5)
            cause("instructions", 10, cpu=5)
    assert [count.raw for count in before.read().values()] == [11, 11]
    assert [count.raw for count in after.read().values()] == [10, 10]


@pytest.mark.parametrize(("target", "expected"), [(Thread(), 1), (Process(), 111)], ids=["thread", "process"])
def test_thread_imc_counts_the_tasks_of_its_target(target, expected):
    with Counters(THREAD, target=target) as counters:
        cause("instructions", 1, cpu=2)
        thread = threading.Thread(target=cause, args=("instructions", 10, 2))
        thread.start()
        thread.join()
        system.in_child(cause, "instructions", 100, 3)
    assert counters.read()[THREAD].value == expected


def test_thread_imc_follows_a_task_across_cpus_beside_a_nest_event():
    with Counters(f"{{{THREAD},thread_imc/CPM_CYCLES/}}", READS) as counters:
        for name in "instructions", "cycles", "mcs01-reads":
            cause_on_every_cpu(name)
    counts = counters.read()
    assert [(count.raw, count.scope) for count in counts.values()] == [
        (1111_1111, "task"),
        (1111_1111, "task"),
        (1111_1111, "shared"),
    ]
    assert counts["thread_imc/CPM_CYCLES/"].value == 512 * 1111_1111


def test_thread_imc_counts_a_command_and_not_its_parent():
    with Counters(THREAD, target=Command(["sh", "-c", f"echo 42 > {door('instructions')}"])) as counters:
        cause("instructions", 1000, cpu=0)
    assert counters.read()[THREAD].value == 42


@pytest.mark.parametrize("target", [Thread(), Process(), Cpus([3])], ids=["thread", "process", "cpus"])
def test_trace_gives_every_address_that_the_hardware_recorded(target):
    """The driver hands them over only at a tick, or when the event leaves the CPU."""
    ips = [0x1000_0000 + 4 * n for n in range(20)]
    with system.pinned(3), Sampler(TRACE, target=target, fields=["ip"], track=None) as sampler:
        trace(*ips)
    assert sampler.recording.samples["ip"].tolist() == ips


def test_trace_samples_have_their_task_cpu_and_mode(tmp_path):
    in_user, in_kernel = marks().loop_address(), 0xC000_0000_0001_0000
    with Sampler(TRACE) as sampler:
        for cpu in 1, 6:
            with system.pinned(cpu):
                trace(in_user, in_kernel)
                time.sleep(0.01)
    perfev.save(sampler.recording, tmp_path / "perf.data")
    for recording in sampler.recording, perfev.load(tmp_path / "perf.data"):
        assert [(sample.ip, sample.cpumode, sample.cpu, sample.tid) for sample in recording.samples] == [
            (in_user, perfev.CpuMode.USER, 1, os.getpid()),
            (in_kernel, perfev.CpuMode.KERNEL, 1, os.getpid()),
            (in_user, perfev.CpuMode.USER, 6, os.getpid()),
            (in_kernel, perfev.CpuMode.KERNEL, 6, os.getpid()),
        ]


@pytest.mark.parametrize("target", [Thread(), Process()], ids=["thread", "process"])
def test_trace_keeps_just_what_was_recorded_while_started(target):
    sampler = Sampler(TRACE, target=target)
    try:
        for while_stopped, while_started in (0x10, 0x20), (0x30, 0x40):
            trace(while_stopped)
            sampler.start()
            trace(while_started)
            sampler.stop()
    finally:
        sampler.close()
    assert sampler.recording.samples["ip"].tolist() == [0x20, 0x40]


@pytest.mark.parametrize("field", ["callchain", "raw", "regs_intr", "addr", "weight", "data_src", "phys_addr"])
def test_trace_refuses_the_fields_that_its_driver_leaves_unset(field):
    """The kernel would accept them. At the first sample it then crashes, or copies whatever is on its stack."""
    with pytest.raises(perfev.UnsupportedError, match=field):
        Sampler(TRACE, fields=["ip", field]).close()


@pytest.mark.parametrize("rate", ["period", "frequency"])
def test_trace_says_that_its_rate_cannot_be_chosen(rate):
    with pytest.warns(perfev.PerfevWarning, match="firmware"):
        Sampler(TRACE, **{rate: 1000}).close()


def test_trace_follows_a_command():
    script = f"echo 0 > {door('upper-ip')}; echo 4096 > {door('trace')}"
    command = Command(["sh", "-c", script])
    with Sampler(TRACE, target=command) as sampler:
        pass
    assert [(sample.ip, sample.pid) for sample in sampler.recording.samples] == [(4096, command.process.pid)]


def open_mode(event):
    return Sampler(event) if event == TRACE else Counters(event)


@pytest.mark.parametrize(("first", "second"), [*itertools.permutations([CORE, THREAD, TRACE], 2)])
def test_the_modes_exclude_each_other(first, second):
    with open_mode(first), system.no_leaks():
        with pytest.raises(perfev.ResourceError, match="modes of the same hardware") as caught:
            open_mode(second)
    assert caught.value.errno == errno.EBUSY
    open_mode(second).close()


def test_two_modes_in_one_measurement_are_both_named():
    with system.no_leaks(), pytest.raises(perfev.ResourceError) as caught:
        Counters(CORE, THREAD)
    assert CORE in str(caught.value)
    assert THREAD in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "event", "target", "message"),
    [
        (Counters, THREAD, Cpus([0]), "follows a task"),
        (Sampler, THREAD, Thread(), "can only count"),
        (Sampler, CORE, Cpus([0]), "can only count"),
        (Sampler, READS, Cpus([0]), "can only count"),
        (Counters, TRACE, Thread(), "can only sample"),
        (Counters, f"{THREAD}u", Thread(), "cannot tell user from kernel"),
        (Sampler, f"{TRACE}k", Thread(), "cannot tell user from kernel"),
        (Counters, f"{CORE}H", Cpus([0]), "host from guest"),
    ],
)
def test_what_perfev_refuses_the_driver_refuses_with_the_same_errno(kind, event, target, message):
    with pytest.raises(perfev.UnsupportedError, match=message) as ours:
        kind(event, target=target)
    attr = perfev.parse_event(event).attrs[0].replace(sample_period=1000 if kind is Sampler else 0)
    where = {"pid": -1, "cpu": 0} if isinstance(target, Cpus) else {"pid": 0, "cpu": -1}
    with pytest.raises(OSError) as drivers:
        perfev.perf_event_open(attr, **where)
    assert ours.value.errno == drivers.value.errno


@pytest.mark.parametrize(
    ("event", "message"),
    [(READS, "shared PMU"), (CORE, "shared PMU"), (THREAD, "CAP_PERFMON"), (TRACE, "CAP_PERFMON")],
)
def test_every_kind_needs_privilege(event, message):
    with pytest.raises(perfev.AccessError, match=message):
        system.unprivileged(lambda: open_mode(event))
