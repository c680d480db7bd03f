"""``annotate``: add up a function's samples by line, and put the source beside them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from perfev._util.text import counted, shortened
from perfev.analysis.annotation.listing import Annotation
from perfev.analysis.annotation.matching import matching_symbols
from perfev.analysis.annotation.source_files import SourceFile, read_source
from perfev.analysis.members import samples_of_event
from perfev.analysis.python_frames import PYTHON, has_python_frames, has_python_names, innermost_python_frames
from perfev.analysis.stacks.chains import joined_rows
from perfev.analysis.symbolized import UNKNOWN, Symbolized
from perfev.analysis.symbolizer import existing_folders, symbolize
from perfev.analysis.totals import check_has_lines, weights_of
from perfev.errors import EventError, Message, Remedy
from perfev.records.grouping import counts, distinct, run_starts, sums
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Column, Labels, Ragged
from perfev.targets import Path

_COLUMNS = "event", "dso", "file", "line", "samples", "share", "source"


class _Section(NamedTuple):
    """The part of the listing that is for one event, and one source file of one program."""

    event: str
    dso: str
    path: str
    file: str


class _Total(NamedTuple):
    samples: int = 0
    weight: float = 0


def annotate(
    samples: Symbolized | Recording,
    function: str,
    *,
    event: str | None = None,
    weight: str = "period",
    inclusive: bool = False,
    dso: str | None = None,
    source_dirs: Path | Iterable[Path] = (),
    context: int = 5,
) -> Annotation:
    """Give the source of a function, with each line's share of the function's samples.

    The samples in an inlined call count for the line of that call. A function that was inlined can be annotated too.
    A Python line has the samples of the native code that it calls, but not of the Python functions.
    If several programs or source files have a function of that name, each gets a section, the hottest first.

    :param samples: a Recording, or samples that were symbolized with ``lines=True``. Python needs no such lines.
    :param function: its name. Namespaces, classes and template arguments may be left out.
    :param event: only the event with this name. By default each event has a listing of its own.
    :param weight: the column to add up.
    :param inclusive: count the samples in all that a line calls, and not only in what was inlined there.
    :param dso: only the function in the program or library with this name or path.
    :param source_dirs: folders in which to look for the source first, by ever shorter endings of its path.
    :param context: how many lines to give before and after each that has samples.

    >>> print(perfev.analysis.annotate(recording, "parse", source_dirs="src"))
    """
    folders = existing_folders(source_dirs, "source_dirs")
    if context < 0:
        raise EventError(f"context is a number of lines, and cannot be {context}")
    if weight in _COLUMNS:
        raise EventError(f"cannot add up {weight!r}, which is a column of the result")
    if isinstance(samples, Recording):
        samples = symbolize(samples, lines=needs_lines(samples, function, symbolize))
    if not isinstance(samples, Symbolized):
        raise TypeError(f"give a Recording or the result of perfev.symbolize(), not {type(samples).__name__}")
    if not has_python_frames(samples):
        check_has_lines(samples, "annotate()")
    samples = samples_of_event(samples, event)

    name, is_in_function = _frames_of(samples, function, dso)
    if not _is_python(samples, is_in_function):
        check_has_lines(samples, "annotate()")
    rows, frames = _hits(samples, is_in_function, inclusive=inclusive)
    if not len(rows):
        raise EventError(Message(f"{name} has no samples of its own; count its calls with ", Remedy.INCLUSIVE))
    if not samples.frames["line"][frames].any():
        path = samples.frames["path"][frames[0]]
        reason = samples.problems.get(path, "it has no debug data for that code")
        raise EventError(Message(f"the lines of {name} are unknown. {path}: ", reason))

    weights, _ = weights_of(samples, weight)
    events = samples.event_names
    sampled = rows[run_starts(rows)]
    whole = _totals_by_event(events, weights)
    own = _totals_by_event(events[sampled], weights[sampled])
    result = _with_source(
        _totals_by_line(samples, weights, rows, frames), own, weight, folders, context, _end_of(samples)
    )
    result._headings = {}
    for each, total in own.items():
        share = total.weight / (whole[each].weight or 1)
        result._headings[each] = f"{name}: {counted(total.samples, 'sample')}, {share:.2%} of {each}"
    return result


def needs_lines(recording: Recording, function: str, symbolizer: Callable[[Recording], Symbolized]) -> bool:
    """Whether the function is native code, whose lines take a library and time to find."""
    if not has_python_names(recording):
        return True
    samples = symbolizer(recording)
    try:
        _, is_in_function = _frames_of(samples, function, None)
    except EventError:
        return True  # it may have been inlined
    return not _is_python(samples, is_in_function)


def _is_python(samples: Symbolized, is_in_function: Array) -> bool:
    return bool(np.all(samples.frames["kind"][is_in_function] == PYTHON))


def _end_of(samples: Symbolized) -> float | None:
    """When the last sample was taken, in seconds since 1970."""
    clock = samples.metadata.clock
    if clock is None or "time" not in samples:
        return None
    return (int(samples["time"].max()) - clock.sample_time + clock.wall_time) / 1e9


def _frames_of(samples: Symbolized, function: str, dso: str | None) -> tuple[str, Array]:
    """The function's name to show, and a mask of the frames that are in it."""
    frames = samples.frames
    is_candidate = np.bincount(samples.stacks.values, minlength=len(frames)) > 0
    if dso is not None:
        files = sorted(set(frames["dso"][is_candidate]))
        is_candidate &= (frames["dso"] == dso) | (frames["path"] == dso)
        if not is_candidate.any():
            raise EventError(f"no sample is in {dso!r}. There are: {shortened(', '.join(files), 1000)}")
    symbols = matching_symbols(function, set(frames["symbol"][is_candidate]))
    name = shortened(min(symbols, key=lambda symbol: (len(symbol), symbol)))
    if len(symbols) > 1:
        name += f" (in {len(symbols):,} variants)"
    return name, is_candidate & frames["symbol"].isin(symbols)


def _hits(samples: Symbolized, is_in_function: Array, *, inclusive: bool) -> tuple[Array, Array]:
    """The samples that count, in order, and the frame for which each does.

    A recursive function is in a stack several times. A sample counts for its innermost line, or if inclusive, once
    for each distinct line.
    """
    if inclusive:
        stacks = samples.stacks
    elif np.any(samples.frames["kind"][is_in_function] == PYTHON):
        innermost = innermost_python_frames(samples)
        python = Ragged(np.arange(len(samples) + 1), innermost).filter(innermost >= 0)
        stacks = joined_rows(samples._own_frames(), python)
    else:
        stacks = samples._own_frames()
    hits = stacks.filter(is_in_function[stacks.values])
    rows = hits.rows
    if inclusive:
        frames = samples.frames
        _, place_of_frame = distinct(frames["path"].codes, frames["file"].codes, frames["line"])
        once, _ = distinct(rows, place_of_frame[hits.values])
    else:
        once = run_starts(rows)
    return rows[once], hits.values[once]


def _totals_by_event(events: Labels, weights: Array) -> dict[str, _Total]:
    size = len(events.names)
    totals = map(_Total, counts(events.codes, size).tolist(), sums(events.codes, weights, size).tolist())
    return {name: total for name, total in zip(events.names, totals, strict=True) if total.samples}


def _totals_by_line(
    samples: Symbolized, weights: Array, rows: Array, frames: Array
) -> dict[_Section, dict[int, _Total]]:
    events = samples.event_names[rows]
    places = samples.frames[frames]
    examples, codes = distinct(events.codes, places["path"].codes, places["file"].codes, places["line"])
    totals = map(_Total, counts(codes, len(examples)).tolist(), sums(codes, weights[rows], len(examples)).tolist())
    sections: dict[_Section, dict[int, _Total]] = defaultdict(dict)
    for event, place, total in zip(events[examples], places[examples], totals, strict=True):
        sections[_Section(event, place["dso"], place["path"], place["file"])][place["line"] or 0] = total
    return sections


def _with_source(
    sections: dict[_Section, dict[int, _Total]],
    of_function: dict[str, _Total],
    weight: str,
    folders: Iterable[str],
    context: int,
    recorded_at: float | None,
) -> Annotation:
    def rank(section: _Section) -> tuple[int, float]:
        return list(of_function).index(section.event), -sum(total.weight for total in sections[section].values())

    rows = []
    notes: list[str] = []
    for section in sorted(sections, key=rank):
        totals = sections[section]
        source = SourceFile()
        if section.file != UNKNOWN:
            source = read_source(
                section.file, list(folders), program=section.path, last_line=max(totals), recorded_at=recorded_at
            )
        notes += source.notes
        shown = set(totals)
        for line in filter(None, totals):
            shown.update(range(max(line - context, 1), min(line + context, len(source.lines)) + 1))
        rows += [(section, line, totals.get(line, _Total()), source.text(line)) for line in sorted(shown)]

    columns: dict[str, Column] = {
        "event": Labels.of([section.event for section, _, _, _ in rows]),
        "dso": Labels.of([section.dso for section, _, _, _ in rows]),
        "file": Labels.of([section.file for section, _, _, _ in rows]),
        "line": np.array([line for _, line, _, _ in rows], np.int32),
        "samples": np.array([total.samples for _, _, total, _ in rows], np.int64),
        weight: np.array([total.weight for _, _, total, _ in rows]),
        "share": np.array([total.weight / (of_function[section.event].weight or 1) for section, _, total, _ in rows]),
        "source": Labels.of([text for _, _, _, text in rows]),
    }
    result = Annotation(columns, formats={"share": "percent"})
    result.notes = list(dict.fromkeys(notes))
    return result
