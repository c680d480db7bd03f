"""Names of metrics and of groups, to their definitions."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from perfev._util.lazy import cached_property
from perfev._util.text import did_you_mean, shortened
from perfev.errors import EventError, Message, Remedy
from perfev.events.syntax import key, plain
from perfev.metrics import top_down
from perfev.metrics.built_in import generic_metrics
from perfev.metrics.formula import Definition, Formula, Origin
from perfev.metrics.machine import Machine
from perfev.metrics.vendor import PREFIX, VendorMetrics, groups_of_level

MetricLike: TypeAlias = str | Formula
MAX_LEVEL = 6
_TOP_DOWN_LEVELS = re.compile(rf"{top_down.GROUP}([1-{MAX_LEVEL}])")


class Request(NamedTuple):
    """What one argument of Metrics stands for: the definitions of each of its metrics, by the name of the result."""

    asked: str
    metrics: dict[str, list[Definition]]


class Catalog:
    def __init__(self, machine: Machine, formulas: Iterable[Formula] = ()) -> None:
        self._machine = machine
        self._generic = generic_metrics(machine)
        self.vendor = VendorMetrics(machine.host)
        self._formulas: dict[str, Formula] = {}
        for formula in formulas:
            if self._formulas.setdefault(key(formula.name), formula) != formula:
                raise EventError(f"two formulas are named {formula.name!r}")

    @property
    def built_in(self) -> list[Definition]:
        return [*self._generic, *self._top_down]

    @property
    def names(self) -> list[str]:
        """Those of every metric and every group."""
        definitions = [*self.built_in, *self.vendor.definitions]
        return list(dict.fromkeys(name for each in definitions for name in (each.name, *each.groups)))

    def built_in_named(self, name: str) -> list[Definition]:
        wanted = key(name)
        candidates = self._top_down if wanted in map(key, top_down.NAMES) else self._generic
        return [each for each in candidates if key(each.name) == wanted]

    def formula_named(self, name: str) -> list[Definition]:
        formula = self._formulas.get(key(name))
        return [] if formula is None else [Definition.of(formula)]

    def requests(self, asked: Iterable[MetricLike]) -> list[Request]:
        """A metric that is asked for twice, as groups that overlap cause, has the same name both times."""
        found = list(self._find_each(asked))
        if not found:
            raise EventError(Message("no metric was given; ", Remedy.LIST_METRICS, " shows what there is"))
        origins: dict[str, set[Origin]] = {}
        for definition in (each for _, definitions in found for each in definitions):
            origins.setdefault(key(definition.name), set()).add(definition.origin)

        requests = []
        for text, definitions in found:
            metrics: dict[str, list[Definition]] = {}
            for definition in definitions:
                name, sharing = definition.name, origins[key(definition.name)]
                if {Origin.USER, Origin.BUILT_IN} <= sharing:
                    raise EventError(f"{name!r} is both a formula and a built-in metric; rename the formula")
                if definition.origin is Origin.VENDOR and (len(sharing) > 1 or text.lower().startswith(PREFIX)):
                    name = PREFIX + name
                metrics.setdefault(name, []).append(definition)
            requests.append(Request(text, metrics))
        return requests

    def _find_each(self, asked: Iterable[MetricLike]) -> Iterator[tuple[str, list[Definition]]]:
        for item in asked:
            if isinstance(item, Formula):
                yield item.name, [Definition.of(item)]
                continue
            for name in filter(None, map(str.strip, plain(item).split(","))):
                yield name, self._find(name)

    def _find(self, name: str) -> list[Definition]:
        found = self.built_in_named(name) or self._top_down_group(key(name).replace("-", ""))
        if not found:
            # As in perf, a name that is both a metric and a group gives them all.
            own = name[len(PREFIX) :] if name.lower().startswith(PREFIX) else name
            found = list(dict.fromkeys([*self.vendor.named(own), *self.vendor.in_group(own)]))
        if not found:
            raise self._unknown(name)
        return found

    def _top_down_group(self, name: str) -> list[Definition]:
        """The first level, or with a number after the name that many levels."""
        levels = _TOP_DOWN_LEVELS.fullmatch(name)
        if not levels and name != top_down.GROUP:
            return []
        deepest = int(levels[1]) if levels else 1
        if deepest == 1:
            return [each for each in self._top_down if not each.parent]
        if deepest == 2 and any(each.parent and not each.lacks for each in self._top_down):
            return self._top_down
        by_level = [
            [each for group in groups_of_level(level) for each in self.vendor.in_group(group)]
            for level in range(1, deepest + 1)
        ]
        if by_level[1]:
            return list(dict.fromkeys(each for level in by_level for each in level))
        why = self.vendor.absence or "Those for this CPU have no level below the first"
        lacks = f"it takes the vendor's tables. {why}"
        return [Definition(name, "", Origin.BUILT_IN, lacks=lacks)]

    @cached_property
    def _top_down(self) -> list[Definition]:
        return top_down.top_down_metrics(self._machine, self.vendor)

    def _unknown(self, name: str) -> EventError:
        problem = f"unknown metric or group {shortened(repr(name))}."
        if re.search(r"[/*+(=]", name):
            return EventError(Message(problem, " To give a formula, use ", Remedy.FORMULA, "."))
        hint = did_you_mean(name, self.names) or Message(" ", Remedy.LIST_METRICS, " shows what there is.")
        absence = f" {self.vendor.absence}" if self.vendor.absence else ""
        return EventError(Message(problem, hint, absence))
