"""Reading counters, and opening them."""

import fcntl
import os
import subprocess
import sys
import threading
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import perfev
from benchmarks.harness import Result, medians, race
from perfev._native import lib

CALLS = 2000


def _per_call(statements: list[str], names: dict[str, object]) -> list[float]:
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    return medians(*(lambda timer=timer: timer.timeit(CALLS) / CALLS for timer in timers), rounds=101)


def bench_reads(scratch: Path) -> Iterator[Result]:
    with perfev.Counters("minor-faults", target=perfev.Thread()) as counters:
        names = {"counters": counters, "fd": counters.fds("minor-faults")[0].fileno(), "os": os, "fcntl": fcntl}
        names |= {"array": np.zeros((1, 3), np.uint64), "ENABLE": lib.PE_IOC_ENABLE, "DISABLE": lib.PE_IOC_DISABLE}
        statements = [
            "os.read(fd, 24)",
            "counters.read_into(array)",
            "counters.read()",
            "counters.read()['minor-faults'].value",
        ]
        bare, into, read, value = _per_call(statements, names)
        yield Result("`read_into`", "`os.read`", into, bare, 1.2)
        yield Result("`read()`", "`os.read`", read, bare, 1.4)
        yield Result("`read()[name].value`", "`os.read`", value, bare, None)
        counters.stop()
        by_hand = "fcntl.ioctl(fd, ENABLE, 0); fcntl.ioctl(fd, DISABLE, 0); os.read(fd, 24)"
        ours, peer = _per_call(["counters.start(); counters.stop(); counters.read()", by_hand], names)
        yield Result("start, stop and read", "two `fcntl.ioctl` and `os.read`", ours, peer, 1.0)


def bench_attaching(scratch: Path) -> Iterator[Result]:
    def process(threads: int) -> subprocess.Popen[bytes]:
        code = "import sys, threading\nnever = threading.Event()\n"
        code += f"for _ in range({threads - 1}): threading.Thread(target=never.wait, daemon=True).start()\n"
        child = subprocess.Popen(
            [sys.executable, "-c", code + "print(flush=True); sys.stdin.read()"], stdin=-1, stdout=-1
        )
        assert child.stdout and child.stdout.readline()
        return child

    with (
        process(500) as many,
        process(50) as few,
        perfev.Counters("minor-faults", target=perfev.Thread(threading.get_native_id())),
    ):
        works = (
            lambda pid=child.pid: perfev.Counters("minor-faults", target=perfev.Process(pid)) for child in (many, few)
        )
        yield Result("attaching to 500 threads", "to 50", *race(*works, rounds=21), 10)


def bench_lookup(scratch: Path) -> Iterator[Result]:
    for count in 500, 50:
        for number in range(count):
            folder = scratch / f"host-{count}/sys/bus/event_source/devices/pmu{number}x"
            for name, text in {
                "type": number + 10,
                "format/event": "config:0-7",
                f"events/event{number}": "event=1",
            }.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(f"{text}\n")
    works = (
        lambda count=count: perfev.parse_event("event7", perfev.Host(scratch / f"host-{count}")) for count in (500, 50)
    )
    yield Result("finding an event among 500 PMUs", "among 50", *race(*works, rounds=21), 10)


def bench_import(scratch: Path) -> Iterator[Result]:
    def seconds(statement: str) -> float:
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        # As in an installed package, the bytecode is there after the first round.
        argv = [sys.executable, "-E", "-X", f"pycache_prefix={scratch}", "-c", code]
        return float(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)

    statements = "import numpy", "import perfev", "from perfev import Counters"
    numpy, bare, counters = medians(*(lambda statement=each: seconds(statement) for each in statements), rounds=11)
    yield Result("`import perfev`", "`import numpy`", bare, numpy, 1 / 3)
    yield Result("`from perfev import Counters`", "`import numpy`", counters, numpy, None)
