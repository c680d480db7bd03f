"""The built-in top-down metrics, which say what became of the pipeline's slots. Each kind of core has its own way."""

from collections.abc import Callable
from typing import NamedTuple

from perfev.host import Pmu
from perfev.metrics.formula import Definition, Origin
from perfev.metrics.machine import Machine
from perfev.metrics.vendor import PREFIX, VendorMetrics

GROUP, GROUP_OF_TWO_LEVELS = "topdown", "topdown2"


class _Category(NamedTuple):
    parent: str
    worth_a_look_above: float | None
    """Intel's threshold for its big cores."""
    slots_that: str


_CATEGORIES = {
    "retiring": _Category("", None, "did useful work"),
    "bad_speculation": _Category("", 0.15, "went to work that was thrown away"),
    "frontend_bound": _Category("", 0.15, "stayed empty because no instruction was delivered"),
    "backend_bound": _Category("", 0.2, "stayed empty because memory or the execution units held things up"),
    "light_operations": _Category("retiring", None, "retired instructions of one operation"),
    "heavy_operations": _Category("retiring", 0.1, "retired instructions of several operations, or microcode"),
    "branch_mispredicts": _Category("bad_speculation", 0.1, "were lost to mispredicted branches"),
    "machine_clears": _Category("bad_speculation", 0.1, "were lost to other flushes of the pipeline"),
    "fetch_latency": _Category("frontend_bound", 0.1, "stayed empty while the front end delivered nothing"),
    "fetch_bandwidth": _Category("frontend_bound", 0.2, "stayed empty while the front end delivered too little"),
    "memory_bound": _Category("backend_bound", 0.2, "waited for loads and stores"),
    "core_bound": _Category("backend_bound", 0.1, "waited for the execution units"),
}
NAMES = tuple(_CATEGORIES)
_LEVEL_1 = [name for name, category in _CATEGORIES.items() if not category.parent]


class _Method(NamedTuple):
    """How one kind of core is measured: an expression for the share of each category that it has, and one for all."""

    shares: dict[str, str]
    slots: str | None = None


def top_down_metrics(machine: Machine, vendor: VendorMetrics) -> list[Definition]:
    definitions = []
    for core_type in machine.core_types or [None]:
        pmu = machine.core_pmu(core_type)
        method = _method_of(pmu, core_type, machine, vendor) if pmu else None
        for name, category in _CATEGORIES.items():
            limit = category.worth_a_look_above
            definition = Definition(
                name,
                "",
                Origin.BUILT_IN,
                threshold=None if limit is None else f"{name} > {limit}",
                description=f"The share of pipeline slots that {category.slots_that}",
                groups=(GROUP_OF_TWO_LEVELS,) if category.parent else (GROUP, GROUP_OF_TWO_LEVELS),
                core_type=core_type,
                is_share=True,
                parent=category.parent,
            )
            if method and name in method.shares:
                definitions.append(definition._replace(expression=method.shares[name], whole=method.slots))
            else:
                definitions.append(definition._replace(lacks=_what_is_lacking(pmu, category, vendor)))
    return definitions


def _what_is_lacking(pmu: Pmu | None, category: _Category, vendor: VendorMetrics) -> str:
    if pmu is None:
        return "this machine has no hardware PMU"
    if category.parent:
        return f"sysfs names no events for level 2 of top-down on {pmu.name}"
    problem = f"sysfs names no events for top-down on {pmu.name}"
    if _OLDER_EVENTS.issubset(pmu.alias_names):
        problem = f"with SMT on, the top-down events that sysfs names on {pmu.name} count whole cores, and not tasks"
    if any(each.parent is None for each in vendor.named("frontend_bound")):
        return f"{problem}. The formulas in the tables are of the kind from before Linux 6.1; get newer tables"
    return f"{problem}. {vendor.absence or 'The tables for this CPU have no formula for it either'}"


def _method_of(pmu: Pmu, core_type: str | None, machine: Machine, vendor: VendorMetrics) -> _Method | None:
    """The first way that works. The tables come before Arm's general formulas, which they correct for each core."""
    ways: list[Callable[[], _Method | None]] = [
        lambda: _by_event_for_each_category(pmu),
        lambda: _by_older_events(pmu, machine),
        lambda: _by_vendor(core_type, vendor),
        lambda: _by_arm_events(pmu),
    ]
    return next((method for way in ways if (method := way())), None)


def _by_event_for_each_category(pmu: Pmu) -> _Method | None:
    """Intel's cores from Ice Lake and Tremont on. The four are rounded apart, so it is their sum that makes 1."""
    events = dict(zip(_LEVEL_1, ("retiring", "bad-spec", "fe-bound", "be-bound"), strict=True))
    if not all(f"topdown-{event}" in pmu.alias_names for event in events.values()):
        return None
    slots = " + ".join(map(_top_down_event, events.values()))
    shares = {name: f"{_top_down_event(event)} / ({slots})" for name, event in events.items()}

    # From Sapphire Rapids on, one half of each category is measured, and the other is the rest.
    for event, measured, rest in (
        ("heavy-ops", "heavy_operations", "light_operations"),
        ("br-mispredict", "branch_mispredicts", "machine_clears"),
        ("fetch-lat", "fetch_latency", "fetch_bandwidth"),
        ("mem-bound", "memory_bound", "core_bound"),
    ):
        if f"topdown-{event}" in pmu.alias_names:
            shares[measured] = f"{_top_down_event(event)} / ({slots})"
            shares[rest] = f"max({_CATEGORIES[rest].parent} - {measured}, 0)"
    return _Method(shares, slots)


def _top_down_event(ending: str) -> str:
    return f"topdown-{ending}".replace("-", r"\-")


_OLDER_ENDINGS = "total-slots", "slots-issued", "slots-retired", "fetch-bubbles", "recovery-bubbles"
_OLDER_EVENTS = {f"topdown-{ending}" for ending in _OLDER_ENDINGS}


def _by_older_events(pmu: Pmu, machine: Machine) -> _Method | None:
    """Intel's cores from Sandy Bridge to Skylake. With SMT on, two of these events count both threads of a core."""
    if not _OLDER_EVENTS.issubset(pmu.alias_names) or (machine.has_smt and not machine.is_core_wide):
        return None
    slots, issued, retired, fetch_bubbles, recovery_bubbles = map(_top_down_event, _OLDER_ENDINGS)
    shares = {
        "retiring": f"{retired} / {slots}",
        "bad_speculation": f"({issued} - {retired} + {recovery_bubbles}) / {slots}",
        "frontend_bound": f"{fetch_bubbles} / {slots}",
        "backend_bound": "1 - retiring - bad_speculation - frontend_bound",
    }
    return _Method(shares, slots)


def _by_vendor(core_type: str | None, vendor: VendorMetrics) -> _Method | None:
    """Each vendor gives percentages, but some by the expression and some by its scale."""
    shares = {}
    for name in _LEVEL_1:
        for definition in (*vendor.named(f"tma_{name}"), *vendor.named(name)):
            if definition.parent == "" and definition.core_type in (None, core_type):
                shares[name] = f"{PREFIX}{definition.name} * {definition.scale / 100}"
    return _Method(shares) if len(shares) == len(_LEVEL_1) else None


def _by_arm_events(pmu: Pmu) -> _Method | None:
    events = {"cpu_cycles", "op_retired", "op_spec", "stall_slot", "stall_slot_frontend", "stall_slot_backend"}
    if not events.issubset(pmu.alias_names):
        return None
    slots = "(#slots * cpu_cycles)"
    # Before its revision r0p3, Neoverse N2 counts one stalled slot of the front end too many in each cycle.
    excess = "(cpu_cycles if strcmp_cpuid_str(0x410fd490) ^ strcmp_cpuid_str(0x410fd493) else 0)"
    used = f"(1 - (stall_slot - {excess}) / {slots})"
    shares = {
        "retiring": f"op_retired / op_spec * {used}",
        "bad_speculation": f"(1 - op_retired / op_spec) * {used}",
        "frontend_bound": f"(stall_slot_frontend - {excess}) / {slots}",
        "backend_bound": f"stall_slot_backend / {slots}",
    }
    return _Method(shares, slots)
