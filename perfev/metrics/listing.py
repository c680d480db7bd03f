"""The metrics that a machine has names for."""

import fnmatch
from collections.abc import Sequence

from perfev.events.syntax import has_wildcard, key
from perfev.host import Host
from perfev.metrics.formula import Definition, Origin
from perfev.metrics.plan import Planner, reason_of
from perfev.metrics.vendor import PREFIX
from perfev.tables.listed import Listed
from perfev.tables.printing import TextTable
from perfev.targets import THIS_PROCESS

_SHOWN = 40


class MetricName(str):
    """A name to give to Metrics, which also says what it is.

    Example::

        name = perfev.list_metrics("ipc")[0]
        print(name, name.expression, name.lacks)
    """

    kind: str
    """"built-in" or "vendor"."""
    description: str
    expression: str
    """On a hybrid CPU, that of the first core type that has one."""
    unit: str
    groups: tuple[str, ...]
    lacks: str | None
    """Why this user cannot measure it on a process of that machine, or None if nothing is missing."""

    @property
    def name(self) -> str:
        return str(self)

    @property
    def _about(self) -> str:
        return f"not here: {self.lacks}" if self.lacks else self.description


class MetricList(Listed[MetricName]):
    """What :func:`list_metrics` gives: a sequence of :class:`MetricName`, which shows as a table.

    Example::

        metrics = perfev.Metrics(*(name for name in perfev.list_metrics("miss_rate") if not name.lacks))
    """

    def _table(self) -> TextTable:
        rows = [[name, name.kind, name.unit, name._about] for name in self._names[:_SHOWN]]
        footer = f"... {len(self):,} metrics in all; a pattern narrows the list" if len(self) > _SHOWN else ""
        return TextTable("", ["metric", "kind", "unit", "about"], rows, "<<<<", footer if rows else "no metrics", 80)


def list_metrics(pattern: str | None = None, host: Host | None = None) -> MetricList:
    """The built-in metrics, and those in the vendor's tables for a machine's CPU. Each says what it lacks there.

    :param pattern: a wildcard or a part of a name, a group or a description.
    :param host: the machine; by default this one.

    Example::

        perfev.list_metrics("branch")
    """
    planner = Planner(THIS_PROCESS, host or Host())
    catalog = planner.catalog
    by_name: dict[str, list[Definition]] = {}
    for definition in [*catalog.built_in, *catalog.vendor.definitions]:
        is_hidden = definition.origin is Origin.VENDOR and catalog.built_in_named(definition.name)
        by_name.setdefault(PREFIX + definition.name if is_hidden else definition.name, []).append(definition)

    names = []
    for text, definitions in by_name.items():
        if not any(matches(pattern or "", [text, *each.groups], each.description) for each in definitions):
            continue
        variants = planner.variants(definitions)
        best = next((variant for variant in variants if variant.value), variants[0])
        name, definition = MetricName(text), best.definition
        name.kind, name.description, name.unit = definition.origin.value, definition.description, definition.unit
        name.expression = definition.expression
        name.groups = tuple(dict.fromkeys(group for each in definitions for group in each.groups))
        name.lacks = reason_of(best.error) if best.error else None
        names.append(name)
    return MetricList(names)


def matches(pattern: str, names: Sequence[str], description: str = "") -> bool:
    """A wildcard has to match the whole of a name, and other text a part of a name or of the description."""
    if has_wildcard(pattern):
        return any(fnmatch.fnmatchcase(key(text), key(pattern)) for text in names)
    return any(key(pattern) in key(text) for text in (*names, description))
