"""Results that act as the number that they hold."""

import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any


def _on_values(operation: Callable[[Any, Any], Any]) -> "Callable[[Numeric, Any], Any]":
    return lambda count, other: operation(count.value, other.value if isinstance(other, Numeric) else other)


def _reflected(operation: Callable[[Any, Any], Any]) -> "Callable[[Numeric, Any], Any]":
    return lambda count, other: operation(other, count.value)


class Numeric:
    """It is its ``value`` in arithmetic, in comparison with a number, as a condition and in ``format``."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def value(self) -> int | float: ...
        @property
        def counted(self) -> bool: ...

    def __int__(self) -> int:
        return round(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: Any) -> Any:
        return self.value == other if isinstance(other, numbers.Real) else NotImplemented

    __lt__, __le__ = _on_values(operator.lt), _on_values(operator.le)
    __gt__, __ge__ = _on_values(operator.gt), _on_values(operator.ge)
    __add__, __radd__ = _on_values(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _on_values(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _on_values(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _on_values(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _on_values(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _on_values(operator.mod), _reflected(operator.mod)
    __divmod__, __rdivmod__ = _on_values(divmod), _reflected(divmod)
    __pow__, __rpow__ = _on_values(operator.pow), _reflected(operator.pow)

    def __neg__(self) -> int | float:
        return -self.value

    def __pos__(self) -> int | float:
        return self.value

    def __abs__(self) -> int | float:
        return abs(self.value)

    def __round__(self, digits: int | None = None) -> int | float:
        return round(self.value, digits)

    def __format__(self, spec: str) -> str:
        if not spec and not self.counted:
            return repr(self)
        return format(self.value, spec)
