"""Python frames for the overflows of Intel's counters, which come as NMIs."""

import sys

import pytest
from vm.simpmu import cpu

import perfev

from support.pythons import stacks_of


@pytest.mark.parametrize("event", ["instructions:u", "instructions:upp"])
def test_each_overflow_has_the_line_that_caused_it(event):
    step = [cpu.instruction(events=100)]
    with perfev.Sampler(event, period=100, call_graph="python") as sampler:
        for _ in range(5):
            _, once = cpu.execute(step), sys._getframe().f_lineno
            _, _, twice = cpu.execute(step), cpu.execute(step), sys._getframe().f_lineno
    stacks = stacks_of(perfev.symbolize(sampler.recording), "python")
    by_line = {next(frame.line for frame in stack if frame.file == __file__): count for stack, count in stacks.items()}
    assert by_line == {once: 5, twice: 10}
