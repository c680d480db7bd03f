"""Samples reduced to distinct stacks, which is what every profile format holds."""

from typing import NamedTuple

import numpy as np

from perfev._util.cells import cell_name
from perfev._util.text import printable
from perfev.abi.attr import Attr, is_software
from perfev.abi.enums import Software
from perfev.analysis.members import member_names, samples_of_event
from perfev.analysis.python_frames import PYTHON
from perfev.analysis.symbolized import UNKNOWN, Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.analysis.totals import weights_of
from perfev.errors import EventError
from perfev.records.grouping import counts, distinct, groups, sums
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Labels, Ragged

NANOSECONDS = "nanoseconds"
OFF_CPU = "[off CPU]"
"""The name of the frame that is put below a stack in which a thread waited."""


class Function(NamedTuple):
    """All of it is printable text. An unknown symbol is named after its file, so that files stay apart."""

    name: str
    dso: str
    path: str
    kind: str
    file: str = ""
    line: int = 0


class Stack(NamedTuple):
    """One distinct stack in the threads of one name, and what was sampled there."""

    comm: str
    entries: list[int]
    """Outermost first. They are the numbers of functions, or of whatever else the format wants."""
    samples: int
    weight: int
    off_cpu: bool
    thread: str
    """Its tid, and its host if there are several. It is empty unless stacks were asked for by thread."""


class Profile(NamedTuple):
    """The stacks of one event, sorted. ``unit`` is NANOSECONDS, "samples" or "count"."""

    event: str
    unit: str
    stacks: list[Stack]


def chosen_samples(data: Symbolized | Recording, event: str | None) -> Symbolized:
    """The samples of that event with their names, or all samples for None."""
    samples = symbolize(data) if isinstance(data, Recording) else data
    if not isinstance(samples, Symbolized):
        raise TypeError(f"give a Recording or the result of perfev.symbolize(), not {type(samples).__name__}")
    return samples_of_event(samples, event)


def all_profiles(
    samples: Symbolized, entry_of_frame: Array, event: str | None, weight: str, *, by_thread: bool = False
) -> list[Profile]:
    """For a format that holds several events. If none was chosen, the members of sampled groups come last."""
    profiles = profiles_of(samples, entry_of_frame, weight, by_thread=by_thread)
    # A member has nothing of its own but its counts. Any other weight would only repeat that of its leader.
    if event is None and weight == "period":
        for name in member_names(samples):
            profiles += profiles_of(samples_of_event(samples, name), entry_of_frame, weight, by_thread=by_thread)
    return profiles


def profiles_of(samples: Symbolized, entry_of_frame: Array, weight: str, *, by_thread: bool = False) -> list[Profile]:
    """A profile for each event that has samples. ``entry_of_frame`` says what stands for each frame in a stack."""
    weights, has_weight = weights_of(samples, weight)
    if weight != "period" and np.any((weights < 0) | (weights % 1 != 0)):
        raise EventError(f"a profile's weights are whole numbers from 0 up, and those of {weight!r} are not")
    frames = samples.stacks
    stacks = Ragged(frames.offsets, entry_of_frame[frames.values])
    stack_numbers = _row_numbers(stacks)
    comm = samples["comm"]
    off_cpu = samples["off_cpu"].astype(bool) if "off_cpu" in samples else np.zeros(len(samples), bool)
    threads = _threads(samples) if by_thread and "tid" in samples else Labels(np.zeros(len(samples), np.int32), [""])
    events = samples.event_names

    profiles = []
    for code, rows in groups(events.codes):
        examples, codes = distinct(comm.codes[rows], stack_numbers[rows], off_cpu[rows], threads.codes[rows])
        found = map(
            Stack,
            [printable(name) for name in comm[rows[examples]]],
            [stack[::-1].tolist() for stack in stacks[rows[examples]]],
            counts(codes, len(examples)).tolist(),
            sums(codes, weights[rows].astype(np.uint64), len(examples)).tolist(),
            off_cpu[rows[examples]].tolist(),
            threads[rows[examples]].tolist(),
        )
        attr = samples.events[samples["event"][rows[0]]].attr
        unit = _unit(samples, attr, weight) if has_weight[rows[0]] else "samples"
        profiles.append(Profile(printable(events.names[code]), unit, sorted(found)))
    return profiles


def _threads(samples: Symbolized) -> Labels:
    tids = samples["tid"]
    if not ("host" in samples and isinstance(hosts := samples["host"], Labels)):
        examples, codes = distinct(tids)
        return Labels(codes, map(str, tids[examples].tolist()))
    examples, codes = distinct(tids, hosts.codes)
    return Labels(codes, [f"{tids[row]} on {printable(hosts[row])}" for row in examples])


def is_clock(attr: Attr) -> bool:
    """Whether the event counts nanoseconds."""
    return is_software(attr, Software.CPU_CLOCK) or is_software(attr, Software.TASK_CLOCK)


def _unit(samples: Symbolized, attr: Attr, weight: str) -> str:
    is_time = (is_clock(attr) or "off_cpu" in samples) if weight == "period" else weight.endswith("_ns")
    return NANOSECONDS if is_time else "count"


def used_frames(samples: Symbolized) -> Array:
    """The rows of ``samples.frames`` that are in some stack."""
    return np.flatnonzero(np.bincount(samples.stacks.values, minlength=1))


def functions_of(
    samples: Symbolized, *, by_file: bool = False, by_line: bool = False, by_python_line: bool = False
) -> tuple[list[Function], Array]:
    """The functions that are in some stack, sorted, and for each row of ``samples.frames`` its function's number.

    With ``by_file``, the code of a function in each source file is a function of its own, and so for ``by_line``.
    ``by_python_line`` does that for Python alone. A Python function always has its file, since names such as
    "<module>" recur.
    """
    used = used_frames(samples)
    frames = samples.frames[used]
    is_python = frames["kind"] == PYTHON
    keeps_file = is_python | by_file
    files = np.where(keeps_file, frames["file"].codes, -1)
    lines = np.where((is_python & by_python_line) | by_line, frames["line"], 0)
    examples, codes = distinct(frames["path"].codes, frames["symbol"].codes, frames["kind"].codes, files, lines)
    columns = [frames[name][examples].tolist() for name in ("symbol", "dso", "path", "kind", "file")]
    found = []
    for symbol, dso, path, kind, file, has_file, line in zip(
        *columns, keeps_file[examples].tolist(), lines[examples].tolist(), strict=True
    ):
        name = f"{UNKNOWN} in {dso}" if symbol == UNKNOWN and dso != UNKNOWN else symbol
        source = printable(cell_name(file) or file) if has_file and file != UNKNOWN else ""
        found.append(Function(printable(name), printable(dso), printable(path), kind, source, line))

    functions = sorted(set(found))
    numbers = {function: number for number, function in enumerate(functions)}
    function_of_frame = np.zeros(len(samples.frames), np.int32)
    function_of_frame[used] = np.array([numbers[function] for function in found], np.int32)[codes]
    return functions, function_of_frame


def thread_names(profiles: list[Profile]) -> list[str]:
    """The distinct names of threads, sorted. Formats without tags show them as the outermost frames."""
    return sorted({stack.comm for profile in profiles for stack in profile.stacks})


def _row_numbers(stacks: Ragged) -> Array:
    """Numbers that are equal exactly where whole rows are.

    After each round, two rows have the same number if they agree up to that depth. Each round uses new numbers, so a
    row that has ended differs from those that go on.
    """
    numbers = np.zeros(len(stacks), np.int64)
    lengths = stacks.lengths
    rows = np.flatnonzero(lengths)
    depth = 0
    first_unused = 1
    while len(rows):
        examples, codes = distinct(numbers[rows], stacks.values[stacks.offsets[rows] + depth])
        numbers[rows] = codes.astype(np.int64) + first_unused
        first_unused += len(examples)
        depth += 1
        rows = rows[lengths[rows] > depth]
    return numbers
