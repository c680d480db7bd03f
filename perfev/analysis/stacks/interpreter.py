"""Leaving the interpreter's own native frames out of the stacks that have Python frames."""

import re
from collections.abc import Callable, Collection

import numpy as np

from perfev.records.columns import Columns
from perfev.tables.arrays import Array, Labels, Ragged

# The files whose code starts an interpreter or one of its threads.
_STARTERS = re.compile(r"libc[.-]|libpthread[.-]|ld-|python")


def without_interpreter(stacks: Ragged, frames: Columns, interpreters: Collection[str]) -> Ragged:
    """A stack with no Python frame stays whole, since the interpreter's frames are all that it has to show."""
    rows = stacks.rows
    python_positions = np.flatnonzero(np.asarray(frames["kind"] == "python")[stacks.values])
    outermost_python = np.full(len(stacks), -1)
    outermost_python[rows[python_positions]] = python_positions  # of several for one row, the last stays
    outermost_python = outermost_python[rows]

    is_hidden = _where(frames["path"], interpreters.__contains__)[stacks.values]
    is_starter = _where(frames["dso"], _STARTERS.match)[stacks.values]
    is_hidden |= is_starter & (np.arange(len(rows)) > outermost_python)
    return stacks.filter(~is_hidden | (outermost_python < 0))


def _where(labels: Labels, holds: Callable[[str], object]) -> Array:
    mask: Array = np.array([bool(holds(name)) for name in labels.names], bool)[labels.codes]
    return mask
