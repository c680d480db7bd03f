"""Python frames of a process that is running already: whether they are right, and what they cost it."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

import perfev
from benchmarks import python_program as program
from benchmarks.harness import Lab, Row, Unavailable, benchmark

_SERVER = """
import json, runpy, sys
space = runpy.run_path({path!r})
def under(depth, call):
    return under(depth - 1, call) if depth else eval(call, space)
print("null", flush=True)
for call in sys.stdin:
    print(json.dumps(under(30, call)), flush=True)
"""


class _Server:
    """A process that calls the functions of python_program.py when it is asked to, 30 frames deep."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self.target, self._calls, self._results = perfev.Process(process.pid), process.stdin, process.stdout
        self._results.readline()

    def call(self, text: str) -> Any:
        print(text, file=self._calls, flush=True)
        return json.loads(self._results.readline())


@contextlib.contextmanager
def _server(lab: Lab) -> Iterator[_Server]:
    if os.geteuid():
        raise Unavailable("BPF needs root")
    argv = lab.python, "-c", _SERVER.format(path=program.__file__)
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield _Server(process)


@benchmark
def lines(lab: Lab) -> Iterator[Row]:
    with _server(lab) as server, perfev.profile(target=server.target) as profile:
        seconds = server.call(f"spend_time({lab.scaled(10)})")
    hot_lines = {(name, getattr(program, name).__code__.co_firstlineno + 1) for name in seconds}
    rows = profile.top(by=["symbol", "line"])
    right, total = (
        sum(row["samples"] for row in rows if (row["symbol"], row["line"]) in hot_lines),
        len(profile.samples),
    )
    yield Row("a running process: samples not at the right Python line", "all", total - right, total, 0.01, "samples")


@benchmark
def faults(lab: Lab) -> Iterator[Row]:
    with _server(lab) as server, perfev.profile("minor-faults", target=server.target) as profile:
        pages = server.call(f"touch_pages({lab.scaled(2000)})")
    totals = profile.top(by=["symbol", "line"])
    found = {row["line"]: row["period"] for row in totals[totals["symbol"] == "touch_pages"]}
    errors = [(abs(found.get(int(line), 0) - count), count) for line, count in pages.items()]
    error, count = max(errors, key=lambda each: each[0] / each[1])
    yield Row("its page faults: the error of the worst line", "its pages", error, count, 0.01, "faults")


@benchmark
def slow_down(lab: Lab) -> Iterator[Row]:
    with _server(lab) as server:

        def seconds() -> float:
            return float(sum(server.call(f"spend_time({lab.scaled(2)})").values()))

        def sampled() -> float:
            with perfev.Sampler("cpu-clock", target=server.target, frequency=1000, call_graph="python"):
                return seconds()

        ours, alone = lab.medians(sampled, seconds, rounds=45)
    yield Row("that process's CPU time, sampled at 1 kHz", "no profiler", ours, alone, 1.05)
