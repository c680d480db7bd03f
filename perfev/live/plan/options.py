"""The keywords of Sampler that end up in attrs."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

Flags: TypeAlias = int | str | Iterable[int | str]
Names: TypeAlias = str | Iterable[str]

DEFAULT_TRACK = ("mmap", "comm", "task")
CALL_GRAPHS = ("fp", "lbr", "dwarf", "unwind", "python")
UNWOUND_LIVE = ("unwind", "python")


class SamplingOptions(NamedTuple):
    period: int | None = None
    frequency: int | None = None
    fields: Flags | None = None
    branches: Flags | None = None
    clock: int | str | None = None
    registers: Names | None = None
    stack_size: int | None = None
    overwrite: bool = False
    track: Names | None = None
    call_graph: str | None = None
    wall: bool = False
