"""Measuring where real programs run: in namespaces, under gevent, with signal handlers, and on a slow disk."""

import errno
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import perfev
from perfev import Command, Counters, Sampler, StateError, Thread
from perfev.kernel.sink import Sink

from support import ROOT, needs, system
from support.workload import SLACK, Pages

pytestmark = [needs("perf_event"), pytest.mark.native]
PRELUDE = """
import os, subprocess, sys, threading, time, warnings
import perfev
from support.workload import Pages, toucher
warnings.simplefilter("error", perfev.PerfevWarning)
"""
SLOW_DISK = r"""
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
/* Once the file "stall" exists, a drain thread's write makes "stalled" and waits until "stall" is gone. */
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    if (gettid() != getpid() && !link("stall", "stalled"))
        while (!access("stall", F_OK)) usleep(1000);
    return syscall(SYS_pwrite64, fd, data, size, at);
}
"""


def output_of(code, *prefix, first="", cwd=None, **variables):
    source = first + PRELUDE + textwrap.dedent(code)
    path = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    env = os.environ | {"PYTHONPATH": path} | variables
    done = subprocess.run(
        [*prefix, sys.executable, "-c", source], env=env, cwd=cwd, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@needs("root", "program:unshare")
def test_a_pid_namespace_with_the_outer_proc():
    code = """
    pages, go = Pages(1000), threading.Event()
    worker = threading.Thread(target=lambda: (go.wait(), pages.touch()))
    worker.start()
    with (
        perfev.Counters("minor-faults") as whole,
        perfev.Counters("minor-faults", target=perfev.Thread(worker.native_id)) as one,
        perfev.Sampler("minor-faults", fields="tid,addr") as sampler,
    ):
        go.set()
        worker.join()
    mapped = {each.filename for each in sampler.recording.records(perfev.records.Mmap2)}
    print(one.read()["minor-faults"].value, whole.read()["minor-faults"].value >= 1000)
    print(len(pages.within(sampler.recording.samples)), os.path.realpath(sys.executable) in mapped)
    with perfev.Counters("minor-faults", target=perfev.Command(toucher(2000))) as command:
        pass
    print(command.read()["minor-faults"].value > 2000)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        try:
            perfev.Counters("minor-faults", target=perfev.Process(child.pid))
        except perfev.UnsupportedError as error:
            print("another pid namespace" in str(error))
    """
    in_thread, *others = output_of(code, "unshare", "--pid", "--fork", "--kill-child")
    assert 1000 <= int(in_thread) < 1000 + SLACK
    assert others == ["True", "1000", "True", "True", "True"]


@needs("root", "program:unshare")
def test_wall_time_in_a_time_namespace():
    code = """
    for clock in None, "monotonic", "monotonic_raw", "boottime", "realtime":
        pages = Pages(1)
        with perfev.Sampler("minor-faults", clock=clock) as sampler:
            before = time.time_ns()
            pages.touch()
        print(before - 10**9 < sampler.recording.wall_time()[-1].astype("int64") < time.time_ns() + 10**9)
    """
    offsets = "--monotonic", "100000", "--boottime", "200000"
    assert output_of(code, "unshare", "--time", "--fork", "--kill-child", *offsets) == ["True"] * 5


@needs("module:gevent")
def test_under_gevent_a_command_is_measured_alone():
    code = """
    command = perfev.Command(["sh", "-c", "cat; exit 3"], stdin=subprocess.PIPE)
    with perfev.Counters("minor-faults", target=command) as counters:
        subprocess.run(toucher(5000), check=True)
    print(counters.read()["minor-faults"].value, command.returncode)
    """
    count, returncode = output_of(code, first="from gevent import monkey; monkey.patch_all()")
    assert 0 < int(count) < 1000
    assert returncode == "3"


@pytest.mark.parametrize("reaper", ["the kernel", "other code"])
def test_an_exit_status_that_was_taken_by_another_is_not_0(reaper):
    def run():
        if reaper == "the kernel":
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        command = Command(["sh", "-c", "exit 3"])
        with Counters("minor-faults", target=command) as counters:
            if reaper == "other code":
                os.wait()
        with pytest.raises(StateError, match="SIGCHLD"):
            _ = command.returncode
        return counters.read()["minor-faults"].value > 0, "returncode=unknown" in repr(command)

    assert system.in_child(run) == (True, True)


@pytest.mark.parametrize("call", ["start", "flush", "stop", "recording"])
def test_close_from_a_handler_takes_effect_after_the_interrupted_call(call, monkeypatch):
    """The handler runs at the worst moment: just before the sink is used."""
    pages = Pages(300)
    sampler = Sampler("minor-faults", fields=["addr"], target=Thread())
    sampler.start()
    pages.touch()
    if call == "start":
        sampler.stop()
    for name in "append", "flush":
        real = getattr(Sink, name)
        monkeypatch.setattr(Sink, name, lambda *arguments, real=real: (sampler.close(), real(*arguments))[1])
    if call == "recording":
        assert len(pages.within(sampler.recording.samples)) == 300
    else:
        getattr(sampler, call)()
    assert sampler.closed
    assert len(pages.within(sampler.recording.samples)) == 300


def test_a_handler_is_told_why_it_cannot_have_the_recording(monkeypatch):
    with Sampler("minor-faults", target=Thread()) as sampler, monkeypatch.context() as patches:
        patches.setattr(Sink, "flush", lambda sink: (sampler.lost, sampler.recording))
        with pytest.raises(StateError, match="signal handler"):
            sampler.flush()


def test_closing_at_any_moment_gives_at_most_an_error():
    code = """
    import random, signal
    attr = perfev.parse_event("minor-faults/period=1/u").attrs[0]
    signal.signal(signal.SIGALRM, lambda *_: victim.close())
    for round in range(200):
        if round % 2:
            victim = perfev.Sampler("task-clock", target=perfev.Thread(), track="mmap")
            calls = victim.start, victim.flush, victim.stop
        else:
            victim = perfev.perf_event_open(attr)
            calls = Pages(9).touch, victim.mmap(1).read
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.00001, 0.001))
        try:
            while not victim.closed:
                for call in calls:
                    call()
        except perfev.Error:
            pass
    print(perfev.drain_tid())
    """
    assert output_of(code) == ["None"]


@needs("program:cc", "x86_64")
def test_a_stalled_output_holds_up_no_other_sampler_and_no_fork(tmp_path):
    (tmp_path / "slow.c").write_text(SLOW_DISK)
    subprocess.run(["cc", "-shared", "-fPIC", "slow.c", "-o", "slow.so"], cwd=tmp_path, check=True)
    code = """
    pages = Pages(500)
    with perfev.Sampler("minor-faults", fields="addr", output="slow.data"):
        open("stall", "w").close()
        while not os.path.exists("stalled"):
            Pages(1).touch()
            time.sleep(0.01)
        with perfev.Sampler("minor-faults", fields="addr", target=perfev.Thread()) as other:
            pages.touch()
        if os.fork() == 0:
            os._exit(0)
        os.wait()
        os.unlink("stall")
    print(*(len(pages.within(each.samples)) for each in (other.recording, perfev.load("slow.data"))))
    """
    assert output_of(code, cwd=tmp_path, LD_PRELOAD=str(tmp_path / "slow.so")) == ["500", "500"]


def test_no_sampler_samples_the_thread_that_writes_a_file(tmp_path):
    def drain_threads():
        names = {tid: Path(f"/proc/self/task/{tid}/comm").read_text() for tid in os.listdir("/proc/self/task")}
        return {int(tid) for tid, name in names.items() if name == "perfev-drain\n"}

    with system.no_leaks(), Sampler("task-clock", period=10_000) as older:
        with Sampler("minor-faults", output=tmp_path / "perf.data"), Counters("task-clock") as newer:
            Pages(20_000).touch()
            threads = drain_threads()
    assert len(threads) == 2
    assert threads.isdisjoint([*older.recording.samples["tid"].tolist(), *newer.read().by_origin()])
    assert len(perfev.load(tmp_path / "perf.data").samples) >= 20_000


@needs("module:gevent", "x86_64")
def test_under_gevent_stacks_are_unwound_live():
    code = """
    with perfev.Sampler("cpu-clock:u", call_graph="unwind") as sampler:
        sum(range(10**7))
    samples = perfev.symbolize(sampler.recording)
    print(len(samples), int(samples.stacks.lengths.min()))
    """
    count, least_depth = map(int, output_of(code, first="from gevent import monkey; monkey.patch_all()"))
    assert count > 50 and least_depth > 3


def test_a_program_that_closes_every_descriptor_neither_spins_nor_hangs():
    code = """
    sampler = perfev.Sampler("minor-faults")
    sampler.start()
    stat = f"/proc/self/task/{perfev.drain_tid()}/stat"
    os.closerange(3, 1000)
    time.sleep(2.5)
    for _ in range(50):
        time.sleep(0.003)
        with open(stat) as file:
            print(file.read().split()[2])
    try:
        sampler.close()
    except OSError as error:
        print(error.errno)
    """
    *states, error = output_of(code)
    assert "S" in states and error == str(errno.EBADF)
