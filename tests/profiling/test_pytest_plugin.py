"""The plugin, in runs of pytest of their own."""

import json
import os
import subprocess
import sys

import pytest

from support import needs

pytestmark = needs("perf_event")

HEAD = """
import mmap, os, sys, pytest
PAGES = int(os.environ["PAGES"])
def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    for at in range(0, len(memory), mmap.PAGESIZE): memory[at] = 1
"""
BASELINES = """
def test_a(perf_budget):
    with perf_budget("minor-faults"): touch(PAGES)
    with perf_budget("minor-faults"): touch(3000)
def test_b(perf_budget):
    with perf_budget("minor-faults", name="loose", tolerance=2): touch(PAGES)
def test_broken(perf_budget):
    with perf_budget("minor-faults"): touch(PAGES)
    assert False
"""


@pytest.fixture
def run(tmp_path):
    def run(tests, *options, pages=1000, status=0):
        (tmp_path / "pytest.ini").touch()
        (tmp_path / "test_it.py").write_text(HEAD + tests)
        environment = os.environ | {"PAGES": str(pages), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "300"}
        argv = [sys.executable, "-m", "pytest", "-p", "perfev.frontends.pytest_plugin", "-qra", "--tb=short", *options]
        done = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_budgets_pass_fail_and_skip(run):
    tests = """
def test_within(perf_budget):
    touch(2000)
    with perf_budget({"minor-faults": 1100, "task-clock": 1e10}) as budget: touch(1000)
    assert 1000 <= budget.counts["minor-faults"] < 1020
def test_over(perf_budget):
    with perf_budget({"minor-faults": 900}): touch(1000)
def test_raises(perf_budget):
    with pytest.raises(KeyError), perf_budget({"minor-faults": 0}): touch(10); raise KeyError
def test_missing(perf_budget):
    with perf_budget({"minor-fault": 1}): assert False
def test_without_with(perf_budget):
    perf_budget({"major-faults": 0})
def test_mistakes(perf_budget):
    for wrong in [{"faults": "2M"}], [{"faults": -1}], [{"faults": float("nan")}], [{}], ["faults", "faults"]:
        with pytest.raises((TypeError, ValueError)), perf_budget(*wrong): pass
"""
    printed = run(tests, status=1)
    assert "1 failed, 4 passed, 1 skipped" in printed
    assert "FAILED test_it.py::test_over - Failed: minor-faults: 1,0" in printed and "budget of 900" in printed
    assert "SKIPPED [1] test_it.py:" in printed and "Did you mean 'minor-faults'" in printed
    summary = printed.partition("= perfev =")[2]
    assert "OVER BUDGET" in summary and "1,100" in summary and "not checked" in summary
    (unentered,) = [line for line in summary.splitlines() if "no `with` statement has entered it" in line]
    assert unentered.split()[:2] == ["test_it.py::test_without_with", "major-faults"]


@needs("no_hardware_pmu")
def test_what_cannot_be_checked_fails_on_request(run):
    tests = """
def test_hardware(perf_budget):
    with perf_budget({"instructions": 10}): pass
def test_no_baseline(perf_budget):
    with perf_budget("minor-faults"): pass
"""
    printed = run(tests)
    assert "1 passed, 1 skipped" in printed and "cannot count instructions" in printed and "no baseline" in printed
    assert "2 failed" in run(tests, "--perfev-require", status=1)


@pytest.mark.parametrize("workers", [(), pytest.param(("-p", "xdist", "-n2"), marks=needs("module:xdist"))])
def test_baselines(run, tmp_path, workers):
    path = tmp_path / "perfev-baseline.json"
    kept = {"other.py::test": {"cycles": {"value": 5, "user_only": True}}}
    path.write_text("\N{BYTE ORDER MARK}" + json.dumps(kept))
    assert "perfev-baseline.json: 3" in run(BASELINES, "--perfev-save", *workers, status=1)
    saved = json.loads(path.read_text())
    assert saved.pop("other.py::test") == kept["other.py::test"]
    thousands = {block: events["minor-faults"]["value"] // 1000 for block, events in saved.items()}
    assert thousands == {"test_it.py::test_a": 1, "test_it.py::test_a #2": 3, "test_it.py::test_b::loose": 1}

    printed = run(BASELINES, "-k", "not broken", *workers, pages=1200, status=1)
    assert "1 failed, 1 passed" in printed and "more than 5% over the baseline of 1,0" in printed
    assert "OVER BASELINE" in printed.partition("= perfev =")[2]
    if not workers:
        run(BASELINES, "-k", "not broken", "--perfev-tolerance", " 30 %", pages=1200)


def test_bad_options_are_refused_and_nothing_is_overwritten(run, tmp_path):
    assert "percentage such as" in run("", "--perfev-tolerance=0.05", status=4)
    assert "--perfev-save makes it" in run("", "--perfev-baseline=absent.json", status=4)
    (tmp_path / "package.json").write_text('{"name": "mine"}')
    assert "does not hold" in run(BASELINES, "--perfev-baseline=package.json", "--perfev-save", status=4)
    assert (tmp_path / "package.json").read_text() == '{"name": "mine"}'


def test_a_run_without_budgets_loads_and_prints_nothing_more(run):
    tests = """
def test_modules():
    loaded = {name for name in sys.modules if name.startswith(("perfev", "numpy", "_cffi"))}
    assert loaded == {"perfev", "perfev.frontends", "perfev.frontends.pytest_plugin"}
"""
    assert "perfev" not in run(tests)
