"""Python frames on arm64, and on the oldest kernel that the signal handler is used on."""

import runpy
import sys
import time

import pytest

import perfev
from vm.inside import only_in

from support.pythons import Program, about, stacks_of, touches_by_line

pytestmark = only_in("aarch64")


def test_faults_by_line_in_a_command_and_after_its_exec(tmp_path):
    code = """
    if sys.argv[1:]:
        touch(60)  # after
    else:
        sorted([50], key=lambda pages: touch(pages))  # before
        os.execv(sys.executable, [sys.executable, __file__, "again"])
    """
    program = Program(tmp_path, code)
    found = touches_by_line(program.sample("minor-faults"), program)
    assert found == {program.line("before"): about(50), program.line("after"): about(60)}


@pytest.mark.parametrize(
    "call", ["os.execv('/bin/true', ['true'])", "ctypes.CDLL(None).execlp(b'true', b'true', None)"]
)
def test_a_sample_during_an_exec_does_not_kill_the_new_program(call, tmp_path):
    """Unless the agent prevents it, this kernel delivers that sample's trap. Linux 7.3 does not."""
    program = Program(tmp_path, f"import ctypes\n{call}\nsys.exit(1)")
    assert len(program.sample("syscalls:sys_enter_execve")) >= 1


def test_the_overflows_of_a_counter(tmp_path):
    program = Program(tmp_path, "def work():\n    for _ in range(1_000_000): pass  # work")
    work = runpy.run_path(program.path)["work"]
    with perfev.Sampler("cycles:u", period=2_000_000, call_graph="python") as sampler:
        work()
    stacks = stacks_of(perfev.symbolize(sampler.recording), "python")
    (stack, count), *_ = stacks.most_common()
    assert stack[0][1:] == ("work", str(program.path), program.line("work")) and count > 0.8 * stacks.total() > 20


def test_a_wait_stands_under_its_line():
    with perfev.Sampler("cpu-clock", frequency=100, target=perfev.Thread(), call_graph="python", wall=True) as sampler:
        _, line = time.sleep(2), sys._getframe().f_lineno
    samples = perfev.symbolize(sampler.recording)
    long_waits = samples[samples["off_cpu"] & (samples["period"] > 10**8)]
    assert {stack[0][2:] for stack in stacks_of(long_waits, "python")} == {(__file__, line)}
    assert 1.8 < long_waits["period"].sum() / 1e9 < 2.5
