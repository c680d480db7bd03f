"""Which Python code each sample was taken under."""

from collections.abc import Sequence

import numpy as np

from perfev._util.cells import cell_number
from perfev.analysis.symbolized import Symbolized
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Labels

PYTHON = "python"
"""The kind of a Python frame."""
DEFAULT_KEYS = "dso", "symbol"
"""What totals go by if there is no choice, and there are no Python lines to take their place."""
_SOURCE_CODE_KEYS = {"symbol", "srcline", "file", "line"}
_MACHINE_CODE_KEYS = {"dso", "path", "offset", "address", "kernel", "kind"}


def innermost_python_frames(samples: Symbolized) -> Array:
    """For each sample, the row of ``samples.frames`` of the innermost Python frame in its stack, or -1 for none."""
    innermost = np.full(len(samples), -1, np.int32)
    is_python = samples.frames["kind"] == PYTHON
    if is_python.any():
        stacks = samples.stacks
        python_stacks = stacks.filter(is_python[stacks.values])
        has_some = python_stacks.lengths > 0
        innermost[has_some] = python_stacks.values[python_stacks.offsets[:-1][has_some]]
    return innermost


def has_python_frames(samples: object) -> bool:
    return isinstance(samples, Symbolized) and bool(np.any(samples.frames["kind"] == PYTHON))


def has_python_names(recording: Recording) -> bool:
    """Whether its stacks can have Python frames, which is known without symbolizing it."""
    return bool(recording._parts.get("python"))


def asks_for_python(keys: Sequence[str]) -> bool:
    """Whether totals by those keys are about source code. With a key such as "dso", they are about machine code."""
    return not _SOURCE_CODE_KEYS.isdisjoint(keys) and _MACHINE_CODE_KEYS.isdisjoint(keys)


def python_keys(keys: Sequence[str]) -> list[str]:
    """Default keys, with the function and its line in place of the library and the function."""
    return [*(key for key in keys if key not in DEFAULT_KEYS), "symbol", "srcline"]


def at_python_lines(samples: Symbolized, *, hides_native_callers: bool = False) -> Symbolized:
    """The samples as if each had been taken in its innermost Python frame. One that has none stays as it is."""
    innermost = innermost_python_frames(samples)
    own = np.where(innermost < 0, samples["frame"], innermost)
    # In inlined code, a sample's own symbol is not that of its frame.
    before, of_frames = samples["symbol"], samples.frames["symbol"]
    codes = np.where(innermost < 0, before.codes, of_frames.codes[own] + len(before.names))
    symbols = Labels(codes, before.names + of_frames.names)
    moved = samples.with_columns(frame=own, symbol=symbols, dso=samples.frames["dso"][own])
    if hides_native_callers:
        stacks = samples.stacks
        is_kept = (samples.frames["kind"] == PYTHON)[stacks.values] | (innermost < 0)[stacks.rows]
        moved = moved.with_columns(stack=stacks.filter(is_kept))
    moved.has_lines = True
    return moved


def from_the_cell_down(samples: Symbolized) -> Symbolized:
    """The samples without the two dozen frames with which a notebook runs a cell."""
    files = samples.frames["file"]
    is_cell = np.array([cell_number(name) is not None for name in files.names], bool)[files.codes]
    if not is_cell.any():
        return samples
    stacks = samples.stacks
    rows = stacks.rows
    cells = np.flatnonzero((is_cell & (samples.frames["symbol"] == "<module>"))[stacks.values])
    last_kept = np.full(len(samples), len(rows))
    np.minimum.at(last_kept, rows[cells], cells)
    return samples.with_columns(stack=stacks.filter(np.arange(len(rows)) <= last_kept[rows]))


class MissingStacks:
    """Counts the samples that have no Python stack, batch after batch."""

    def __init__(self) -> None:
        self.count = self.total = 0
        self._time = self._total_time = 0

    def add(self, samples: Symbolized) -> None:
        is_missing = innermost_python_frames(samples) < 0
        self.count += int(np.count_nonzero(is_missing))
        self.total += len(samples)
        if "off_cpu" in samples and "period" in samples:
            self._time += int(samples["period"][is_missing].sum())
            self._total_time += int(samples["period"].sum())

    @property
    def share(self) -> str:
        """One sample can stand for a long wait, so with wall time their number would mislead."""
        if self._total_time:
            return f"{self._time / self._total_time:.1%} of the time"
        return f"{self.count / self.total:.1%}"

    def note(self) -> str:
        return f"{self.count:,} of {self.total:,} samples ({self.share}) have no Python stack" if self.count else ""
