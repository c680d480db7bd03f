"""Samples reduced to distinct stacks, which is what every profile format holds."""

from typing import NamedTuple

import numpy as np

from perfev._util.text import printable
from perfev.abi.attr import is_software
from perfev.abi.enums import Software
from perfev.analysis.chains import warn_if_not_unwound
from perfev.analysis.grouping import distinct, groups, sums
from perfev.analysis.spaces import UNKNOWN
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.analysis.totals import rows_of_event, weights_of
from perfev.errors import EventError
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Ragged

NANOSECONDS = "nanoseconds"


class Function(NamedTuple):
    """All of it is printable text. An unknown symbol is named after its file, so that files stay apart."""

    name: str
    dso: str
    path: str
    is_kernel: bool


class Stack(NamedTuple):
    comm: str
    functions: list[int]
    """Outermost first."""
    samples: int
    weight: int


class Profile(NamedTuple):
    """The stacks of one event. ``unit`` is NANOSECONDS, "samples" or "count"."""

    event: str
    unit: str
    stacks: list[Stack]


def as_symbolized(samples: Symbolized | Recording) -> Symbolized:
    if isinstance(samples, Recording):
        return symbolize(samples)
    if not isinstance(samples, Symbolized):
        raise TypeError(f"give a Recording or the result of perfev.symbolize(), not {type(samples).__name__}")
    return samples


def profiles_of(samples: Symbolized, event: str | None, weight: str) -> tuple[list[Function], list[Profile]]:
    """A profile for each event that has samples, and the functions that their stacks index."""
    samples = samples[rows_of_event(samples, event)]
    warn_if_not_unwound(samples)
    weights, has_weight = weights_of(samples, weight)
    if weight != "period" and np.any((weights < 0) | (weights % 1 != 0)):
        raise EventError(f"a profile's weights are whole numbers from 0 up, and those of {weight!r} are not")
    functions, stacks = _functions(samples)
    comm, events, paths = samples["comm"], samples.event_names, _path_numbers(stacks)
    profiles = []
    for code, rows in groups(events.codes):
        examples, codes = distinct(comm.codes[rows], paths[rows])
        counts, totals = np.bincount(codes), sums(codes, weights[rows].astype(np.uint64), len(examples))
        lists = (stack[::-1].tolist() for stack in stacks[rows[examples]])
        found = map(Stack, map(printable, comm[rows[examples]]), lists, counts.tolist(), totals.tolist())
        attr = samples.events[samples["event"][rows[0]]].attr
        is_clock = is_software(attr, Software.CPU_CLOCK) or is_software(attr, Software.TASK_CLOCK)
        is_time = is_clock if weight == "period" else weight.endswith("_ns")
        unit = "samples" if not has_weight[rows[0]] else NANOSECONDS if is_time else "count"
        profiles.append(Profile(printable(events.names[code]), unit, sorted(found)))
    return functions, profiles


def _functions(samples: Symbolized) -> tuple[list[Function], Ragged]:
    """The functions in the stacks, sorted, and the stacks as their numbers."""
    stacks = samples.stacks
    used = np.flatnonzero(np.bincount(stacks.values, minlength=1))
    frames = samples.frames[used]
    examples, codes = distinct(frames["path"].codes, frames["symbol"].codes, frames["kernel"])
    frames = frames[examples]
    found = []
    for symbol, dso, path, is_kernel in zip(
        *(frames[n].tolist() for n in ("symbol", "dso", "path", "kernel")), strict=True
    ):
        name = symbol if symbol != UNKNOWN or dso == UNKNOWN else f"{UNKNOWN} in {dso}"
        found.append(Function(printable(name), printable(dso), printable(path), is_kernel))
    functions = sorted(set(found))
    numbers = {function: number for number, function in enumerate(functions)}
    of_frame = np.zeros(len(samples.frames), np.int32)
    of_frame[used] = np.array([numbers[function] for function in found], np.int32)[codes]
    return functions, Ragged(stacks.offsets, of_frame[stacks.values])


def _path_numbers(stacks: Ragged) -> Array:
    """Numbers that are equal where whole rows are, found one depth at a time."""
    numbers, lengths = np.zeros(len(stacks), np.int64), stacks.lengths
    rows, depth, used = np.flatnonzero(lengths), 0, 1
    while len(rows):
        examples, codes = distinct(numbers[rows], stacks.values[stacks.offsets[rows] + depth])
        numbers[rows] = codes + used
        depth, used = depth + 1, used + len(examples)
        rows = rows[lengths[rows] > depth]
    return numbers
