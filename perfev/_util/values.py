"""Classes that behave as dataclasses, without the import of that module.

Importing dataclasses and making a few of them takes longer than Python's own start, and a program that only counts
would wait for that. So the classes that counting needs write their ``__init__`` out, and get the rest from here.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

if TYPE_CHECKING:
    from typing_extensions import Self


@cache
def _as_dataclass(cls: Any) -> type:
    import dataclasses
    import inspect

    fields: list[Any] = []
    for name, parameter in inspect.signature(cls).parameters.items():
        default = dataclasses.MISSING if parameter.default is parameter.empty else parameter.default
        is_keyword_only = parameter.kind == parameter.KEYWORD_ONLY
        fields.append((name, parameter.annotation, dataclasses.field(default=default, kw_only=is_keyword_only)))
    return dataclasses.make_dataclass(cls.__name__, fields, frozen=issubclass(cls, Frozen), repr=False)


class _FromDataclass:
    """A class attribute that a real dataclass with the same fields supplies when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(_as_dataclass(owner), self._name)


class Value:
    """Its fields are the parameters of ``__init__``. ``dataclasses.replace``, ``fields`` and ``asdict`` work on it."""

    __slots__ = ()
    __dataclass_fields__: ClassVar[Any] = _FromDataclass()
    __dataclass_params__: ClassVar[Any] = _FromDataclass()
    __match_args__: ClassVar[Any] = _FromDataclass()


class Frozen(Value):
    """An immutable value, whose ``__init__`` gives its fields to :meth:`_set`."""

    def _set(self, **fields: object) -> None:
        vars(self).update(fields)

    def _with(self, **changes: object) -> Self:
        return type(self)(**(vars(self) | changes))

    __replace__ = _with

    def _compared(self) -> tuple[object, ...]:
        return tuple(vars(self).values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Frozen) or type(other) is not type(self):
            return NotImplemented
        return self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        from dataclasses import FrozenInstanceError

        raise FrozenInstanceError(f"a {type(self).__name__} is immutable, so {name} cannot be changed")

    __delattr__ = __setattr__
