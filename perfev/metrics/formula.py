"""What a metric is: as a user writes one, and as the rest of this package holds one from any source."""

import enum
import math
from typing import NamedTuple

from perfev._util.text import shortened
from perfev._util.values import Frozen
from perfev.errors import EventError
from perfev.metrics import syntax


class Formula(Frozen):
    r"""A metric of your own, for :class:`Metrics`. Its syntax is checked at once, and its names when it is opened.

    :param name: what its value is called. Other formulas of the same ``Metrics`` can use it by that name.
    :param expression: the formula, in perf's syntax.
    :param unit: the unit of the value.
    :param scale: what the expression is multiplied by to give the value. Thresholds and other formulas see the
        expression without it, as in perf.
    :param threshold: a formula that is true when the value deserves attention.

    Example::

        perfev.Formula("major_share", r"major\-faults / page\-faults", unit="%", scale=100)
    """

    name: str
    expression: str
    unit: str
    scale: float
    threshold: str | None

    def __init__(
        self, name: str, expression: str, *, unit: str = "", scale: float = 1.0, threshold: str | None = None
    ) -> None:
        for text in name, expression, unit, "" if threshold is None else threshold:
            if not isinstance(text, str):
                raise TypeError(f"a Formula's name, expression, unit and threshold are strings, unlike {text!r}")
        if not name.strip():
            raise EventError("a Formula needs a name")
        if not math.isfinite(scale):
            raise EventError(f"the scale of {name} must be a finite number, not {scale}")
        syntax.parse(expression)
        if threshold is not None:
            syntax.parse(threshold)
        self._set(name=name.strip(), expression=expression, unit=unit, scale=scale, threshold=threshold)

    def __repr__(self) -> str:
        return f"<Formula {shortened(self.name)} = {shortened(self.expression)}>"


class Origin(enum.Enum):
    USER = "formula"
    BUILT_IN = "built-in"
    VENDOR = "vendor"


class Definition(NamedTuple):
    """One formula for a metric. On a hybrid CPU, a metric can have one for each core type."""

    name: str
    expression: str
    origin: Origin
    unit: str = ""
    scale: float = 1.0
    threshold: str | None = None
    description: str = ""
    groups: tuple[str, ...] = ()
    core_type: str | None = None
    """The PMU that it is for, or None for any."""
    is_share: bool = False
    """Its value is a fraction of 1, which a table shows as a percentage."""
    parent: str | None = None
    """The metric above it in the top-down tree. It is "" at level 1, and None outside the tree."""
    whole: str | None = None
    """What it is a share of. With that, the shares of different core types can be put together."""
    constraint: str = ""
    """The vendor's MetricConstraint, which says when its events must not be one group."""
    lacks: str | None = None
    """Why it cannot be measured, where that is known without a look at the expression."""

    @classmethod
    def of(cls, formula: Formula) -> "Definition":
        return cls(formula.name, formula.expression, Origin.USER, formula.unit, formula.scale, formula.threshold)
