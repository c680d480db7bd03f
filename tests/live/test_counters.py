import concurrent.futures
import os
import pickle
import shutil
import subprocess
import threading
import time
import tracemalloc

import numpy as np
import pytest

import perfev
from perfev import Command, Counters, Cpus, Process, StateError, Thread

from support import needs, system, workload
from support.workload import SLACK, Pages

pytestmark = needs("perf_event")
OWN_TARGETS = pytest.mark.parametrize("target", [Process(), Thread()], ids=["process", "thread"])


def faults(counts):
    return counts["minor-faults"].value


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@OWN_TARGETS
def test_faults_are_counted(target):
    pages = Pages(3000)
    with Counters("minor-faults", "task-clock", target=target) as counters:
        pages.touch()
    Pages(500).touch()
    counts = counters.read()
    count = counts["minor-faults"]
    assert 3000 <= count.value < 3000 + SLACK
    assert (type(count.value), count.raw, count.coverage, count.scope, count.unit) == (int, count.value, 1, "task", "")
    assert counts["task-clock"].unit == "ns"
    assert counts["task-clock"].value > 0
    assert counters.read() == counts == pickle.loads(pickle.dumps(counts))


@OWN_TARGETS
def test_start_stop_and_reset(target):
    counters = Counters("minor-faults", target=target)
    Pages(500).touch()
    assert (faults(counters.read()), counters.read()["minor-faults"].enabled) == (0, 0)
    for expected in 1000, 2000:
        counters.start()
        counters.start()
        Pages(1000).touch()
        counters.stop()
        Pages(500).touch()
        counters.stop()
        assert expected <= faults(counters.read()) < expected + SLACK
    counters.reset()
    assert (faults(counters.read()), counters.read()["minor-faults"].enabled) == (0, 0)
    counters.start()
    Pages(500).touch()
    counters.reset()
    Pages(1000).touch()
    counters.close()
    assert 1000 <= faults(counters.read()) < 1000 + SLACK


def test_a_pool_that_was_already_running_is_counted():
    blocks, barrier = [Pages(2500) for _ in range(4)], threading.Barrier(4)

    def work(pages):
        barrier.wait()
        if pages:
            pages.touch()
        return threading.get_native_id()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        tids = set(pool.map(work, [None] * 4))
        with Counters("minor-faults") as counters:
            list(pool.map(work, blocks))
    assert 10_000 <= faults(counters.read()) < 10_000 + SLACK
    by_origin = counters.read().by_origin()
    assert all(2500 <= faults(by_origin[tid]) < 2500 + SLACK for tid in tids)
    assert sum(map(faults, by_origin.values())) == faults(counters.read())


@pytest.mark.parametrize(("target", "expected"), [(Process(), 2000), (Process(children=False), 2000), (Thread(), 0)])
def test_a_later_thread(target, expected):
    pages = Pages(2000)
    with Counters("minor-faults", target=target) as counters:
        in_thread(pages.touch)
    assert expected <= faults(counters.read()) < expected + SLACK


@pytest.mark.parametrize(("children", "expected"), [(True, 3000), (False, 0)])
def test_a_later_child(children, expected):
    def count(pages):
        with Counters("minor-faults", target=Process(children=children)) as counters:
            subprocess.run(workload.toucher(pages), check=True)
        return faults(counters.read())

    count(1)
    assert count(3001) - count(1) == pytest.approx(expected, abs=SLACK)


def test_a_command_is_counted_from_its_exec_and_alone():
    def count(pages):
        command = Command(workload.toucher(pages))
        with system.no_leaks(), Counters("minor-faults", target=command) as counters:
            Pages(5000).touch()
            subprocess.run(workload.toucher(4000), check=True)
        assert command.returncode == 0
        assert list(counters.read().by_origin()) == [command.pid]
        return faults(counters.read())

    baseline = count(1)
    assert baseline < 3000
    assert count(2001) - baseline == pytest.approx(2000, abs=30)


def test_a_command_gets_its_settings(tmp_path):
    code = "import os, sys; print(os.getcwd(), os.environ['WORD'], input()); sys.exit(3)"
    command = Command(
        workload.python(code), env={"WORD": "a"}, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    counters = Counters("task-clock", target=command)
    assert command.pid is command.returncode is None
    with counters:
        output = command.process.communicate(b"b\n")[0]
    assert (output.decode().split(), command.returncode) == ([str(tmp_path), "a", "b"], 3)


def test_an_exception_or_an_early_close_kills_and_reaps_the_command():
    command = Command(["sleep", "100"])
    with system.no_leaks():
        with pytest.raises(ZeroDivisionError), Counters("task-clock", target=command):
            _ = 1 / 0
        assert command.returncode == -9
        with Counters("task-clock", target=command) as counters:
            assert not counters.wait(0.01)
            with pytest.raises(StateError, match="still running"):
                Counters("task-clock", target=command)
            counters.close()
        assert command.returncode == -9
        Counters("task-clock", target=command).close()  # never started


def test_commands_that_cannot_run():
    with system.no_leaks(), pytest.raises(FileNotFoundError, match="cannot run no-such-program") as caught:
        with Counters("task-clock", target=Command(["no-such-program"])):
            pass
    assert isinstance(caught.value, perfev.TargetError)
    with pytest.raises(TypeError, match="list of arguments"):
        Command("ls -l")


def test_a_command_sees_the_end_of_a_piped_input():
    command = Command(["cat"], stdin=subprocess.PIPE)
    with Counters("task-clock", target=command):
        pass
    assert command.returncode == 0


def test_a_missing_working_directory_is_named():
    with pytest.raises(perfev.CommandNotFoundError, match="true in /no/where"):
        with Counters("task-clock", target=Command(["true"], cwd="/no/where")):
            pass


@needs("root")
def test_a_command_whose_exec_would_end_its_events_is_refused(tmp_path):
    if os.statvfs(tmp_path).f_flag & os.ST_NOSUID:
        pytest.skip("needs a temporary folder that honours set-user-ID")
    program = shutil.copy(shutil.which("true"), tmp_path)
    os.chown(program, 65534, -1)
    os.chmod(program, 0o4755)
    with system.no_leaks(), pytest.raises(perfev.AccessError, match="is set-user-ID"):
        Counters("task-clock", target=Command(["true"], env={"PATH": str(tmp_path)}))


def test_another_process():
    code = "print(flush=True); input()\n" + workload.toucher(2000)[-1]
    with subprocess.Popen(
        workload.python("import mmap, os; " + code), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        with Counters("minor-faults", target=Process(child.pid)) as counters:
            os.write(child.stdin.fileno(), b"\n")
            assert counters.wait(60)
    assert 2000 <= faults(counters.read()) < 2000 + SLACK


@needs("root")
def test_cpus():
    pages = Pages(2000)
    with system.pinned() as cpu, Counters("minor-faults", "cpu-clock", target=Cpus()) as counters:
        pages.touch()
    counts = counters.read()
    assert tuple(counts.by_cpu()) == perfev.Host().online_cpus
    assert faults(counts.by_cpu()[cpu]) >= 2000
    assert (
        sum(map(faults, counts.by_cpu().values())) == sum(map(faults, counts.by_package().values())) == faults(counts)
    )
    assert counts["cpu-clock"].scope == "cpu"
    with pytest.raises(StateError, match="by origin"):
        counts.by_origin()
    assert Cpus(" 0-2, 5").cpus == Cpus([5, 0, 1, 2]).cpus == (0, 1, 2, 5)


def test_a_task_has_no_breakdown_by_cpu():
    with Counters("minor-faults") as counters, pytest.raises(StateError, match="Cpus or Cgroup"):
        counters.read().by_cpu()


@OWN_TARGETS
def test_groups_lists_events_and_attrs(target):
    events = (
        "{minor-faults, task-clock}:S,Page_Faults ",
        perfev.parse_event("faults").named("mine"),
        perfev.Attr(type=1, config=6),
    )
    pages = Pages(1000)
    with Counters(*events, target=target) as counters:
        pages.touch()
    counts = counters.read()
    assert list(counts) == ["minor-faults", "task-clock", "Page_Faults", "mine", "major-faults"]
    assert all(1000 <= counts[name].value < 1000 + SLACK for name in ("minor-faults", "page-faults", "mine"))
    assert counts["task-clock"].enabled == counts["minor-faults"].enabled
    with pytest.raises(KeyError, match="Did you mean 'minor-faults'"):
        counts["minor-fault"]


def test_a_name_twice_or_no_name():
    with pytest.raises(perfev.EventError, match="'cs' is given twice"):
        Counters("cs", "{task-clock,cs}")
    with pytest.raises(perfev.EventError, match="no event"):
        Counters()


@needs("root")
def test_no_exclusion_is_set_unasked():
    with Counters("minor-faults") as counters:
        assert not any("exclude" in name for name in counters.attrs[0].to_dict())
    assert not counters.read()["minor-faults"].user_only


@needs("root")
def test_asking_for_a_false_zero_warns():
    with pytest.warns(perfev.PerfevWarning, match="only in the kernel"):
        Counters("context-switches:u").close()


def test_differences():
    pages = Pages(700)
    with Counters("minor-faults") as counters, Counters("minor-faults") as other:
        Pages(300).touch()
        before = counters.read()
        pages.touch()
        after = counters.read()
    assert 700 <= faults(after - before) < 700 + SLACK
    with pytest.raises(StateError, match="earlier reading from the later"):
        _ = before - after
    with pytest.raises(StateError, match="same Counters"):
        _ = other.read() - before


@OWN_TARGETS
def test_read_into(target):
    array = np.zeros((3, 3), np.uint64)
    with Counters("{minor-faults,faults}", "task-clock", target=target) as counters:
        Pages(400).touch()
        counters.read_into(array)
        assert 400 <= array[0, 0] < 400 + SLACK
        tracemalloc.start()
        for _ in range(100):
            counters.read_into(array)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (kept, peak < 200) == (0, True)  # the loop and the call's own arguments
    counters.read_into(array)
    assert array.tolist() == [[count.raw, count.enabled, count.running] for count in counters.read().values()]
    for wrong in (
        np.zeros((2, 3), np.uint64),
        np.zeros((3, 3)),
        np.zeros((3, 6), np.uint64)[:, ::2],
        bytes(72),
        [0] * 9,
        None,
    ):
        with pytest.raises((ValueError, TypeError), match=r"shape \(3, 3\)"):
            counters.read_into(wrong)


def test_intervals_keep_to_their_grid_and_add_up():
    blocks, ends = [Pages(300) for _ in range(4)], []
    with Counters("minor-faults", target=Thread()) as counters:
        for counts in counters.intervals(0.05):
            assert counts.span[0] == (ends[-1] if ends else 0)
            assert (300 if ends else 0) <= faults(counts) < 300 + SLACK
            ends.append(counts.span[1])
            if len(ends) < 5:
                blocks.pop().touch()
            else:
                break
    assert all(end >= 0.05 * (n + 1) for n, end in enumerate(ends))


def test_a_slow_caller_does_not_shift_the_intervals(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + max(seconds, 1e-9)))
    ends = []
    with Counters("minor-faults") as counters:
        for delay, counts in zip([0.3, 0.9, 2.5, 0, 0], counters.intervals(1), strict=False):
            ends.append(counts.span[1])
            now[0] += delay
    assert ends == pytest.approx([1, 2, 3, 6, 7])


def test_intervals_end_with_the_command():
    counters = Counters("minor-faults", target=Command(workload.toucher(2000)))
    parts = list(counters.intervals(0.005))
    counters.close()
    assert sum(map(faults, parts)) == faults(counters.read()) > 2000


def test_a_command_s_intervals_include_what_it_did_before_the_loop():
    with Counters("minor-faults", target=Command(workload.toucher(2000))) as counters:
        counters.wait()
        (first,), (later,) = counters.intervals(10), counters.intervals(10)
    assert (faults(first), faults(later)) == (faults(counters.read()), 0) and faults(first) > 2000


def test_readings_across_a_reset_are_not_subtracted():
    with Counters("minor-faults", target=Thread()) as counters:
        earlier = counters.read()
        counters.reset()
        Pages(1000).touch()
        with pytest.raises(StateError, match=r"reset\(\) between"):
            counters.read() - earlier


def test_a_count_compares_as_its_value():
    with Counters("minor-faults", "emulation-faults", target=Thread()) as counters:
        Pages(100).touch()
    some, none = counters.read().values()
    assert some and not none
    assert none == 0 and some != 0 and 100 <= some < 100 + SLACK and some > np.uint64(99)
    assert some == counters.read()["minor-faults"] != none


def test_waiting_before_the_start():
    counters = Counters("minor-faults", target=Command(["true"]))
    with pytest.raises(StateError, match="not been started"):
        counters.wait()
    counters.close()


def test_use_after_close():
    counters = Counters("minor-faults")
    counters.close()
    counters.close()
    counters.stop()
    for call in (
        counters.start,
        counters.reset,
        lambda: counters.intervals(1),
        lambda: counters.fds("minor-faults"),
    ):
        with pytest.raises(StateError, match="closed"):
            call()
