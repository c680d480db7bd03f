"""Python programs that are sampled only once they run."""

import collections
import contextlib
import subprocess
import sys
import textwrap

import perfev
from perfev import Process, Sampler

from support.pythons import Program, stacks_of

BY_BPF = "Python and native stacks, by a BPF program"
# Nothing holds the program back when the rings fill, so they have room for all of a test's samples.
ROOMY = {"ring_size": 32 << 20, "stack_size": 4096}


class Running(Program):
    """A script that runs ``before``, and then waits until it is sampled."""

    def __init__(self, folder, code, before="", name="program.py"):
        waiting = "\nprint(flush=True)\nsys.stdin.readline()  # the wait\n"
        super().__init__(folder, textwrap.dedent(before) + waiting + textwrap.dedent(code), name)

    @contextlib.contextmanager
    def started(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*(command or [sys.executable]), self.path], text=True, **pipes) as self.process:
            try:
                self.greeting = self.process.stdout.readline()
                yield self.process.pid
            finally:
                self.process.kill()

    def finish(self):
        self.output, _ = self.process.communicate("\n")
        assert self.process.returncode == 0

    def sample(self, *events, python=sys.executable, **keywords):
        with self.started(python) as pid:
            return self.sample_as(Process(pid), *events, **keywords)

    def sample_as(self, target, *events, **keywords):
        with Sampler(*events, target=target, call_graph="python", **ROOMY | keywords) as self.sampler:
            self.finish()
        assert self.sampler.stack_method == BY_BPF and not self.sampler.recording.lost
        return perfev.symbolize(self.sampler.recording)


def innermost_lines(samples):
    counts = collections.Counter()
    for stack, count in stacks_of(samples, "python").items():
        counts[stack[0].line if stack else None] += count
    return counts


def assert_lines(samples, expected):
    """One sample may lack its stack: BPF cannot read a page while the kernel moves it. None may be at a wrong line."""
    found = innermost_lines(samples)
    assert found.total() == sum(expected.values()) and found.pop(None, 0) <= 1
    assert not found - collections.Counter(expected)
