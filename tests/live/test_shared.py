"""Package events, POWER IMC and hybrid CPUs, on made-up PMUs that the software PMU backs."""

import errno
import os
import time
from array import array

import pytest

import perfev
from perfev import Counters, Cpus, Sampler, Thread, UnsupportedError
from perfev.abi.event import Encoding
from perfev.events.resolve import resolve_all
from perfev.kernel.diagnosis.attempt import Attempt
from perfev.kernel.diagnosis.opening import explain
from perfev.live.attach import opener
from perfev.live.counting.count import Scope
from perfev.live.counting.counts import Counts
from perfev.live.counting.layout import Layout, Part, Row
from perfev.live.plan.domains import cpus_to_open, representatives

from support import needs, system
from support.hosts import SOFTWARE_TYPE, MadeUpMachine
from support.workload import SLACK, Pages

pytestmark = needs("perf_event")
LIVE = needs("root", "two_cpus")
FORMAT = {"event": "config:0-7"}
IMC_FORMAT = {"event": "config:0-61", "offset": "config:0-31", "rvalue": "config:32", "mode": "config:33-40"}


@pytest.fixture
def machine(tmp_path):
    """Two packages of one CPU each. Its "energy" is the nanoseconds of cpu-clock, as seconds."""
    events = {"energy-pkg": "event=0", "energy-pkg.scale": "1e-9", "energy-pkg.unit": "Joules"}
    made = (
        MadeUpMachine(tmp_path)
        .packages([0], [1])
        .pmu("power", SOFTWARE_TYPE, cpumask="0-1", format=FORMAT, events=events)
    )
    for box in range(3):
        made.pmu(
            f"uncore_imc_{box}",
            SOFTWARE_TYPE,
            cpumask="0-1",
            format=FORMAT,
            events={"ticks": "event=0", "faults": "event=5"},
        )
    return made.pmu(
        "uncore_imc_free_running_0", SOFTWARE_TYPE, cpumask="0-1", format=FORMAT, events={"ticks": "event=0"}
    )


def measured(*events, work=lambda: time.sleep(0.05), **keywords):
    """The counts, and the least and the most seconds that they can cover."""
    counters = Counters(*events, **keywords)
    outer = time.monotonic()
    counters.start()
    inner = time.monotonic()
    work()
    inner = time.monotonic() - inner
    counters.stop()
    outer = time.monotonic() - outer
    counters.close()
    return counters.read(), inner * 0.99, outer * 1.01


@LIVE
def test_a_package_event_opens_once_for_each_package(machine):
    counts, least, most = measured("power/energy-pkg/", host=machine.host)
    count = counts["power/energy-pkg/"]
    assert 2 * least <= count.value <= 2 * most
    assert (count.unit, count.scope, count.value) == ("Joules", "shared", pytest.approx(count.raw * 1e-9))
    assert [least <= each["power/energy-pkg/"].value <= most for each in counts.by_package().values()] == [True, True]

    machine.packages([0, 1]).pmu("power", cpumask="1")
    for target in Cpus(), Cpus([0]), Thread():
        counts, least, most = measured("energy-pkg", host=machine.host, target=target)
        assert least <= counts["energy-pkg"].value <= most
        assert list(counts.by_cpu()) == [1]


@LIVE
def test_cpus_select_the_packages_that_they_touch(machine):
    counts, _, _ = measured("energy-pkg", host=machine.host, target=Cpus([1]))
    assert list(counts.by_package()) == [1]


@LIVE
def test_a_family_covers_its_numbered_boxes(machine):
    counts, least, most = measured("{uncore_imc/ticks/,uncore_imc/faults/}", host=machine.host)
    assert 6 * least <= counts["uncore_imc/ticks/"].value / 1e9 <= 6 * most


@LIVE
def test_they_stand_beside_task_events(machine):
    pages = Pages(1000)
    counts, _, _ = measured("minor-faults", "energy-pkg", host=machine.host, work=pages.touch)
    assert 1000 <= counts["minor-faults"].value < 1000 + SLACK
    assert [count.scope for count in counts.values()] == ["task", "shared"]
    assert [list(each) for each in counts.by_package().values()] == [["energy-pkg"]] * 2
    assert list(counts.by_origin()[os.getpid()]) == ["minor-faults"]


@LIVE
def test_every_cpu_maps_to_the_descriptor_of_its_package(machine):
    machine.packages([0, 2, 4], [1, 3, 5])
    with Counters("energy-pkg", "uncore_imc/ticks/", "task-clock", host=machine.host) as counters:
        first, second = (fd.fileno() for fd in counters.fds("energy-pkg"))
        assert counters.fds_by_cpu("energy-pkg") == {0: first, 1: second, 2: first, 3: second, 4: first, 5: second}
        for name, message in (
            ("uncore_imc/ticks/", "several PMUs"),
            ("task-clock", "follows a task"),
            ("energy", "no event"),
        ):
            with pytest.raises(perfev.EventError, match=message):
                counters.fds_by_cpu(name)


@needs("corpus")
def test_the_domains_of_a_real_two_socket_machine(tmp_path):
    machine = MadeUpMachine(tmp_path, like="broadwell-ep").packages(
        [*range(10), *range(20, 30)], [*range(10, 20), *range(30, 40)]
    )
    for cpu in range(40):
        machine.write(f"sys/devices/system/cpu/cpu{cpu}/topology/core_id", cpu % 10)
    host = machine.host
    (power,), (core,) = (
        perfev.parse_event(text, host).encodings for text in ("power/energy-pkg/", "cstate_core/c6-residency/")
    )
    assert representatives(power, host) == {cpu: cpu % 20 // 10 * 10 for cpu in range(40)}
    assert representatives(core, host) == {cpu: cpu % 20 for cpu in range(40)}
    assert [cpus_to_open(power, chosen, host) for chosen in (None, (3, 25), (39,))] == [[0, 10], [0], [10]]
    with pytest.raises(UnsupportedError, match="fits no level"):
        representatives(Encoding(power.attr, "odd", (0, 1, 2), True), host)


@pytest.fixture
def power9(tmp_path):
    events = {"faults": "event=0x5", "faults.scale": "0.5", "faults.unit": "MiB"}
    made = MadeUpMachine(tmp_path).packages([0, 1])
    made.pmu("thread_imc", SOFTWARE_TYPE, format=IMC_FORMAT, events=events)
    made.pmu("core_imc", SOFTWARE_TYPE, format=IMC_FORMAT, events=events, cpumask="0-1")
    made.pmu("nest_mcs01_imc", SOFTWARE_TYPE, format=IMC_FORMAT, events=events, cpumask="0")
    trace_format = {
        "event": "config:0-61",
        "cpmc_reserved": "config:0-19",
        "cpmc_event": "config:20-27",
        "cpmc_load": "config:30-61",
    }
    return made.pmu("trace_imc", SOFTWARE_TYPE, format=trace_format, events={"trace_cycles": "event=0x5"}).host


@LIVE
def test_thread_imc_follows_the_task_across_cpus(power9):
    blocks = {cpu: Pages(1000) for cpu in sorted(os.sched_getaffinity(0))[:2]}

    def work():
        for cpu, pages in blocks.items():
            with system.pinned(cpu):
                pages.touch()

    count = measured("thread_imc/faults/", host=power9, work=work)[0]["thread_imc/faults/"]
    assert 2000 <= count.raw < 2000 + SLACK
    assert (count.value, count.unit, count.scope) == (count.raw / 2, "MiB", "task")


@LIVE
def test_core_and_nest_imc_are_shared(power9):
    with Counters("core_imc/faults/", "nest_mcs01_imc/faults/", host=power9) as counters:
        assert [len(counters.fds(name)) for name in counters.read()] == [2, 1]
    assert {count.scope for count in counters.read().values()} == {"shared"}


def test_imc_formats_overlap(power9):
    for text in (
        "core_imc/event=0x118,mode=3,rvalue/",
        "core_imc/mode=3,rvalue,event=0x118/",
        "core_imc/faults,offset=0x118,mode=3,rvalue/",
    ):
        assert perfev.parse_event(text, power9).attrs[0].config == 0x7_0000_0118


@pytest.mark.parametrize(
    ("kind", "event", "target", "code", "message"),
    [
        (Counters, "thread_imc/faults/", Cpus(), errno.EINVAL, "follows a task"),
        (Sampler, "thread_imc/faults/", Thread(), errno.EINVAL, "can only count"),
        (Sampler, "core_imc/faults/", Cpus(), errno.EINVAL, "can only count"),
        (Sampler, "nest_mcs01_imc/faults/", Thread(), errno.EINVAL, "can only count"),
        (Counters, "trace_imc/trace_cycles/", Thread(), errno.ENOENT, "can only sample"),
        (Counters, "thread_imc/faults/u", Thread(), errno.EINVAL, "cannot tell user from kernel"),
        (Counters, "core_imc/faults/H", Cpus(), errno.EINVAL, "host from guest"),
    ],
)
def test_imc_rules(power9, kind, event, target, code, message):
    with system.no_leaks(), pytest.raises(UnsupportedError, match=message) as caught:
        kind(event, target=target, host=power9)
    assert caught.value.errno == code


@needs("paranoid_2")
@pytest.mark.parametrize(
    ("event", "message"),
    [("thread_imc/faults/", "CAP_PERFMON at any paranoid level"), ("core_imc/faults/", "shared PMU")],
)
def test_imc_never_falls_back_to_user_mode(power9, event, message):
    with pytest.raises(perfev.AccessError, match=message):
        system.unprivileged(lambda: Counters(event, host=power9))


def test_imc_modes_exclude_each_other(power9):
    (encoding,) = perfev.parse_event("thread_imc/faults/", power9).encodings
    error = explain(Attempt("it", encoding.attr, host=power9, encoding=encoding), errno.EBUSY)
    assert isinstance(error, perfev.ResourceError)
    assert "modes of the same hardware, and one other than thread_imc" in str(error)


def test_a_group_cannot_mix_a_task_and_a_package(machine):
    with pytest.raises(perfev.EventError, match="different PMUs"):
        Counters("{task-clock,power/energy-pkg/}", host=machine.host)


@pytest.fixture
def hybrid(tmp_path, monkeypatch):
    """CPU 0 is a big core and CPU 1 a small one. "instructions" are minor faults, which count only on their own CPU."""
    real, cpu_of_type = opener.open_descriptor, {4: 0, 10: 1}

    def open_on_its_cpu(attr, pid, cpu, group_fd, flags):
        if attr.type == 0:
            own = cpu_of_type[attr.config >> 32]
            return real(attr.replace(type=1, config=5), pid, own, group_fd, flags) if cpu in (-1, own) else errno.ENOENT
        return real(attr, pid, cpu, group_fd, flags)

    monkeypatch.setattr(opener, "open_descriptor", open_on_its_cpu)
    return MadeUpMachine(tmp_path).packages([0, 1]).pmu("cpu_core", 4, cpus="0").pmu("cpu_atom", 10, cpus="1").host


def touch_on_both(blocks):
    for cpu, pages in enumerate(blocks):
        with system.pinned(cpu):
            pages.touch()


@LIVE
@pytest.mark.parametrize("target", [perfev.Process(), Thread()], ids=["process", "thread"])
@pytest.mark.parametrize("events", ["instructions", "{instructions,cycles}"])
def test_core_types_add_up_as_one_measurement(hybrid, target, events):
    if os.sched_getaffinity(0) != {0, 1}:
        pytest.skip("needs exactly the CPUs 0 and 1")
    blocks, rows = [Pages(3000), Pages(1000)], array("Q", [0] * 3 * (events.count(",") + 1))
    with Counters(events, host=hybrid, target=target) as counters:
        touch_on_both(blocks)
    count = counters.read()["instructions"]
    assert 4000 <= count.raw < 4000 + SLACK
    assert count.value == pytest.approx(count.raw, rel=0.02)  # each type scaled on its own would give twice that
    assert count.coverage > 0.98
    counters.read_into(rows)
    assert list(rows[:3]) == [count.raw, count.enabled, count.running]


@LIVE
def test_each_core_type_is_sampled_on_its_own_cpus(hybrid):
    blocks = [Pages(300), Pages(100)]
    with Sampler("instructions", period=1, fields=["addr", "cpu"], host=hybrid) as sampler:
        touch_on_both(blocks)
    recording = sampler.recording
    assert [event.name for event in recording.events] == ["instructions"] * 2
    assert [pages.within(recording.samples)["cpu"].tolist() for pages in blocks] == [[0] * 300, [1] * 100]
    with pytest.raises(perfev.TargetError, match="none of those CPUs"):
        Counters("cpu_atom/instructions/", target=Cpus([0]), host=hybrid)


def test_an_attr_for_the_big_cores_stays_on_them(hybrid):
    (group,) = resolve_all([perfev.Attr(type=4, config=0x1CD)], hybrid)
    assert [encoding.pmu for encoding in group.events[0].encodings] == ["cpu_core"]


@needs("no_hardware_pmu")
def test_arm_core_types_fall_back_to_their_own_codes(tmp_path):
    """This kernel refuses the generic form, as an old one does on Arm."""
    machine = MadeUpMachine(tmp_path)
    for name in "armv8_cortex_a55", "armv8_cortex_a76":
        machine.pmu(name, SOFTWARE_TYPE, cpus="0", format=FORMAT, events={"inst_retired": "event=5"})
    with Counters("instructions:u", host=machine.host) as counters:
        assert [(attr.type, attr.config, attr.exclude_kernel) for attr in counters.attrs] == [(1, 5, True)] * 2


def count_of(*cells, can_multiplex=True):
    parts = tuple(Part((n,), n, can_multiplex, None, n, None) for n in range(len(cells)))
    layout = Layout({"it": Row(parts, 1.0, "", False, Scope.CPU)}, b"")
    return Counts._of(layout, array("Q", [word for cell in cells for word in cell]).tobytes())


def test_the_arithmetic_of_multiplexing():
    assert count_of((100, 10, 5), (10, 10, 10))["it"].value == 210  # apart, and then added: not 110 * 20 / 15
    assert count_of((100, 10, 5), (10, 10, 10))["it"].coverage == 0.75
    assert count_of((100, 10, 10), (0, 10, 0))["it"].value == 200
    assert count_of((100, 10, 5), can_multiplex=False)["it"].value == 100
    assert (count_of((0, 0, 0))["it"].value, count_of((5, 10, 11))["it"].coverage) == (0, 1)
    failed_on_one_cpu = count_of((100, 10, 10), (0, 1, 0))
    assert not failed_on_one_cpu["it"].counted
    assert not (failed_on_one_cpu - count_of((5, 1, 1), (5, 1, 1)))["it"].counted
    never = count_of((0, 10, 0))
    with pytest.raises(perfev.NotCountedError, match="never got a counter"):
        _ = never["it"].value
    assert "not counted" in repr(never)


@needs("rapl")
def test_real_rapl_gives_a_plausible_power():
    counts, least, _ = measured("power/energy-pkg/", work=lambda: time.sleep(0.2))
    assert counts["power/energy-pkg/"].unit == "Joules"
    assert all(0.1 < each["power/energy-pkg/"].value / least < 1000 for each in counts.by_package().values())
