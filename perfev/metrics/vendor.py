"""The metrics in the vendor's tables, as definitions."""

from collections.abc import Iterator

from perfev._util.lazy import cached_property
from perfev.events.syntax import key
from perfev.events.vendor import catalog_of, vendor_metrics
from perfev.events.vendor.entries import Fields, scale_and_unit
from perfev.host import Host, files
from perfev.metrics.formula import Definition, Origin

PREFIX = "vendor:"
"""Before a name, it asks for the vendor's metric where a built-in one has the same name."""

_INTEL_CORE_TYPES = {"cpu_core", "cpu_atom", "cpu_lowpower"}


def groups_of_level(level: int) -> tuple[str, str]:
    """What Intel and Arm, and then AMD, call one level of top-down."""
    return f"TopdownL{level}", f"PipelineL{level}"


class VendorMetrics:
    """The tables are read when they are first needed, which for most built-in metrics is never."""

    def __init__(self, host: Host) -> None:
        self._host = host

    @cached_property
    def definitions(self) -> list[Definition]:
        entries = [entry for entry in vendor_metrics(self._host) if entry.get("MetricName") and "MetricExpr" in entry]
        names = {entry["MetricName"] for entry in entries}
        own_types = {name for name, pmu in self._host.pmus.items() if pmu.is_core}
        # With only one core PMU, the metrics that name it are simply the CPU's.
        core_types = _INTEL_CORE_TYPES | own_types if len(own_types) > 1 else _INTEL_CORE_TYPES - own_types
        definitions: list[Definition] = []
        for entry in entries:
            definitions += self._for_each_chip_or_core(entry, _definition(entry, names, core_types))
        return definitions

    @property
    def absence(self) -> str | None:
        """If there are no metrics for this CPU, a sentence that says why."""
        if self.definitions:
            return None
        catalog = catalog_of(self._host)
        return f"There are no metrics in {catalog.origin}." if catalog.indexes else catalog.advice

    def named(self, name: str) -> list[Definition]:
        return self._by_name.get(key(name), [])

    def in_group(self, group: str) -> list[Definition]:
        wanted = key(group)
        return [each for each in self.definitions if wanted in map(key, each.groups)]

    @cached_property
    def _by_name(self) -> dict[str, list[Definition]]:
        by_name: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            by_name.setdefault(key(definition.name), []).append(definition)
        return by_name

    def _for_each_chip_or_core(self, entry: Fields, definition: Definition) -> Iterator[Definition]:
        """POWER's hypervisor counts for one chip or core at a time, whose number a formula leaves open as "?".

        As in perf, that gives a metric for each. They form a group under the name that they had.
        """
        if "?" not in definition.expression:
            yield definition
            return
        file = "sockets" if entry.get("AggregationMode") == "PerChip" else "coresperchip"
        for number in range(files.read_int(self._host.path(f"sys/devices/hv_24x7/interface/{file}")) or 1):
            yield definition._replace(
                name=f"{definition.name}_{number}",
                expression=definition.expression.replace("?", str(number)),
                groups=(definition.name, *definition.groups),
            )


def _definition(entry: Fields, all_names: set[str], core_types: set[str]) -> Definition:
    groups = tuple(filter(None, map(str.strip, entry.get("MetricGroup", "").split(";"))))
    scale, unit = scale_and_unit(entry)
    return Definition(
        entry["MetricName"],
        entry["MetricExpr"],
        Origin.VENDOR,
        unit=unit,
        scale=scale,
        threshold=entry.get("MetricThreshold") or None,
        description=entry.get("BriefDescription", ""),
        groups=groups,
        core_type=entry["Unit"] if entry.get("Unit") in core_types else None,
        # Before Linux 6.1, Intel's top-down metrics are bare fractions, and hold only with SMT off.
        parent=_parent(groups, all_names) if unit.startswith(("%", "percent")) else None,
        constraint=entry.get("MetricConstraint", ""),
    )


def _parent(groups: tuple[str, ...], all_names: set[str]) -> str | None:
    """The metrics that break down tma_backend_bound are in the group tma_backend_bound_group."""
    if set(groups).intersection(groups_of_level(1)):
        return ""
    parents = (group.removesuffix("_group") for group in groups if group.endswith("_group"))
    return next((name for name in parents if name in all_names), None)
