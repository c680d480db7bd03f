"""Which processes get Python frames, and what is said about the others."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import perfev
from perfev import Command, EventError, PerfevWarning, Sampler

from support import needs, system
from support.pythons import Program, about, each_python, needs_python_frames, stacks_of, touches_by_line

pytestmark = needs_python_frames

FAMILY = """
import multiprocessing, subprocess
def forked(): touch(110)  # fork
def spawned(): touch(120)  # spawn
def served(): touch(130)  # forkserver
if sys.argv[1:] == ["subprocess"]:
    touch(140)  # subprocess
elif sys.argv[1:] == ["exec"]:
    touch(150)  # exec
elif __name__ == "__main__":
    for method, function in ("fork", forked), ("spawn", spawned), ("forkserver", served):
        child = multiprocessing.get_context(method).Process(target=function)
        child.start(); child.join()
        assert child.exitcode == 0
    subprocess.run(["sh", "-c", '"$0" "$1" subprocess', sys.executable, __file__], check=True)
    try:
        os.execv("/etc/passwd", ["passwd"])
    except PermissionError:
        touch(160)  # failed exec
    os.execv(sys.executable, [sys.executable, __file__, "exec"])
"""


@each_python
@pytest.mark.filterwarnings("ignore:.*descendants.*:perfev.PerfevWarning")
def test_all_python_children_of_a_command_are_counted_once(python, tmp_path):
    program = Program(tmp_path, FAMILY)
    samples = program.sample("minor-faults", python)
    pages = {"fork": 110, "spawn": 120, "forkserver": 130, "subprocess": 140, "exec": 150, "failed exec": 160}
    found = touches_by_line(samples, program)
    # After a fork, the first write to each page is a fault too.
    assert found == {program.line(name): pytest.approx(count + 3, abs=3) for name, count in pages.items()}
    assert "sh" in samples["comm"].tolist()


def test_the_samples_are_as_many_as_the_events(tmp_path):
    program = Program(tmp_path, "touch(3000)\nif not os.fork(): touch(3000); os._exit(0)\nos.wait()")
    command = Command([sys.executable, program.path])
    with perfev.Counters("minor-faults", target=command) as counters:
        pass
    # Loading the agent costs some faults.
    assert (
        0
        <= len(program.sample("minor-faults")) + program.sampler.recording.lost - counters.read()["minor-faults"].value
        < 600
    )


def test_a_fork_of_this_process_has_python_frames(tmp_path):
    program = Program(tmp_path, "def work():\n    touch(300)  # work")
    work = runpy.run_path(program.path)["work"]
    with Sampler("minor-faults", call_graph="python") as sampler:
        system.in_child(work)
    system.in_child(work)
    samples = perfev.symbolize(sampler.recording)
    assert touches_by_line(samples[samples["pid"] != os.getpid()], program) == {
        program.line("work"): pytest.approx(303, abs=3)
    }


def test_the_program_keeps_its_path_and_its_own_sitecustomize(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MARK = 'theirs'")
    program = Program(tmp_path, "import sitecustomize\nprint(sitecustomize.MARK, sys.path)\ntouch(10)  # work")
    env = {"PYTHONPATH": str(tmp_path / "site")}
    samples = program.sample("minor-faults", env=env)
    assert program.output == subprocess.check_output([sys.executable, program.path], env=env, text=True)
    assert touches_by_line(samples, program) == {program.line("work"): about(10)}


def test_a_python_that_ignores_pythonpath_gets_native_stacks_and_a_warning(tmp_path):
    program = Program(tmp_path, "touch(100)")
    with pytest.warns(PerfevWarning, match="no process of the command has loaded.*-I"):
        samples = program.sample("minor-faults", flags=["-I"])
    assert len(samples) > 100 and set(stacks_of(samples, "python")) == {()}
    assert program.sampler.stack_method == "native stacks, unwound as they arrive"


@pytest.mark.parametrize("version", ["3.9", "2.7"])
def test_an_unknown_interpreter_gets_native_stacks_and_a_warning(version, tmp_path):
    found = sorted(Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(f"versions/{version}.*/bin/python"))
    if not found:
        pytest.skip(f"needs Python {version} from pyenv")
    command = Command([found[0], "-c", "b'x' * 10**7"], stderr=subprocess.PIPE)
    reason = "it runs cpython 3.9.* 3.10 to 3.14" if version == "3.9" else "no process of the command has loaded"
    with pytest.warns(PerfevWarning, match=reason):
        with Sampler("minor-faults", target=command, call_graph="python") as sampler:
            assert command.process.stderr.read() == b""
    command.process.stderr.close()
    samples = perfev.symbolize(sampler.recording)
    assert command.returncode == 0 and len(samples) > 100 and set(stacks_of(samples, "python")) == {()}


@needs("root", "program:unshare")
def test_a_child_in_a_time_namespace(tmp_path):
    program = Program(tmp_path, "touch(100)  # work")
    command = Command(["unshare", "--time", "--monotonic", "100000", "--fork", sys.executable, program.path])
    with Sampler("minor-faults", target=command, call_graph="python") as sampler:
        pass
    assert touches_by_line(perfev.symbolize(sampler.recording), program) == {program.line("work"): about(100)}


@needs("root", "program:unshare")
def test_a_child_in_a_pid_namespace_is_named_in_a_warning():
    command = Command(["unshare", "--pid", "--fork", sys.executable, "-c", "pass"])
    with pytest.warns(PerfevWarning, match="missing for process .*pid namespace"):
        with Sampler("minor-faults", target=command, call_graph="python"):
            pass
    assert command.returncode == 0


def test_many_children_leave_nothing_open(tmp_path):
    program = Program(
        tmp_path, "for _ in range(40):\n    if not os.fork(): os._exit(0)\n    os.wait()\nprint()\ninput()"
    )
    Sampler("cpu-clock", call_graph="python").close()
    with system.no_leaks():
        before = len(os.listdir("/proc/self/fd"))
        command = Command([sys.executable, "-u", program.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        with Sampler("cpu-clock", target=command, call_graph="python"):
            at_start = len(os.listdir("/proc/self/fd")) - before
            command.process.stdout.readline()
            assert len(os.listdir("/proc/self/fd")) - before <= 2 * at_start
            command.process.communicate(b"\n")


@pytest.mark.parametrize("rate", [{"frequency": 50_000}, {"period": 20_000}])
def test_a_clock_that_is_too_fast_is_slowed_with_a_warning(rate):
    with pytest.warns(PerfevWarning, match="cpu-clock is sampled 10,000 times a second"):
        sampler = Sampler("cpu-clock", call_graph="python", **rate)
    sampler.close()
    assert sampler.attrs[0].sample_period == (10_000 if "frequency" in rate else 100_000)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"clock": "realtime"}, 'needs clock="monotonic"'),
        ({"fields": ["ip", "read"]}, "the field read"),
        ({"overwrite": True}, '"python" cannot go with overwrite'),
        ({"fields": ["ip", "stack_user"]}, '"python" stores neither'),
    ],
)
def test_what_cannot_go_with_python_frames(keywords, message):
    with pytest.raises(EventError, match=message):
        Sampler("cpu-clock", call_graph="python", **keywords)


@pytest.mark.parametrize("is_command", [True, False], ids=["a command", "this process"])
def test_a_clock_stands_by_for_its_twin_and_is_back_for_other_programs(is_command, tmp_path):
    code = """
    import ctypes, subprocess
    def work():
        for _ in range(3):
            spin(0.25)
            subprocess.run(["dd", "if=/dev/zero", "of=/dev/null", "count=2000", "status=none"])
        spin(0.25)
        libc = ctypes.PyDLL(None)
        if not (child := libc.fork()):  # Python is not told of it
            spin(0.4)
            os._exit(0)
        os.waitpid(child, 0)
    if __name__ == "__main__":
        work()
    """
    program = Program(tmp_path, code)
    work = runpy.run_path(program.path)["work"]
    target = Command([sys.executable, program.path]) if is_command else perfev.Process()
    with Sampler("cpu-clock", target=target, call_graph="python", frequency=5000) as sampler:
        sampler.wait() if is_command else work()
        counted = sum(fd.read().value for fd in sampler.fds("cpu-clock")) / 1e9
    samples = perfev.symbolize(sampler.recording)
    assert counted < samples["period"].sum() / 1e9 - 0.2
    copiers = set(samples["pid"][samples["comm"] == "dd"].tolist())
    (child,) = set(samples["pid"].tolist()) - copiers - {samples["pid"][0]}
    forked = samples[samples["pid"] == child]
    assert len(copiers) == 3
    assert 0.3 < forked["period"].sum() / 1e9 < 0.6


def test_the_start_up_hook_does_nothing_as_a_module_of_the_package():
    subprocess.run([sys.executable, "-c", "import perfev.python_frames.startup.sitecustomize"], check=True)
