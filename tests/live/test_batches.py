"""Samples that are taken while the Sampler runs: in batches, or as a snapshot of the newest."""

import asyncio
import concurrent.futures
import threading

import numpy as np
import pytest

from perfev import (
    Command,
    Process,
    Sampler,
    StateError,
    Thread,
    records,
)

from support import needs, system, workload
from support.workload import PAGE, Pages

pytestmark = needs("perf_event")
OWN_TARGETS = pytest.mark.parametrize("target", [Process(), Thread()], ids=["process", "thread"])


def test_batches_give_everything_once():
    command = Command(workload.python("import time\n" + "\n".join([workload.toucher(500)[-1], "time.sleep(0.1)"] * 3)))
    with Sampler("minor-faults", target=command) as sampler:
        batches = list(sampler.batches())
        count = sum(fd.read().value for fd in sampler.fds("minor-faults"))
        with pytest.raises(StateError, match="batches"):
            _ = sampler.recording
    assert len(batches) >= 3
    assert sum(len(batch.samples) + batch.lost for batch in batches) == count
    assert len(list(batches[-1].records(records.Exit))) == 1
    assert list(sampler.batches()) == []


@needs("format_lost", "two_cpus")  # on one CPU the drain thread would keep up
@pytest.mark.slow
def test_the_losses_of_batches_add_up():
    with Sampler(
        "minor-faults", target=Command(workload.toucher(20_000 * 4096 // PAGE)), ring_size=1, stack_size=1024
    ) as sampler:
        batches = [(len(batch.samples), batch.lost) for batch in sampler.batches()]
        count = sum(fd.read().value for fd in sampler.fds("minor-faults"))
    assert sum(lost for _, lost in batches) == sampler.lost > 0
    assert sum(map(sum, batches)) == count


def test_a_batch_is_empty_at_a_timeout_and_stop_ends_them():
    with Sampler("emulation-faults", track=()) as sampler:
        assert len(next(sampler.batches(timeout=0.01)).samples) == 0
        threading.Timer(0.05, sampler.stop).start()
        assert list(sampler.batches()) == []


def test_async_batches_leave_the_loop_free_and_cancel_cleanly():
    pages, seen = [Pages(200) for _ in range(5)], []

    async def consume(sampler):
        async for batch in sampler.batches():
            seen.append(batch.samples)

    async def main():
        with Sampler("minor-faults", fields=["addr"]) as sampler:
            for block, pause in zip(pages, [0, 0.0005, 0.002, 0.02, 0.05], strict=True):
                task = asyncio.create_task(consume(sampler))
                block.touch()
                await asyncio.sleep(pause)  # it would never return if the task kept the loop
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
            sampler.stop()
            await consume(sampler)

    with system.no_leaks():
        asyncio.run(main())
    assert [sum(len(block.within(samples)) for samples in seen) for block in pages] == [200] * 5


@OWN_TARGETS
def test_the_flight_recorder_keeps_the_newest(target):
    early, late = Pages(PAGE // 8), Pages(20)
    with (
        system.pinned(),
        Sampler("minor-faults", fields=["addr"], overwrite=True, ring_size=4 * PAGE, target=target) as sampler,
    ):
        sampler.snapshot()
        sampler.snapshot()  # by now it has imported all that it needs
        Pages(PAGE // 4).touch()
        early.touch()
        first = sampler.snapshot()
        late.touch()
        assert sampler._engine._sink.flush().kept_bytes < 1000
    assert early.within(first.samples)["addr"].tolist() == early.addresses
    assert len(first.samples) == 4 * PAGE // 24
    assert late.within(sampler.snapshot().samples)["addr"].tolist() == late.addresses
    assert any(sampler.snapshot().records(records.Mmap2))
    assert first.lost == 0


@needs("workload", "two_cpus")
@pytest.mark.native
def test_snapshots_of_a_ring_that_is_being_written_are_whole():
    pages, work = Pages(512), workload.library().touch_again_and_again
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        tid = pool.submit(threading.get_native_id).result()
        with Sampler(
            "minor-faults", fields=["addr", "callchain", "tid"], overwrite=True, ring_size=8 * PAGE, target=Thread(tid)
        ) as sampler:
            busy, checked = pool.submit(work, pages.address, 512, PAGE, 400), 0
            while not busy.done():
                samples = sampler.snapshot().samples
                assert set(samples["tid"]) <= {tid}
                steps = np.diff(pages.within(samples)["addr"].astype(np.int64))
                assert set(steps) <= {PAGE, -511 * PAGE}
                checked += len(steps)
    assert checked > 1000


def test_snapshot_needs_overwrite():
    with Sampler("minor-faults") as sampler, pytest.raises(StateError, match="overwrite=True"):
        sampler.snapshot()
