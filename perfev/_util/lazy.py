"""A cached property that is safe across a fork, and among threads."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class cached_property(Generic[_T]):
    """Before Python 3.12, the standard one has a lock for all instances, which the child of a fork can find held."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value


def copy_of_attributes(instance: object) -> dict[str, Any]:
    """The ``__getstate__`` for a class with cached properties, which another thread may fill during a pickle."""
    return vars(instance).copy()
