"""measure, and compare for measurements and Counts."""

import json
import math
import pickle
import random
import threading

import pytest

import perfev
from perfev import compare, measure
from perfev.profiling.intervals import between_runs, between_samples

from support import needs
from support.workload import SLACK, Pages

pytestmark = needs("perf_event")


def toucher(*sizes):
    """A function whose calls cause those numbers of faults."""
    unused = [Pages(size) for size in sizes]
    calls = iter(unused)
    return lambda: next(calls).touch()


def measured(*sizes, events=("minor-faults",)):
    return measure(toucher(*sizes), *events, repeat=len(sizes), target=perfev.Thread())


def test_each_run_gives_the_faults_of_one_call():
    sizes = 900, 300, 700, 100, 500
    runs = measured(*sizes)["minor-faults"]
    assert all(size <= value < size + 10 for size, value in zip(sizes, runs.values, strict=True))
    assert (runs.min, runs.median, runs.max) == (runs.values[3], runs.values[4], runs.values[0])


def test_number_and_warmup():
    runs = measure(toucher(2000, 100, 300, 100, 300), "minor-faults", repeat=2, number=2, warmup=1)["minor-faults"]
    assert len(runs.values) == 2 and 200 <= runs.min <= runs.max < 210


@needs("root", "tracefs")
def test_the_cost_of_measuring_is_taken_off():
    runs = measure(lambda: None, "syscalls:sys_enter_read", target=perfev.Thread())["syscalls:sys_enter_read"]
    assert (runs.overhead, runs.values) == (1, (0,) * 7)


def test_the_threads_of_the_function_count_unless_the_target_is_one_thread():
    def work():
        thread = threading.Thread(target=Pages(500).touch)
        thread.start()
        thread.join()

    assert 500 <= measure(work, "minor-faults")["minor-faults"].median < 500 + SLACK
    assert measure(work, "minor-faults", target=perfev.Thread())["minor-faults"].median < SLACK


def test_a_measurement_is_printed_pickled_and_exported():
    measurement = pickle.loads(pickle.dumps(measured(1000, 1000, 1000, events=())))
    assert list(measurement)[:2] == ["task-clock", "page-faults"] and "1,00" in repr(measurement)
    exported = json.loads(json.dumps(measurement.to_dict()))
    assert exported["page-faults"]["values"] == list(measurement["page-faults"].values)


def test_names_are_found_as_in_counts():
    measurement = measured(10)
    assert measurement["Minor_Faults"] is measurement["minor-faults"]
    assert compare(measurement, measurement)["Minor_Faults"].ratio == 1


def test_a_generator_that_is_only_made_does_not_pass_for_free():
    with pytest.warns(perfev.PerfevWarning, match="whose code has not run"):
        measure(lambda: (Pages(size).touch() for size in (100, 200)), "minor-faults")


def test_mistakes():
    async def coroutine():
        pass

    for function, why in (None, "lambda"), (coroutine, "runs none of its code"):
        with pytest.raises(TypeError, match=why):
            measure(function)
    with pytest.raises(ValueError, match="repeat"):
        measure(int, repeat=0)
    with pytest.raises(ZeroDivisionError):
        measure(lambda: 1 / 0)
    with pytest.raises(TypeError, match="two of a kind"):
        compare(measure(int), 3)
    with pytest.raises(TypeError, match="for comparing profiles"):
        compare(measure(int), measure(int), normalize=True)
    with pytest.raises(perfev.EventError, match="no event is on both sides"):
        compare(measure(int, "minor-faults"), measure(int, "task-clock"))


def test_a_real_change_is_no_noise_despite_a_cold_first_run():
    comparison = compare(measured(3000, *[200] * 6), measured(*[400] * 7))
    change = comparison["minor-faults"]
    assert (change.old, change.new, change.ratio, change.is_noise) == (200, 400, 2, False)
    assert 1.9 < change.interval[0] <= 2 <= change.interval[1] < 2.1
    assert "2.00x" in repr(comparison) and "more" in repr(comparison) and "noise" not in repr(comparison)


def test_a_difference_within_the_spread_is_noise():
    comparison = compare(measured(100, 200, 300, 400, 500), measured(150, 250, 350, 450, 550))
    assert comparison["minor-faults"].ratio > 1.1 and comparison["minor-faults"].is_noise
    assert "noise" in repr(comparison)


def test_only_times_are_allowed_to_drift():
    old, new = (measure(int, "task-clock", "minor-faults") for _ in range(2))
    for name in old:
        old[name].values, new[name].values = (1000,) * 7, (1050,) * 7
    assert [change.is_noise for change in compare(old, new).values()] == [True, False]
    assert compare(old, new, drift=0.01)["task-clock"].is_noise is False


def test_two_counts_have_a_ratio_and_no_interval():
    readings = []
    for pages, other in (1000, "cpu-clock"), (3000, "task-clock"):
        with perfev.Counters("minor-faults", "emulation-faults", other, target=perfev.Thread()) as counters:
            Pages(pages).touch()
        readings.append(counters.read())
    comparison = compare(*readings)
    faults, none = comparison.values()
    assert faults.ratio == pytest.approx(3, rel=0.1) and faults.interval is None and faults.is_noise is None
    assert none.ratio == 1
    assert comparison.notes[:2] == ["only the old has cpu-clock", "only the new has task-clock"]


@pytest.mark.parametrize("runs", [4, 7, 20])
def test_the_interval_between_runs_holds_the_true_ratio_95_times_in_100(runs):
    chance = random.Random(runs)
    hits = 0
    for _ in range(1000):
        old, new = ([factor * chance.lognormvariate(0, 0.3) for _ in range(runs)] for factor in (1, 1.5))
        low, high = between_runs(old, new)
        hits += low <= 1.5 <= high
    assert 935 <= hits <= 985


def test_the_interval_between_runs_at_its_edges():
    assert between_runs([1] * 3, [2] * 3) is None
    assert between_runs([0] * 4, [5] * 4) == (math.inf, math.inf)
    low, high = between_runs(range(10_000, 20_000), range(20_000, 40_000, 2))
    assert 1.97 < low < 2 < high < 2.03


def test_the_interval_between_samples_is_wilsons():
    for odds in between_samples(263 - 81, 81):
        share = odds / (1 + odds)
        assert (abs(81 - 263 * share) - 0.5) / math.sqrt(263 * share * (1 - share)) == pytest.approx(1.96)
    assert between_samples(0, 0) == (0, math.inf)
