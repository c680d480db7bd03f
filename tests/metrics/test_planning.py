"""Groups, top-down and hybrid CPUs, on made-up machines with made-up counts."""

import pytest

import perfev
from perfev import Cpus, Formula

from support.hosts import MadeUpMachine
from support.metrics import (
    CATEGORIES,
    INTEL_FORMAT,
    LEVEL_2_EVENTS,
    TOP_DOWN_EVENTS,
    groups,
    host_of,
    metric,
    plan,
    read,
    x86_machine,
)

LEVEL_1 = "retiring", "bad_speculation", "frontend_bound", "backend_bound"
EVENTS = [{"EventName": f"E.{n}", "EventCode": hex(n), "Counter": "0,1,2,3"} for n in range(1, 10)]
EVENTS += [{"EventName": f"FIRST.{n}", "EventCode": hex(0x20 + n), "Counter": "0"} for n in (1, 2)]
EVENTS += [{"EventName": "TOPDOWN.SLOTS", "EventCode": "0", "UMask": "4", "SampleAfterValue": "10000003"}]


def intel(root, events=TOP_DOWN_EVENTS):
    return x86_machine(root).pmu("cpu", 4, format=INTEL_FORMAT, events=events)


def shares(values):
    return [values[name].value for name in LEVEL_1]


@pytest.mark.parametrize(
    ("expressions", "expected"),
    [
        (["E.1 / E.2", "e.2 / E.3", "E.1"], [["E.1", "E.2", "E.3"]]),
        (["E.1 / E.2", "E.3 / E.4"], [["E.1", "E.2"], ["E.3", "E.4"]]),
        (["E.1 + E.2 + E.3", "E.1 + E.4 + E.5"], [["E.1", "E.2", "E.3"], ["E.1#2", "E.4", "E.5"]]),
        (["E.1 + E.2 + E.3 + E.4 + E.5"], [["E.1"], ["E.2"], ["E.3"], ["E.4"], ["E.5"]]),
        (["E.1 + E.2 + E.3 + E.4 + E.5", "E.1 / E.2"], [["E.1", "E.2"], ["E.3"], ["E.4"], ["E.5"]]),
        (["E.1 + E.2 + E.3 + FIRST.1"], [["E.1", "E.2", "E.3", "FIRST.1"]]),
        (["FIRST.1 / E.1", "FIRST.2 / E.1"], [["E.1", "FIRST.1"], ["E.1#2", "FIRST.2"]]),
        (["E.1 / cs", "E.1:u / cs"], [["E.1"], ["E.1:u"], ["cs"]]),
        ([r"topdown\-retiring / E.1", "TOPDOWN.SLOTS"], [["E.1", "slots", "topdown-retiring"]]),
    ],
)
def test_groups_fit_the_counters_and_are_shared(tmp_path, expressions, expected):
    formulas = [Formula(f"f{number}", text) for number, text in enumerate(expressions)]
    found = groups(plan(host_of(intel(tmp_path), EVENTS), *formulas))
    assert [[name.lower() for name in group] for group in found] == [[n.lower() for n in group] for group in expected]


@pytest.mark.parametrize(
    ("expression", "constraint", "watchdog", "count"),
    [
        ("E.1 + E.2 + E.3 + E.4", "", 0, 1),
        ("E.1 + E.2 + E.3 + E.4", "", 1, 4),
        ("E.1 + E.2", "NO_GROUP_EVENTS", 0, 2),
        ("E.1 + E.2", "NO_GROUP_EVENTS_NMI", 0, 1),
        ("E.1 + E.2", "NO_GROUP_EVENTS_NMI", 1, 2),
        ("E.1 + E.2", "NO_NMI_WATCHDOG", 1, 2),
        (r"E.1 + topdown\-retiring + topdown\-be\-bound", "NO_GROUP_EVENTS", 0, 2),
    ],
)
def test_the_watchdog_and_the_vendors_constraints(tmp_path, expression, constraint, watchdog, count):
    machine = intel(tmp_path).setting("nmi_watchdog", watchdog)
    host = host_of(machine, [*EVENTS, metric("it", expression, MetricConstraint=constraint)])
    assert len(plan(host, "it").groups) == count


def test_old_tables_whose_top_down_is_not_in_percent_are_not_taken_for_it(tmp_path):
    old = [metric(name.title(), f"E.{n} / 10", MetricGroup="TopdownL1") for n, name in enumerate(LEVEL_1, 1)]
    host = host_of(intel(tmp_path, events={}), [*EVENTS, *old])
    with pytest.raises(perfev.UnsupportedError, match=r"from before Linux 6\.1"):
        plan(host, "topdown")
    values = read(plan(host, "TopdownL1"), {"E.1": 7, "E.2": 1, "E.3": 1, "E.4": 1})
    assert values["Retiring"].value == 0.7 and values.bottleneck is None


def test_each_value_has_the_coverage_of_its_worst_event(tmp_path):
    planned = plan(host_of(intel(tmp_path), EVENTS), Formula("a", "FIRST.1 / FIRST.2"), Formula("b", "E.1 + 1"))
    values = read(planned, {"FIRST.1": (30, 750), "FIRST.2": (5, 250), "E.1": (0, 0)})
    assert (values["a"].value, values["a"].coverage) == (2, 0.25) and "counted 25.0% of the time" in repr(values)
    assert (values["b"].counted, values["b"].coverage, values["b"].reason) == (False, 0, "E.1 never got a counter")


def test_a_threshold_gets_events_only_where_they_cost_no_coverage(tmp_path):
    host = host_of(intel(tmp_path), EVENTS)
    counted = {f"E.{number}": number for number in range(1, 6)}
    roomy = plan(host, Formula("it", "E.1 + E.2", threshold="it > 1 & E.5 > 1"))
    assert read(roomy, counted)["it"].exceeds_threshold is True
    for threshold, verdict in ("it > 1 & E.5 > 1", None), ("it > 99 & E.5 > 1", False), ("it > 1 | E.5 > 9", True):
        full = plan(host, Formula("it", "E.1 + E.2 + E.3 + E.4", threshold=threshold))
        assert len(full.groups) == 1 and read(full, counted)["it"].exceeds_threshold is verdict


def test_the_built_in_ratios(tmp_path):
    planned = plan(host_of(intel(tmp_path)), "IPC, cpi", ["branch-miss-rate", "llc_miss_rate"])
    counted = {"instructions": 8, "cycles": 2, "branches": 50, "branch-misses": 1, "LLC-loads": 5, "LLC-load-misses": 4}
    assert [each.value for each in read(planned, counted).values()] == [4, 0.25, 0.02, 0.8]
    with pytest.raises(perfev.UnsupportedError, match="runs on while it is idle"):
        plan(perfev.Host(tmp_path), "cpus_used", target=Cpus())


def test_two_levels_from_sysfs_print_as_a_tree(tmp_path):
    halves = {"heavy-ops": 5, "br-mispredict": 8, "fetch-lat": 15, "mem-bound": 32}
    events = TOP_DOWN_EVENTS | LEVEL_2_EVENTS
    planned = plan(perfev.Host(intel(tmp_path, events).root, tables="/not/read"), "topdown2")
    assert len(planned.groups) == 1 and planned.groups[0].events[0].name == "slots"
    counted = dict(zip(CATEGORIES, (30, 10, 20, 40), strict=True)) | halves
    values = read(planned, {"slots": 100} | {f"topdown-{name}": count for name, count in counted.items()})
    assert values.bottleneck is values["memory_bound"]
    assert repr(values).splitlines() == [
        "value     metric                 notes",
        "30.00  %  retiring",
        "25.00  %  |- light_operations",
        " 5.00  %  |- heavy_operations",
        "10.00  %  bad_speculation",
        " 8.00  %  |- branch_mispredicts",
        " 2.00  %  |- machine_clears",
        "20.00  %  frontend_bound         over its threshold",
        "15.00  %  |- fetch_latency       over its threshold",
        " 5.00  %  |- fetch_bandwidth",
        "40.00  %  backend_bound          over its threshold",
        "32.00  %  |- memory_bound        <== bottleneck",
        " 8.00  %  |- core_bound",
    ]


def test_code_that_mostly_retires_has_no_bottleneck(tmp_path):
    counted = {f"topdown-{name}": count for name, count in zip(CATEGORIES, (85, 5, 4, 6), strict=True)}
    assert read(plan(intel(tmp_path).host, "topdown"), counted | {"slots": 100}).bottleneck is None


def test_the_older_events_are_not_used_for_a_task_that_shares_its_core(tmp_path):
    counted = {"total-slots": 25, "slots-issued": 35, "slots-retired": 30, "fetch-bubbles": 20, "recovery-bubbles": 5}
    events = {f"topdown-{name}": f"event={number + 1}" for number, name in enumerate(counted)}
    machine = intel(tmp_path, events | {"topdown-total-slots.scale": 4})
    values = read(plan(machine.host, "topdown"), {f"topdown-{name}": count for name, count in counted.items()})
    assert shares(values) == pytest.approx([0.3, 0.1, 0.2, 0.4])
    machine.write("sys/devices/system/cpu/smt/active", 1)
    assert plan(machine.host, "topdown", target=Cpus()).groups
    with pytest.raises(perfev.UnsupportedError, match=r"count whole cores.*PERFEV_TABLES"):
        plan(machine.host, "topdown")


@pytest.mark.parametrize(("revision", "excess"), [(2, 20), (3, 0)])
def test_arms_events_with_the_erratum_of_neoverse_n2(tmp_path, revision, excess):
    counted = {"cpu_cycles": 20, "op_retired": 30, "op_spec": 40, "stall_slot_backend": 40}
    counted |= {"stall_slot": 60 + excess, "stall_slot_frontend": 20 + excess}
    events = {name: f"event={number}" for number, name in enumerate(counted)}
    machine = MadeUpMachine(tmp_path).packages([0])
    machine.pmu("armv8_pmuv3_0", 8, cpus="0", format={"event": "config:0-15"}, events=events, caps={"slots": "0x05"})
    machine.write("proc/cpuinfo", f"processor : 0\nCPU implementer : 0x41\nCPU part : 0xd49\nCPU revision : {revision}")
    assert shares(read(plan(machine.host, "topdown"), counted)) == pytest.approx([0.3, 0.1, 0.2, 0.4])


def test_a_vendors_metric_keeps_its_unit_beside_the_built_in_one_of_its_name(tmp_path):
    own = [metric(n, f"E.{i + 1} / 10", MetricGroup="PipelineL1", ScaleUnit="100%") for i, n in enumerate(LEVEL_1)]
    host = host_of(intel(tmp_path, {}), EVENTS + own)
    values = read(plan(host, "topdown", "PipelineL1"), {"E.1": 3, "E.2": 1, "E.3": 2, "E.4": 4})
    assert shares(values) == [0.3, 0.1, 0.2, 0.4] and values["vendor:backend_bound"].value == 40
    assert list(perfev.list_metrics("*retiring", host)) == ["retiring", "vendor:retiring"]


@pytest.fixture
def hybrid(tmp_path):
    machine = x86_machine(tmp_path).pmu("cpu_core", 4, cpus="0", format=INTEL_FORMAT, events=TOP_DOWN_EVENTS)
    small = {f"topdown-{name}": f"event={0x70 + number}" for number, name in enumerate(CATEGORIES)}
    machine.pmu("cpu_atom", 10, cpus="1", format=INTEL_FORMAT, events=small)
    tables = [metric("work", "cpu_core@instructions@ * 2", Unit="cpu_core")]
    return host_of(machine, [*tables, metric("work", "cpu_atom@instructions@", Unit="cpu_atom")])


def on(core_type, running, **counts):
    return {f"{core_type}/{name.replace('_', '-')}/": (raw, running) for name, raw in counts.items()}


def test_a_hybrid_cpu_gives_a_value_for_each_core_type_and_one_for_both(hybrid):
    both = Formula("both", "cpu_core@instructions@ + cpu_atom@instructions@")
    planned = plan(hybrid, "ipc", "work", Formula("all", "instructions"), both, Formula("switches", "cs"))
    counted = on("cpu_core", 750, instructions=300, cycles=100) | on("cpu_atom", 250, instructions=50, cycles=100)
    values = read(planned, counted | {"cs": 7})
    by_type = {name: (each.value, each.coverage) for name, each in values["ipc"].by_core_type.items()}
    assert by_type == {"cpu_core": (3, 0.75), "cpu_atom": (0.5, 0.25)}
    assert (values["ipc"].value, values["ipc"].coverage, values["ipc"].core_type) == (1.75, 1, None)
    assert values["all"].value == values["both"].value == 350
    assert values["switches"].value == 7 and not values["switches"].by_core_type
    assert "different formulas" in values["work"].reason and values["work"].by_core_type["cpu_atom"].counted


def test_a_core_type_that_never_ran_has_no_value_and_no_say(hybrid):
    counted = on("cpu_core", 1000, instructions=300, cycles=100) | on("cpu_atom", 0, instructions=0, cycles=0)
    values = read(plan(hybrid, "ipc", "work"), counted)
    assert [(each.value, each.core_type) for each in values.values()] == [(3, "cpu_core"), (600, "cpu_core")]
    assert values["ipc"].by_core_type["cpu_atom"].reason == "nothing was counted on cpu_atom"
    assert groups(plan(hybrid, "ipc", target=Cpus([1]))) == [["cpu_atom/cycles/", "cpu_atom/instructions/"]]


def test_top_down_of_both_core_types_is_weighed_by_their_slots(hybrid):
    big = on("cpu_core", 500, slots=300, topdown_retiring=30, topdown_bad_spec=30, topdown_fe_bound=0)
    small = on("cpu_atom", 500, topdown_retiring=10, topdown_bad_spec=10, topdown_fe_bound=80, topdown_be_bound=0)
    values = read(plan(hybrid, "topdown"), big | small | on("cpu_core", 500, topdown_be_bound=240))
    assert shares(values) == pytest.approx([0.1, 0.1, 0.2, 0.6])
    marked = [line.split()[2:-2] for line in repr(values).splitlines() if "<== bottleneck" in line]
    assert marked[0] == ["backend_bound"] and [words[:2] for words in marked[1:]] == [
        ["backend_bound", "cpu_core"],
        ["frontend_bound", "cpu_atom"],
    ]
