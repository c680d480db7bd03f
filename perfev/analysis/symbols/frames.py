"""The frames of each image, and how they become the columns of one table."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from perfev.analysis.symbolized import UNKNOWN
from perfev.tables.arrays import Array, Labels


class Frames(NamedTuple):
    """A row for each frame at some offsets of an image. Those of one offset are consecutive, innermost first."""

    symbols: Labels
    depths: Array | None = None
    """How many frames each offset has, at least 1. None stands for one each."""
    files: Labels | None = None
    lines: Array | None = None


def scattered_labels(count: int, parts: Iterable[tuple[Array, Labels | None]]) -> Labels:
    """A column in which each part gives the text of some rows. The other rows are unknown."""
    codes = np.full(count, -1, np.int32)
    names: list[str] = []
    for rows, labels in parts:
        if labels is not None:
            codes[rows] = labels.codes + len(names)
            names += labels.names
    is_left = codes < 0
    if is_left.any():
        codes[is_left] = len(names)
        names.append(UNKNOWN)
    return Labels(codes, names)
