"""Many threads on one object. These also run without the GIL, and under ThreadSanitizer."""

import concurrent.futures
import contextlib
import io
import pickle
import sys
import threading

import numpy as np
import pytest

import perfev
from perfev import Attr, Command, Counters, Sampler, SampleType, StateError

from support import needs
from support.encoding import record, seekable_file, words
from support.workload import Pages

THREADS = 6
LIVE = needs("perf_event")


@pytest.fixture(autouse=True)
def frequent_switches():
    """Where there is a GIL, this makes the threads take turns far more often."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def together(*works):
    """Call each function in a thread of its own, all at the same moment, and give the results."""
    barrier = threading.Barrier(len(works))

    def run(work):
        barrier.wait()
        return work()

    with concurrent.futures.ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(run, works))


def touching(blocks):
    return [block.touch for block in blocks]


@LIVE
def test_each_reader_sees_counts_that_only_grow():
    def read():
        return [counters.read()["minor-faults"].value for _ in range(1000)]

    def read_into():
        rows, seen = np.zeros((2, 3), np.uint64), []
        for _ in range(1000):
            counters.read_into(rows)
            seen.append(int(rows[0, 0]))
        return seen

    blocks = [Pages(500) for _ in range(2)]
    with Counters("minor-faults", "task-clock") as counters:
        series = together(read, read, read_into, read_into, *touching(blocks))[:4]
    total = counters.read()["minor-faults"].value
    assert total >= 1000
    assert all(seen == sorted(seen) and seen[-1] <= total for seen in series)


@LIVE
def test_a_reset_in_another_thread_never_hides_between_two_readings():
    def subtract():
        for _ in range(2000):
            earlier, later = counters.read(), counters.read()
            if later["task-clock"].raw < earlier["task-clock"].raw:
                with pytest.raises(StateError, match="reset"):
                    later - earlier

    def reset():
        for _ in range(2000):
            counters.reset()

    with Counters("task-clock") as counters:
        together(subtract, subtract, reset, reset)
    assert counters.read()._layout.resets == 4000


@LIVE
def test_running_is_true_to_the_kernel_after_a_start_and_a_stop_at_once():
    with Counters("task-clock", target=perfev.Thread()) as counters:
        for _ in range(100):
            together(counters.start, counters.stop)
            earlier, later = counters.read(), counters.read()
            assert counters.running == ((later - earlier)["task-clock"].enabled > 0)


@LIVE
@pytest.mark.parametrize("kind", [Counters, Sampler])
def test_every_first_start_returns_with_the_one_command_running(kind):
    def start():
        measurement.start()
        return command.pid, measurement.wait(0)

    for _ in range(5):
        command = Command(["sleep", "60"])
        with contextlib.closing(kind("task-clock", target=command)) as measurement:
            assert together(*[start] * THREADS) == [(command.pid, False)] * THREADS


@LIVE
@pytest.mark.parametrize("kind", [Counters, Sampler])
def test_a_command_that_is_being_spawned_has_not_ended(kind):
    def watch():
        while not measurement.running:
            pass
        with contextlib.suppress(StateError):  # the first start has not got far enough for a wait
            assert not measurement.wait(0)

    for _ in range(5):
        with contextlib.closing(kind("task-clock", target=Command(["sleep", "60"]))) as measurement:
            together(measurement.start, watch)


@LIVE
def test_a_count_can_be_changed_while_it_is_read():
    def change():
        for number in range(20_000):
            count._value = 10**30 + number

    def read():
        return min(count.value for _ in range(20_000))

    with Counters("task-clock") as counters:
        count = counters.read()["task-clock"]
    count._value = 10**30
    assert min(together(read, read, change, change)[:2]) >= 10**30


@LIVE
def test_closing_under_every_other_call():
    def use(*calls):
        def work():
            with contextlib.suppress(StateError):
                for _ in range(20):
                    for call in calls:
                        call()

        return work

    for _ in range(10):
        counters, sampler = Counters("task-clock"), Sampler("minor-faults", track=())
        together(
            use(counters.start, counters.read, counters.reset, counters.stop),
            use(sampler.start, sampler.flush, sampler.stop),
            use(sampler.flush, sampler.start),
            counters.close,
            sampler.close,
            sampler.close,
        )
        assert (counters.closed, sampler.closed, counters.running, sampler.running) == (True, True, False, False)


@LIVE
def test_one_sampler_is_read_while_it_fills():
    def read():
        return [len(sampler.recording.samples) + sampler.lost for _ in range(20)]

    blocks = [Pages(1000) for _ in range(3)]
    with Sampler("minor-faults", fields=["addr"], track=()) as sampler:
        series = together(read, read, *touching(blocks))[:2]
    assert all(seen == sorted(seen) for seen in series)
    assert all(sorted(each.within(sampler.recording.samples)["addr"].tolist()) == each.addresses for each in blocks)


@LIVE
def test_each_batch_goes_to_exactly_one_thread():
    def touch():
        for start in range(0, pages.size, 20 * pages.page_size):
            pages.array[start : start + 20 * pages.page_size : pages.page_size] = 1
            sampler.flush()
        sampler.stop()

    def take():
        return [address for batch in sampler.batches(0) for address in pages.within(batch.samples)["addr"].tolist()]

    pages = Pages(4000)
    with Sampler("minor-faults", fields=["addr"], track=()) as sampler:
        _, *taken = together(touch, *[take] * THREADS)
    assert sorted(address for addresses in taken for address in addresses) == pages.addresses


@LIVE
def test_samplers_in_memory_and_in_files_come_and_go_beside_each_other(tmp_path):
    def sampling(output):
        def work():
            for _ in range(4):
                pages = Pages(2000)
                with Sampler("minor-faults", fields=["addr"], target=perfev.Thread(), output=output) as sampler:
                    pages.touch()
                    sampler.flush()
                recording = perfev.load(output) if output else sampler.recording
                assert pages.within(recording.samples)["addr"].tolist() == pages.addresses

        return work

    together(*map(sampling, [None, None, None, tmp_path / "a", tmp_path / "b", tmp_path / "c"]))


@needs("perf_event", "format_lost")
@pytest.mark.parametrize("to_file", [False, True])
def test_the_drain_threads_work_while_their_sinks_are_flushed(to_file, tmp_path):
    def flush():
        while sampler.running:
            sampler.flush()

    output = tmp_path / "perf.data" if to_file else None
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        # So small a ring wakes its drain thread all the time.
        with Sampler("minor-faults", target=perfev.Thread(), track=(), ring_size=4096, output=output) as sampler:
            flushing = pool.submit(flush)
            Pages(10_000).touch()
            sampler.stop()
            flushing.result()
            (fd,) = sampler.fds("minor-faults")
            counted = fd.read().value
    recording = perfev.load(output) if output else sampler.recording
    assert len(recording.samples) + recording.lost == counted >= 10_000


@needs("perf_event", "x86_64")
def test_the_unwinding_thread_works_while_its_sampler_is_flushed():
    def flush():
        while sampler.running:
            sampler.flush()

    pages = Pages(2000)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        keywords = {"period": 20, "fields": "ip,tid,time,addr", "call_graph": "unwind"}
        with Sampler("minor-faults:u", target=perfev.Thread(), **keywords) as sampler:
            flushing = pool.submit(flush)
            pages.touch()
            sampler.stop()
            flushing.result()
            (fd,) = sampler.fds("minor-faults:u")
            counted = fd.read().value
    recording = sampler.recording
    assert len(recording.samples) + recording.lost == counted // 20 >= 100
    assert perfev.symbolize(recording).truncated_share < 0.5


@LIVE
def test_a_ring_is_closed_while_it_is_read():
    def read():
        with contextlib.suppress(StateError):
            while not ring.closed:
                ring.read()

    attr = Attr(type=1, config=5, sample_period=1, exclude_kernel=True)
    for _ in range(30):
        with perfev.perf_event_open(attr) as fd:
            ring = fd.mmap(4096)
            together(read, read, ring.close, fd.close)
            assert ring.closed


def numbered_file(count):
    """Samples whose ip, time and one caller are their number, from 1. They are written as two interleaved runs."""
    attr = Attr(type=1, config=2, sample_type=SampleType.IP | SampleType.TIME | SampleType.CALLCHAIN)
    numbers = np.concatenate([np.arange(1, count + 1, 2), np.arange(2, count + 1, 2)])
    rows = np.tile(np.frombuffer(record(9, words(0, 0, 1, 0), misc=2), "<u8"), (count, 1))
    rows[:, 1] = rows[:, 2] = rows[:, 4] = numbers
    return seekable_file([attr], [rows.tobytes()])


def test_the_first_use_of_one_recording():
    data, numbers = numbered_file(2000), list(range(1, 2001))
    for _ in range(10):
        recording = perfev.load(io.BytesIO(data))
        uses = [
            lambda r=recording: r.samples["ip"].tolist(),
            lambda r=recording: r.samples["callchain"].values.tolist(),
            lambda r=recording: [sample.ip for sample in r.samples],
            lambda r=recording: [sample.ip for sample in r.records()],
            lambda r=recording: r.samples[r.samples["time"] > 0]["ip"].tolist(),
            lambda r=recording: pickle.loads(pickle.dumps(r)).samples["time"].tolist(),
        ]
        assert together(*uses) == [numbers] * len(uses)


def test_every_thread_gets_the_same_column():
    data = numbered_file(2000)
    for _ in range(20):
        samples = perfev.load(io.BytesIO(data)).samples
        assert len(set(map(id, together(*[lambda samples=samples: samples["ip"]] * THREADS)))) == 1


def test_each_row_of_one_iterator_goes_to_exactly_one_thread():
    rows = iter(perfev.load(io.BytesIO(numbered_file(50_000))).samples)
    taken = together(*[lambda: [sample.ip for sample in rows]] * THREADS)
    assert sorted(ip for ips in taken for ip in ips) == list(range(1, 50_001))


@needs("two_cpus")
def test_a_recording_that_is_large_enough_for_the_decoders_own_threads():
    count = 500_000
    samples = perfev.load(io.BytesIO(numbered_file(count))).samples
    for column in samples["ip"], samples["time"], samples["callchain"].values:
        assert np.array_equal(column, np.arange(1, count + 1))
