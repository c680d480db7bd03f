"""Several targets, targets that inherit nothing, and what outlives or surrounds a target."""

import concurrent.futures
import mmap
import os
import resource
import subprocess
import threading
import time

import pytest

import perfev
from perfev import Command, Counters, PerfevWarning, Process, Sampler, Thread, records

from support import needs, system, workload
from support.workload import PAGE, SLACK, Pages

pytestmark = needs("perf_event")
BOTH = pytest.mark.parametrize("kind", [Counters, Sampler])


def faults(measurement):
    if isinstance(measurement, Counters):
        return measurement.read()["minor-faults"].value
    return len(measurement.recording.samples)


def waiting(code):
    """A process that runs some code when its input is closed."""
    argv = workload.python(f"import mmap, os, sys; print(flush=True); sys.stdin.read()\n{code}\nos._exit(0)")
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
    return child


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def map_code(name):
    with open(os.memfd_create(name), "r+b") as file:
        file.truncate(PAGE)
        mmap.mmap(file.fileno(), PAGE, prot=mmap.PROT_EXEC).close()


def pids_that_mapped(name, sampler):
    return [each.pid for each in sampler.recording.records(records.Mmap2) if f"memfd:{name}" in each.filename]


@BOTH
def test_several_targets_are_each_measured_once(kind):
    with waiting(workload.toucher(700)[-1]) as first, waiting(workload.toucher(300)[-1]) as second:
        target = [Process(first.pid), Thread(second.pid), Process(first.pid), Thread(first.pid)]
        with kind("minor-faults", target=target) as measurement:
            first.stdin.close()
            first.wait()
            assert not measurement.wait(0.01)
            second.stdin.close()
            assert measurement.wait(60)
    assert 1000 <= faults(measurement) < 1000 + SLACK


@pytest.mark.parametrize("target", [[], [1234], [Process(), perfev.Cpus()]])
def test_a_list_holds_only_tasks(target):
    with pytest.raises(TypeError, match="one or more of Process and Thread"):
        Counters("minor-faults", target=target)


@BOTH
def test_without_inherit_only_the_present_threads_are_measured(kind):
    old, new = Pages(500), Pages(2000)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with kind("minor-faults", target=Process(inherit=False)) as measurement:
            pool.submit(old.touch).result()
            in_thread(new.touch)
    assert 500 <= faults(measurement) < 500 + SLACK


@BOTH
def test_a_command_without_inherit_leaves_its_children_out(kind):
    command = Command(["sh", "-c", '"$@"; true', "sh", *workload.toucher(3000)], inherit=False)
    with kind("minor-faults", target=command) as measurement:
        pass
    assert 0 < faults(measurement) < 1000


@BOTH
def test_a_command_can_run_before_the_start(kind):
    code = f"{workload.toucher(3000)[-1]}\nprint(flush=True); input()\n{workload.toucher(500)[-1]}\nos._exit(0)"
    command = Command(workload.python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    measurement = kind("minor-faults", target=command)
    measurement.spawn()
    command.process.stdout.readline()
    with measurement:
        command.process.communicate(b"\n")
    assert 500 <= faults(measurement) < 500 + SLACK


@BOTH
def test_only_the_outermost_block_closes(kind):
    pages = Pages(1000)
    with kind("minor-faults") as measurement:
        with measurement:
            pass
        pages.touch()
    assert measurement.closed
    assert 1000 <= faults(measurement) < 1000 + SLACK


def test_the_id_of_a_thread_stands_for_its_process():
    pages = Pages(1000)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        tid = pool.submit(threading.get_native_id).result()
        with pytest.warns(PerfevWarning, match=f"{tid} is a thread of process {os.getpid()}"):
            counters = Counters("minor-faults", target=Process(tid))
    with counters:
        assert not counters.wait(0.01)
        pages.touch()
    assert 1000 <= faults(counters) < 1000 + SLACK


@BOTH
@pytest.mark.parametrize("is_spawned", [True, False], ids=["command", "process"])
def test_a_descendant_that_outlives_the_target_is_reported(kind, is_spawned):
    reader, writer = os.pipe()  # the descendant ends when this is closed
    argv = ["sh", "-c", "read line; exec 3<&0; cat <&3 &"]
    child = None if is_spawned else subprocess.Popen(argv, stdin=reader)
    try:
        with pytest.warns(PerfevWarning, match="still running"):
            target = Command(argv, stdin=reader) if is_spawned else Process(child.pid)
            with kind("minor-faults", target=target) as measurement:
                os.write(writer, b"\n")
                assert measurement.wait(60)
    finally:
        os.close(reader)
        os.close(writer)
        if child:
            child.wait()
    assert not measurement.covers_target
    assert faults(measurement) > 0


def test_the_thread_that_spawns_a_command_lives_as_long_as_it():
    """The command's PR_SET_PDEATHSIG would fire if that thread ended."""
    code = "import ctypes, time; ctypes.CDLL(None).prctl(1, 9); print(flush=True); input()"
    command = Command(workload.python(code), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with system.no_leaks(), Counters("minor-faults", target=command):
        command.process.stdout.readline()
        assert "perfev-spawn" in [thread.name for thread in threading.enumerate()]
        command.process.communicate(b"\n")
    assert command.returncode == 0


def test_a_command_gets_the_usual_limit_on_descriptors_back():
    def run():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        held = [os.open("/", os.O_RDONLY) for _ in range(800)]
        command = Command(["sh", "-c", "ulimit -n"], stdout=subprocess.PIPE)
        with Counters("minor-faults", target=command):
            output = command.process.communicate()[0]
        return int(output), resource.getrlimit(resource.RLIMIT_NOFILE)[0] == hard, len(held)

    assert system.in_child(run) == (1024, True, 800)


@pytest.mark.parametrize("make_target", [Thread, lambda: Process(inherit=False), lambda: [Thread()]])
@pytest.mark.parametrize("is_old", [True, False], ids=["old thread", "new thread"])
def test_mappings_are_followed_in_threads_that_are_not_sampled(make_target, is_old):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        if is_old:
            pool.submit(int).result()
        with Sampler("minor-faults", target=make_target()) as sampler:
            pool.submit(map_code, "elsewhere").result()
    assert pids_that_mapped("elsewhere", sampler) == [os.getpid()]


def test_the_mappings_of_a_child_are_followed_before_the_start_and_during_a_pause():
    sampler = Sampler("minor-faults")
    early = system.in_child(lambda: (map_code("early"), os.getpid())[1])
    with sampler:
        sampler.stop()
        paused = system.in_child(lambda: (map_code("paused"), os.getpid())[1])
        sampler.start()
    assert (pids_that_mapped("early", sampler), pids_that_mapped("paused", sampler)) == ([early], [paused])


def test_a_thread_is_still_sampled_where_descriptors_are_too_few_for_its_process():
    def run():
        ending, pages = threading.Event(), Pages(100)
        for _ in range(30):
            threading.Thread(target=ending.wait, daemon=True).start()
        Sampler("minor-faults", target=Thread()).close()  # for its imports
        limit = len(os.listdir("/proc/self/fd")) + 3 * os.cpu_count() + 15
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        with pytest.warns(PerfevWarning, match="too few descriptors"):
            sampler = Sampler("minor-faults", fields=["addr"], target=Thread())
        with sampler:
            pages.touch()
        return len(pages.within(sampler.recording.samples))

    assert system.in_child(run) == 100


@pytest.mark.parametrize("make_target", [Process, lambda: Command(workload.python("while True: pass"))])
def test_a_stopped_clock_is_switched_off_and_comes_back_in_every_thread(make_target):
    def time_enabled():
        return sum(fd.read().value for fd in sampler.fds("task-clock"))

    def spin():
        end = time.thread_time() + 0.03
        while time.thread_time() < end:
            pass

    target = make_target()
    sampler = Sampler("task-clock", target=target)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        at_first = time_enabled()
        pool.submit(spin).result()
        assert time_enabled() == at_first
        sampler.start()
        sampler.stop()
        before = time_enabled()
        tid = pool.submit(threading.get_native_id).result()
        pool.submit(spin).result()
        assert time_enabled() == before
        sampler.start()
        while time_enabled() < before + 2 * 10**7:
            pool.submit(spin).result()
    sampler.close()
    assert (tid if target == Process() else target.pid) in sampler.recording.samples["tid"]
