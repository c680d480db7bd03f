"""Python frames of a running process, by a BPF program that the verifier of Linux 6.1 has passed."""

import pytest

import perfev
from perfev.python_frames import bpf_order
from vm.inside import only_in

from support.pythons import about, touches_by_line
from support.running import Running, innermost_lines

pytestmark = only_in("aarch64")


def test_each_kind_of_program(tmp_path):
    code = """
    for _ in range(10):
        touch(1)  # one
        touch(2)  # two
        os.getppid()  # call
    for _ in range(100_000): pass  # loop
    if not os.fork():
        os.getppid()  # child
        os._exit(0)
    os.wait()
    os._exit(0)
    """
    program = Running(tmp_path, code)
    events = "minor-faults", "syscalls:sys_enter_getppid", perfev.kprobe("__arm64_sys_getppid"), "cycles/period=500000/"
    with pytest.warns(perfev.PerfevWarning, match="its probes do not follow"):
        samples = program.sample(*events, ring_size=16 << 20)
    faults, tracepoint, kprobe, cycles = (samples[samples["event"] == number] for number in range(4))

    # Newer kernels take the time of a sample first, so only here is an overflow's reading the one before it.
    assert bpf_order.runs_before_the_time_is_taken()
    assert touches_by_line(faults, program) == {program.line("one"): about(10), program.line("two"): about(20)}
    assert innermost_lines(tracepoint) == {program.line("call"): 10, program.line("child"): 1}
    assert innermost_lines(kprobe) == {program.line("call"): 10}
    assert innermost_lines(cycles)[program.line("loop")] > 10
