"""A sequence of names that prints as a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar, overload

from perfev.tables.printing import Tabular

if TYPE_CHECKING:
    from typing_extensions import Self

_T = TypeVar("_T")


class Listed(Tabular, Sequence[_T]):
    """A read-only sequence, whose slices show as tables too."""

    def __init__(self, names: Sequence[_T]) -> None:
        self._names = tuple(names)

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> _T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> _T | Self:
        return type(self)(self._names[index]) if isinstance(index, slice) else self._names[index]
