"""Metrics on the real kernel, with software events."""

import itertools
import subprocess
import sys
import time

import pytest

import perfev
from perfev import Command, Formula, Metrics, Process, Thread

from support import needs
from support.hosts import SOFTWARE_TYPE
from support.metrics import host_of, metric, x86_machine
from support.system import unprivileged
from support.workload import PAGE, SLACK, Pages, toucher

pytestmark = needs("perf_event", "workload")

TOUCHED = Formula("touched", rf"minor\-faults * {PAGE}", unit="MiB", scale=2**-20, threshold=f"touched > 500 * {PAGE}")
FAULTS = Formula("faults", r"minor\-faults")
ELAPSED = Formula("elapsed", "duration_time", unit="s")


def about(faults):
    return pytest.approx(faults + SLACK / 2, abs=SLACK / 2)


@pytest.mark.parametrize("target", [Thread(), Process()], ids=["Thread", "Process"])
def test_formulas_over_a_known_number_of_faults(target):
    memory = Pages(2000)
    with Metrics(TOUCHED, Formula("major_share", "major\\-faults / page\\-faults"), FAULTS, target=target) as metrics:
        memory.touch()
    values = metrics.read()
    touched = values["touched"]
    assert touched.value * 2**20 / PAGE == values["faults"].value == about(2000)
    assert (touched.unit, touched.coverage, touched.exceeds_threshold, touched.by_core_type) == ("MiB", 1, True, {})
    assert values["major_share"].value == values.counts["major-faults"].value / values.counts["page-faults"].value
    assert sorted(metrics.groups) == [("major-faults",), ("minor-faults",), ("page-faults",)]
    assert f"{touched:.1f}" == f"{touched.value:.1f}" and values["TOUCHED"] is touched
    assert metrics.closed and metrics.read().to_dict() == values.to_dict()


def test_a_command_is_measured_until_it_ends():
    with Metrics(FAULTS, ELAPSED, "cpus_used", target=Command(toucher(20_000))) as metrics:
        pass
    values = metrics.read()
    assert 20_000 < values["faults"].value < 23_000
    assert values["cpus_used"].value == pytest.approx(values.counts["task-clock"].value / 1e9 / values["elapsed"].value)
    assert 0 < values["cpus_used"].value <= 1


def test_counts_and_time_start_stop_and_reset_together():
    metrics = Metrics(FAULTS, ELAPSED, "cpus_used", target=Thread())
    assert metrics.read()["cpus_used"].reason == "a divisor is 0"
    measured = 0
    for pages in 1000, 500:
        memory, began = Pages(pages), time.perf_counter()
        metrics.start()
        memory.touch()
        time.sleep(0.02)
        metrics.stop()
        measured += time.perf_counter() - began
        Pages(3000).touch()
        time.sleep(0.02)
    values = metrics.read()
    assert values["faults"].value == about(1500) and 0.04 <= values["elapsed"].value == values.seconds <= measured
    metrics.reset()
    assert [metrics.read()[name].value for name in ("faults", "elapsed")] == [0, 0]
    metrics.close()
    with pytest.raises(perfev.StateError, match="this Metrics is closed"):
        metrics.start()
    assert metrics.read().seconds == 0


def test_intervals_add_up():
    command = Command([sys.executable, "-Sc", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE)
    metrics = Metrics(FAULTS, ELAPSED, target=command)
    coming = metrics.intervals(0.03)
    intervals = list(itertools.islice(coming, 4))
    command.process.stdin.close()
    intervals += coming
    metrics.close()
    assert len(intervals) > 4
    assert sum(each["faults"].value for each in intervals) == metrics.read()["faults"].value > 100
    assert 0.09 < sum(each["elapsed"].value for each in intervals) <= metrics.read().seconds


def test_a_vendors_group_on_a_pmu_that_counts_faults(tmp_path):
    machine = x86_machine(tmp_path).pmu("cpu", SOFTWARE_TYPE, format={"event": "config:0-7"})
    host = host_of(
        machine,
        [
            {"EventName": "PAGES.NEW", "EventCode": "0x5", "ScaleUnit": "4KiB", "SampleAfterValue": "1000"},
            {"EventName": "PAGES.ANY", "EventCode": "0x2"},
            metric("new_pages", "PAGES.NEW", MetricGroup="Memory;Summary"),
            metric("new_share", "new_pages / PAGES.ANY", MetricGroup="Memory", ScaleUnit="100%"),
            metric("bandwidth", "UNC_M_CAS_COUNT.RD / duration_time", MetricGroup="Memory"),
            metric("broken", "1 +", MetricGroup="Memory"),
        ],
    )
    memory = Pages(3000)
    with Metrics("memory", target=Thread(), host=host) as metrics:
        memory.touch()
    values = metrics.read()
    assert values["new_pages"].value == about(3000)
    assert (values["new_share"].value, values["new_share"].unit) == (pytest.approx(100, abs=1), "%")
    assert values["bandwidth"].reason == "this machine has no event UNC_M_CAS_COUNT.RD"
    assert "cannot read the formula" in values["broken"].reason and values["broken"].coverage == 0
    assert metrics.groups == (("PAGES.NEW", "PAGES.ANY"),)
    with pytest.raises(perfev.UnsupportedError, match="cannot measure bandwidth: this machine has no event UNC_M"):
        Metrics("memory", "bandwidth", host=host)


@needs("root", "paranoid_2")
def test_without_privilege_a_value_says_that_it_is_user_only():
    def measure():
        with Metrics(FAULTS, target=Thread()) as metrics:
            Pages(1000).touch()
        return metrics.read()["faults"]

    measure()  # the user may not be able to read the modules
    found = unprivileged(measure)
    assert found.value > 1000 and found.user_only and "user only" in repr(found)


@needs("root", "pmu:msr")
def test_the_frequency_of_the_tsc_is_what_it_counts():
    with Metrics(Formula("ratio", "TSC / (task-clock / 1e9) / #system_tsc_freq"), target=Thread()) as metrics:
        began = time.thread_time()
        while time.thread_time() < began + 0.05:
            pass
    assert metrics.read()["ratio"].value == pytest.approx(1, abs=0.05)


@needs("no_hardware_pmu")
@pytest.mark.parametrize("name", ["ipc", "topdown", "backend_bound", "branch_miss_rate"])
def test_without_a_pmu_the_error_and_the_list_say_so(name):
    with pytest.raises(perfev.UnsupportedError, match=f"cannot measure {name}: .*no hardware PMU"):
        Metrics("cpus_used", name)
    assert all("no hardware PMU" in each.lacks for each in perfev.list_metrics(name)) and perfev.list_metrics(name)


@needs("module:pandas")
def test_to_pandas():
    with Metrics(Formula("one", "1"), Formula("none", "1 / 0")) as metrics:
        pass
    frame = metrics.read().to_pandas()
    assert frame.loc["one", "value"] == 1 and frame["value"].isna().tolist() == [False, True]
