"""What all plots share."""

from typing import Any

from perfev._util.extras import require
from perfev.errors import EventError

_WIDTH_IN_INCHES = 8
_MOST_BARS = 100


def check_limit(limit: int) -> None:
    if not 0 < limit <= _MOST_BARS:
        raise EventError(f"a plot has room for 1 to {_MOST_BARS} bars, not {limit:,}")


def new_axes(rows: int, height: float) -> list[Any]:
    """The Axes of a new figure, one above the other. The height is in inches."""
    pyplot = require("matplotlib.pyplot", "plot", "perfev.plot")
    size = _WIDTH_IN_INCHES, height
    _, axes = pyplot.subplots(rows, sharex=True, squeeze=False, figsize=size, layout="constrained")
    return list(axes[:, 0])
