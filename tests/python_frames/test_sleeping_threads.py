"""A thread that sleeps in the kernel cannot answer its trap, so it is read from outside while other threads go on."""

import subprocess
import sys

import pytest

import perfev

from support import needs
from support.pythons import Program, each_python, needs_python_frames
from support.running import innermost_lines

pytestmark = [needs_python_frames, needs("root")]

# It returns once the other threads sleep and the Sampler has looked at them. One that waits for the GIL soon wakes.
LET_THEM_SLEEP = """
    def let_them_sleep():
        others = [thread.native_id for thread in threading.enumerate() if thread.daemon]
        def states():
            return [open(f"/proc/self/task/{tid}/status").read() for tid in others]
        def switches(statuses):
            return [status.partition("voluntary_ctxt_switches")[2] for status in statuses]
        while True:
            before = states()
            time.sleep(0.05)  # a while
            if all("\\tS (" in status for status in before) and switches(before) == switches(states()):
                break
        print(*others, flush=True)
        sys.stdin.read()
"""


def sampled_asleep(program, event, python=sys.executable):
    """The samples, and those of each thread that has slept."""
    command = perfev.Command([python, program.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with perfev.Sampler(event, target=command, call_graph="python") as sampler:
        with command.process.stdin, command.process.stdout:
            sleepers = command.process.stdout.readline().split()
            sampler.flush()
    assert command.returncode == 0
    samples = perfev.symbolize(sampler.recording)
    return samples, [samples[samples["tid"] == int(tid)] for tid in sleepers]


@each_python
@pytest.mark.parametrize("wait", ["time.sleep(600)", "lock.acquire()", "tasks.get()"])
def test_threads_that_never_wake(python, wait, tmp_path):
    """Newer Pythons link those that wait for one thing through their stacks, so each writes to the one before."""
    code = f"""
    import queue
    lock, tasks = threading.Lock(), queue.SimpleQueue()
    def wait():
        {wait}  # the wait
    lock.acquire()
    for _ in range(12):
        threading.Thread(target=wait, daemon=True).start()
    let_them_sleep()
    os._exit(0)
    """
    program = Program(tmp_path, LET_THEM_SLEEP + code)
    samples, sleepers = sampled_asleep(program, "context-switches", python)
    assert [innermost_lines(own)[program.line("the wait")] > 0 for own in sleepers] == [True] * 12
    assert innermost_lines(samples)[program.line("a while")]


@needs("tracefs", "program:cc")
def test_stacks_that_change_in_sleep_do_not_end_the_traps(tmp_path):
    """Each thread waits for the rest of a message, and the kernel has written the start to its stack."""
    (tmp_path / "receive.c").write_text(
        "#include <sys/socket.h>\n"
        "long receive(int fd) { char text[16] = {0}; return recv(fd, text, sizeof text, MSG_WAITALL); }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "receive.c", "-o", "receive.so"], cwd=tmp_path, check=True)
    code = """
    import ctypes, socket
    receive, pairs = ctypes.CDLL(sys.path[0] + "/receive.so").receive, [socket.socketpair() for _ in range(12)]
    for ours, theirs in pairs:
        theirs.send(b"start")
        threading.Thread(target=receive, args=[ours.fileno()], daemon=True).start()
    let_them_sleep()
    ours.send(b"x")
    theirs.recv(1)  # later
    os._exit(0)
    """
    program = Program(tmp_path, LET_THEM_SLEEP + code)
    samples, sleepers = sampled_asleep(program, "syscalls:sys_enter_recvfrom")
    assert list(map(len, sleepers)) == [1] * 12 and innermost_lines(samples)[program.line("later")] == 1
