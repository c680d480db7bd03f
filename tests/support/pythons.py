"""Running Python programs under call_graph="python", on each interpreter at hand, and reading their stacks."""

import collections
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest

import perfev
from perfev.analysis.python_frames import innermost_python_frames

from support import ROOT, needs

# PERFEV_PYTHONS names more interpreters, as PATH would. They need not have perfev.
PYTHONS = list(filter(None, os.environ.get("PERFEV_PYTHONS", "").split(os.pathsep))) or [sys.executable]
each_python = pytest.mark.parametrize("python", PYTHONS, ids=lambda path: path.split("/")[-3])
needs_python_frames = needs("perf_event", "python_frames")

# touch(n) causes exactly n page faults, and spin(s) takes that many seconds of CPU time.
TOOLS = """
import mmap, os, signal, sys, threading, time
def fresh(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory
def touch(pages):
    memory = fresh(pages)
    for offset in range(0, len(memory), mmap.PAGESIZE):
        memory[offset] = 1  # the touch
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(2000): pass
"""
# For a program that must block a known number of times; see workload.block().
TIMES_BLOCKED = """
import resource
def times_blocked():
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
"""


class Frame(NamedTuple):
    kind: str
    symbol: str
    file: str
    line: int


class Program:
    """A script whose lines are known by the comments at their ends."""

    def __init__(self, folder, code, name="program.py"):
        self.text = TOOLS + textwrap.dedent(code)
        self.path = folder / name
        self.path.write_text(self.text, encoding="utf-8")

    def line(self, comment):
        (number,) = [n for n, line in enumerate(self.text.splitlines(), 1) if line.endswith(f"# {comment}")]
        return number

    def sample(self, event, python=sys.executable, flags=(), returncode=0, env=None, **keywords):
        """The symbolized samples. What the program prints is in ``output`` afterwards."""
        with open(self.path.with_suffix(".out"), "w+") as output:
            command = perfev.Command([python, *flags, self.path], stdout=output, stderr=subprocess.STDOUT, env=env)
            with perfev.Sampler(event, target=command, call_graph="python", **keywords) as self.sampler:
                pass
            output.seek(0)
            self.output = output.read()
        assert command.returncode == returncode, self.output
        return perfev.symbolize(self.sampler.recording)


def profiling_itself(code, folder, first=""):
    """Runs a program in which ``sampler()`` gives a Sampler of its own process."""
    prelude = """
        import perfev, warnings
        warnings.simplefilter("error", perfev.PerfevWarning)
        def sampler(event="minor-faults", **keywords):
            return perfev.Sampler(event, call_graph="python", **keywords)
    """
    program = Program(folder, textwrap.dedent(prelude) + textwrap.dedent(code))
    program.path.write_text(f"{first}\n{program.text}")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, program.path], env=env, capture_output=True, text=True, timeout=60)


def stacks_of(samples, kind=None):
    """How many samples have each stack, innermost frame first."""
    frames = [Frame(*row) for row in zip(*(samples.frames[name].tolist() for name in Frame._fields), strict=True)]
    stacks = samples.stacks
    if kind:
        stacks = stacks.filter((samples.frames["kind"] == kind)[stacks.values])
    counts = collections.Counter()
    for rows, count in collections.Counter(tuple(stack.tolist()) for stack in stacks).items():
        counts[tuple(frames[row] for row in rows)] += count
    return counts


def in_function(samples, name):
    """The samples whose innermost Python frame is of that function."""
    rows = innermost_python_frames(samples)
    return samples[(rows >= 0) & (samples.frames["symbol"] == name)[rows]]


def touches(samples, program):
    """For the callers of touch(), how many faults its one touching line has had under each."""
    counts = collections.Counter()
    for stack, count in stacks_of(samples, "python").items():
        if stack and (stack[0].symbol, stack[0].line) == ("touch", program.line("the touch")):
            counts[stack[1:]] += count
    return counts


def touches_by_line(samples, program):
    """As touches(), by the line of the nearest caller."""
    counts = collections.Counter()
    for callers, count in touches(samples, program).items():
        counts[callers[0].line] += count
    return counts


def about(count):
    """Python's allocator may touch a fresh page on any line."""
    return pytest.approx(count + 1, abs=1.5)


# It does little but enter and leave frames, in all the ways that there are.
ENTERING_FRAMES = """
class Thing:
    def __init__(self): pass
    def __add__(self, other): return self
def generator():
    yield from map(lambda x: x, range(3))
def recurse(depth):
    return depth and recurse(depth - 1)
def enter_frames(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(100):
            Thing() + sum(generator())
        recurse(300)
"""

# search() has the C library call back a function that throws into a chain of generators.
THROWING = """
import ctypes
def innermost():
    try:
        yield
    except ValueError:
        touch(200)
        yield
def middle(): yield from innermost()
def outermost(): yield from middle()
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(*_):
    generator = outermost()
    next(generator)
    generator.throw(ValueError)
    return 0
def search(bsearch=ctypes.CDLL(None).bsearch):
    bsearch(None, None, ctypes.c_size_t(1), ctypes.c_size_t(1), compare)
"""
ORDER_IN_THROW = ["touch", "innermost", "middle", "outermost", "compare", "bsearch", "search"]


def order_in_throw(samples):
    (stack, _), *_ = stacks_of(in_function(samples, "touch")).most_common()
    return [frame.symbol for frame in stack if frame.symbol in ORDER_IN_THROW]
