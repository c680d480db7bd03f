import os

import pytest

import perfev
from perfev import Attr, Cgroup, Command, Cpus, Process, SampleType, Thread, mem, pebs

from support import CORPUS, needs
from support.hosts import SOFTWARE_TYPE
from support.system import unprivileged

S = SampleType
PLAIN = ["ip", "tid"]
AX, CS = 1 << 0, 1 << 10
ALWAYS = "ip tid id cpu stream_id identifier period phys_addr addr data_src transaction"
NEVER = ["data_page_size", "callchain", "stack_user", "raw", "cgroup", "aux"]


def fields_of(blockers):
    return [blocker.field for blocker in blockers]


def precise(fields=0, **settings):
    return Attr(**{"precise_ip": 2, "sample_period": 1009, "sample_type": S.IP | fields} | settings)


@pytest.mark.parametrize("cpu", ["nehalem", "broadwell", "skylake", "icelake", "alderlake_hybrid"])
def test_fields_that_every_generation_buffers(made_up_intel, cpu):
    verdict = pebs.check("cycles:pp", fields=ALWAYS, host=made_up_intel(cpu).host)
    assert (verdict.large, verdict.blockers, verdict.doubts, verdict.attribution_safe) == (True, (), (), True)


@pytest.mark.parametrize("field", NEVER)
@pytest.mark.parametrize("cpu", ["haswell", "sapphire_rapids", "from_the_future"])
def test_fields_that_always_block(made_up_intel, cpu, field):
    verdict = pebs.check("cycles:pp", fields=[*PLAIN, field], host=made_up_intel(cpu).host)
    assert verdict.large is False and not verdict
    assert [(blocker.field, blocker.event) for blocker in verdict.blockers] == [(field, "cycles:pp")]


@pytest.mark.parametrize(
    ("cpu", "time", "branch_stack", "data_src", "read"),
    [
        ("core2", False, False, True, False),
        ("sandybridge", False, False, True, False),
        ("haswell", False, False, True, False),
        ("knights-landing", False, False, True, False),
        ("skylake", True, False, True, False),
        ("goldmont_plus", True, False, True, False),
        ("icelake", True, True, True, False),
        ("Tremont", True, True, True, False),
        ("meteorlake_hybrid", True, True, True, False),
        ("lunarlake_hybrid", True, True, True, None),
        ("pantherlake_hybrid", True, None, None, None),
        ("generic_arch_v5+", None, None, None, None),
        (None, None, None, None, None),
    ],
)
def test_generations(made_up_intel, cpu, time, branch_stack, data_src, read):
    host = made_up_intel(cpu, "7.3.0").host
    for field, expected in {"time": time, "branch_stack": branch_stack, "data_src": data_src, "read": read}.items():
        verdict = pebs.check("cycles:pp", fields=[*PLAIN, field], host=host)
        assert verdict.large is expected, field
        assert fields_of(verdict.blockers) == [field] * (expected is False)
        assert fields_of(verdict.doubts) == [field] * (expected is None)


def test_a_hypervisor_can_hide_adaptive_pebs(made_up_intel):
    host = made_up_intel().write("proc/cpuinfo", "vendor_id\t: GenuineIntel\nflags\t: fpu pebs hypervisor").host
    assert pebs.check("cycles:pp", fields=PLAIN, host=host).large is True
    assert fields_of(pebs.check("cycles:pp", host=host).doubts) == ["time"]


@pytest.mark.parametrize("field", ["weight", "weight_struct", "code_page_size"])
@pytest.mark.parametrize(("kernel", "large"), [("5.10.223", False), ("5.15.1", None), (None, None), ("6.1.0", True)])
def test_fields_that_depend_on_the_kernel(made_up_intel, field, kernel, large):
    assert pebs.check("cycles:pp", fields=[*PLAIN, field], host=made_up_intel(kernel=kernel).host).large is large


def test_counter_values_need_a_recent_kernel(made_up_intel):
    host = made_up_intel("lunarlake_hybrid", "6.12.122").host
    assert fields_of(pebs.check("cycles:ppS", host=host).blockers) == ["read"]


SETTINGS = [
    (precise(freq=True), ["freq"]),
    (precise(wakeup_events=1), ["wakeup_events"]),
    (precise(wakeup_watermark=4096), []),
    (precise(aux_pause=True), ["aux_action"]),
    (precise(aux_output=True), ["aux_output"]),
    (precise(S.TIME, use_clockid=True, clockid=1), ["use_clockid"]),
    (precise(use_clockid=True, clockid=1), []),
    (precise(precise_ip=0), ["precise_ip"]),
    (precise(S.REGS_USER, sample_regs_user=AX), ["regs_user"]),
    (precise(S.REGS_USER, sample_regs_user=0xFF03FF, exclude_kernel=True), []),
    (precise(S.REGS_USER, sample_regs_user=AX | CS, exclude_kernel=True), ["sample_regs_user"]),
    (precise(S.REGS_INTR, sample_regs_intr=AX), []),
    (precise(S.REGS_INTR, sample_regs_intr=AX | 3 << 32), ["sample_regs_intr"]),
    (precise(S.REGS_INTR, sample_regs_intr=CS), ["sample_regs_intr"]),
    (precise(1 << 40), ["sample_type 0x10000000000"]),
    (precise(S.RAW | S.CGROUP, freq=True), ["freq", "raw", "cgroup"]),
]


@pytest.mark.parametrize(("attr", "blockers"), SETTINGS)
def test_settings_block_and_are_given_up(made_up_intel, attr, blockers):
    host = made_up_intel().host
    assert fields_of(pebs.check(attr, host=host).blockers) == blockers
    event, given_up = pebs.make_large(attr, host)
    assert fields_of(given_up) == blockers
    assert pebs.check(event, host=host).large is True


@pytest.mark.parametrize(
    ("kernel", "own_mask", "user_mask"),
    [
        ("5.10.223", True, False),
        ("6.1.159", True, False),
        ("6.1.160", False, True),
        ("6.12.62", True, False),
        ("6.12.63", False, True),
        ("6.17.2", None, None),
        ("7.3.0", False, True),
    ],
)
def test_older_kernels_test_the_wrong_register_mask(made_up_intel, kernel, own_mask, user_mask):
    host = made_up_intel(kernel=kernel).host
    assert pebs.check(precise(S.REGS_INTR, sample_regs_intr=CS), host=host).large is own_mask
    assert pebs.check(precise(S.REGS_INTR, sample_regs_intr=AX, sample_regs_user=CS), host=host).large is user_mask


def test_the_keywords_count_and_an_events_own_settings_beat_them(made_up_intel):
    host = made_up_intel("skylake").host
    assert pebs.check("cycles:pp", host=host).large is True
    assert fields_of(pebs.check("cycles:pp", frequency=99, host=host).blockers) == ["freq"]
    assert fields_of(pebs.check("cycles:pp", clock="monotonic", host=host).blockers) == ["use_clockid"]
    assert fields_of(pebs.check("cycles:pp", branches="any", host=host).blockers) == ["branch_stack"]
    assert fields_of(pebs.check("cycles:pp", stack_size=64, host=host).blockers) == ["stack_user"]
    assert pebs.check(precise(), frequency=99, fields="callchain", host=host).large is True


def test_one_precise_event_spoils_the_rest(made_up_intel):
    verdict = pebs.check("cycles:pp", "instructions/freq=99/p", host=made_up_intel().host)
    assert verdict.large is False
    assert [blocker.event for blocker in verdict.blockers] == ["instructions/freq=99/p"]
    assert "also costs it for cycles:pp" in repr(verdict)


def test_events_without_pebs_spoil_nothing(made_up_intel):
    host = made_up_intel().host
    verdict = pebs.check("cycles:pp", "instructions/call-graph=fp/", "cpu-clock/freq=9/ppp", host=host)
    assert verdict.large is True
    assert "instructions" in verdict.notes[0]
    assert fields_of(pebs.check("cpu-clock:ppp", host=host).blockers) == ["precise_ip"]


def test_only_the_core_types_of_the_target_count(made_up_intel):
    host = made_up_intel("alderlake_hybrid").host
    events = "cpu_core/cycles/pp", "cpu_atom/cycles,freq=99/pp"
    assert pebs.check(*events, host=host).large is False
    assert pebs.check(*events, target=Cpus("0-1"), host=host).large is True


def test_precision_that_the_cpu_lacks(made_up_intel):
    host = made_up_intel("skylake", max_precise=2).host
    assert fields_of(pebs.check("cycles:ppp", host=host).blockers) == ["precise_ip"]
    verdict = pebs.check("cycles:P", host=host)
    assert (verdict.large, verdict.attrs[0].precise_ip) == (True, 2)


@pytest.mark.parametrize(
    ("event", "changed"), [("cpu/mem-loads/pp", ["open"]), ("{mem-loads-aux,cpu/mem-loads/ppp}", ["precise_ip"])]
)
def test_what_the_kernel_would_refuse_is_not_large(made_up_intel, event, changed):
    host = made_up_intel("sapphire_rapids").host
    assert fields_of(pebs.check(event, fields="ip,data_src", host=host).blockers) == ["open"]
    group, given_up = pebs.make_large(event, host, fields="ip,data_src")
    assert fields_of(given_up) == changed
    assert [(attr.config, attr.precise_ip) for attr in group.attrs] == [(0x8203, 0), (0x1CD, 2)]
    assert pebs.check(group, host=host).large is True


def test_machines_without_pebs(made_up, made_up_intel):
    machines = {
        "no hardware PMU": made_up().pmu("software", 1),
        "max_precise is 0": made_up_intel(max_precise=0),
        "only Intel": made_up().pmu("cpu", 4).pmu("ibs_op", 11),
        "only Intel CPUs": made_up().pmu("armv8_pmuv3_0", 8, cpus="0-3"),
        "Intel CPUs have": made_up().pmu("cpu", 4).write("proc/cpuinfo", "vendor_id : AuthenticAMD"),
    }
    for reason, machine in machines.items():
        verdict = pebs.check("cycles:pp", host=machine.host)
        assert (verdict.large, fields_of(verdict.blockers), verdict.doubts) == (False, ["pmu"], ())
        assert reason in verdict.blockers[0].reason
        with pytest.raises(perfev.UnsupportedError, match=reason):
            pebs.make_large("cycles:pp", machine.host)


def test_machines_that_reveal_nothing(made_up):
    for machine in made_up(), made_up().pmu("cpu", 4):
        assert pebs.check("cycles:pp", fields=PLAIN, host=machine.host).large is None
        assert pebs.check("cycles:pp", frequency=99, host=machine.host).large is False


@needs("corpus")
def test_real_sysfs_trees():
    broadwell, power = (perfev.Host(CORPUS / "sysfs" / name) for name in ("broadwell-ep", "qemu-power10"))
    assert fields_of(pebs.check("cycles:pp", host=broadwell).blockers) == ["time"]
    assert pebs.check("cycles:pp", fields=PLAIN, host=broadwell).large is True
    assert fields_of(pebs.check("cycles:pp", host=power).blockers) == ["pmu"]


@pytest.mark.parametrize(
    ("kernel", "safe"),
    [
        ("5.4.200", False),
        ("5.10.23", False),
        ("5.10.24", True),
        ("5.10.0-33-amd64", None),
        ("5.11.2", None),
        ("5.15.0-91-generic", True),
        ("6.1.195", True),
        ("6.8.12", None),
        ("6.12.107", None),
        ("6.12.112+deb13-amd64", True),
        ("7.3.0-rc7", True),
        (None, None),
    ],
)
def test_the_scheduler_callback(made_up_intel, kernel, safe):
    host = made_up_intel(kernel=kernel).host
    for target in Cpus(), Cgroup("/made-up"):
        verdict = pebs.check("cycles:pp", target=target, host=host)
        assert (verdict.large, verdict.attribution_safe) == (True, safe)
        can_be_repaired = kernel in ("6.8.12", "6.12.107")
        assert ("reattribute" in repr(verdict)) == can_be_repaired
        assert ("with a frequency" in repr(verdict)) == (not safe and not can_be_repaired)
    for target in None, Process(), Thread(), Command(["true"]):
        assert pebs.check("cycles:pp", target=target, host=host).attribution_safe is True
    assert pebs.check("cycles:pp", frequency=99, target=Cpus(), host=host).attribution_safe is True


@pytest.mark.parametrize(("build", "safe"), [("5.10.13-1", False), ("5.10.226-1", True)])
def test_a_distribution_gives_its_stable_release_elsewhere(made_up_intel, build, safe):
    host = made_up_intel(kernel="5.10.0-3-amd64").setting("version", f"#1 SMP Debian {build} (2021-02-06)").host
    assert pebs.check("cycles:pp", target=Cpus(), host=host).attribution_safe is safe


def test_attribution_is_unknown_where_buffering_is(made_up_intel):
    verdict = pebs.check("cycles:pp", target=Cpus(), host=made_up_intel(None, "5.10.1").host)
    assert (verdict.large, verdict.attribution_safe) == (None, None)


def test_a_verdict_explains_itself_and_escapes_names(made_up_intel):
    host = made_up_intel().host
    event = perfev.parse_event("cycles:pp", host).named("<img src=x>\x1b[2J")
    verdict = pebs.check(event, fields=[*PLAIN, "data_page_size"], host=host)
    assert str(verdict).startswith("Large PEBS: no;") and "data_page_size  <img src=x>\\x1b[2J  " in str(verdict)
    assert "perfev.pages()" in str(verdict) and len(str(verdict).splitlines()) == 4
    html = verdict._repr_html_()
    assert "&lt;img src=x&gt;" in html and "<img" not in html and "\x1b" not in html


def test_bad_arguments(made_up_intel):
    host = made_up_intel().host
    with pytest.raises(TypeError, match="'feilds' has no bearing"):
        pebs.check("cycles:pp", feilds="ip", host=host)
    with pytest.raises(TypeError, match="target is a Process"):
        pebs.check("cycles:pp", target=1234, host=host)
    with pytest.raises(perfev.EventError, match="no event was given"):
        pebs.check(host=host)
    with pytest.raises(perfev.EventError, match="one event or one"):
        pebs.make_large("cycles,instructions", host)
    with pytest.raises(perfev.EventError, match="minor-faults is not an event of the CPU"):
        pebs.make_large("minor-faults", host)


@pytest.mark.parametrize("cpu", ["haswell", "skylake", "icelake", "pantherlake_hybrid", None])
@pytest.mark.parametrize("kernel", ["5.10.223", "5.15.1", "7.3.0"])
def test_make_large_leaves_what_qualifies_and_nothing_else(made_up_intel, cpu, kernel):
    host = made_up_intel(cpu, kernel).host
    everything = sum(S) ^ S.WEIGHT ^ S.REGS_USER ^ S.REGS_INTR
    keywords = {"frequency": 99, "fields": everything, "branches": "any", "stack_size": 64}
    event, given_up = pebs.make_large("cycles:upp", host, **keywords)
    before = pebs.check("cycles:upp", host=host, **keywords)
    assert set(given_up) == {*before.blockers, *before.doubts}
    assert pebs.check(event, host=host).large is True
    gone = sum(S[field.upper()] for field in fields_of(given_up) if field != "freq")
    assert {attr.sample_type for attr in event.attrs} == {everything ^ gone}
    assert (event.name, event.attrs[0].exclude_kernel) == ("cycles:upp", True)
    assert pebs.make_large(event, host) == (event, ())


def test_make_large_changes_as_little_as_it_can(made_up_intel):
    host = made_up_intel().host
    (attr,) = pebs.make_large("cycles:pp", host, clock="monotonic")[0].attrs
    assert S.TIME in attr.sample_type and not attr.use_clockid
    assert pebs.make_large("cycles/freq=99/pp", host, period=5003)[0].attrs[0].sample_period == 5003
    assert pebs.make_large(precise(S.REGS_INTR, sample_regs_intr=AX | CS), host)[0].attrs[0].sample_regs_intr == AX
    event, given_up = pebs.make_large("cycles", host)
    assert (fields_of(given_up), event.attrs[0].precise_ip, event.attrs[0].freq) == (["precise_ip"], 2, False)


def test_make_large_does_not_let_the_default_fields_back_in(made_up_intel):
    host = made_up_intel("haswell").host
    event, _ = pebs.make_large("cycles:pp", host, fields="time,addr")
    assert pebs.check(event, host=host).attrs[0].sample_type == S.IP | S.ADDR


def test_make_large_takes_a_group(made_up_intel):
    host = made_up_intel("alderlake_hybrid").host
    fields = ["tid", "time", "data_page_size"]
    group, given_up = pebs.make_large(mem.loads(30, host=host), host, fields=fields, clock="monotonic")
    assert fields_of(given_up) == ["use_clockid", "data_page_size"]
    assert [event.name for event in group.events] == ["mem-loads-aux", "mem-loads"]
    verdict = pebs.check(group, host=host)
    assert (verdict.large, verdict.notes) == (True, ())


@pytest.fixture
def made_up_openable(made_up):
    """Its "cpu" is the software PMU, so that cpu/event=0/ is cpu-clock."""
    machine = made_up().packages(sorted(os.sched_getaffinity(0))).setting("osrelease", "7.3.0")
    machine.pmu("cpu", SOFTWARE_TYPE, format={"event": "config:0-7"}, caps={"pmu_name": "icelake", "max_precise": 3})
    return machine.setting("perf_event_paranoid", perfev.Host().paranoid).host


def opened(*events, **keywords):
    """A Sampler's attrs, without what follows from the target."""
    with perfev.Sampler(*events, **keywords) as sampler:
        return tuple(attr.replace(inherit=False, disabled=False) for attr in sampler.attrs)


@needs("perf_event", "format_lost")
@pytest.mark.parametrize("target", [Process(), Thread()])
@pytest.mark.parametrize(
    "keywords", [{}, {"frequency": 99, "clock": "monotonic"}, {"period": 10**6, "fields": "addr,callchain"}], ids=str
)
def test_sampler_opens_what_was_judged(made_up_openable, target, keywords):
    events, common = ["cpu/event=0/ppp", "cpu/event=1/P"], {"target": target, "host": made_up_openable}
    assert opened(*events, **common, **keywords) == pebs.check(*events, **common, **keywords).attrs
    event, _ = pebs.make_large(events[0], made_up_openable, **keywords)
    verdict = pebs.check(event, **common)
    assert verdict.large is True
    assert opened(event, **common) == verdict.attrs


@needs("perf_event", "format_lost", "paranoid_2", "x86_64")
def test_the_fallback_to_user_mode_is_judged_too(made_up_openable):
    keywords = {"host": made_up_openable, "registers": "ax,sp"}
    verdict, attrs = unprivileged(
        lambda: (pebs.check("cpu/event=0/pp", **keywords), opened("cpu/event=0/pp", **keywords))
    )
    assert (verdict.large, verdict.attrs) == (True, attrs)
    assert attrs[0].exclude_kernel
