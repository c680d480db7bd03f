"""A program that does all that could upset the agent, for long, and checks its own results."""

import os
import sys

import pytest

import perfev
from perfev.analysis.python_frames import innermost_python_frames

from support import LONG, needs, system
from support.pythons import ENTERING_FRAMES, PYTHONS, Program, each_python, needs_python_frames, stacks_of
from support.running import Running, innermost_lines

pytestmark = needs_python_frames

BUSY = """
import asyncio, faulthandler, gc, hashlib, json, subprocess, warnings
warnings.simplefilter("ignore")  # of a fork with threads
end, own_traps, rounds = time.monotonic() + float(os.environ["SECONDS"]), [], 0
signal.signal(signal.SIGTRAP, lambda *_: own_traps.append(1))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
def recurse(depth):
    return depth and recurse(depth - 1) + 1
async def echo(number):
    await asyncio.sleep(0)
    return sum(each for each in range(number))
async def gather():
    return await asyncio.gather(*map(echo, range(50)))
def in_thread(results):
    results.append(hashlib.sha256(bytes(1 << 20)).hexdigest()[:8] + str(recurse(500)))
while time.monotonic() < end:
    rounds += 1
    faulthandler.enable()
    results = []
    threads = [threading.Thread(target=in_thread, args=[results]) for _ in range(3)]
    for thread in threads: thread.start()
    space = {}
    exec(f"def made_{rounds % 1000}(): return json.loads(json.dumps([*range(3000)]))", {"json": json}, space)
    assert space.popitem()[1]()[-1] == 2999
    assert asyncio.run(gather())[-1] == 1176
    for thread in threads: thread.join()
    assert results == ["30e14955500"] * 3
    faulthandler.disable()
    touch(200)
    gc.collect()
    if rounds % 10 == 0:
        if not (child := os.fork()):
            os.execvp("true", ["true"]) if rounds % 20 else os._exit(recurse(300) - 300)
        assert os.waitpid(child, 0)[1] == 0
        assert subprocess.check_output(["echo", "x"]) == b"x\\n"
    time.sleep(0.02)
signal.setitimer(signal.ITIMER_REAL, 0)
signal.raise_signal(signal.SIGTRAP)
assert len(own_traps) == 1, own_traps
"""


def test_a_soak_of_the_agent(tmp_path):
    """Each interpreter gets its share of the time."""
    pythons = PYTHONS if LONG else [sys.executable]
    seconds = int(os.environ.get("PERFEV_SOAK_SECONDS", 600 if LONG else 2)) / len(pythons)
    program = Program(tmp_path, BUSY)
    with system.no_leaks():
        for python in pythons:
            command = perfev.Command([python, program.path], env=os.environ | {"SECONDS": str(seconds)})
            symbolizer, with_frames, total = perfev.analysis.Symbolizer(), 0, 0
            with perfev.Sampler("cpu-clock", target=command, call_graph="python", frequency=5000) as sampler:
                for batch in sampler.batches():
                    samples = symbolizer(batch)
                    own = samples[samples["pid"] == command.process.pid]
                    with_frames += int((innermost_python_frames(own) >= 0).sum())
                    total += len(own)
                    assert "unknown" not in samples.frames["symbol"][samples.frames["kind"] == "python"].tolist()
            print(f"{python}: {with_frames:,} of {total:,} samples have Python frames, and {sampler.lost:,} were lost")
            assert command.returncode == 0 and with_frames > 0.8 * total > 0


@needs("root", "tracefs")
@pytest.mark.skipif(not LONG, reason="the race takes thousands of samples: make stress")
def test_a_sleeper_keeps_its_frames_while_older_threads_end(tmp_path):
    """The way to a thread's state leads through those of all older threads."""
    turns = 200
    code = f"""
    import ctypes
    def nap(usleep=ctypes.CDLL(None).usleep):
        usleep(100_000)  # the nap
    for _ in range({turns}):
        threads = [threading.Thread(target=threading.Event().wait, args=[0.03 + n / 5000]) for n in range(150)]
        threads += [threading.Timer(n / 1000, nap) for n in range(40)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    """
    program = Program(tmp_path, code)
    assert innermost_lines(program.sample("syscalls:sys_enter_clock_nanosleep")) == {
        program.line("the nap"): 40 * turns
    }


@needs("root", "tracefs")
@pytest.mark.skipif(not LONG, reason="it takes 12 s: make stress")
def test_waiting_for_a_sampler_that_is_stopped_in_a_reading_fills_no_ring(tmp_path):
    code = """
    import subprocess
    def nap(depth):
        return nap(depth - 1) if depth else time.sleep(0.04)
    sys.setrecursionlimit(3000)
    script = "while read delay; do sleep $delay; kill -STOP $0; sleep 0.5; kill -CONT $0; echo; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh", "-c", script, str(os.getppid())], **pipes) as stopper:
        time.sleep(0.7)
        for turn in range(20):
            stopper.stdin.write(b"%.4f\\n" % (0.002 + turn * 0.0006))
            nap(2000)
            for _ in range(10): os.getppid()  # the calls
            stopper.stdout.readline()
            time.sleep(0.06)
    """
    program = Program(tmp_path, code)
    events = [f"syscalls:sys_enter_{name}" for name in ("nanosleep", "clock_nanosleep", "getppid")]
    assert system.in_child(lambda: innermost_lines(program.sample(events))[program.line("the calls")]) == 200


@needs("root")
@pytest.mark.skipif(not LONG, reason="one sample in 300,000 meets a stale frame: make stress")
@each_python
@pytest.mark.parametrize("by_bpf", [False, True], ids=["handler", "BPF"])
def test_a_frame_that_is_half_made_never_gives_a_stack_without_its_callers(by_bpf, python, tmp_path):
    program = (Running if by_bpf else Program)(tmp_path, ENTERING_FRAMES + "enter_frames(20)")
    if by_bpf:
        with program.started(python) as pid:
            with perfev.Sampler(
                "cpu-clock", target=perfev.Process(pid), call_graph="python", frequency=10_000
            ) as sampler:
                program.finish()
        samples = perfev.symbolize(sampler.recording)
    else:
        samples = program.sample("cpu-clock", python, frequency=10_000)
    stacks = stacks_of(samples, "python")
    outermost = {stack[-1].symbol for stack in stacks if stack and stack[0].file == str(program.path)}
    assert outermost == {"<module>"}
