"""Which Python frames a sample gets. Page faults are the event wherever a known number serves."""

import collections
import ctypes
import mmap
import runpy
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import perfev
from perfev import Sampler

from support import needs, system
from support.pythons import (
    ORDER_IN_THROW,
    THROWING,
    Program,
    about,
    each_python,
    in_function,
    needs_python_frames,
    order_in_throw,
    stacks_of,
    touches,
    touches_by_line,
)

pytestmark = needs_python_frames

KINDS_OF_CODE = """
import asyncio
class Outer:
    def method(self):
        touch(101)  # method
def generator():
    yield touch(102)  # generator
async def coroutine():
    await asyncio.sleep(0)
    touch(103)  # coroutine
async def awaiter():
    await coroutine()  # awaiter
def recurse(depth):
    if depth:
        return recurse(depth - 1)  # recursion
    touch(104)  # bottom
def in_thread():
    touch(105)  # thread
def größe_関数():
    touch(106)  # wide name
class Made:
    def __init__(self, pages):
        touch(pages)  # init

Outer().method()
list(generator())
asyncio.run(awaiter())
recurse(700)
thread = threading.Thread(target=in_thread)
thread.start(); thread.join()
größe_関数()
for _ in range(107):
    Made(1)
sorted([108], key=lambda pages: touch(pages))  # callback
exec(compile("\\n" * 5000 + "touch(109)", "<cell 😀>", "exec"))
print(sys.version_info[1])
"""


@each_python
def test_each_kind_of_code_has_its_name_file_and_line(python, tmp_path):
    program = Program(tmp_path, KINDS_OF_CODE)
    samples = program.sample("minor-faults", python)
    by_caller = collections.Counter()
    whole = {}
    for callers, count in touches(samples, program).items():
        by_caller[callers[0][1:]] += count
        whole[callers[0].symbol] = callers

    has_qualified_names = int(program.output) > 10
    path = str(program.path)
    assert by_caller == {
        ("Outer.method" if has_qualified_names else "method", path, program.line("method")): about(101),
        ("generator", path, program.line("generator")): about(102),
        ("coroutine", path, program.line("coroutine")): about(103),
        ("recurse", path, program.line("bottom")): about(104),
        ("in_thread", path, program.line("thread")): about(105),
        ("größe_関数", path, program.line("wide name")): about(106),
        ("Made.__init__" if has_qualified_names else "__init__", path, program.line("init")): about(107),
        ("<lambda>", path, program.line("callback")): about(108),
        ("<module>", "<cell 😀>", 5001): about(109),
    }
    assert whole["coroutine"][1][1:] == ("awaiter", path, program.line("awaiter"))
    assert [frame.line for frame in whole["recurse"][1:-1]] == [program.line("recursion")] * 700
    assert whole["in_thread"][-1].symbol.endswith("_bootstrap")
    assert len(whole["Made.__init__" if has_qualified_names else "__init__"]) == 2


@each_python
def test_a_code_object_in_the_place_of_a_freed_one_has_its_own_name(python, tmp_path):
    code = """
    import gc
    gc.freeze()
    addresses = set()
    for number in range(100, 300):
        space = {"touch": touch}
        exec(compile("\\n" * number + f"def made_{number}(): touch(3)", f"<file {number}>", "exec"), space)
        addresses.add(id(space[f"made_{number}"].__code__))
        space[f"made_{number}"]()
        space.clear()
        gc.collect()  # without the GIL, only this frees a code object
    print(len(addresses))
    """
    program = Program(tmp_path, code)
    found = touches(program.sample("minor-faults", python), program)
    assert int(program.output) < 100
    assert {callers[0][1:]: count for callers, count in found.items()} == {
        (f"made_{number}", f"<file {number}>", number + 1): about(3) for number in range(100, 300)
    }


@each_python
def test_threads_that_run_one_function_at_once(python, tmp_path):
    """Without the GIL, 3.14 gives each of them its own copy of the instructions."""
    code = """
    def work():
        for _ in range(20):
            touch(5)  # first
            touch(15)  # second
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    """
    program = Program(tmp_path, code)
    found = touches_by_line(program.sample("minor-faults", python), program)
    assert found == pytest.approx({program.line("first"): 400, program.line("second"): 1200}, rel=0.01)


def test_a_stack_that_is_too_deep_keeps_its_innermost_frames(tmp_path):
    code = """
    sys.setrecursionlimit(10_000)
    def recurse(depth):
        return recurse(depth - 1) if depth else touch(50)
    recurse(3000)
    """
    program = Program(tmp_path, code)
    samples = program.sample("minor-faults")
    ((callers, count),) = touches(samples, program).items()
    assert count == about(50) and len(callers) == 2047 and {frame.symbol for frame in callers} == {"recurse"}
    assert set(in_function(samples, "touch")["truncated_by"].tolist()) == {"too deep"}


def test_native_frames_stand_between_the_python_frames_that_they_lie_between(tmp_path):
    program = Program(tmp_path, "")
    touch = runpy.run_path(program.path)["touch"]

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    def compare(*_):
        touch(40)
        return 0

    def search():
        ctypes.CDLL(None).bsearch(None, None, ctypes.c_size_t(1), ctypes.c_size_t(1), compare)

    with Sampler("minor-faults:u", call_graph="python") as sampler:
        search()
    hidden, shown = (perfev.symbolize(sampler.recording, interpreter=each) for each in (False, True))
    (stack, count), *_ = stacks_of(hidden).most_common()
    names = [frame.symbol.rpartition(".")[2] for frame in stack]
    assert count == about(40) and names[names.index("touch") + 1] == "compare"
    assert names.index("compare") < names.index("bsearch") < names.index("search")
    assert stack[-1].kind == "python" and not any(name.startswith("_PyEval") for name in names)
    assert (hidden["symbol"] == stack[0].symbol).sum() >= 40 and not (shown["symbol"] == "touch").any()

    (whole, _), *_ = stacks_of(shown).most_common()
    assert [frame for frame in whole if frame in stack] == list(stack)
    assert whole[[frame.symbol for frame in whole].index("touch") - 1].symbol.startswith("_PyEval_EvalFrameDefault")


@each_python
def test_a_throw_through_generators_keeps_native_frames_in_their_places(python, tmp_path):
    program = Program(tmp_path, THROWING + "search()\nprint(sys.version_info[1])")
    samples = program.sample("minor-faults:u", python)
    if int(program.output) == 10:
        pytest.skip("3.10 does not show which generators are only passed through")
    assert order_in_throw(samples) == ORDER_IN_THROW


@each_python
def test_a_line_that_never_runs_has_no_samples(python, tmp_path):
    """Before 3.13, the jump back has no line, and stands right after the code of that one."""
    code = """
    def loop():
        for number in range(4_000_000):
            try:
                if number < 0:
                    print(number)  # never
            except ValueError:
                pass
    loop()
    """
    program = Program(tmp_path, code)
    stacks = stacks_of(in_function(program.sample("cpu-clock", python, frequency=10_000), "loop"), "python")
    assert stacks.total() > 100 and program.line("never") not in {stack[0].line for stack in stacks}


def test_a_file_name_that_is_not_utf_8_is_kept(tmp_path):
    program = Program(tmp_path, r"exec(compile('touch(50)', 'caf\udce9.py', 'exec'))")
    assert [callers[0].file for callers in touches(program.sample("minor-faults"), program)] == ["caf\udce9.py"]


def test_numpy_stands_under_the_line_that_called_it_while_the_gil_is_released():
    numbers = np.random.default_rng(0).random(1_000_000)
    is_done = threading.Event()

    def sort():
        end = time.thread_time() + 0.3
        while time.thread_time() < end:
            numbers.copy().sort()
        is_done.set()

    def count():
        while not is_done.is_set():
            pass

    sorter = threading.Thread(target=sort)
    with Sampler("cpu-clock:u", frequency=2000, call_graph="python") as sampler:
        sorter.start()
        count()
    samples = perfev.symbolize(sampler.recording)
    in_numpy = samples[np.array(["multiarray" in name for name in samples["dso"].tolist()])]
    assert len(in_numpy) > 200 and set(in_numpy["tid"].tolist()) == {sorter.native_id}
    lines = {stack[0][2:] for stack in stacks_of(in_numpy, "python")}
    assert lines == {(__file__, sort.__code__.co_firstlineno + 3)}


@each_python
def test_shares_of_time_agree_with_the_programs_own_clock(python, tmp_path):
    code = """
    def make(name):
        space = {}
        exec(f"def {name}(n):\\n for _ in range(n): pass", space)
        return space[name]
    work = {make(f"share_{share}"): share * 2000 for share in (5, 10, 20, 25, 40)}
    spent = dict.fromkeys(work, 0)
    while sum(spent.values()) < 0.5:
        for function, size in work.items():
            before = time.thread_time()
            function(size)
            spent[function] += time.thread_time() - before
    for function, seconds in spent.items():
        print(function.__name__, seconds / sum(spent.values()))
    """
    program = Program(tmp_path, code)
    found = collections.Counter()
    for stack, count in stacks_of(program.sample("cpu-clock", python, frequency=8000), "python").items():
        if stack and stack[0].symbol.startswith("share_"):
            found[stack[0].symbol] += count
    true = {name: float(share) for name, share in map(str.split, program.output.splitlines())}
    assert {name: count / found.total() for name, count in found.items()} == pytest.approx(true, abs=0.02)


@needs("root", "tracefs")
@pytest.mark.parametrize("event", ["syscalls:sys_enter_getppid", "raw_syscalls:sys_enter", "raw_syscalls:sys_exit"])
def test_system_calls_are_counted_by_line(event, tmp_path):
    code = """
    for _ in range(300):
        os.getppid()  # once
        os.getppid(), os.getppid()  # twice
    """
    program = Program(tmp_path, code)
    found = collections.Counter()
    for stack, count in stacks_of(program.sample(event), "python").items():
        found[stack[0][2:] if stack else None] += count
    path = str(program.path)
    assert (found[path, program.line("once")], found[path, program.line("twice")]) == (300, 600)


@needs("breakpoints")
def test_a_breakpoint_names_the_line_that_writes():
    variable = ctypes.c_int64()
    with Sampler(perfev.watch(variable), call_graph="python") as sampler:
        for number in range(25):
            variable.value, line = number, sys._getframe().f_lineno
    stacks = stacks_of(perfev.symbolize(sampler.recording), "python")
    assert [(stack[0][2:], count) for stack, count in stacks.items()] == [((__file__, line), 25)]


def _faults_in_this_process(folder, **keywords):
    program = Program(folder, "def work():\n    touch(5000)  # work")
    work = runpy.run_path(program.path)["work"]
    with Sampler("minor-faults", call_graph="python", **keywords) as sampler:
        work()
    return program, sampler


@needs("root")
def test_an_ordinary_user_loses_no_sample_of_a_burst(tmp_path):
    program = Program(tmp_path, "def work():\n    touch(5000)  # work")
    work = runpy.run_path(program.path)["work"]

    def as_user():
        with Sampler("minor-faults", call_graph="python") as sampler:
            work()
        assert sampler.recording.lost == 0
        assert touches_by_line(perfev.symbolize(sampler.recording), program) == {program.line("work"): about(5000)}

    system.unprivileged(as_user)


@pytest.mark.parametrize("target", [perfev.Thread(), perfev.Process(inherit=False), [perfev.Thread()]], ids=repr)
def test_the_other_targets_in_this_process(target, tmp_path):
    program, sampler = _faults_in_this_process(tmp_path, target=target)
    assert sampler.stack_method == "Python and native stacks, by a signal handler"
    assert touches_by_line(perfev.symbolize(sampler.recording), program) == {program.line("work"): about(5000)}


def test_two_samplers_and_pauses(tmp_path):
    program = Program(tmp_path, "def one():\n    touch(100)  # one\ndef two():\n    touch(200)  # two")
    space = runpy.run_path(program.path)
    # It must not follow the other Sampler's unwinding thread, which blocks the signal and so cannot wait for room.
    target = perfev.Process(inherit=False)
    paused = Sampler("{minor-faults,major-faults}", "cpu-clock/call-graph=fp/", target=target, call_graph="python")
    with Sampler("minor-faults", call_graph="python") as whole:
        with paused:
            space["one"]()
            paused.stop()
            space["two"]()
            paused.start()
            space["one"]()
        space["two"]()
    one, two = program.line("one"), program.line("two")
    assert touches_by_line(perfev.symbolize(whole.recording), program) == {one: about(200), two: about(400)}
    assert touches_by_line(perfev.symbolize(paused.recording), program) == {one: about(200)}


@needs("program:perf")
def test_the_file_alone_gives_the_names_and_perf_reads_it(tmp_path):
    program, _ = _faults_in_this_process(tmp_path, output=tmp_path / "perf.data")
    program.path.unlink()
    expected = {program.line("work"): about(5000)}
    recording = perfev.load(tmp_path / "perf.data")
    assert touches_by_line(perfev.symbolize(recording), program) == expected

    symbolizer = perfev.analysis.Symbolizer()
    batches = perfev.stream(tmp_path / "perf.data", batch_size=256 << 10)
    assert sum((touches_by_line(symbolizer(batch), program) for batch in batches), collections.Counter()) == expected

    script = ["perf", "script", "-F", "tid,event", "-i", tmp_path / "perf.data"]
    printed = subprocess.run(script, capture_output=True, text=True, check=True)
    assert (printed.stdout.count("minor-faults"), printed.stderr) == (len(recording.samples), "")


def test_batches_have_the_names(tmp_path):
    program = Program(tmp_path, "touch(100)  # early\ntime.sleep(0.2)\ndef new(): touch(200)  # late\nnew()")
    symbolizer, found = perfev.analysis.Symbolizer(), collections.Counter()
    with Sampler("minor-faults", target=perfev.Command([sys.executable, program.path]), call_graph="python") as sampler:
        for batch in sampler.batches():
            found += touches_by_line(symbolizer(batch), program)
    assert found == {program.line("early"): about(100), program.line("late"): about(200)}


def test_frames_whose_names_are_damaged_are_unknown(tmp_path):
    _, sampler = _faults_in_this_process(tmp_path)
    recording = sampler.recording
    frames = perfev.symbolize(recording._with_parts({"python": bytes(mmap.PAGESIZE)})).frames
    assert set(frames["symbol"][frames["kind"] == "python"].tolist()) == {"unknown"}
