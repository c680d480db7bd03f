"""Each ends in a right result or a clear error, with nothing leaked and no child left."""

import concurrent.futures
import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

import perfev
from perfev import Command, Counters, Sampler

from support import LONG, ROOT, needs, system, workload
from support.workload import PAGE, Pages

pytestmark = needs("perf_event")
GETPPID = "syscalls:sys_enter_getppid"
TRACING = needs("root", "tracefs", "workload")


@TRACING
@pytest.mark.parametrize("kind", [Counters, Sampler])
def test_threads_made_and_ended_during_attach(kind, rounds):
    library, rng = workload.library(), random.Random(0)
    # Closing a tracepoint's last descriptor is slow, so one stays open.
    with system.no_leaks(), Counters(GETPPID, target=perfev.Thread()):
        for _ in rounds(10):
            teams = rng.randint(1, 8)
            library.relay_start(teams, rng.choice([50, 300, 2000, 10_000]), 100)
            try:
                with kind(GETPPID) as measurement:
                    library.relay_finish(teams)
            finally:
                library.relay_finish(teams)
            found = measurement.read()[GETPPID].value if kind is Counters else len(measurement.recording.samples)
            assert found == 100 * teams


@TRACING
def test_python_threads_that_keep_starting_others(rounds):
    def spawner():
        while not released.is_set():
            worker = threading.Thread(target=time.sleep, args=[0.001])
            worker.start()
            worker.join()
        last = threading.Thread(target=workload.library().call_getppid, args=[100])
        last.start()
        last.join()

    with Counters(GETPPID, target=perfev.Thread()), concurrent.futures.ThreadPoolExecutor(4) as pool:
        for _ in rounds(5):
            released = threading.Event()
            spawners = [pool.submit(spawner) for _ in range(4)]
            try:
                counters = Counters(GETPPID)
                counters.start()
            finally:
                released.set()
            concurrent.futures.wait(spawners)
            counters.close()
            assert counters.read()[GETPPID].value == 400


def test_concurrent_and_nested_samplers(rounds):
    def sample(seed):
        pages = Pages(random.Random(seed).randint(1, 300))
        with (
            Sampler("minor-faults", fields=["addr"], target=perfev.Thread()) as outer,
            Sampler("minor-faults", fields=["addr", "tid"], track=()) as inner,
        ):
            pages.touch()
            since = outer.recording.samples["time"].min()
        mine = inner.recording.samples
        mine = mine[(mine["tid"] == threading.get_native_id()) & (mine["time"] >= since)]
        return [
            pages.within(samples)["addr"].tolist() == pages.addresses for samples in (outer.recording.samples, mine)
        ]

    with system.no_leaks(), concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(map(all, pool.map(sample, rounds(24))))


@TRACING
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pools(method, tmp_path):
    (tmp_path / "pools.py").write_text(f"""
import multiprocessing, os, perfev

def work(calls):
    with perfev.Sampler({GETPPID!r}, target=perfev.Thread()) as own:
        for _ in range(calls):
            os.getppid()
    return own.recording

if __name__ == "__main__":
    with perfev.Counters({GETPPID!r}) as counters, perfev.Sampler({GETPPID!r}) as sampler:
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            recordings = pool.map(work, [100] * 6)
    print(sum(len(each.samples) for each in recordings))
    print(counters.read()[{GETPPID!r}].value, len(sampler.recording.samples))
""")
    done = subprocess.run([sys.executable, tmp_path / "pools.py"], capture_output=True, text=True, timeout=200)
    assert done.stdout.split() == ["600"] * 3, done.stderr


def test_forking_while_other_threads_open_and_close(rounds):
    def churn():
        while not done.is_set():
            with (
                Sampler("minor-faults", target=perfev.Thread(), track=()),
                Counters("minor-faults", target=perfev.Thread()),
            ):
                pass

    def child():
        signal.alarm(60)  # a deadlock ends it without a result
        pages = Pages(50)
        with Sampler("minor-faults", fields=["addr"]) as sampler:
            pages.touch()
        return len(pages.within(sampler.recording.samples))

    child()
    signal.alarm(0)
    done = threading.Event()
    with system.no_leaks(), concurrent.futures.ThreadPoolExecutor(2) as pool:
        churners = [pool.submit(churn) for _ in range(2)]
        try:
            assert {system.in_child(child) for _ in rounds(20)} == {50}
        finally:
            done.set()
        assert [churner.result() for churner in churners] == [None, None]


def test_ctrl_c_at_random_moments(rounds, tmp_path):
    code = f"""
import faulthandler, os, random, signal, sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
import perfev
from support import system

def counters():
    with perfev.Counters("minor-faults", "task-clock") as each:
        each.read()
def command():
    with perfev.Counters("task-clock", target=perfev.Command(["sleep", "0.002"])):
        pass
def sampler():
    with perfev.Sampler("minor-faults") as each:
        next(each.batches(timeout=0))
def output():
    with perfev.Sampler("minor-faults", target=perfev.Command(["true"]), output="perf.data"):
        pass

# Python reports, and drops, an exception that lands in a finalizer.
sys.unraisablehook = lambda failure: failure.exc_type is KeyboardInterrupt or sys.__unraisablehook__(failure)
signal.signal(signal.SIGALRM, signal.default_int_handler)
durations, rng, interrupted = {{}}, random.Random(0), 0
for work in [counters, command, sampler, output] * 2:
    start = time.monotonic()
    work()
    durations[work] = time.monotonic() - start
before = system.holdings()
for _ in range({len(rounds(120))}):
    faulthandler.dump_traceback_later(60, exit=True)  # a round that hangs shows where
    work = rng.choice(list(durations))
    try:
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, durations[work]))
        work()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupted += 1
    perfev.load("perf.data")
time.sleep(0.2)
assert system.holdings() == before, (system.holdings(), before)
assert interrupted > 10
assert os.listdir() == ["perf.data"], os.listdir()
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert (done.returncode, done.stderr) == (0, "")


@needs("format_lost")
def test_the_target_is_killed(rounds):
    rng = random.Random(0)
    endless = workload.python(f"while True: exec({workload.toucher(100)[-1]!r})")
    with system.no_leaks():
        for _ in rounds(5):
            command = Command(endless)
            with Sampler("minor-faults", target=command) as sampler:
                killer = threading.Timer(rng.uniform(0, 0.1), os.kill, [command.pid, signal.SIGKILL])
                killer.start()
                found = sum(len(batch.samples) + batch.lost for batch in sampler.batches())
                assert found == sum(fd.read().value for fd in sampler.fds("minor-faults"))
            assert command.returncode == -9


def test_a_process_that_dies_during_attach(rounds):
    rng, outcomes = random.Random(0), set()
    with system.no_leaks():
        for _ in rounds(20):
            with subprocess.Popen(["sleep", f"{rng.uniform(0, 0.004):.5f}"]) as child:
                time.sleep(rng.uniform(0, 0.004))
                with (
                    contextlib.suppress(perfev.TargetError),
                    Sampler("cpu-clock", target=perfev.Process(child.pid)) as sampler,
                ):
                    outcomes.add(sampler.wait(60))
    assert outcomes <= {True}


@needs("root")
def test_a_full_disk(tmp_path):
    def on_a_tiny_disk():
        assert system.mount_privately("tmpfs", tmp_path, "size=128k")
        with (
            system.no_leaks(),
            pytest.raises(perfev.ResourceError, match=r"No space left on device.*samples were not written"),
        ):
            with Sampler(
                "minor-faults", fields=["addr"], output=tmp_path / "perf.data", target=perfev.Thread()
            ) as sampler:
                Pages(20_000).touch()
                sampler.stop()
                count = sampler.fds("minor-faults")[0].read().value
        assert len(perfev.load(tmp_path / "perf.data", partial=True).samples) + sampler.lost == count

    system.in_child(on_a_tiny_disk)


@needs("format_lost", "workload")
@pytest.mark.timeout(900)
def test_a_soak_through_batches(resident_bytes):
    seconds = int(os.environ.get("PERFEV_SOAK_SECONDS", 600 if LONG else 2))
    code = f"""
import ctypes, mmap, time
library, memory = ctypes.CDLL({workload.library_path()!r}), mmap.mmap(-1, 1000 * {PAGE}, flags=mmap.MAP_PRIVATE)
pointer, end = (ctypes.c_char * 1).from_buffer(memory), time.monotonic() + {seconds}
while time.monotonic() < end:
    library.touch_again_and_again(pointer, *map(ctypes.c_size_t, (1000, {PAGE}, 10)))
"""
    found, resident = 0, []
    with system.no_leaks(), Sampler("minor-faults", target=Command(workload.python(code))) as sampler:
        for batch in sampler.batches():
            found += len(batch.samples) + batch.lost
            resident.append(resident_bytes())
        assert found == sum(fd.read().value for fd in sampler.fds("minor-faults")) > 10_000
    tenth = max(len(resident) // 10, 1)
    early, late = min(resident[tenth : 2 * tenth]), min(resident[-tenth:])
    print(
        f"{found:,} samples, {sampler.lost:,} of them lost; resident {early >> 20} MiB early and {late >> 20} MiB late"
    )
    assert late - early < 8 << 20
