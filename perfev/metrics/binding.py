"""A definition for one machine: its questions are answered, other metrics are written out, and only events are left."""

import errno
import re
from typing import NamedTuple

from perfev._util.text import shortened
from perfev.abi.event import Event
from perfev.errors import Error, EventError, Message, UnsupportedError
from perfev.events.syntax import key
from perfev.metrics import arithmetic
from perfev.metrics.catalog import Catalog
from perfev.metrics.events import EventFinder
from perfev.metrics.formula import Definition, Origin
from perfev.metrics.machine import Machine
from perfev.metrics.syntax import Chain, Choice, Name, Node, Number, Question, parse
from perfev.metrics.vendor import PREFIX

DURATION = "duration_time"
MAX_HEIGHT = 120
MAX_SIZE = 200_000
_CPU_TIMES = "user-time", "system-time"


class Bound(NamedTuple):
    """A tree whose names are the keys of ``events``, or DURATION."""

    tree: Node
    events: dict[str, Event]
    is_for_core_type: bool = False
    """It would be another for another core type."""
    counts_the_machine: bool = False
    """It has the number of the machine's packages, cores or the like in it."""
    height: int = 1
    size: int = 1


def _joined(tree: Node, parts: list[Bound]) -> Bound:
    """A node whose children are the trees of the parts."""
    height, size = 1 + max(part.height for part in parts), 1 + sum(part.size for part in parts)
    if height > MAX_HEIGHT or size > MAX_SIZE:
        raise _too_large()
    events = {name: event for part in parts for name, event in part.events.items()}
    is_for_core_type = any(part.is_for_core_type for part in parts)
    return Bound(tree, events, is_for_core_type, any(part.counts_the_machine for part in parts), height, size)


def _too_large() -> EventError:
    return EventError(
        f"with the metrics that it uses written out, it is over the limit of {MAX_HEIGHT} levels or {MAX_SIZE:,} terms"
    )


class Binder:
    """Binds definitions for one core type of a hybrid CPU, or with None for any other CPU."""

    def __init__(self, catalog: Catalog, machine: Machine, finder: EventFinder, core_type: str | None) -> None:
        self._catalog, self._machine, self._finder, self._core_type = catalog, machine, finder, core_type
        self._bound: dict[Definition, Bound] = {}
        self._under_way: list[Definition] = []

    def bind(self, definition: Definition, depth: int = 0) -> Bound:
        """Raises an error that says what the definition lacks."""
        if definition.lacks:
            raise UnsupportedError(errno.ENOENT, definition.lacks)
        if definition not in self._bound:
            self._under_way.append(definition)
            try:
                bound = self._node(parse(definition.expression), definition, depth)
            finally:
                self._under_way.pop()
            self._bound[definition] = bound._replace(is_for_core_type=True) if definition.core_type else bound
        return self._bound[definition]

    def bind_beside(self, expression: str, definition: Definition) -> Bound:
        """An expression that goes with a definition, such as its threshold, and can use it."""
        return self._node(parse(expression), definition._replace(expression=expression), 0)

    def _node(self, tree: Node, within: Definition, depth: int) -> Bound:
        if depth > MAX_HEIGHT:
            raise _too_large()
        if isinstance(tree, Number):
            return Bound(tree, {})
        if isinstance(tree, Question):
            return Bound(Number(self._answer(tree)), {}, counts_the_machine=tree.kind.startswith("#num_"))
        if isinstance(tree, Name):
            return self._name(tree.text, within, depth + 1)
        if isinstance(tree, Chain):
            return self._chain(tree, within, depth + 1)

        # The branch that the machine rules out may name events that it does not have.
        condition = self._node(tree.condition, within, depth + 1)
        if isinstance(answer := _constant(condition), float):
            return self._node(tree.if_true if answer else tree.if_false, within, depth + 1)
        parts = [condition, self._node(tree.if_true, within, depth + 1), self._node(tree.if_false, within, depth + 1)]
        return _joined(Choice(*(part.tree for part in parts)), parts)

    def _chain(self, chain: Chain, within: Definition, depth: int) -> Bound:
        """What is constant at its start is worked out now, so that conditions on the machine become numbers."""
        parts = [self._node(chain.first, within, depth)]
        steps: list[tuple[str, Node]] = []
        for operator, operand in chain.steps:
            constant = None if steps else _constant(parts[0])
            if constant is not None and (decided := arithmetic.decided_by(operator, constant)) is not None:
                parts[0] = parts[0]._replace(tree=Number(decided))
                continue
            right = self._node(operand, within, depth)
            if constant is not None and (other := _constant(right)) is not None:
                result = arithmetic.apply(operator, constant, other)
                if not isinstance(result, arithmetic.Unknown):
                    parts[0] = _joined(Number(result), [parts[0], right])._replace(height=1, size=1)
                    continue
            parts.append(right)
            steps.append((operator, right.tree))
        return _joined(Chain(parts[0].tree, tuple(steps)), parts) if steps else parts[0]

    def _answer(self, question: Question) -> float:
        if question.kind == "has_event":
            return float(self._finder.has(question.about, self._core_type))
        if question.kind == "source_count":
            return float(len(self._finder.find(question.about, self._core_type).event.encodings))
        if question.kind == "strcmp_cpuid_str":
            return float(self._machine.is_cpu_at_least(question.about, self._core_type))
        return self._machine.literal(question.kind, self._core_type)

    def _name(self, name: str, within: Definition, depth: int) -> Bound:
        if key(name) == key(DURATION):
            return Bound(Name(DURATION), {})
        definitions = self._metric_named(name, within)
        if not definitions:
            return self._event(name, within)
        own = next((each for each in definitions if each.core_type in (None, self._core_type)), None)
        if own is None:
            raise UnsupportedError(errno.ENOENT, f"{name} is only for {definitions[0].core_type}")
        if own not in self._under_way:
            return self.bind(own, depth)
        if self._finder.has(name, self._core_type):  # a metric can have the name of its own event
            return self._event(name, within)
        circle = [each.name for each in self._under_way[self._under_way.index(own) :]]
        raise EventError(f"{own.name} depends on itself: {shortened(' uses '.join([*circle, own.name]))}")

    def _metric_named(self, name: str, within: Definition) -> list[Definition]:
        """A vendor's formula sees only that vendor's metrics, and a built-in one no formula of the user's."""
        catalog = self._catalog
        if within.origin is Origin.VENDOR:
            return catalog.vendor.named(name)
        if name.lower().startswith(PREFIX):
            return catalog.vendor.named(name[len(PREFIX) :])
        if within.origin is Origin.BUILT_IN:
            return catalog.built_in_named(name)
        if found := catalog.formula_named(name) or catalog.built_in_named(name):
            return found
        return [] if self._finder.is_known(name) else catalog.vendor.named(name)

    def _event(self, name: str, within: Definition) -> Bound:
        if key(name) in _CPU_TIMES:
            raise EventError(f"a formula cannot use {name}; task-clock is user and system time together")
        if within.origin is not Origin.USER and not self._finder.is_known(name):
            raise UnsupportedError(errno.ENOENT, self._finder.why_unknown(name))
        try:
            found = self._finder.find(name, self._core_type)
        except EventError as error:
            raise _with_hint_about_dashes(error, name, within.expression) from None
        bound = Bound(Name(name), {name: found.event}, found.is_for_core_type)
        # The vendors' formulas are written for plain counts, and do their own scaling.
        if within.origin is Origin.VENDOR and found.event.scale != 1:
            return _joined(Chain(bound.tree, (("/", Number(found.event.scale)),)), [bound])
        return bound


def _constant(bound: Bound) -> arithmetic.Result | None:
    return arithmetic.finite(bound.tree.value) if isinstance(bound.tree, Number) else None


def _with_hint_about_dashes(error: EventError, name: str, expression: str) -> Error:
    dashed = next((word for word in re.findall(r"[\w.-]+", expression) if name in word.split("-")), name)
    if dashed == name:
        return error
    escaped = dashed.replace("-", r"\-")
    return EventError(Message(error.args[0], f" In a formula '-' subtracts; if {dashed} is one name, write {escaped}"))
