"""Reading counters, and how opening them grows."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Lab, Row, benchmark

_OPEN_A_COUNTER = """
import array, fcntl, os, statistics, timeit, perfev
from perfev._native import lib
counters = perfev.Counters("minor-faults", target=perfev.Thread())
counters.start()
fd = counters.fds("minor-faults")[0].fileno()
cells = array.array("Q", [0, 0, 0])
ENABLE, DISABLE = lib.PE_IOC_ENABLE, lib.PE_IOC_DISABLE
"""
_TIME_IN_TURNS = """
timers = [timeit.Timer(statement, globals=globals()) for statement in {statements!r}]
rounds = [[timer.timeit(2000) / 2000 for timer in timers] for _ in range({rounds})]
result = [statistics.median(column) for column in zip(*rounds)]
"""
_IDLE_THREADS = """
import sys, threading
for _ in range(int(sys.argv[1]) - 1):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print(flush=True)
sys.stdin.read()
"""


def _seconds_for_each_call(lab: Lab, *statements: str, setup: str = "") -> list[float]:
    work = _TIME_IN_TURNS.format(statements=statements, rounds=lab.scaled(101))
    return list(lab.script(_OPEN_A_COUNTER + setup, work).run().result)


@benchmark
def reads(lab: Lab) -> Iterator[Row]:
    take_value = "counters.read()['minor-faults'].value"
    bare, by_name, into = _seconds_for_each_call(
        lab, "os.read(fd, 24)", take_value, "counters.read_into(cells); cells[0]"
    )
    yield Row("`read()[name].value`", "`os.read`", by_name, bare, goal=1.5)
    yield Row("`read_into`, and the value from the array", "`os.read`", into, bare, goal=1.2)
    times = _seconds_for_each_call(
        lab,
        f"counters.start(); counters.stop(); {take_value}",
        "fcntl.ioctl(fd, ENABLE, 0); fcntl.ioctl(fd, DISABLE, 0); os.read(fd, 24)",
    )
    yield Row("`start`, `stop` and `read()[name].value`", "two `fcntl.ioctl` and `os.read`", *times, goal=1)


@benchmark
def regions(lab: Lab) -> Iterator[Row]:
    setup = "one, two = perfev.Regions('minor-faults'), perfev.Regions('minor-faults', 'task-clock')"
    statements = "os.read(fd, 24)", "with one('region'): pass", "with two('region'): pass"
    bare, of_one, of_two = _seconds_for_each_call(lab, *statements, setup=setup)
    yield Row("entering and leaving a region", "`os.read`", of_one, bare, goal=3)
    yield Row("the same, with `task-clock` as a second event", "`os.read` of one", of_two, bare, goal=3)


@contextlib.contextmanager
def _process_with(lab: Lab, threads: int) -> Iterator[int]:
    argv = [lab.python, "-c", _IDLE_THREADS, str(threads)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        yield process.pid


@benchmark
def attaching(lab: Lab) -> Iterator[Row]:
    """This is about growth, so the set-up takes the fixed costs: imports, and the kernel's first event for a task."""
    setup = "import perfev; first = perfev.Counters('minor-faults')"
    with _process_with(lab, 500) as many, _process_with(lab, 50) as few:
        scripts = [
            lab.script(setup, f"counters = perfev.Counters('minor-faults', target=perfev.Process({pid}))")
            for pid in (many, few)
        ]
        times = lab.medians(*(script.seconds for script in scripts), rounds=11)
    yield Row("attaching to 500 threads", "to 50", *times, goal=10)


def _host_with(lab: Lab, pmus: int) -> Path:
    root = lab.folder / f"host-{pmus}"
    for number in range(pmus):
        folder = root / f"sys/bus/event_source/devices/pmu{number}x"
        files = {"type": number + 10, "format/event": "config:0-7", f"events/event{number}": "event=1"}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{text}\n")
    return root


@benchmark
def event_lookup(lab: Lab) -> Iterator[Row]:
    setup = "import perfev; perfev.parse_event('faults')"
    scripts = [
        lab.script(setup, f"perfev.parse_event('event7', perfev.Host({str(_host_with(lab, pmus))!r}))")
        for pmus in (500, 50)
    ]
    times = lab.medians(*(script.seconds for script in scripts), rounds=11)
    yield Row("finding an event among 500 PMUs", "among 50", *times, goal=10)
