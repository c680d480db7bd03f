"""Values that are made, and names that are imported, when they are first used."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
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


def on_first_use(package: dict[str, Any], names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """The ``__getattr__`` of a package, given its globals, that imports each of those names from its module."""

    def attribute(name: str) -> object:
        for module, names in names_by_module.items():
            if name in names:
                package[name] = getattr(import_module(f"{package['__name__']}.{module}"), name)
                return package[name]
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return attribute
