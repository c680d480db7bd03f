"""profile() on Python programs whose answer is known."""

import pickle
import runpy
import sys

import pytest

import perfev
from perfev import analysis

from support import ROOT, needs, system
from support.browser import browser_at
from support.pythons import Program, about, needs_python_frames

pytestmark = needs_python_frames

PROGRAM = ROOT / "benchmarks/python_program.py"


@pytest.fixture(scope="module")
def program():
    return runpy.run_path(str(PROGRAM))


@pytest.fixture(scope="module")
def timed(program):
    """A profile of five functions, and the seconds that each took by its own clock."""
    with perfev.profile("cpu-clock", frequency=999, target=perfev.Thread()) as profile:
        seconds = program["spend_time"](8)
    return profile, seconds


def test_samples_have_the_right_function_and_line(program, timed):
    profile, seconds = timed
    hot_lines = {(name, program[name].__code__.co_firstlineno + 1) for name in seconds}
    rows = profile.top(by=["symbol", "line"])
    right = sum(row["samples"] for row in rows if (row["symbol"], row["line"]) in hot_lines)
    assert right >= 0.99 * len(profile.samples) > 100


def test_shares_agree_with_the_functions_own_clocks(timed):
    profile, seconds = timed
    shares = {row["symbol"]: row["share"] for row in profile.top(by="symbol") if row["symbol"] in seconds}
    assert shares == pytest.approx({name: own / sum(seconds.values()) for name, own in seconds.items()}, abs=0.02)


def check_faults(program):
    with perfev.profile("minor-faults") as profile:
        pages = program["touch_pages"](1000)
    rows = profile.top(by=["symbol", "line"])
    found = {row["line"]: row["period"] for row in rows if row["symbol"] == "touch_pages" and row["line"] in pages}
    assert found == pytest.approx(pages, rel=0.01)


def test_each_line_has_the_pages_that_it_touched(program):
    check_faults(program)


@needs("root", "paranoid_2")
def test_an_ordinary_user_gets_the_same(program):
    system.unprivileged(lambda: check_faults(program))


def test_wall_time_adds_up_to_each_threads_life(program):
    with perfev.profile(wall=True) as profile:
        lifetimes = program["wait_in_threads"](2)
    assert profile.method.startswith("wall-clock")
    found = {row["tid"]: row["period"] / 1e9 for row in profile.top(by="tid")}
    for tid, lifetime in lifetimes.items():
        assert lifetime.least * 0.97 <= found[tid] <= lifetime.most * 1.03


def test_a_wait_stands_at_its_line_in_a_joined_file(tmp_path):
    code = """
    time.sleep(0.4)  # the wait
    """
    command = perfev.Command([sys.executable, Program(tmp_path, code).path])
    with perfev.profile(wall=True, target=command, output=tmp_path / "wall.data") as profile:
        pass
    (row,) = [row for row in profile.top() if row["off_cpu"] and row["source"].endswith("# the wait")]
    assert row["period"] >= 0.97 * 0.4e9
    joined = perfev.concat(perfev.stream(tmp_path / "wall.data"))
    assert {name: row[name] for name in row if name != "source"} in list(analysis.top(joined))


@needs("program:chromium", "module:playwright")
def test_the_flame_graph_of_a_real_profile(timed, tmp_path):
    profile, _ = timed
    profile.write(tmp_path / "out.html")
    hottest = profile.top()[0]
    with browser_at(tmp_path / "out.html") as page:
        assert page.title() == profile.method
        page.get_by_label("Hide native frames").check()
        page.get_by_label("Invert").check()
        page.get_by_text(f"{hottest['symbol']} ({hottest['srcline']})").hover()
        assert page.text_content("#details").endswith(f"{hottest['share']:.2%}")


def touches_of(samples):
    rows = analysis.top(samples, by=["symbol", "file", "line"])
    return {row["file"].rpartition("/")[2]: row["samples"] for row in rows[:2] if row["symbol"] == "touch"}


def test_concat_keeps_the_python_names_of_each_run(tmp_path):
    recordings = []
    for name, pages in ("one.py", 3000), ("two.py", 2000):
        command = perfev.Command([sys.executable, Program(tmp_path, f"touch({pages})", name).path])
        with perfev.profile("minor-faults:u", target=command, output=tmp_path / "run.data") as profile:
            pass
        recordings.append(pickle.loads(pickle.dumps(profile.recording)))
    perfev.save(perfev.concat(recordings), tmp_path / "both.data")
    expected = {"one.py": about(3000), "two.py": about(2000)}
    assert touches_of(perfev.load(tmp_path / "both.data")) == expected
    assert touches_of(perfev.concat(map(perfev.symbolize, recordings))) == expected


def test_concat_keeps_each_name_of_many_batches_once(tmp_path):
    code = """
    for number in range(5):
        exec(compile("touch(500)", f"step{number}", "exec"))
        time.sleep(0.05)
    """
    command = perfev.Command([sys.executable, Program(tmp_path, code).path])
    with perfev.Sampler("minor-faults:u", target=command, call_graph="python") as sampler:
        batches = list(sampler.batches(0.02))
    joined = perfev.concat(batches)
    assert len({batch._parts["python"] for batch in batches}) > 1
    assert joined._parts["python"] == batches[-1]._parts["python"]
    files = {row["file"]: row["samples"] for row in analysis.top(joined, by="file", inclusive=True)}
    assert all(files[f"step{number}"] >= 500 for number in range(5))
