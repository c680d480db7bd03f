"""perfev's verdicts on large PEBS, against what the driver then does."""

import pytest
from vm.inside import GUEST, sysctl
from vm.simpmu import cpu
from vm.x86.common import BIG_CORE, bare_sampler, record

import perfev
from perfev import Cpus, Process, Thread, mem, pebs

from support import bpf

PERIOD = 200
EVENT = "instructions:upp"
BUFFERED = ["time", "addr", "phys_addr", "data_src", "weight", "weight_struct", "code_page_size", "transaction"]
NEVER_BUFFERED = ["data_page_size", "callchain", "read", "regs_intr", "stack_user"]


def is_buffered(*events, **keywords):
    """Whether ten samples came without an interrupt. They must all come, either way."""
    with bare_sampler(*events, target=Thread(), **keywords) as sampler:
        before = cpu.interrupts()
        cpu.retire(10 * PERIOD)
        interrupts = cpu.interrupts() - before
    assert len(sampler.recording.samples) == 10 * len(events)
    assert interrupts in (0, 10)
    return interrupts == 0


def verdict_and_truth(*events, **keywords):
    verdict = pebs.check(*events, period=PERIOD, target=Thread(), **keywords)
    return verdict.large, is_buffered(*events, period=PERIOD, **keywords)


@pytest.mark.parametrize("field", BUFFERED + NEVER_BUFFERED)
def test_the_verdict_on_each_field(field):
    expected = field in BUFFERED
    assert verdict_and_truth(EVENT, fields=["ip", field]) == (expected, expected)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, True),
        ({"clock": "monotonic"}, False),
        ({"branches": "any"}, GUEST != "skylake"),
        ({"fields": "ip,regs_intr", "registers": "ax,sp,ip"}, True),
        ({"fields": "ip,regs_user", "registers": "ax,sp,ip"}, True),
    ],
    ids=["defaults", "clock", "branches", "regs_intr", "regs_user"],
)
def test_the_verdict_on_other_settings(keywords, expected):
    assert verdict_and_truth(EVENT, **keywords) == (expected, expected)


def test_an_event_that_is_not_precise():
    assert verdict_and_truth("instructions:u") == (False, False)


def test_one_event_that_does_not_qualify_spoils_it_for_another():
    assert verdict_and_truth(EVENT, "branch-misses/call-graph=fp/upp") == (False, False)


@pytest.mark.parametrize("make", [mem.loads, mem.stores])
def test_memory_events_qualify(make):
    assert verdict_and_truth(make()) == (True, True)


@pytest.mark.parametrize(
    "event",
    [
        f"{BIG_CORE}/mem-loads/pp",
        f"{BIG_CORE}/mem-stores/ppp",
        "branch-misses:ppp",
        "cycles:ppp",
    ],
)
def test_no_event_that_is_refused_is_called_large(event):
    keywords = {"period": PERIOD, "fields": "addr,data_src"}
    verdict = pebs.check(event, target=Thread(), **keywords)
    try:
        truth = is_buffered(event, **keywords)
    except perfev.UnsupportedError:
        truth = False
    assert verdict.large is truth


@pytest.mark.parametrize("event", ["cycles:P", "instructions:P", "branch-misses:P"])
def test_the_highest_precision_is_found(event):
    assert verdict_and_truth(event) == (True, True)
    samples = record(event, [cpu.instruction(events=3 * PERIOD)], period=PERIOD).samples
    assert samples["exact_ip"].tolist() == [True] * 3


def test_make_large_saves_the_interrupts():
    keywords = {"period": PERIOD, "fields": "ip,tid,time,callchain,data_page_size", "clock": "monotonic"}
    assert not is_buffered("cycles:u", **keywords)
    event, given_up = pebs.make_large("cycles:u", **keywords)
    assert {blocker.field for blocker in given_up} == {"precise_ip", "callchain", "data_page_size", "use_clockid"}
    assert is_buffered(event)


def test_make_large_replaces_a_frequency():
    event, given_up = pebs.make_large("cycles:upp", frequency=1000)
    assert [blocker.field for blocker in given_up] == ["freq"]
    before = cpu.interrupts()
    assert len(record(event, [cpu.instruction(events=100_003)], target=Thread()).samples) == 1
    assert cpu.interrupts() == before


def test_a_full_buffer_interrupts_and_nothing_is_lost():
    ips = [cpu.IP + n for n in range(5000)]
    before = cpu.interrupts()
    recording = record("cycles:upp", [cpu.instruction(ip, events=2) for ip in ips], period=2, target=Thread())
    assert 1 <= cpu.interrupts() - before <= len(ips) / 200
    assert recording.samples["ip"].tolist() == ips
    assert (recording.lost, recording.lost_samples) == (0, 0)


@pytest.mark.parametrize("target", [Thread(), Process(), Cpus([0])], ids=["Thread", "Process", "Cpus"])
def test_flush_empties_the_buffer(target):
    # A context switch would empty the buffer too, and hide a flush that does nothing.
    with sysctl("simpmu.scheduler_callback", 0), bare_sampler(EVENT, period=PERIOD, target=target) as sampler:
        for done in range(1, 4):
            cpu.retire(10 * PERIOD)
            assert cpu.last_record_was_buffered()
            sampler.flush()
            assert len(sampler.recording.samples) == 10 * done


def test_set_period_on_a_buffered_event():
    with bare_sampler(EVENT, period=1000, target=Thread()) as sampler:
        cpu.retire(5000)
        sampler.set_period(200)
        cpu.retire(1400)
    assert sampler.recording.samples["period"].tolist() == [1000] * 5 + [200] * 7


def test_buffered_samples_bypass_a_bpf_filter_with_a_warning():
    with bpf.returning(bpf.PERF_EVENT, 0) as drop_all, bare_sampler(EVENT, period=PERIOD, target=Thread()) as sampler:
        with pytest.warns(perfev.PerfevWarning, match="large PEBS"):
            sampler.attach_bpf(EVENT, drop_all)
        cpu.retire(10 * PERIOD)
    assert len(sampler.recording.samples) == 10
