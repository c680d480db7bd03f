import ctypes
import errno
import os
import signal

import pytest

import perfev
from perfev import Attr, ReadFormat, SampleType, StateError, perf_event_open

from support import needs, system, workload
from support.workload import PAGE, SLACK, Pages

pytestmark = needs("perf_event")
FAULTS = Attr(type=1, config=5, exclude_kernel=True, disabled=True)
SAMPLING = FAULTS.replace(sample_period=1, sample_type=SampleType.ADDR)


def while_enabled(fd, work, **keywords):
    fd.enable(**keywords)
    work()
    fd.disable(**keywords)


def test_enable_disable_reset_and_read():
    every = ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING | ReadFormat.ID
    with perf_event_open(FAULTS.replace(read_format=every)) as fd:
        Pages(500).touch()
        assert fd.read() == (0, 0, 0, fd.id(), None, ())
        while_enabled(fd, Pages(500).touch)
        reading = fd.read()
        assert 500 <= reading.value < 500 + SLACK
        assert reading.enabled == reading.running > 0
        fd.reset()
        assert fd.read().value == 0
        assert not os.get_inheritable(fd.fileno())


def test_a_group_reads_as_one():
    attr = FAULTS.replace(read_format=ReadFormat.GROUP | ReadFormat.ID)
    with perf_event_open(attr) as leader, perf_event_open(attr.replace(config=2), group=leader) as member:
        while_enabled(leader, Pages(300).touch, group=True)
        members = leader.read().members
        assert [each.id for each in members] == [leader.id(), member.id()]
        assert all(300 <= each.value < 300 + SLACK for each in members)


def test_a_ring_is_drained_across_its_wrap():
    # 24 bytes do not divide a page, so records straddle the end at each possible place.
    with perf_event_open(SAMPLING.replace(sample_type=SampleType.ADDR | SampleType.IP)) as fd, fd.mmap(1) as ring:
        assert ring.size == PAGE
        for _ in range(PAGE // 24 * 4 // 50):
            pages = Pages(50)
            while_enabled(fd, pages.touch)
            assert pages.within(ring.drain().samples)["addr"].tolist() == pages.addresses
        assert ring.read() == b""


def test_a_full_ring_announces_its_loss():
    with perf_event_open(SAMPLING) as fd, fd.mmap(PAGE) as ring:
        while_enabled(fd, Pages(PAGE // 16 + 300).touch)
        first = ring.drain()
        while_enabled(fd, Pages(1).touch)
        second = ring.drain()
        assert second.lost >= 300
        assert len(first.samples) + len(second.samples) + second.lost == fd.read().value


def test_set_output_and_pause_output():
    identified = SAMPLING.replace(sample_type=SampleType.IDENTIFIER | SampleType.ADDR)
    with perf_event_open(identified) as owner, perf_event_open(identified.replace(config=2)) as other:
        ring = owner.mmap(64 << 10)
        other.set_output(owner)
        pages = Pages(20)
        while_enabled(other, pages.touch)
        assert pages.within(ring.drain(other).samples)["event"].tolist() == [1] * 20
        owner.pause_output()
        while_enabled(other, Pages(20).touch)
        assert ring.records() == []
        owner.pause_output(False)
        while_enabled(other, Pages(1).touch)
        assert ring.drain(other).lost >= 20


def test_wait():
    with perf_event_open(SAMPLING.replace(wakeup_events=1)) as fd, fd.mmap(PAGE) as ring:
        assert not ring.wait(0.01)
        while_enabled(fd, Pages(1).touch)
        assert ring.wait(5)


def test_an_overwritten_ring_has_the_newest_records():
    with perf_event_open(SAMPLING.replace(write_backward=True)) as fd, fd.mmap(PAGE, overwrite=True) as ring:
        pages = Pages(PAGE // 16 * 3)
        while_enabled(fd, pages.touch)
        addresses = pages.within(ring.snapshot().samples)["addr"].tolist()
        assert len(addresses) > PAGE // 16 - 30
        assert addresses == pages.addresses[-len(addresses) :]
        with pytest.raises(StateError, match="snapshot"):
            ring.read()


@pytest.fixture
def watched():
    variable = ctypes.c_uint64()
    attr = perfev.watch(variable).attrs[0].replace(exclude_kernel=True, disabled=True, sample_type=SampleType.ADDR)
    return attr, lambda times, place=variable: workload.library().store(ctypes.addressof(place), times)


@needs("breakpoints", "workload")
def test_refresh_allows_that_many_overflows(watched):
    attr, store = watched
    with perf_event_open(attr.replace(sample_period=10)) as fd, fd.mmap(PAGE) as ring:
        fd.refresh(3)
        store(1000)
        assert len(ring.drain().samples) == 3


@needs("breakpoints", "workload")
def test_set_period(watched):
    attr, store = watched
    with perf_event_open(attr.replace(sample_period=10)) as fd, fd.mmap(8 * PAGE) as ring:
        while_enabled(fd, lambda: store(1000))
        assert ring.drain().samples["period"].tolist() == [10] * 100
        fd.set_period(100)
        while_enabled(fd, lambda: store(1000))
        # The kernel ends the period that is under way at the next event.
        assert ring.drain().samples["period"].tolist() in ([100] * 10, [100] * 11)


@needs("breakpoints", "workload")
def test_a_signal_at_each_overflow(watched):
    attr, store = watched
    number = signal.SIGRTMIN + 2  # these queue, so that they can be counted
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        with perf_event_open(attr.replace(sample_period=10)) as fd:
            fd.signal_on_overflow(number)
            while_enabled(fd, lambda: store(70))
            fd.signal_on_overflow(None)
            while_enabled(fd, lambda: store(70))
        assert len(list(iter(lambda: signal.sigtimedwait([number], 0.05), None))) == 7
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@needs("breakpoints", "workload")
def test_modify_attributes_moves_a_breakpoint(watched):
    attr, store = watched
    other = ctypes.c_uint64()
    with perf_event_open(attr.replace(disabled=False)) as fd:
        store(5)
        fd.modify_attributes(fd.attr.replace(bp_addr=ctypes.addressof(other)))
        store(100)
        store(20, other)
        assert fd.read().value == 25


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fd: fd.refresh(), "needs a sampling event"),
        (lambda fd: fd.set_period(5), "needs a sampling event"),
        (lambda fd: fd.pause_output(), "has no ring"),
        (lambda fd: fd.modify_attributes(fd.attr), "only a breakpoint"),
        (lambda fd: fd.set_filter("a == 1"), "refuses the filter"),
        (lambda fd: fd.mmap(PAGE).mmap_aux(PAGE), "has no AUX area"),
        (lambda fd: fd.mmap(PAGE, overwrite=True), "needs write_backward"),
        (lambda fd: fd.mmap(-1), "size of a ring"),
    ],
)
def test_refused_calls_say_why(call, message):
    with perf_event_open(FAULTS) as fd, pytest.raises(perfev.Error, match=message):
        call(fd)


def test_an_inherited_event_needs_a_cpu_for_its_ring():
    with perf_event_open(SAMPLING.replace(inherit=True)) as fd, pytest.raises(OSError, match="for each CPU") as caught:
        fd.mmap(PAGE)
    assert caught.value.errno == errno.EINVAL


def test_use_after_close_is_an_exception():
    with system.no_leaks():
        fd = perf_event_open(SAMPLING)
        ring = fd.mmap(PAGE)
        fd.close()
        fd.close()
    for call in (
        fd.fileno,
        fd.read,
        fd.enable,
        fd.id,
        lambda: fd.mmap(1),
        ring.read,
        ring.drain,
        ring.wait,
        lambda: ring.mmap_aux(1),
    ):
        with pytest.raises(StateError, match="closed"):
            call()


def test_what_is_forgotten_is_closed():
    with system.no_leaks():
        assert not perf_event_open(SAMPLING).mmap(PAGE).closed


def test_the_child_of_a_fork_finds_it_closed():
    def child():
        for call in fd.disable, ring.read:
            with pytest.raises(StateError, match="forked"):
                call()
        fd.close()

    with perf_event_open(SAMPLING) as fd, fd.mmap(1 << 19) as ring:
        fd.enable()
        system.in_child(child)
        ring.read()
        pages = Pages(10)
        pages.touch()
        assert len(pages.within(ring.drain().samples)) == 10
