"""The Sampler's side of call_graph="unwind". tests/analysis/test_unwinding.py checks the frames themselves."""

import gc
import mmap
import os
import threading
import time
import timeit

import pytest

import perfev
from perfev import SampleType
from perfev.live.sampling import unwinding

from support import needs

pytestmark = [
    needs("perf_event"),
    pytest.mark.skipif(os.uname().machine not in ("x86_64", "aarch64"), reason="stacks are not unwound here"),
]
PAGES = 40


def faults(**options):
    fields = ["ip", "tid", "addr", "data_page_size"]
    return perfev.Sampler("minor-faults:u", call_graph="unwind", fields=fields, **options)


def touch(pages=PAGES):
    """Gives the addresses that it has touched."""
    import ctypes

    memory = mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in range(pages):
        memory[page * mmap.PAGESIZE] = 1
        time.sleep(0.0002)
    return range(start, start + len(memory), mmap.PAGESIZE), memory


def at(samples, addresses):
    return samples[(samples["addr"] >= addresses.start) & (samples["addr"] < addresses.stop)]


def unwinding_threads():
    return [thread for thread in threading.enumerate() if thread.name == "perfev-unwind"]


@pytest.mark.parametrize("way", ["recording", "batches", "output"])
def test_each_sample_arrives_with_only_a_chain(tmp_path, way):
    with faults(output=tmp_path / "file" if way == "output" else None) as sampler:
        own_tids = {thread.native_id for thread in unwinding_threads()} | {sampler.drain_tid}
        addresses, _memory = touch()
    if way == "batches":
        (recording,) = sampler.batches()
    else:
        recording = perfev.load(tmp_path / "file") if way == "output" else sampler.recording
    assert not recording.events[0].attr.sample_type & (SampleType.STACK_USER | SampleType.REGS_USER)
    samples = perfev.symbolize(recording)
    assert len(own_tids) == 2 and own_tids.isdisjoint(samples["tid"].tolist())
    touched = at(samples, addresses)
    assert touched["addr"].tolist() == list(addresses)
    assert set(touched["data_page_size"].tolist()) <= {0, mmap.PAGESIZE}
    assert touched.stacks.lengths.min() > 20
    assert not unwinding_threads()


def test_what_is_over_max_bytes_is_counted():
    with pytest.warns(perfev.PerfevWarning, match="max_bytes"), faults(max_bytes=1, track=()) as sampler:
        touch()
    assert len(sampler.recording.samples) == 0 and sampler.lost >= PAGES


def test_a_full_backlog_is_counted(monkeypatch):
    monkeypatch.setattr(unwinding, "MAX_BACKLOG", 1024)
    with pytest.warns(perfev.PerfevWarning, match="faster than"), faults() as sampler:
        addresses, _memory = touch()
    assert len(at(sampler.recording.samples, addresses)) == 0 and sampler.lost >= PAGES


def test_it_keeps_up_while_the_gil_is_held(monkeypatch):
    """The backlog here holds only a part of the samples."""
    monkeypatch.setattr(unwinding, "MAX_BACKLOG", 8 << 20)
    seconds = min(timeit.repeat(lambda: sum(range(1_000_000)), timer=time.thread_time, number=1))
    count = int(1_000_000 * 0.8 / seconds)
    with perfev.Sampler("cpu-clock:u", call_graph="unwind", frequency=1000) as sampler:
        sum(range(count))
    assert len(sampler.recording.samples) > 300 and sampler.lost == 0


def test_a_forked_child_leaves_the_work_alone():
    with faults() as sampler:
        if (child := os.fork()) == 0:
            try:
                sampler.close()
                del sampler
                gc.collect()
            finally:
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        addresses, _memory = touch()
    samples = at(sampler.recording.samples, addresses)
    assert samples[samples["pid"] == os.getpid()]["addr"].tolist()[-PAGES:] == list(addresses)


def test_the_collector_may_close_it_in_its_own_thread(monkeypatch, tmp_path):
    """A finalizer runs in whichever thread starts a collection."""
    samplers, read = [], unwinding.LiveUnwinder._read

    def read_after_closing(self, file):
        while samplers:
            samplers.pop().close()
        read(self, file)

    monkeypatch.setattr(unwinding.LiveUnwinder, "_read", read_after_closing)
    sampler = faults(target=perfev.Command(["true"]), output=tmp_path / "file")
    (thread,) = unwinding_threads()
    samplers.append(sampler)
    sampler.start()
    thread.join(30)
    assert sampler.closed and not thread.is_alive()
    assert len(perfev.load(tmp_path / "file").samples)


def test_an_event_keeps_its_own_kind_of_call_graph():
    events = "minor-faults/call-graph=dwarf,stack-size=64/u", "page-faults:u"
    with perfev.Sampler(*events, target=perfev.Command(["true"]), call_graph="unwind", ring_size=8 << 20) as sampler:
        pass
    samples = perfev.symbolize(sampler.recording)
    assert (samples.valid("stack_user") == (samples["event"] == 0)).all()
    assert samples[samples["event"] == 0].truncated_share > 0.5 > samples[samples["event"] == 1].truncated_share


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"call_graph": "unwind", "overwrite": True}, "overwrite"),
        ({"call_graph": "unwind", "fields": ["ip", "regs_user"]}, "regs_user"),
        ({"call_graph": "unwind", "stack_size": 0}, "stack_size"),
        ({"call_graph": "lbr", "branches": "any"}, "branch stack"),
        ({"call_graph": "unwnid"}, "unwind"),
        ({"call_graph": True}, "not True"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(perfev.EventError, match=message):
        perfev.Sampler("cpu-clock", **options)
    assert not unwinding_threads()
