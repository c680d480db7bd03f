"""Every metric in the kernel's tables for nine CPUs, on made-up machines that have those CPUs' PMUs."""

import collections
import re

import pytest

import perfev
from perfev.events.vendor import vendor_metrics
from perfev.metrics import syntax

from support import needs
from support.metrics import LEVEL_2_EVENTS, TOP_DOWN_EVENTS, plan, read
from support.vendors import KERNEL_TABLES, MODELS, machine_with

pytestmark = needs("kernel_source")

WITHOUT_TOP_DOWN = "x86/amdzen3", "powerpc/power10"
LEVEL_1 = "retiring", "bad_speculation", "frontend_bound", "backend_bound"


def full_machine(root, model):
    """With all that the metrics take from sysfs and procfs, but for the counters of POWER's hypervisor."""
    machine = machine_with(root, model)
    if model.startswith("x86"):
        machine.write("proc/cpuinfo", MODELS[model][0] + "flags : tsc\nbogomips : 4000")
        machine.pmu("msr", 50, events={name: f"config={n}" for n, name in enumerate(["tsc", "aperf", "mperf", "smi"])})
        states = {f"c{number}-residency": f"config={number}" for number in range(11)}
        machine.pmu("cstate_core", 51, cpumask="0", events=states).pmu("cstate_pkg", 52, cpumask="0", events=states)
    for name in MODELS[model][1]:
        if name.startswith("uncore_cha"):
            machine.pmu(name, format={"thresh": "config:24-31"})
    if model == "x86/icelakex":
        machine.pmu("cpu", events=TOP_DOWN_EVENTS)
    if model in ("x86/sapphirerapids", "x86/alderlake"):
        machine.pmu("cpu_core" if "alder" in model else "cpu", events=TOP_DOWN_EVENTS | LEVEL_2_EVENTS)
    if model.startswith("arm64"):
        machine.pmu("armv8_pmuv3_0", caps={"slots": 5})
    return machine


def host_with(root, model):
    return perfev.Host(full_machine(root, model).root, tables=KERNEL_TABLES)


@pytest.mark.parametrize("model", MODELS)
def test_every_metric_parses_and_plans_or_says_what_it_lacks(tmp_path, model):
    host = host_with(tmp_path, model)
    entries = vendor_metrics(host)
    for entry in entries:
        syntax.parse(entry["MetricExpr"].replace("?", "0"))
        syntax.parse(entry.get("MetricThreshold", "0"))
    names = [name for name in perfev.list_metrics(host=host) if name.kind == "vendor"]
    assert len(names) == len({entry["MetricName"] for entry in entries}) > 10
    for name in names:
        if "hv_24x7" in name.expression:
            assert name.lacks.startswith("this machine has no event hv_24x7/")
        else:
            assert name.lacks is None, name

    planned = plan(host, [name for name in names if not name.lacks])
    values = read(planned, collections.defaultdict(iter(range(1000, 10**9, 37)).__next__))
    for value in values.values():
        for each in value.by_core_type.values() or [value]:
            assert each.counted or each.reason == "a divisor is 0", each
    assert sum(not value.counted and not value.by_core_type for value in values.values()) < len(values) / 10


@pytest.mark.parametrize("model", WITHOUT_TOP_DOWN)
def test_a_cpu_without_top_down_says_so(tmp_path, model):
    with pytest.raises(perfev.UnsupportedError, match="tables for this CPU have no formula for it"):
        plan(host_with(tmp_path, model), "topdown")


# Each is 30, 10, 20 and 40 of 100 slots, by the formulas that the vendors publish.
@pytest.mark.parametrize(
    ("model", "counted"),
    {
        "x86/skylakex": {
            "CPU_CLK_UNHALTED.THREAD": 50,
            "CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE": 0,
            "CPU_CLK_UNHALTED.REF_XCLK": 1,
            "UOPS_RETIRED.RETIRE_SLOTS": 30,
            "UOPS_ISSUED.ANY": 36,
            "INT_MISC.RECOVERY_CYCLES_ANY": 2,
            "IDQ_UOPS_NOT_DELIVERED.CORE": 20,
        },
        "x86/amdzen4": {
            "ls_not_halted_cyc": 100,
            "ex_ret_ops": 180,
            "de_src_op_disp.all": 240,
            "de_no_dispatch_per_slot.no_ops_from_frontend": 120,
            "de_no_dispatch_per_slot.backend_stalls": 240,
        },
        "arm64/arm/neoverse-n2-v2": {
            "CPU_CYCLES": 20,
            "OP_RETIRED": 30,
            "OP_SPEC": 40,
            "STALL_SLOT": 80,
            "STALL_SLOT_FRONTEND": 40,
            "STALL_SLOT_BACKEND": 40,
            "BR_MIS_PRED": 0,
        },
    }.items(),
)
def test_top_down_from_the_tables_is_in_fractions(tmp_path, model, counted):
    machine = full_machine(tmp_path, model).write("sys/devices/system/cpu/smt/active", 1)
    values = read(plan(perfev.Host(machine.root, tables=KERNEL_TABLES), "topdown"), counted)
    assert [values[name].value for name in LEVEL_1] == pytest.approx([0.3, 0.1, 0.2, 0.4])


def test_deeper_levels_are_a_tree(tmp_path):
    planned = plan(host_with(tmp_path, "x86/icelakex"), "topdown3")
    lines = read(planned, collections.defaultdict(lambda: 100))._whole_text().splitlines()
    names = [re.search(r"(?:%|no value   )  ([| -]*\w+)", line)[1] for line in lines[1:]]
    assert names[:2] == ["tma_backend_bound", "|- tma_core_bound"]
    assert {name for name in names if not name.startswith("|")} == {f"tma_{name}" for name in LEVEL_1}
    assert names[names.index("|- tma_memory_bound") + 1] == "|  |- tma_dram_bound"
    for group in planned.groups:
        if any(event.name.startswith("topdown-") for event in group.events):
            assert group.events[0].attrs[0].config == 0x400


def test_the_hypervisors_metrics_are_one_for_each_chip(tmp_path):
    machine = full_machine(tmp_path, "powerpc/power10").write("sys/devices/hv_24x7/interface/sockets", 2)
    terms, events = {"chip": "config:16-31", "offset": "config:32-63"}, {"PM_PAU_CYC": "offset=8,chip=?"}
    machine.pmu("hv_24x7", 60, cpumask="0", format=terms, events=events)
    planned = plan(perfev.Host(machine.root, tables=KERNEL_TABLES), "PowerBUS_Frequency")
    assert list(planned.metrics) == ["PowerBUS_Frequency_0", "PowerBUS_Frequency_1"]
    assert [group.attrs[0].config for group in planned.groups] == [8 << 32, 8 << 32 | 1 << 16]
