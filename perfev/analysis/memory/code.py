"""The Python line that made each access."""

import numpy as np

from perfev.analysis.python_frames import has_python_frames, innermost_python_frames
from perfev.analysis.srclines import short_srclines, srclines
from perfev.analysis.symbolized import UNKNOWN, Symbolized
from perfev.errors import EventError
from perfev.tables.arrays import Labels


def python_lines(samples: Symbolized, *, required: bool = False) -> Labels | None:
    """For each sample, a text such as "model.py:12", or "unknown". None if no sample has a Python frame."""
    if not has_python_frames(samples) or not ((frames := innermost_python_frames(samples)) >= 0).any():
        if required:
            raise EventError("no sample has a Python frame; record with call_graph='python' or --call-graph python")
        return None
    is_used = np.zeros(len(samples.frames) + 1, bool)
    is_used[frames] = True
    used = np.flatnonzero(is_used[:-1])
    whole = srclines(samples.frames[used])
    short = short_srclines(whole.names)
    codes = np.full(len(is_used), len(whole.names), np.int32)
    codes[used] = whole.codes
    return Labels(codes.take(frames), [*(short[name] for name in whole.names), UNKNOWN])
