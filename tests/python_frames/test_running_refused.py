"""What it takes to read the Python frames of a running process, and what one gets without it."""

import os
import runpy
import subprocess
import sys

import pytest

import perfev
from perfev import PerfevWarning, Process, Sampler
from perfev.kernel.bpf_assembler import Assembler, Helper

from support import needs, system
from support.pythons import (
    Program,
    needs_python_frames,
    touches_by_line,
)
from support.running import Running

pytestmark = [needs_python_frames, needs("root")]


def _native_only(pid, reason):
    with pytest.warns(PerfevWarning, match=f"Python frames are missing for process {pid}: {reason}"):
        sampler = Sampler("minor-faults:u", target=Process(pid), call_graph="python")
    assert sampler.stack_method == "native stacks, unwound as they arrive"
    return sampler


def _sample_a_fork(program, sampler_for):
    """An ordinary user may be unable to run this Python anew."""
    work = runpy.run_path(program.path)["work"]
    reader, writer = os.pipe()
    if not (pid := system.fork()):
        os.close(writer)
        os.read(reader, 1)
        work()
        os._exit(0)
    with sampler_for(pid) as sampler:
        os.close(writer)
        os.waitpid(pid, 0)
    return perfev.symbolize(sampler.recording)


def test_an_ordinary_user_is_told_what_is_needed_and_gets_native_stacks(tmp_path):
    program = Program(tmp_path, "def work(): touch(100)")

    def as_user():
        reason = "cannot use BPF: that takes root, or CAP_BPF and CAP_PERFMON"
        frames = _sample_a_fork(program, lambda pid: _native_only(pid, reason)).frames
        assert len(frames) > 3 and "python" not in frames["kind"].tolist()

    system.unprivileged(as_user)


def test_two_capabilities_are_enough(tmp_path):
    program = Program(tmp_path, "def work(): touch(100)  # work")

    def as_user():
        system.drop_privileges(keeping=["CAP_BPF", "CAP_PERFMON"])
        keywords = {"call_graph": "python", "stack_size": 1024}
        samples = _sample_a_fork(program, lambda pid: Sampler("minor-faults", target=Process(pid), **keywords))
        assert 100 <= touches_by_line(samples, program)[program.line("work")] < 120  # it copies some pages as well

    system.in_child(as_user)


def test_a_kernel_whose_verifier_refuses_gives_native_stacks_and_its_reason(tmp_path, monkeypatch):
    """A kernel before 5.17 lacks the helper for loops, as this one lacks any with that number."""
    add = Assembler.add

    def without_loops(code, *fields, **named):
        is_loop = named.get("number") is Helper.LOOP
        add(code, *fields, **named | {"number": 9999} if is_loop else named)

    monkeypatch.setattr(Assembler, "add", without_loops)
    with Running(tmp_path, "").started() as pid:
        _native_only(pid, "cannot load a BPF program: this kernel's verifier says .*#9999").close()


def test_doctor_says_whether_it_can_work():
    assert perfev.doctor()["BPF"].ok
    check = system.unprivileged(perfev.doctor)["BPF"]
    assert (check.ok, check.fix) == (False, "run it under sudo") and "CAP_BPF" in check.detail


def test_a_process_that_is_no_python():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        _native_only(process.pid, "no CPython was found in it").close()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("version.value += 20 << 16", r"it runs CPython 3\.3\d, and perfev reads the frames of 3.10 to 3.14"),
        ("version.value -= 0x40", r"it runs CPython 3\.\d+ as it was before its release"),
        ("code_size.value += 8", r"its build of CPython 3\.\d+ is not laid out as the usual ones are"),
    ],
    ids=["version", "beta", "layout"],
)
@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 has no Py_Version")
def test_an_unknown_interpreter_gets_no_guess(change, reason, tmp_path, monkeypatch):
    monkeypatch.setattr("perfev.python_frames.running._STARTING_SECONDS", 0)
    before = f"""
    import ctypes, types
    version = ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version")
    page = ctypes.c_void_p(ctypes.addressof(version) & -mmap.PAGESIZE)
    ctypes.CDLL(None).mprotect(page, 1, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    code_size = ctypes.c_ssize_t.from_address(id(types.CodeType) + object.__basicsize__ + 16)
    {change}
    """
    with Running(tmp_path, "", before).started() as pid:
        _native_only(pid, reason).close()
