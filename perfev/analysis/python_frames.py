"""Which Python code each sample was taken under."""

import numpy as np

from perfev.analysis.symbolized import Symbolized
from perfev.tables.arrays import Array

PYTHON = "python"
"""The kind of a Python frame."""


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
