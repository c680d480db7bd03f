"""A thread that sleeps in the kernel cannot answer its trap, so it is read from outside while other threads go on."""

import subprocess

from support import needs
from support.pythons import Program, each_python, needs_python_frames
from support.running import innermost_lines

pytestmark = [needs_python_frames, needs("root")]

# It returns once no other thread runs, and the Sampler has had time to look at them.
LET_THEM_SLEEP = """
    def let_them_sleep():
        others = [thread.native_id for thread in threading.enumerate() if thread.daemon]
        while not all("\\tS (" in open(f"/proc/self/task/{tid}/status").read() for tid in others):
            time.sleep(0.01)
        time.sleep(0.4)
        return others
"""


@each_python
def test_a_thread_that_never_wakes(python, tmp_path):
    code = """
    def nap():
        time.sleep(600)  # for ever
    threading.Thread(target=nap, daemon=True).start()
    time.sleep(0.3)  # a while
    os._exit(0)
    """
    program = Program(tmp_path, code)
    lines = innermost_lines(program.sample("context-switches", python))
    assert lines[program.line("for ever")] and lines[program.line("a while")]


@each_python
def test_threads_that_wait_for_one_lock(python, tmp_path):
    """From Python 3.13 on, they are in a list that runs through their stacks, so each writes to the one before."""
    code = """
    lock = threading.Lock()
    def wait():
        lock.acquire()  # the wait
    lock.acquire()
    for _ in range(12):
        threading.Thread(target=wait, daemon=True).start()
    print(*let_them_sleep(), flush=True)
    time.sleep(0.2)  # later
    os._exit(0)
    """
    program = Program(tmp_path, LET_THEM_SLEEP + code)
    samples = program.sample("context-switches", python)
    by_thread = [innermost_lines(samples[samples["tid"] == int(tid)]) for tid in program.output.split()]
    assert [lines[program.line("the wait")] > 0 for lines in by_thread] == [True] * 12
    assert innermost_lines(samples)[program.line("later")]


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
    samples = program.sample("syscalls:sys_enter_recvfrom")
    assert len(set(samples["tid"].tolist())) == 13 and innermost_lines(samples)[program.line("later")] == 1
