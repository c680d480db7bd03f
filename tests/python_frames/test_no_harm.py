"""A program must do the same with the agent in it as without."""

import os
import signal
import subprocess
import sys
import textwrap
import warnings

import pytest

from perfev import PerfevWarning

from support import needs, system
from support.pythons import (
    ENTERING_FRAMES,
    TIMES_BLOCKED,
    Program,
    about,
    each_python,
    in_function,
    needs_python_frames,
    profiling_itself,
    stacks_of,
    touches_by_line,
)

pytestmark = needs_python_frames


@each_python
def test_another_owner_of_sigtrap_gets_its_own_signals_and_no_others(python, tmp_path):
    code = """
    import faulthandler
    calls = []
    assert signal.signal(signal.SIGTRAP, lambda *_: calls.append(1)) == signal.SIG_DFL
    touch(100)  # handled
    os.kill(os.getpid(), signal.SIGTRAP)
    signal.signal(signal.SIGTRAP, signal.SIG_IGN)
    touch(101)  # ignored
    os.kill(os.getpid(), signal.SIGTRAP)
    signal.signal(signal.SIGTRAP, signal.SIG_DFL)
    __import__("ctypes").CDLL(None).signal(signal.SIGTRAP, None)
    touch(102)  # default
    faulthandler.register(signal.SIGTRAP)
    touch(103)  # registered
    faulthandler.unregister(signal.SIGTRAP)
    print(len(calls), flush=True)
    os.kill(os.getpid(), signal.SIGTRAP)
    """
    program = Program(tmp_path, code)
    samples = program.sample("minor-faults", python, returncode=-signal.SIGTRAP)
    assert program.output == "1\n"
    pages = {"handled": 100, "ignored": 101, "default": 102, "registered": 103}
    assert touches_by_line(samples, program) == {program.line(name): about(count) for name, count in pages.items()}


def test_an_owner_from_before_keeps_its_signals(tmp_path):
    code = """
    calls = []
    signal.signal(signal.SIGTRAP, lambda *_: calls.append(1))
    with sampler():
        touch(100)
        signal.raise_signal(signal.SIGTRAP)
    signal.raise_signal(signal.SIGTRAP)
    print(len(calls))
    """
    assert profiling_itself(code, tmp_path).stdout == "2\n"


@needs("program:cc")
def test_a_library_that_is_loaded_later_does_not_get_the_traps(tmp_path):
    source = "#include <signal.h>\n#include <stdlib.h>\nstatic void die(int n) { abort(); }\n"
    source += "void own(void) { signal(SIGTRAP, die); }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "own.so"], input=source.encode(), check=True)
    program = Program(tmp_path, f"import ctypes\nctypes.CDLL({str(tmp_path / 'own.so')!r}).own()\ntouch(100)  # work")
    assert touches_by_line(program.sample("minor-faults"), program) == {program.line("work"): about(100)}


SETTER = """
    #define _GNU_SOURCE
    #include <errno.h>
    #include <signal.h>
    #include <stdio.h>
    sighandler_t bsd_signal(int, sighandler_t);
    int __sigaction(int, const struct sigaction *, struct sigaction *);

    static int calls, was_blocked;
    static int is_blocked(int number) {
        sigset_t mask;
        return !sigprocmask(SIG_BLOCK, NULL, &mask) && sigismember(&mask, number);
    }
    static void count(int number) { calls++, was_blocked = is_blocked(number); }
    static const char *name_of(sighandler_t handler) {
        if (handler == SIG_ERR) return errno == EINVAL ? "invalid" : "error";
        return handler == count ? "count" : handler == SIG_DFL ? "default" : handler == SIG_HOLD ? "held" : "other";
    }
    static void show(int number) {
        struct sigaction now;
        sigaction(number, NULL, &now);
        int flags = now.sa_handler == count ? now.sa_flags & (SA_RESTART | SA_RESETHAND | SA_NODEFER) : 0;
        printf("%s %x %d\\n", name_of(now.sa_handler), flags, is_blocked(number));
    }
    void set(int n) { puts(name_of(CALL)), show(n); }
    void send(int n) { raise(n), printf("%d %d\\n", calls, was_blocked), show(n), fflush(stdout); }
"""


@needs("program:cc")
@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}(n, count)" for name in ("__sysv_signal", "sysv_signal", "bsd_signal", "ssignal", "sigset")),
        "(sigset(n, SIG_HOLD), show(n), sigset(n, count))",
        "(sigignore(n) ? SIG_ERR : SIG_DFL)",
        "(__sigaction(n, &(struct sigaction){.sa_handler = count}, NULL) ? SIG_ERR : SIG_DFL)",
        "(signal(n, count), signal(n, SIG_ERR))",
        "(signal(n, count), sysv_signal(n, SIG_ERR))",
    ],
)
def test_each_way_to_set_a_handler_does_what_it_does_without_the_agent(call, tmp_path):
    """In strict ISO C, glibc's headers turn ``signal`` into ``__sysv_signal``."""
    argv = ["cc", "-w", "-shared", "-fPIC", f"-DCALL={call}", "-xc", "-", "-o", tmp_path / "own.so"]
    subprocess.run(argv, input=SETTER, text=True, check=True)
    code = f"""
    import ctypes
    own = ctypes.CDLL({str(tmp_path / "own.so")!r})
    own.set(signal.SIGTRAP)
    touch(100)  # work
    own.send(signal.SIGTRAP)
    own.set(signal.SIGUSR1)
    own.send(signal.SIGUSR1)
    """
    program = Program(tmp_path, code)
    assert touches_by_line(program.sample("minor-faults"), program) == {program.line("work"): about(100)}
    assert program.output == subprocess.check_output([sys.executable, program.path], text=True)


@needs("program:cc")
def test_a_variable_with_the_name_of_such_a_function_is_left_alone(tmp_path):
    (tmp_path / "owner.c").write_text("int sigset = 42;")
    (tmp_path / "user.c").write_text("extern int sigset;\nint value(void) { return sigset; }")
    for files in ["owner.c", "-o", "owner.so"], ["user.c", tmp_path / "owner.so", "-o", "user.so"]:
        subprocess.run(["cc", "-shared", "-fPIC", *files], cwd=tmp_path, check=True)
    program = Program(tmp_path, f"import ctypes\nprint(ctypes.CDLL({str(tmp_path / 'user.so')!r}).value())")
    program.sample("minor-faults", env=os.environ | {"LD_PRELOAD": str(tmp_path / "owner.so")})
    assert program.output == "42\n"


def test_a_handler_that_takes_the_agents_place_ends_the_traps(tmp_path):
    code = """
    import ctypes
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)(("dlsym", ctypes.CDLL(None)))
    ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p)(find(None, b"signal"))(signal.SIGTRAP, 1)
    spin(0.6)
    """
    program = Program(tmp_path, code)
    with pytest.warns(PerfevWarning, match="its own handler of SIGTRAP"):
        samples = program.sample("cpu-clock", frequency=1000)
    assert 550 < len(samples) < 900


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]], ids=["enabled later", "enabled first"])
def test_faulthandler_still_reports_a_crash(flags, tmp_path):
    code = """
    import ctypes, faulthandler, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    touch(100)  # work
    ctypes.string_at(0)  # crash
    """
    program = Program(tmp_path, code)
    samples = program.sample("minor-faults", flags=flags, returncode=-signal.SIGSEGV)
    assert program.output.count("Segmentation fault") == 1 and f"line {program.line('crash')} in" in program.output
    assert touches_by_line(samples, program) == {program.line("work"): about(100)}


def test_samples_while_the_signal_is_blocked_are_kept_and_get_no_wrong_line(tmp_path):
    code = """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTRAP])
    touch(1000)  # blocked
    time.sleep(0.05)
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGSEGV])  # unblocking
    touch(100)  # faults blocked
    """
    program = Program(tmp_path, code)
    samples = program.sample("minor-faults", ring_size=128 << 20 if os.geteuid() == 0 else None)
    assert touches_by_line(samples, program) == {program.line("faults blocked"): about(100)}
    stacks = stacks_of(samples, "python")
    assert stacks[()] + program.sampler.recording.lost >= 1000
    assert sum(count for stack, count in stacks.items() if stack and stack[-1].line == program.line("unblocking")) < 10


@needs("root")
def test_system_calls_are_interrupted_by_other_signals_and_never_by_a_trap(tmp_path):
    code = """
    import ctypes
    libc = ctypes.CDLL(None)
    results, goal = set(), times_blocked() + 200
    while times_blocked() < goal:
        results.add(libc.poll(None, 0, 1))
    print(*results)
    def on_alarm(*_):
        raise TimeoutError
    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        os.read(os.pipe()[0], 1)
    except TimeoutError:
        print("interrupted")
    """
    program = Program(tmp_path, TIMES_BLOCKED + textwrap.dedent(code))
    assert len(program.sample("context-switches")) >= 200
    assert program.output == "0\ninterrupted\n"


@needs("root", "tracefs")
@pytest.mark.parametrize(
    "call",
    [
        "os.execvp('echo', ['echo', 'alive'])",
        "libc.execv(b'/bin/echo', (ctypes.c_char_p * 3)(b'echo', b'alive'))",
        "libc.execle(b'/bin/sh', b'sh', b'-c', b'echo $A', None, (ctypes.c_char_p * 2)(b'A=alive'))",
    ],
    ids=["os", "execv", "execle"],
)
def test_a_sample_during_an_exec_does_not_kill_the_new_program(call, tmp_path):
    program = Program(tmp_path, f"import ctypes\nlibc = ctypes.CDLL(None)\n{call}")
    assert len(program.sample("syscalls:sys_enter_execve")) >= 1
    assert program.output == "alive\n"


def test_subprocesses_exec_and_exit_under_a_fast_clock(tmp_path):
    code = """
    import subprocess
    # The unwinder competes with the spinning thread for the GIL to read each new program. At this rate, a wait of
    # 0.4 s fills its backlog. That loss is counted and does the program no harm.
    warnings.filterwarnings("ignore", "samples came faster than their stacks were unwound")
    threading.Thread(target=spin, args=[600], daemon=True).start()
    sys.setswitchinterval(0.0002)
    sampler("cpu-clock", frequency=1000).start()
    kept = sampler("cpu-clock", frequency=10_000)
    kept.start()
    for _ in range(5):
        subprocess.run(["true"], check=True)
        subprocess.run(["true"], check=True, preexec_fn=os.getpid)
        assert os.system("true") == 0
    print("alive", flush=True)
    """
    for ending in "", "os.execvp('true', ['true'])":
        result = profiling_itself(textwrap.dedent(code) + ending, tmp_path)
        assert (result.returncode, result.stdout, result.stderr) == (0, "alive\n", "")


@needs("root", "tracefs")
@pytest.mark.parametrize("event", ["signal:signal_deliver", "syscalls:sys_enter_rt_sigreturn"])
def test_an_event_that_the_handler_causes_falls_back_to_native_stacks(event, tmp_path):
    code = """
    signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
    signal.raise_signal(signal.SIGUSR1)
    """
    program = Program(tmp_path, code)
    with pytest.warns(PerfevWarning, match="reading a stack itself causes the event"):
        program.sample(event)
    assert program.output == "handled\n"


@each_python
def test_frames_that_are_half_made_are_survived(python, tmp_path):
    program = Program(tmp_path, ENTERING_FRAMES + "enter_frames(0.5)")
    samples = program.sample("cpu-clock", python, frequency=10_000)
    times = in_function(samples, "recurse")["time"]
    stacks = stacks_of(samples[(samples["time"] > times[0]) & (samples["time"] < times[-1])], "python")
    whole = sum(count for stack, count in stacks.items() if stack and stack[-1][1:3] == ("<module>", str(program.path)))
    # In 3.11 and 3.12 a call from C hides the stack for a moment, which is 0.1 to 1.1% of this program's time.
    hides_stacks = subprocess.check_output([python, "-V"], text=True).startswith(("Python 3.11", "Python 3.12"))
    assert whole > (0.975 if hides_stacks else 0.99) * stacks.total() > 3000


@needs("module:gevent")
def test_greenlets_have_their_own_stacks(tmp_path):
    code = """
    import collections, gevent
    def work(pages):
        for _ in range(10):
            touch(pages)
            gevent.sleep(0)
    def small(): work(10)
    def large(): work(30)
    with sampler() as own:
        gevent.joinall([gevent.spawn(small), gevent.spawn(large)])
    samples = perfev.symbolize(own.recording)
    stacks = [samples.frames["symbol"][stack].tolist() for stack in samples.stacks]
    names = collections.Counter(name for stack in stacks if "touch" in stack for name in stack)
    print(names["small"], names["large"])
    """
    result = profiling_itself(code, tmp_path, first="from gevent import monkey; monkey.patch_all()")
    assert list(map(int, result.stdout.split())) == pytest.approx([102, 302], abs=2), result.stderr


def test_a_command_outlives_its_sampler_being_killed(tmp_path):
    code = """
    child = "import os; print(flush=True); os.read(0, 1); bytearray(10**7); os.execvp('echo', ['echo', 'alive'])"
    reader, writer = os.pipe()
    command = perfev.Command([sys.executable, "-c", child], stdin=reader)
    own = sampler(target=command)
    own.start()
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)
    """
    assert profiling_itself(code, tmp_path).stdout == "\nalive\n"


def test_a_command_goes_on_while_its_sampler_is_stopped(tmp_path):
    """The answers of such deep stacks soon fill the channel."""
    code = """
    def work(depth):
        return work(depth - 1) if depth else spin(0.5)
    import subprocess
    script = f"timeout 20 cat || kill -9 {os.getpid()}; kill -CONT {os.getppid()}"
    rescue = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE)
    spin(0.1)
    os.kill(os.getppid(), signal.SIGSTOP)
    work(500)
    rescue.communicate()
    time.sleep(0.3)
    def afterwards():
        spin(0.2)
    afterwards()
    """
    program = Program(tmp_path, code)

    def run():
        warnings.filterwarnings("ignore", ".*lost", PerfevWarning)
        stacks = stacks_of(program.sample("cpu-clock", frequency=1000), "python")
        return {frame.symbol for stack in stacks for frame in stack}

    assert "afterwards" in system.in_child(run)


def test_two_samplers_survive_a_frame_that_cannot_be_read():
    """In 3.11, each call from C into Python shows a stray pointer for a moment."""
    code = """if True:
    import time, perfev
    def sampler():
        return perfev.Sampler("cpu-clock", frequency=5000, call_graph="python")
    with sampler(), sampler():
        end = time.thread_time() + 2
        while time.thread_time() < end:
            sorted(range(3000), key=lambda number: -number)
    """
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
