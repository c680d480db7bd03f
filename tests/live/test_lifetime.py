"""Forks, leaks, signals and threads that come and go."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import perfev
from perfev import Command, Counters, Process, Sampler, StateError, Thread
from perfev.live.attach import process as attach

from support import needs, system, workload
from support.workload import Pages

pytestmark = needs("perf_event")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("target", [Process(), Thread()], ids=["process", "thread"])
def test_a_multiprocessing_fork_harms_neither_side(target, tmp_path):
    def child():
        assert "perf_event" not in str(
            [os.readlink(entry) for entry in os.scandir("/proc/self/fd") if entry.is_symlink()]
        )
        for call in counters.read, counters.stop, sampler.stop, lambda: sampler.recording:
            with pytest.raises(StateError, match="forked"):
                call()
        for inherited in counters, sampler, to_file:
            inherited.__exit__(None, None, None)
        own = Pages(300)
        with Sampler("minor-faults", fields=["addr"]) as fresh:
            own.touch()
        assert len(own.within(fresh.recording.samples)) == 300

    pages, keywords = Pages(2000), {"fields": ["tid", "addr"], "target": target}
    with (
        Counters("minor-faults", target=target) as counters,
        Sampler("minor-faults", **keywords) as sampler,
        Sampler("minor-faults", output=tmp_path / "perf.data", **keywords) as to_file,
    ):
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        before = counters.read()
        pages.touch()
        assert 2000 <= (counters.read() - before)["minor-faults"].value < 2000 + 5 * workload.SLACK
    assert process.exitcode == 0
    for recording in sampler.recording, perfev.load(tmp_path / "perf.data"):
        samples = recording.samples
        assert len(pages.within(samples[samples["pid"] == os.getpid()])) == 2000


def test_the_child_of_a_fork_leaves_the_command_alone():
    command = Command(["sleep", "100"])
    with Counters("task-clock", target=command) as counters:
        system.in_child(counters.close)
        assert command.returncode is None
        counters.close()


@pytest.mark.parametrize("kind", [Counters, Sampler])
@pytest.mark.parametrize("make_target", [Process, Thread, lambda: Command(["sleep", "100"])])
def test_what_is_forgotten_is_closed(kind, make_target):
    with system.no_leaks():
        for _ in range(3):
            kind("minor-faults", target=make_target()).start()
            kind("minor-faults", target=make_target())


def test_a_closed_sampler_refuses_all_but_its_results():
    with Sampler("minor-faults") as sampler:
        Pages(10).touch()
    for call in sampler.start, sampler.flush, lambda: sampler.set_period(2), sampler.__enter__:
        with pytest.raises(StateError, match="closed"):
            call()
    assert len(sampler.recording.samples) >= 10
    assert sampler.recording is sampler.recording


@pytest.mark.parametrize(
    "blocking",
    [
        "with perfev.Counters('task-clock', target=command): ready()",
        "with perfev.Sampler('cpu-clock', target=command): ready()",
        "with perfev.Counters('task-clock', target=command) as c: ready(); c.wait()",
        "with perfev.Counters('task-clock') as c: ready(); list(c.intervals(1000))",
        "with perfev.Sampler('emulation-faults', track=()) as s: next(s.batches(0)); ready(); list(s.batches())",
        "with perfev.perf_event_open(perfev.parse_event('dummy:u').attrs[0]) as fd: r = fd.mmap(1); ready(); r.wait()",
    ],
)
@pytest.mark.slow
def test_ctrl_c_interrupts_and_leaves_nothing_open(blocking):
    code = f"""
import os, signal, perfev
signal.signal(signal.SIGINT, signal.default_int_handler)
command, before = perfev.Command(["sleep", "1000"]), os.listdir("/proc/self/fd")
ready = lambda: print(flush=True)
try:
    {blocking}
except KeyboardInterrupt:
    assert os.listdir("/proc/self/fd") == before and not perfev.drain_tid()
    assert command.pid is None or command.returncode == -9
    raise SystemExit(42)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        try:
            assert child.wait(60) == 42
        finally:
            child.kill()


def test_the_interpreter_can_exit_with_everything_running(tmp_path):
    code = f"""
import perfev
command = perfev.Command(["sleep", "1000"])
running = [perfev.Sampler("minor-faults"), perfev.Sampler("minor-faults", output={str(tmp_path / "perf.data")!r}),
           perfev.Counters("task-clock", target=command)]
for each in running:
    each.start()
never_started = perfev.Counters("task-clock", target=perfev.Command(["true"]))
print(command.pid, len(bytearray(b"x" * (1 << 22))))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert not os.path.exists(f"/proc/{done.stdout.split()[0]}")
    assert len(perfev.load(tmp_path / "perf.data").samples) > 0


@needs("root", "tracefs", "workload")
@pytest.mark.parametrize("pause_us", [20_000, 1000, 100])
@pytest.mark.parametrize("plain_attempts", [attach.PLAIN_ATTEMPTS, 0])
@pytest.mark.native
def test_threads_that_come_and_go_are_each_counted_once(pause_us, plain_attempts, monkeypatch):
    monkeypatch.setattr(attach, "PLAIN_ATTEMPTS", plain_attempts)
    library = workload.library()
    for _ in range(5):
        library.relay_start(6, pause_us, 1000)
        try:
            with Counters("{syscalls:sys_enter_getppid,task-clock}") as counters:
                library.relay_finish(6)
        finally:
            library.relay_finish(6)
        assert counters.covers_target
        assert counters.read()["syscalls:sys_enter_getppid"].value == 6000


def test_an_attachment_that_cannot_be_made_exact_says_so(monkeypatch):
    monkeypatch.setattr(attach, "PLAIN_ATTEMPTS", 0)
    monkeypatch.setattr(attach, "PATIENCE_SECONDS", 0)
    with (
        system.no_leaks(),
        pytest.warns(perfev.PerfevWarning, match="may be missed"),
        Counters("minor-faults") as counters,
    ):
        Pages(100).touch()
    assert not counters.covers_target
    assert counters.read()["minor-faults"].value >= 100


@pytest.mark.parametrize("kind", [Counters, Sampler])
def test_close_from_one_thread_while_another_reads(kind):
    for _ in range(10):
        measurement, failures = kind("minor-faults"), []
        measurement.start()

        def keep_reading(measurement=measurement, failures=failures):
            try:
                while True:
                    _ = measurement.read() if kind is Counters else measurement.recording
                    measurement.start()
            except Exception as error:
                failures.append(error)

        thread = threading.Thread(target=keep_reading)
        thread.start()
        time.sleep(0.003)
        measurement.close()
        thread.join()
        assert [type(failure) for failure in failures] == [StateError]


def test_an_exit_handler_that_is_older_than_the_sampler_gets_the_result():
    code = f"""
import atexit, perfev
atexit.register(lambda: (sampler.stop(), counters.stop(), print(len(sampler.recording.samples))))
sampler, counters = perfev.Sampler("minor-faults"), perfev.Counters("minor-faults")
sampler.start()
exec({workload.toucher(700)[-1]!r})
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr == "" and int(done.stdout) >= 700


def test_a_later_batch_alone_is_not_symbolized_in_silence():
    with Sampler("minor-faults", target=Thread()) as sampler:
        batches = sampler.batches()
        next(batches)
        Pages(10).touch()
        later = next(batches)
    with pytest.warns(perfev.PerfevWarning, match="one perfev.analysis.Symbolizer"):
        perfev.symbolize(later)
