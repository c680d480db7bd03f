"""Regions, with a known number of faults."""

import asyncio
import contextlib
import gc
import inspect
import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import perfev
from perfev import Regions, StateError

from support import needs, requirements
from support.workload import SLACK, Pages

pytestmark = needs("perf_event")


@pytest.fixture
def regions():
    with Regions("minor-faults") as made:
        yield made


def touch(pages):
    Pages(pages).touch()


def assert_faults(regions, **expected):
    """The faults of the interpreter itself are far fewer than any number that a test causes."""
    found = {name: counts["minor-faults"].value for name, counts in regions.read().items()}
    assert found.keys() == expected.keys()
    assert all(expected[name] <= found[name] < expected[name] + SLACK for name in expected), found


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def test_the_count_is_exact_once_the_code_is_warm(regions):
    for memory in [Pages(100) for _ in range(20)]:
        regions.reset()
        with regions("outer"), regions("inner"):
            memory.touch()
    assert [counts["minor-faults"].value for counts in regions.read().values()] == [100, 100]


def test_regions_nest_and_add_over_calls(regions):
    with regions("outer"):
        touch(300)
        for _ in range(3):
            with regions("inner"):
                touch(200)
    touch(500)
    assert_faults(regions, outer=900, inner=600)
    assert regions.calls == {"outer": 1, "inner": 3}


def test_recursion_counts_nothing_twice(regions):
    @regions("even")
    def even(depth):
        touch(200)
        return odd(depth - 1) if depth else "done"

    @regions("odd")
    def odd(depth):
        touch(200)
        return even(depth - 1)

    assert even(4) == "done"
    assert_faults(regions, even=1000, odd=800)
    assert regions.calls == {"even": 3, "odd": 2}


def test_an_exception_ends_the_region(regions):
    with pytest.raises(KeyError), regions("fails"):
        touch(300)
        raise KeyError
    touch(300)
    assert_faults(regions, fails=300)


def test_each_thread_counts_its_own_work_even_in_one_shared_block(regions):
    block, all_inside = regions("work"), threading.Barrier(4)

    def work(memory):
        with block, block:
            all_inside.wait()
            memory.touch()
            all_inside.wait()
        touch(500)

    with regions("waiting"), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [Pages(1000) for _ in range(4)]))
    assert_faults(regions, work=4000, waiting=0)
    assert regions.calls["work"] == 8


def test_threads_that_end_leave_their_counts_and_no_descriptors(regions):
    before = descriptors()
    for _ in range(30):
        thread = threading.Thread(target=regions("request")(Pages(200).touch))
        thread.start()
        thread.join()
    assert_faults(regions, request=6000)
    assert regions.calls == {"request": 30}
    assert descriptors() == before
    assert len(regions._ledger._accounts) == 2


def test_no_call_is_lost_while_other_threads_read(regions):
    block = regions("shared")

    def work(_):
        for _ in range(2000):
            with block, regions("own"):
                pass
        return regions.calls["own"]

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(work, range(8))) >= 2000
    assert regions.calls == {"shared": 16_000, "own": 16_000}


def test_dropping_it_closes_the_counters_of_every_thread():
    gc.collect()
    before = descriptors()
    with ThreadPoolExecutor(1) as pool:
        regions = Regions("minor-faults")
        pool.submit(regions("work")(os.getpid)).result()
        assert descriptors() == before + 2
        del regions
        pool.submit(int).result()
        assert descriptors() == before


def test_reading_within_a_region_gives_its_count_so_far(regions):
    with regions("open"), ThreadPoolExecutor(1) as other:
        other.submit(regions.read).result()
        regions.reset()
        touch(400)
        other.submit(assert_faults, regions, open=400).result()
        earlier = regions.read()["open"]
        touch(300)
    assert 300 <= (regions.read()["open"] - earlier)["minor-faults"] < 300 + SLACK


def test_closing_keeps_the_counts(regions):
    with regions("open"):
        touch(300)
        regions.close()
        touch(300)
    assert_faults(regions, open=300)
    for name in "open", "new":
        with pytest.raises(StateError, match="closed"), regions(name):
            pass


def test_a_block_goes_on_across_await_and_a_decorated_coroutine_does_not(regions):
    @regions("coroutine")
    async def task():
        touch(200)
        with regions("block"):
            await asyncio.sleep(0)
            touch(200)
        return 7

    async def bystander():
        touch(1000)

    async def main():
        return await asyncio.gather(task(), task(), bystander())

    assert inspect.iscoroutinefunction(task)
    assert asyncio.run(main()) == [7, 7, None]
    assert_faults(regions, coroutine=800, block=200 + 1000 + 400)
    assert regions.calls == {"coroutine": 2, "block": 2}


def test_a_decorated_generator_counts_its_own_steps_in_any_thread(regions):
    @regions("generator")
    def steps():
        try:
            touch((yield "first"))
            yield "second"
        except KeyError:
            touch(200)
            yield "caught"
        finally:
            touch(400)

    generator = steps()
    assert inspect.isgeneratorfunction(steps) and next(generator) == "first"
    touch(1000)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(generator.send, 300).result() == "second"
    assert generator.throw(KeyError()) == "caught"
    generator.close()
    assert_faults(regions, generator=900)
    assert regions.calls == {"generator": 1}


def test_a_decorated_async_generator(regions):
    @regions("stream")
    async def stream():
        try:
            while True:
                await asyncio.sleep(0)
                touch(200)
                yield
        finally:
            await asyncio.sleep(0)
            touch(300)

    async def main():
        async with contextlib.aclosing(stream()) as items:
            for _ in range(2):
                await anext(items)
                touch(1000)

    asyncio.run(main())
    assert_faults(regions, stream=700)
    assert regions.calls == {"stream": 1}


def test_a_block_that_is_left_in_another_thread_says_so_and_ends(regions):
    def steps():
        with regions("moved"):
            touch(300)
            yield

    generator = steps()
    next(generator)
    with pytest.warns(perfev.PerfevWarning, match="another thread"), ThreadPoolExecutor(1) as other:
        other.submit(list, generator).result()
    touch(500)
    assert_faults(regions, moved=300)


def test_decorators_keep_the_function_as_it_is(regions):
    class Parser:
        @regions
        def parse(self, text, *, strict=False):
            """Its own words."""
            return text, strict

        @regions("static")
        @staticmethod
        def helper(value):
            return value

    assert Parser().parse("a", strict=True) == ("a", True) and Parser().helper(3) == 3
    assert Parser.parse.__doc__ == "Its own words."
    assert regions.calls == {Parser.parse.__qualname__: 1, "static": 1}
    for mistake in lambda: regions(3), lambda: regions("class")(Parser), lambda: regions("text")("text"), regions:
        with pytest.raises(TypeError):
            mistake()


def test_only_the_block_that_was_entered_can_be_left(regions):
    with regions("work"), pytest.raises(RuntimeError, match="not been entered"):
        regions("work").__exit__(None, None, None)


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


_SCRIPT = """
import json, mmap, os, sys, threading, warnings, perfev
regions = perfev.Regions("minor-faults")
def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    for at in range(0, len(memory), mmap.PAGESIZE): memory[at] = 1
def thousands():
    return {name: [regions.calls[name], counts["minor-faults"] // 1000] for name, counts in regions.read().items()}
"""


def test_the_child_of_a_fork_starts_afresh_and_the_parent_goes_on():
    code = """
warnings.simplefilter("ignore", DeprecationWarning)
inside, forked = threading.Event(), threading.Event()
@regions("thread")
def wait():
    inside.set(); forked.wait(); touch(2000)
thread = threading.Thread(target=wait); thread.start(); inside.wait()
reader, writer = os.pipe()
with regions("across"):
    touch(1000)
    if is_child := os.fork() == 0:
        with regions("across"): touch(3000)
if is_child:
    if os.fork() == 0:
        with regions("grandchild"): touch(1000)
        os.write(writer, json.dumps(thousands()).encode() + b","); os._exit(0)
    os.wait(); os.write(writer, json.dumps(thousands()).encode()); os._exit(0)
os.wait(); forked.set(); thread.join()
print(f"[{os.read(reader, 999).decode()}, {json.dumps(thousands())}]")
"""
    assert run(_SCRIPT + code) == [{"grandchild": [1, 1]}, {"across": [1, 3]}, {"across": [1, 1], "thread": [1, 2]}]


def test_regions_work_at_exit_and_import_no_numpy():
    last = """
import atexit
@atexit.register
def last():
    with regions("last"): touch(1000)
    print(json.dumps([thousands(), sorted({"numpy", "dataclasses"} & set(sys.modules))]))
"""
    assert run(last + _SCRIPT) == [{"last": [1, 1]}, []]


def test_greenlets_share_the_counters_of_their_thread():
    pytest.importorskip("gevent")  # the run on the free-threaded wheel has none
    code = """
@regions("greenlet")
def work():
    gevent.sleep(0); touch(1000); gevent.sleep(0)
gevent.joinall([gevent.spawn(work) for _ in range(3)])
print(json.dumps(thousands()))
"""
    assert run("import gevent.monkey; gevent.monkey.patch_all()" + _SCRIPT + code) == {"greenlet": [3, 3]}


def test_several_events_keep_their_order_and_all_count():
    with Regions("task-clock", "{page-faults,major-faults}", "minor-faults", "cpu-clock") as regions:
        with regions("work"):
            touch(500)
    counts = pickle.loads(pickle.dumps(regions.read()))["work"]
    assert list(counts) == ["task-clock", "page-faults", "major-faults", "minor-faults", "cpu-clock"]
    assert 500 <= counts["minor-faults"] <= counts["page-faults"] < 500 + SLACK
    assert counts["task-clock"] > 10_000 and counts["cpu-clock"] > 10_000
    exported = json.loads(json.dumps(regions.read().to_dict()))["work"]
    assert exported == {"calls": 1, "counts": counts.to_dict()}


def test_the_default_events_are_those_that_work_here():
    with Regions() as regions, regions("work"):
        touch(300)
    hardware = ["instructions", "cycles"] if requirements.available("hardware_pmu") else []
    assert list(regions.read()["work"]) == ["task-clock", "page-faults", *hardware]
    assert "work" in repr(regions) and "task-clock (ns)" in repr(regions)


@needs("no_hardware_pmu")
def test_an_event_that_is_asked_for_is_refused_at_once():
    with pytest.raises(perfev.UnsupportedError, match="instructions"):
        Regions("instructions")
