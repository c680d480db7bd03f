"""Python frames of a process that is running already, which a BPF program reads."""

import collections
import os
import subprocess
import sys

import pytest

import perfev
from perfev import PerfevWarning, Process, Sampler, Thread

from support import needs, system
from support.pythons import (
    ORDER_IN_THROW,
    PYTHONS,
    THROWING,
    TIMES_BLOCKED,
    TOOLS,
    Program,
    about,
    each_python,
    needs_python_frames,
    order_in_throw,
    stacks_of,
    touches,
    touches_by_line,
)
from support.running import ROOMY, Running, assert_lines, innermost_lines

pytestmark = [needs_python_frames, needs("root")]
# For what differs only between 3.10, which does not keep a thread's id, and the later versions.
first_and_last_python = pytest.mark.parametrize("python", sorted({PYTHONS[0], PYTHONS[-1]}))


@each_python
def test_each_kind_of_code_in_old_and_new_threads_and_in_children(python, tmp_path):
    before = """
    import asyncio
    class Outer:
        def method(self):
            touch(101)  # method
    def generator():
        yield touch(102)  # generator
    async def coroutine():
        await asyncio.sleep(0)
        touch(103)  # coroutine
    def recurse(depth):
        if depth:
            return recurse(depth - 1)  # recursion
        touch(104)  # bottom
    def größe_関数():
        touch(105)  # wide name
    def old():
        go.wait()
        touch(106)  # old thread
    def new():
        touch(107)  # new thread
    def forker():
        if not os.fork():
            touch(108)  # child
            os._exit(0)
        os.wait()
    go, waiter = threading.Event(), threading.Thread(target=old)
    waiter.start()
    """
    code = """
    Outer().method()
    list(generator())
    asyncio.run(coroutine())
    recurse(700)
    größe_関数()
    go.set(); waiter.join()
    for target in new, forker:
        thread = threading.Thread(target=target)
        thread.start(); thread.join()
    sorted([109], key=lambda pages: touch(pages))  # callback
    exec(compile("\\n" * 5000 + "touch(110)", "<cell 😀>", "exec"))
    print(sys.version_info[1], flush=True)
    os._exit(0)
    """
    program = Running(tmp_path, code, before)
    by_caller, whole = collections.Counter(), {}
    for callers, count in touches(program.sample("minor-faults", python=python), program).items():
        by_caller[callers[0][1:]] += count
        whole[callers[0].symbol] = callers

    path = str(program.path)
    assert by_caller == {
        ("Outer.method" if int(program.output) > 10 else "method", path, program.line("method")): about(101),
        ("generator", path, program.line("generator")): about(102),
        ("coroutine", path, program.line("coroutine")): about(103),
        ("recurse", path, program.line("bottom")): about(104),
        ("größe_関数", path, program.line("wide name")): about(105),
        ("old", path, program.line("old thread")): about(106),
        ("new", path, program.line("new thread")): about(107),
        ("forker", path, program.line("child")): pytest.approx(110, abs=2),  # it copies a few pages as well
        ("<lambda>", path, program.line("callback")): about(109),
        ("<module>", "<cell 😀>", 5001): about(110),
    }
    assert [frame.line for frame in whole["recurse"][1:-1]] == [program.line("recursion")] * 700
    assert whole["old"][-1].symbol.endswith("_bootstrap")


@each_python
def test_code_in_the_place_of_freed_code_has_its_own_name_and_lines(python, tmp_path):
    """Each name is used for ten functions, which differ in nothing but their line tables."""
    code = """
    import gc
    gc.freeze()
    addresses = set()
    for number in range(200):
        space = {"touch": touch}
        exec(compile(f"def made_{number // 10}():" + "\\n" * (number + 1) + " touch(3)", "<made>", "exec"), space)
        addresses.add(id(space[f"made_{number // 10}"].__code__))
        space[f"made_{number // 10}"]()
        space.clear()
        gc.collect()  # without the GIL, only this frees a code object
    print(len(addresses), flush=True)
    os._exit(0)
    """
    program = Running(tmp_path, code)
    found = touches(program.sample("minor-faults", python=python), program)
    assert int(program.output) < 100
    assert {callers[0][1:]: count for callers, count in found.items()} == {
        (f"made_{number // 10}", "<made>", number + 2): about(3) for number in range(200)
    }


def test_when_the_store_of_line_tables_is_full_they_are_sent_anew(tmp_path):
    code = """
    def made(): touch(1)
    for number in range(1, 1301):  # they come to 76 MB
        table = made.__code__.co_linetable.ljust(60_000, b"\\0")
        made.__code__ = made.__code__.replace(co_firstlineno=number, co_linetable=table)
        made()
        time.sleep(0.0002)
    time.sleep(0.1)
    touch(100)  # afterwards
    """
    program = Running(tmp_path, code)
    lines = touches_by_line(program.sample("minor-faults", stack_size=1024), program)
    assert lines.pop(program.line("afterwards")) == about(101)
    assert len(lines) > 1000 and sum(lines[number] > 0 for number in range(1251, 1301)) > 25


@each_python
def test_threads_that_run_at_once_with_the_gil_released(python, tmp_path):
    """Without the GIL, 3.14 also gives each of them its own copy of the instructions."""
    before = """
    import zlib
    data = os.urandom(1 << 17)
    def pack():
        while time.thread_time() < 0.06:
            zlib.compress(data)  # packing
    def unpack(packed=zlib.compress(data.hex().encode())):
        while time.thread_time() < 0.06:
            zlib.decompress(packed)  # unpacking
    """
    code = """
    threads = [threading.Thread(target=target) for target in (pack, unpack, pack)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(*(thread.native_id for thread in threads))
    """
    program = Running(tmp_path, code, before)
    samples = program.sample("cpu-clock", python=python, frequency=4000)
    for tid, line in zip(map(int, program.output.split()), ["packing", "unpacking", "packing"], strict=True):
        lines = innermost_lines(samples[samples["tid"] == tid])
        assert lines.total() > 100 and lines[program.line(line)] > 0.9 * lines.total()


def test_native_frames_stand_between_the_python_frames(tmp_path):
    before = """
    import ctypes
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def compare(*_):
        touch(200)
        return 0
    def search(bsearch=ctypes.CDLL(None).bsearch):
        bsearch(None, None, ctypes.c_size_t(1), ctypes.c_size_t(1), compare)
    """
    program = Running(tmp_path, "search()", before)
    (stack, count), *_ = stacks_of(program.sample("minor-faults:u", stack_size=None)).most_common()
    names = [frame.symbol for frame in stack]
    assert count == about(200) and names[-1] == "<module>"
    assert names.index("touch") + 1 == names.index("compare") < names.index("bsearch") < names.index("search")
    assert not any(name.startswith("_PyEval") for name in names)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 does not show which generators are only passed through")
def test_a_throw_through_generators_keeps_native_frames_in_their_places(tmp_path):
    samples = Running(tmp_path, "search()", THROWING).sample("minor-faults:u", stack_size=None)
    assert order_in_throw(samples) == ORDER_IN_THROW


def test_what_is_too_deep_is_cut_and_a_line_beyond_the_limit_is_unknown(tmp_path):
    before = """
    sys.setrecursionlimit(10_000)
    def recurse(depth):
        return recurse(depth - 1) if depth else touch(50)
    exec("def long(a=1):\\n touch(60)\\n" + " a = a * a * a * a\\n" * 8000 + " touch(70)")
    """
    program = Running(tmp_path, "recurse(3000)\nlong()", before)
    samples = program.sample("minor-faults")
    found = touches(samples, program)
    assert {(callers[0].symbol, len(callers), callers[0].line): count for callers, count in found.items()} == {
        ("recurse", 2047, program.text.splitlines().index("def recurse(depth):") + 2): about(50),
        ("long", 2, 2): about(60),
        ("long", 2, 0): about(70),
    }
    assert (samples["truncated_by"] == "too deep").sum() >= 50


SYSTEM_CALLS = """
def calls():
    for _ in range(300):
        os.getppid()  # once
        os.getppid(), os.getppid()  # twice
calls()
if not os.fork():
    os.getppid()  # child
    os._exit(0)
os.wait()
thread = threading.Thread(target=calls)
thread.start(); thread.join()
"""


def calls_by_line(program):
    return {program.line("once"): 600, program.line("twice"): 1200, program.line("child"): 1}


@needs("tracefs")
def test_a_tracepoint_counts_by_line_beside_another_event_and_passes_for_its_other_users(tmp_path):
    program = Running(tmp_path, SYSTEM_CALLS + "touch(100)  # faults")
    event = "syscalls:sys_enter_getppid"
    with program.started() as pid:
        with Sampler(event, "minor-faults", target=Process(pid), call_graph="python", **ROOMY) as sampler:
            with perfev.Counters(event) as counters:
                for _ in range(50):
                    os.getppid()
            program.finish()
    samples = perfev.symbolize(sampler.recording)
    assert counters.read()[event].value == 50
    assert_lines(samples[samples["event"] == 0], calls_by_line(program))
    assert touches_by_line(samples, program) == {program.line("faults"): about(100)}


@needs("tracefs")
def test_readings_that_have_no_sample_are_passed_over(tmp_path):
    code = """
    for _ in range(300):
        os.lseek(null, 1, 0)  # one
        os.lseek(null, 2, 0)  # two
        os.lseek(null, 3, 0)  # three
    """
    program = Running(tmp_path, code, "null = os.open(os.devnull, os.O_RDONLY)")
    event = perfev.tracepoint("syscalls:sys_enter_lseek", filter="offset == 2")
    assert_lines(program.sample(event), {program.line("two"): 300})


@needs("tracefs")
def test_a_tracepoint_reads_no_process_but_the_targets(tmp_path):
    """The sibling has its interpreter at the same addresses. Any function that was read would be among the names."""
    before = """
    def only_in_the_sibling():
        os.getppid()
    reader, writer = os.pipe()
    if sibling := os.fork():
        def only_in_the_target():
            os.write(writer, b".")
            os.waitpid(sibling, 0)
            os.getppid()
    else:
        os.close(writer)
        os.read(reader, 1)
        only_in_the_sibling()
        os._exit(0)
    """
    program = Running(tmp_path, "only_in_the_target()", before)
    program.sample("syscalls:sys_enter_getppid")
    names = program.sampler.recording._parts["python"]
    assert b"only_in_the_target" in names and b"only_in_the_sibling" not in names


@needs("pmu:uprobe")
@pytest.mark.parametrize("kind", [Process, Thread])
def test_a_uprobe_counts_by_line(kind, tmp_path):
    program = Running(tmp_path, SYSTEM_CALLS.partition("if not os.fork")[0])
    with program.started() as pid:
        libc = next(each.path for each in perfev.host.tasks.mappings(pid) if "/libc.so" in each.path)
        samples = program.sample_as(kind(pid), perfev.uprobe(libc, "getppid"))
    assert_lines(samples, {program.line("once"): 300, program.line("twice"): 600})


@needs("breakpoints")
def test_a_breakpoint_names_the_line_that_writes(tmp_path):
    before = "import ctypes\nvariable = ctypes.c_int64()\nprint(ctypes.addressof(variable), end='')"
    program = Running(tmp_path, "for number in range(25):\n    variable.value = number  # write\nos._exit(0)", before)
    with program.started() as pid:
        samples = program.sample_as(Process(pid), perfev.watch(int(program.greeting), length=8))
    assert innermost_lines(samples) == {program.line("write"): 25}


def test_a_list_of_a_process_a_thread_and_this_process_with_a_pause(tmp_path):
    code = "touch(100)  # first\nprint(flush=True)\ninput()\ntouch(200)\nprint(flush=True)\ninput()\ntouch(300)  # last"
    one, other = Running(tmp_path, code, name="one.py"), Running(tmp_path, code, name="other.py")
    own = {}
    exec(compile(Program(tmp_path, "").text, "own.py", "exec"), own)

    def step():
        for each in one, other:
            print(file=each.process.stdin, flush=True)
            each.process.stdout.readline()

    with one.started() as pid, other.started() as tid:
        target = [Process(pid), Thread(tid), Thread()]
        with Sampler("minor-faults", target=target, call_graph="python", **ROOMY) as sampler:
            step()
            sampler.stop()
            step()
            sampler.start()
            step()
            own["touch"](50)
    assert sampler.stack_method == "Python and native stacks, by a signal handler and a BPF program"
    samples = perfev.symbolize(sampler.recording)
    for each in pid, tid:
        found = touches_by_line(samples[samples["pid"] == each], one)
        assert found == {one.line("first"): about(100), one.line("last"): about(300)}
    assert touches(samples[samples["pid"] == os.getpid()], one).total() == about(50)


def test_a_process_that_has_only_just_started(tmp_path):
    program = Program(tmp_path, "sys.stdin.read()\ntouch(100)  # work")
    with subprocess.Popen([sys.executable, program.path], stdin=subprocess.PIPE) as process:
        with Sampler("minor-faults", target=Process(process.pid), call_graph="python", **ROOMY) as sampler:
            process.communicate()
    assert touches_by_line(perfev.symbolize(sampler.recording), program) == {program.line("work"): about(100)}


@needs("program:unshare", "tracefs")
@first_and_last_python
def test_a_process_in_a_pid_namespace(python, tmp_path):
    program = Running(tmp_path, SYSTEM_CALLS)
    with program.started("unshare", "--pid", "--fork", "--kill-child", python) as outer:
        (pid,) = perfev.host.tasks.family([outer]) - {outer}
        samples = program.sample_as(Process(pid), "syscalls:sys_enter_getppid")
    assert_lines(samples, calls_by_line(program))


@needs("program:unshare", "tracefs")
def test_from_inside_a_container(tmp_path):
    """There the Sampler cannot know the pids that BPF goes by."""
    program = Running(tmp_path, SYSTEM_CALLS + "touch(100)  # faults")
    sampling = f"""if True:
        import perfev, subprocess, sys
        with subprocess.Popen([sys.executable, {str(program.path)!r}], stdin=-1, stdout=-1) as process:
            process.stdout.readline()
            with perfev.Sampler("syscalls:sys_enter_getppid", "minor-faults", target=perfev.Process(process.pid),
                                call_graph="python", output={str(tmp_path / "perf.data")!r}, **{ROOMY}):
                process.communicate()
    """
    subprocess.run(["unshare", "--pid", "--fork", "--mount-proc", sys.executable, "-c", sampling], check=True)
    samples = perfev.symbolize(perfev.load(tmp_path / "perf.data"))
    assert_lines(samples[samples["event"] == 0], calls_by_line(program))
    assert touches_by_line(samples, program) == {program.line("faults"): about(100)}


@needs("tracefs")
def test_context_switches_name_the_line_that_sleeps(tmp_path):
    code = """
    naps = 0
    while naps < 20:
        before = times_blocked()
        time.sleep(0.002)  # nap
        naps += times_blocked() > before
    """
    program = Running(tmp_path, code, before=TIMES_BLOCKED)
    samples = program.sample("context-switches", "sched:sched_switch")
    for event in 0, 1:
        assert innermost_lines(samples[samples["event"] == event])[program.line("nap")] >= 20


@first_and_last_python
def test_wall_time_in_a_child_that_a_thread_has_forked(python, tmp_path):
    code = """
    def forker():
        if not os.fork():
            time.sleep(0.4)  # child
            os._exit(0)
        os.wait()  # parent
    thread = threading.Thread(target=forker)
    thread.start(); thread.join()
    """
    program = Running(tmp_path, code)
    lines = innermost_lines(program.sample("cpu-clock", python=python, wall=True))
    assert lines.keys() >= {program.line("child"), program.line("parent")}


def test_a_page_that_is_not_there_makes_one_frame_unknown_and_is_brought_in(tmp_path):
    """It stands for one that is swapped out. The end of the line table is in memory that nothing has touched."""
    before = """
    import ctypes
    ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # no huge pages
    def cold(pages):
        touch(pages)  # cold
    table, lines = bytes(40 << 20), cold.__code__.co_linetable
    ctypes.memmove(table, lines, len(lines))
    cold.__code__ = cold.__code__.replace(co_linetable=table)
    """
    program = Running(tmp_path, "cold(1)\nprint(flush=True)\ninput()\ncold(50)  # later", before)
    with program.started() as pid, Sampler("minor-faults", target=Process(pid), call_graph="python") as sampler:
        print(file=program.process.stdin, flush=True)
        program.process.stdout.readline()
        first = touches(perfev.symbolize(sampler.recording), program)
        program.finish()
    assert [[frame.symbol for frame in callers] for callers in first] == [["unknown", "<module>"]]
    later = touches(perfev.symbolize(sampler.recording), program) - first
    assert {tuple(frame.line for frame in callers): count for callers, count in later.items()} == {
        (program.line("cold"), program.line("later")): about(50)
    }


@pytest.mark.skipif(not any("3.14" in python for python in PYTHONS), reason="it needs concurrent.interpreters")
def test_a_thread_that_enters_a_subinterpreter_and_leaves_it(tmp_path):
    before = "from concurrent import interpreters\nsub = interpreters.create()\nsub.exec(open(__file__).read(TOOLS))"
    code = "touch(100)  # before\nsub.exec('def inside(): touch(200)\\ninside()')\ntouch(300)  # after"
    program = Running(tmp_path, code, before.replace("TOOLS", str(len(TOOLS))))
    found = touches(program.sample("minor-faults", python=next(each for each in PYTHONS if "3.14" in each)), program)
    assert {(callers[0].symbol, callers[0].line): count for callers, count in found.items()} == {
        ("<module>", program.line("before")): about(100),
        ("inside", 1): about(200),
        ("<module>", program.line("after")): about(300),
    }


def test_after_an_exec_there_are_native_stacks_and_a_warning(tmp_path):
    program = Running(tmp_path, "touch(100)  # before\nos.execvp('sh', ['sh', '-c', 'sh -c :; sh -c :'])")
    with pytest.warns(PerfevWarning, match="samples have no Python frames: .* started with exec"):
        samples = program.sample("minor-faults")
    assert touches_by_line(samples, program) == {program.line("before"): about(100)}
    assert set(innermost_lines(samples[samples["comm"] == "sh"])) == {None}


@needs("tracefs")
def test_readings_that_find_no_room_leave_their_samples_without_python_frames(tmp_path, monkeypatch):
    """The ring is smaller than a deep stack, whose samples must not get the shallow one from just before or after."""
    monkeypatch.setattr("perfev.live.sampling.python.attached.RING_SIZE", 16 << 10)
    before = """
    def deep(depth):
        return deep(depth - 1) if depth else os.getppid()
    """
    program = Running(tmp_path, "for _ in range(20):\n    os.getppid()  # shallow\n    deep(900)", before)
    with pytest.warns(PerfevWarning, match="came faster than they were taken"):
        samples = program.sample("syscalls:sys_enter_getppid")
    assert len(samples) == 40 and innermost_lines(samples[1::2]) == {None: 20}
    assert set(innermost_lines(samples[::2])) <= {program.line("shallow"), None}


def test_a_fork_of_the_samplers_process_leaves_it_alone(tmp_path):
    program = Running(tmp_path, "touch(100)  # work")
    with program.started() as pid, Sampler("minor-faults", target=Process(pid), call_graph="python") as sampler:
        system.in_child(sampler.close)
        program.finish()
    assert touches_by_line(perfev.symbolize(sampler.recording), program) == {program.line("work"): about(100)}


@needs("tracefs")
def test_nothing_is_left_open(tmp_path):
    def sample():
        Running(tmp_path, "os.getppid()").sample("syscalls:sys_enter_getppid", "cpu-clock")
        with open("/proc/self/maps") as maps:
            return system.holdings(), maps.read().count("bpf")

    assert sample() == sample()
