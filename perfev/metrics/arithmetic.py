"""The value of a formula, or the reason why it has none."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from perfev.metrics.syntax import Chain, Choice, Name, Node, Number


class Unknown(NamedTuple):
    """It stands in for a number that there is not, and makes most of what is calculated from it unknown too."""

    reason: str


Result: TypeAlias = float | Unknown

_OPERATIONS: dict[str, Callable[[float, float], float]] = {
    "+": lambda left, right: left + right,
    "-": lambda left, right: left - right,
    "*": lambda left, right: left * right,
    "/": lambda left, right: left / right,
    "%": lambda left, right: math.fmod(math.trunc(left), math.trunc(right)),
    "<": lambda left, right: left < right,
    ">": lambda left, right: left > right,
    "&": lambda left, right: bool(left) and bool(right),
    "|": lambda left, right: bool(left) or bool(right),
    "^": lambda left, right: bool(left) != bool(right),
    "min": min,
    "max": max,
}


def decided_by(operator: str, operand: Result) -> float | None:
    """The result of ``&`` or ``|``, if that operand alone settles it."""
    if isinstance(operand, Unknown):
        return None
    if operator == "&" and not operand:
        return 0.0
    if operator == "|" and operand:
        return 1.0
    return None


def apply(operator: str, left: Result, right: Result) -> Result:
    for operand in left, right:
        if (decided := decided_by(operator, operand)) is not None:
            return decided
    if isinstance(left, Unknown):
        return left
    if isinstance(right, Unknown):
        return right
    if (operator == "/" and right == 0) or (operator == "%" and math.trunc(right) == 0):
        return Unknown("a divisor is 0")
    return finite(float(_OPERATIONS[operator](left, right)))


def finite(value: float) -> Result:
    if math.isnan(value):
        return Unknown("the formula gives NaN")
    if math.isinf(value):
        return Unknown("a number in the formula grows too large")
    return value


def evaluate(tree: Node, value_of: Callable[[str], Result]) -> Result:
    """The value of a tree whose questions have been answered. ``value_of`` gives that of each name in it."""
    if isinstance(tree, Number):
        return finite(tree.value)
    if isinstance(tree, Chain):
        result = evaluate(tree.first, value_of)
        for operator, operand in tree.steps:
            result = apply(operator, result, evaluate(operand, value_of))
        return result
    if isinstance(tree, Choice):
        condition = evaluate(tree.condition, value_of)
        if isinstance(condition, Unknown):
            return condition
        return evaluate(tree.if_true if condition else tree.if_false, value_of)
    assert isinstance(tree, Name)
    return value_of(tree.text)
