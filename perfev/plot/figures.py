"""What all plots share."""

from typing import Any

from perfev._util.extras import require

_WIDTH_IN_INCHES = 8


def new_axes(rows: int, height: float) -> list[Any]:
    """The Axes of a new figure, one above the other. The height is in inches."""
    pyplot = require("matplotlib.pyplot", "plot", "perfev.plot")
    size = _WIDTH_IN_INCHES, height
    _, axes = pyplot.subplots(rows, sharex=True, squeeze=False, figsize=size, layout="constrained")
    return list(axes[:, 0])
