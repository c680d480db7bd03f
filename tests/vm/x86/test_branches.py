"""Branch stacks and call stacks from the LBR."""

import pytest
from vm.simpmu import cpu
from vm.x86.common import CORE_TYPES, bare_sampler, record

import perfev
from perfev import Thread, lbr

from support.system import in_child, pinned

PERIOD = 200

# A precise sample takes its branches from the PEBS record where the CPU can, and any other from the registers.
each_event = pytest.mark.parametrize("event", ["cycles:u", "cycles:upp"])


@pytest.fixture(params=CORE_TYPES, ids="CPU {}".format)
def program(request):
    """It also moves the test to each type of core."""
    with pinned(request.param):
        yield cpu.program()


def sample_at(ip):
    return [cpu.instruction(ip, events=PERIOD)]


def rows(table, *columns):
    return list(zip(*(table[name].tolist() for name in columns), strict=True))


def test_a_full_lbr():
    with bare_sampler("cycles:pp", period=PERIOD, branches="any") as sampler:
        cpu.retire(10 * PERIOD)
    assert sampler.recording.samples["branch_stack"].lengths.tolist() == [cpu.LBR_DEPTH] * 10


@each_event
def test_a_stack_has_the_branches_newest_first(program, event):
    branches = program.calls() + program.loop(3, cycles=5) + program.loop(1, cycles=40, mispredicted=True)
    (sample,) = record(event, branches + sample_at(program.loop_start), period=PERIOD, branches="any,u").samples
    assert [(each.from_ip, each.to_ip, each.cycles, each.mispred) for each in sample.branch_stack] == [
        (step.ip, step.target, step.cycles, step.mispredicted) for step in reversed(branches)
    ]


@each_event
@pytest.mark.parametrize(
    ("words", "kind"), [("any_call,u", cpu.Kind.CALL), ("any_ret,u", cpu.Kind.RETURN), ("cond,u", cpu.Kind.CONDITIONAL)]
)
def test_a_filter_keeps_its_kind(program, event, words, kind):
    branches = program.calls() + program.loop(3) + program.returns()
    (sample,) = record(event, branches + sample_at(program.outer_return), period=PERIOD, branches=words).samples
    assert [each.from_ip for each in sample.branch_stack] == [step.ip for step in branches[::-1] if step.kind == kind]


def test_hot_edges_and_basic_blocks(program):
    rounds = program.loop(24, cycles=5) + program.loop(8, cycles=5, mispredicted=True) + sample_at(program.loop_start)
    recording = record("cycles:u", 3 * rounds, period=PERIOD, branches="any,u")
    edges, blocks = lbr.hot_edges(recording), lbr.basic_blocks(recording)
    assert rows(edges, "from_ip", "to_ip", "count", "mispredicted") == [
        (program.loop_branch, program.loop_start, 3 * 32, 3 * 8)
    ]
    assert rows(blocks, "start_ip", "end_ip", "count", "mean_cycles") == [
        (program.loop_start, program.loop_branch, 3 * 31, 5)
    ]


@each_event
def test_a_call_stack_has_the_calls_that_have_not_returned(program, event):
    into_middle, into_outer = program.returns()
    steps = [
        *program.calls(),
        *program.loop(40),
        *sample_at(program.loop_start),
        into_middle,
        *sample_at(program.middle_return),
        into_outer,
        *sample_at(program.outer_return),
    ]
    stacks = lbr.call_stacks(record(event, steps, period=PERIOD, branches="call_stack,u"))
    assert [stacks[n].tolist() for n in range(len(stacks))] == [
        [program.loop_start, program.middle_call, program.outer_call],
        [program.middle_return, program.outer_call],
        [program.outer_return],
    ]


def test_a_call_stack_survives_a_context_switch(program):
    with bare_sampler("cycles:u", period=PERIOD, branches="call_stack,u", target=Thread()) as sampler:
        cpu.execute(program.calls())
        in_child(cpu.execute, program.returns())
        cpu.execute(sample_at(program.loop_start))
    stack = lbr.call_stacks(sampler.recording)[0]
    assert stack.tolist() == [program.loop_start, program.middle_call, program.outer_call]


def test_a_sample_in_the_kernel_keeps_its_user_frames(program):
    steps = program.calls() + sample_at(cpu.KERNEL_IP)
    stack = lbr.call_stacks(record("cycles", steps, period=PERIOD, branches="call_stack,u"))[0]
    assert stack.tolist() == [cpu.KERNEL_IP, program.inner, program.middle_call, program.outer_call]


def test_a_sample_in_the_kernel_with_no_calls_keeps_the_user_frame_of_its_call_chain():
    keywords = {"period": PERIOD, "branches": "call_stack,u", "fields": "ip,tid,time,callchain"}
    recording = record("cycles", sample_at(cpu.KERNEL_IP), **keywords)
    chain = recording.samples["callchain"][0].tolist()
    in_user_code = chain[chain.index(perfev.CallchainContext.USER) + 1]
    stack = lbr.call_stacks(recording)[0].tolist()
    assert (stack[0], stack[-1]) == (cpu.KERNEL_IP, in_user_code)
