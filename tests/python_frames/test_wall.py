"""wall=True: each thread's time adds up to its life, and a wait stands under the line that waited."""

import collections
import gc
import json
import os
import runpy
import subprocess
import threading
import time

import pytest

import perfev
from perfev import Command, EventError, Sampler, Thread
from perfev.analysis.python_frames import innermost_python_frames

from support import needs, system
from support.pythons import Program, each_python, needs_python_frames

pytestmark = needs_python_frames
SHORT_WAIT = 0.025

# On a busy machine the times are not what was asked for, so each thread's life is timed from inside and from outside.
WAITS = """
import json
spent = {}
def runnable_seconds():
    with open("/proc/thread-self/schedstat") as file:
        return time.thread_time() + int(file.read().split()[1]) / 1e9
def timed(work):
    def run():
        runnable, began = runnable_seconds(), time.monotonic()
        work()
        least = time.monotonic() - began
        spent[work.__name__].update(least=least, blocked=least - (runnable_seconds() - runnable))
    return threading.Thread(target=run, name=work.__name__)
def sleeper():
    time.sleep(0.6)  # sleeper
def reader():
    os.read(pipe[0], 1)  # reader
def locker():
    lock.acquire()  # locker
def napper():
    for _ in range(300):
        time.sleep(0.002)  # napper
def main():
    global pipe, lock
    pipe, lock = os.pipe(), threading.Lock()
    lock.acquire()
    threads = [timed(work) for work in (sleeper, reader, locker, napper)]
    time.sleep(0.3)  # meanwhile the Sampler reads the program's files, and no stacks
    for thread in threads:
        spent[thread.name] = {"made": time.monotonic()}
        thread.start()
    time.sleep(0.6)
    os.write(pipe[1], b"x")
    lock.release()
    while threads:
        time.sleep(0.005)
        for thread in [thread for thread in threads if not os.path.exists(f"/proc/self/task/{thread.native_id}")]:
            spent[thread.name].update(tid=thread.native_id, most=time.monotonic() - spent[thread.name]["made"])
            threads.remove(thread)
    return spent
if __name__ == "__main__":
    print(json.dumps(main()))
"""


@pytest.fixture(autouse=True)
def without_collections():
    """A wait that no reading meets has no stack, and a collection of pytest's objects can stop the reader for long."""
    gc.disable()
    yield
    gc.enable()


def seconds_of(samples):
    return samples["period"].sum() / 1e9


def waits_by_line(samples):
    waits = samples[samples["off_cpu"]]
    seconds = collections.Counter()
    for row, period in zip(innermost_python_frames(waits).tolist(), waits["period"].tolist(), strict=True):
        seconds[waits.frames["line"][row] if row >= 0 else None] += period / 1e9
    return seconds


def check_waits(samples, program, spent):
    for name, true in spent.items():
        own = samples[samples["tid"] == true["tid"]]
        assert true["least"] - 0.002 <= seconds_of(own) <= true["most"] + 0.002, name
        share = 0.75 if name == "napper" else 0.97
        # A short wait that is seen also stands for unseen ones, which may be from before the function started.
        assert share * true["blocked"] < waits_by_line(own)[program.line(name)] <= true["least"] + SHORT_WAIT, name


@needs("schedstat")
@each_python
def test_each_kind_of_wait_stands_under_its_line(python, tmp_path):
    program = Program(tmp_path, WAITS)
    samples = program.sample("cpu-clock", python, frequency=1000, wall=True)
    check_waits(samples, program, json.loads(program.output))


@needs("root", "schedstat")
def test_an_ordinary_user_gets_the_waits_and_the_time_in_the_kernel(tmp_path):
    program = Program(tmp_path, WAITS)
    main = runpy.run_path(program.path)["main"]

    def as_user():
        with Sampler("cpu-clock", call_graph="python", frequency=1000, wall=True) as sampler:
            spent = main()
        check_waits(perfev.symbolize(sampler.recording), program, spent)

        with Sampler("cpu-clock", call_graph="python", target=Thread(), wall=True) as sampler:
            began = time.thread_time()
            while time.thread_time() < began + 0.3:
                os.urandom(1 << 20)
            running = time.thread_time() - began
        samples = sampler.recording.samples
        assert sampler.recording.events[0].user_only
        # The time that a hypervisor takes away is not in the thread's own clock.
        assert running <= seconds_of(samples[~samples["off_cpu"]]) + 0.005 < 2 * running

    system.unprivileged(as_user)


def test_a_wait_for_the_gil_stands_under_the_line_that_was_running(tmp_path):
    code = """
    def first():
        for _ in range(20_000_000): pass  # first
    def second():
        for _ in range(20_000_000): pass  # second
    threads = [threading.Thread(target=work) for work in (first, second)]
    time.sleep(0.6)  # meanwhile the Sampler reads the program's files, and no stacks
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(*(thread.native_id for thread in threads))
    """
    program = Program(tmp_path, code)
    samples = program.sample("cpu-clock", frequency=1000, wall=True)
    for name, tid in zip(("first", "second"), map(int, program.output.split()), strict=True):
        own = samples[samples["tid"] == tid]
        waits = waits_by_line(own)
        assert waits[program.line(name)] > 0.7 * waits.total() > 0.15 * seconds_of(own)


def test_a_thread_that_was_asleep_before_counts_while_the_sampler_runs_and_no_other_does():
    is_done = threading.Event()
    sleeper, other = threading.Thread(target=is_done.wait), threading.Thread(target=is_done.wait)
    sleeper.start()
    least = most = 0
    try:
        sampler = Sampler("task-clock", target=Thread(sleeper.native_id), call_graph="python", wall=True)
        other.start()
        for _ in range(2):
            time.sleep(0.1)
            before = time.monotonic()
            sampler.start()
            started = time.monotonic()
            time.sleep(0.3)
            least += time.monotonic() - started
            sampler.stop()
            most += time.monotonic() - before
        sampler.close()
    finally:
        is_done.set()
    samples = perfev.symbolize(sampler.recording)
    assert set(samples["tid"].tolist()) == {sleeper.native_id} and samples["off_cpu"].all()
    assert least <= seconds_of(samples) <= most
    assert set(samples.frames["symbol"][innermost_python_frames(samples)].tolist()) <= {"Condition.wait", "wait"}


@needs("program:perf")
def test_a_native_program_and_its_file(tmp_path):
    command, path = Command(["sh", "-c", "sleep 0.3; true"]), tmp_path / "perf.data"
    began = time.monotonic()
    with Sampler("cpu-clock", target=command, call_graph="unwind", wall=True, output=path):
        pass
    recording = perfev.load(path)
    samples = perfev.symbolize(recording)
    assert [event.name for event in recording.events] == ["wall-clock"]
    assert not list(recording.records(perfev.records.Switch))
    asleep = samples[samples["off_cpu"] & ["nanosleep" in name for name in samples["symbol"].tolist()]]
    assert 0.29 <= seconds_of(asleep) < time.monotonic() - began and set(asleep["comm"].tolist()) == {"sleep"}
    assert seconds_of(samples[samples["off_cpu"] & (samples["pid"] == command.process.pid)]) >= 0.29
    script = subprocess.run(["perf", "script", "-F", "period", "-i", path], capture_output=True, text=True, check=True)
    assert sum(map(int, script.stdout.split())) == samples["period"].sum()


def test_only_wall_time_has_the_column_and_switches_are_kept_on_request():
    with Sampler("cpu-clock", call_graph="unwind") as plain:
        with Sampler("cpu-clock", call_graph="unwind", wall=True, track="switch") as sampler:
            time.sleep(0.01)
    assert "off_cpu" not in plain.recording.samples and list(sampler.recording.records(perfev.records.Switch))


@pytest.mark.parametrize(
    ("events", "keywords", "message"),
    [
        (["minor-faults"], {}, "one event is cpu-clock or task-clock, and not minor-faults"),
        (["cpu-clock", "task-clock"], {}, "one event"),
        (["cpu-clock"], {"call_graph": "fp"}, 'needs call_graph="python" or "unwind"'),
        (["cpu-clock/call-graph=fp/"], {}, "a call graph of its own"),
        (["cpu-clock"], {"fields": "ip,addr"}, "cannot go with fields="),
        (["cpu-clock"], {"clock": "boottime"}, 'needs clock="monotonic"'),
        (["cpu-clock"], {"target": perfev.Cpus()}, "follows threads"),
    ],
)
def test_what_cannot_go_with_wall_time(events, keywords, message):
    with pytest.raises(EventError, match=message):
        Sampler(*events, **{"call_graph": "unwind", "wall": True} | keywords)
