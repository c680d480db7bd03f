"""From counts to the values of a plan's metrics.

On a hybrid CPU, a task's count on one core type is scaled up to all of the task's time, like any count that missed
some. That suits a metric of one core type. To put types together, each count is scaled only to the time on its type.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from perfev.live.counting.count import Count, Scope
from perfev.metrics.arithmetic import Result, Unknown, apply, evaluate
from perfev.metrics.binding import DURATION, Bound
from perfev.metrics.plan import FOR_THE_WHOLE_MACHINE, MetricPlan, Planned, needs_whole_machine, reason_of
from perfev.metrics.syntax import parse
from perfev.metrics.values import MetricValue, MetricValues

_ValueOf: TypeAlias = Callable[[str], Result]


def values_of(plan: MetricPlan, counts: Mapping[str, Count], seconds: float, *, is_part: bool = False) -> MetricValues:
    """With ``is_part``, the counts are one CPU's or one package's. Metrics of events elsewhere are left out."""
    values = []
    for name, variants in plan.metrics.items():
        present = [each for each in variants if all(event.name in counts for event in each.value_events)]
        if present:
            values.append(_Reading(name, present, plan, counts, seconds, is_part).value())
    return MetricValues(values, {name: counts[name] for name in counts if name != plan.clock}, seconds)


class _Reading:
    """One metric at one moment."""

    def __init__(
        self,
        name: str,
        variants: Sequence[Planned],
        plan: MetricPlan,
        counts: Mapping[str, Count],
        seconds: float,
        is_part: bool,
    ) -> None:
        self._name, self._variants = name, variants
        self._counts, self._seconds, self._is_part = counts, seconds, is_part
        self._core_types = plan.core_types
        self._time_by_type = self._times_by_type(counts[plan.clock].enabled) if plan.clock else {}

    def value(self) -> MetricValue:
        parts = [self._of_variant(each) for each in self._variants]
        if parts[0].core_type is None:
            return parts[0]
        return self._over_all_types(parts)._with(_parts=tuple(parts))

    def _of_variant(self, planned: Planned) -> MetricValue:
        variant = planned.variant
        empty = MetricValue(self._name, variant.definition, core_type=variant.core_type)
        if variant.value is None:
            assert variant.error
            return empty._with(reason=reason_of(variant.error))
        if self._is_part and needs_whole_machine(variant.value):
            return empty._with(reason=FOR_THE_WHOLE_MACHINE)

        counts = [self._counts[event.name] for event in planned.value_events]
        coverage = min((count.coverage for count in counts), default=1.0)
        has_several_types = len(self._types_of(planned)) > 1
        if has_several_types and self._time_by_type:
            coverage = self._coverage_of_types([planned])
        described = empty._with(
            coverage=coverage,
            user_only=any(count.user_only for count in counts),
            shared=any(count.scope == Scope.SHARED for count in counts),
        )
        return _with_result(described, planned, self._lookup(planned, within_type=has_several_types))

    def _over_all_types(self, parts: list[MetricValue]) -> MetricValue:
        """The metric for the target as a whole, where the values of the core types can be put together."""
        pairs = [(planned, part) for planned, part in zip(self._variants, parts, strict=True) if planned.variant.value]
        ran = [(planned, part) for planned, part in pairs if self._has_run(planned)]
        counted = [(planned, part) for planned, part in ran if part.counted]
        if not ran:
            return (pairs[0][1] if pairs else parts[0])._with(core_type=None)

        first, first_part = ran[0]
        overall = first_part._with(
            core_type=None,
            coverage=self._coverage_of_types([planned for planned, _ in ran]),
            user_only=any(part.user_only for _, part in ran),
        )
        if len(ran) > 1 and all(_has_same_formula(planned, first) for planned, _ in ran):
            return _with_result(overall, first, self._sum_over([planned for planned, _ in ran]))
        if len(counted) < 2:
            return counted[0][1] if counted else first_part
        if all(planned.variant.whole for planned, _ in counted):
            return self._mean_by_whole(overall, counted)
        reason = f"{' and '.join(str(part.core_type) for _, part in counted)} have different formulas; see by_core_type"
        return overall._with(_value=None, reason=reason, exceeds_threshold=None)

    def _mean_by_whole(self, overall: MetricValue, counted: list[tuple[Planned, MetricValue]]) -> MetricValue:
        """Shares of different wholes, as one share of those together."""
        share: Result = 0.0
        total: Result = 0.0
        for planned, part in counted:
            assert planned.variant.whole
            whole = evaluate(planned.variant.whole.tree, self._lookup(planned, within_type=True))
            share, total = apply("+", share, apply("*", part.value, whole)), apply("+", total, whole)
        mean = apply("/", share, total)
        if isinstance(mean, Unknown):
            return overall._with(_value=None, reason=mean.reason, exceeds_threshold=None)
        # Only the built-in top-down metrics have a whole, and each one's threshold names nothing but itself.
        threshold = overall._definition.threshold
        verdict = bool(evaluate(parse(threshold), lambda name: mean)) if threshold else None
        return overall._with(_value=mean, reason=None, exceeds_threshold=verdict)

    def _lookup(self, planned: Planned, *, within_type: bool) -> _ValueOf:
        """With ``within_type``, a count is what happened on its core type, and not what would have in all the time."""

        def value_of(text: str) -> Result:
            if text == DURATION:
                return self._seconds
            event = planned.counted.get(text)
            if event is None or event.name not in self._counts:
                return Unknown(f"{text} is not counted")
            count, core_type = self._counts[event.name], event.encodings[0].pmu
            if within_type and core_type in self._time_by_type:
                time = self._time_by_type[core_type]
                if count.running or not time:
                    return count.raw * event.scale * max(time / (count.running or 1), 1)
            if count.counted:
                return float(count.value)
            if self._time_by_type.get(core_type) == 0:
                return Unknown(f"nothing was counted on {core_type}")
            return Unknown(f"{event.name} never got a counter")

        return value_of

    def _sum_over(self, variants: list[Planned]) -> _ValueOf:
        lookups = [self._lookup(planned, within_type=True) for planned in variants]

        def value_of(text: str) -> Result:
            events = [planned.counted.get(text) for planned in variants]
            if all(event == events[0] for event in events):  # the time, or an event that has no core type
                return lookups[0](text)
            total: Result = 0.0
            for lookup in lookups:
                total = apply("+", total, lookup(text))
            return total

        return value_of

    def _types_of(self, planned: Planned) -> dict[str, list[Count]]:
        """The counts of its value on each core type."""
        by_type: dict[str, list[Count]] = {}
        for event in planned.value_events:
            if (pmu := event.encodings[0].pmu) in self._core_types:
                by_type.setdefault(str(pmu), []).append(self._counts[event.name])
        return by_type

    def _has_run(self, planned: Planned) -> bool:
        counts = [count for own in self._types_of(planned).values() for count in own]
        return not counts or any(count.running for count in counts)

    def _times_by_type(self, whole_time: int) -> dict[str | None, float]:
        """The kernel does not say how long a task ran on each type. It is taken to be as the events there did."""
        running: dict[str | None, int] = {}
        for planned in self._variants:
            for core_type, counts in self._types_of(planned).items():
                running[core_type] = max(running.get(core_type, 0), *(count.running for count in counts))
        return {core_type: whole_time * time / (sum(running.values()) or 1) for core_type, time in running.items()}

    def _coverage_of_types(self, variants: list[Planned]) -> float:
        """A task is on one type at a time, so the coverages add up. CPUs run side by side, so the worst decides."""
        by_type = [counts for planned in variants for counts in self._types_of(planned).values()]
        if not self._time_by_type:
            return min((count.coverage for counts in by_type for count in counts), default=1.0)
        running = sum(min(count.running for count in counts) for counts in by_type)
        whole_time = sum(self._time_by_type.values())
        return min(running / whole_time, 1.0) if whole_time else 1.0


def _has_same_formula(one: Planned, other: Planned) -> bool:
    def form(bound: Bound | None) -> object:
        return bound and bound.tree

    same_scale = one.variant.definition.scale == other.variant.definition.scale
    return same_scale and form(one.variant.value) == form(other.variant.value)


def _with_result(described: MetricValue, planned: Planned, value_of: _ValueOf) -> MetricValue:
    variant = planned.variant
    assert variant.value
    result = apply("*", evaluate(variant.value.tree, value_of), variant.definition.scale)
    if isinstance(result, Unknown):
        return described._with(_value=None, reason=result.reason, exceeds_threshold=None)
    verdict = evaluate(variant.threshold.tree, value_of) if variant.threshold else Unknown("")
    return described._with(
        _value=result, reason=None, exceeds_threshold=None if isinstance(verdict, Unknown) else bool(verdict)
    )
