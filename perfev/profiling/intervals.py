"""The 95% interval of a ratio: between two sets of runs, and between two numbers of samples."""

import math
from collections.abc import Sequence

Z = 1.96
"""95% of a normal distribution lies within this many standard deviations."""
DRIFT = 0.1
"""How much a machine's speed may change between two measurements. The runs within one follow each other too closely
to show that: by their spread alone, a busy machine calls the time of the same function different in 4 cases of 10."""
_MOST_VALUES = 300

Interval = tuple[float, float]


def ratio_of(new: float, old: float) -> float:
    """From nothing to nothing is no change, and from nothing to something is an infinite one."""
    if old:
        return new / old
    return math.inf if new else 1.0


def with_drift(interval: Interval, drift: float) -> Interval:
    return interval[0] / (1 + drift), interval[1] * (1 + drift)


def between_runs(old: Sequence[float], new: Sequence[float]) -> Interval | None:
    """The factors by which ``new`` can exceed ``old`` without the Mann-Whitney test objecting; None for too few runs.

    It goes by ranks, so it assumes no distribution, and one cold or disturbed run does not move it far.
    """
    pairs = len(old) * len(new)
    deviation = math.sqrt(pairs * (len(old) + len(new) + 1) / 12)
    left_out = math.floor(pairs / 2 - Z * deviation - 0.5)  # at each end, of the ratios of all pairs
    if left_out < 0:
        return None
    old, new = _thinned(old), _thinned(new)
    ratios = sorted(ratio_of(after, before) for before in old for after in new)
    at = left_out * len(ratios) // pairs
    return ratios[at], ratios[-1 - at]


def _thinned(values: Sequence[float]) -> Sequence[float]:
    """Evenly spaced quantiles stand in for very many values, whose pairs would not fit in memory."""
    if len(values) <= _MOST_VALUES:
        return values
    ordered = sorted(values)
    return [ordered[int((step + 0.5) * len(ordered) / _MOST_VALUES)] for step in range(_MOST_VALUES)]


def between_samples(old: float, new: float) -> Interval:
    """The ratio of the rates at which samples come, given that ``old`` came in one profile and ``new`` in the other.

    Each sample is in one profile or the other, so this is Wilson's interval of a proportion, as odds. Its correction
    for continuity keeps a handful of samples from passing for a change.
    """
    return _least_odds(new, old), ratio_of(1, _least_odds(old, new))


def _least_odds(hits: float, misses: float) -> float:
    if hits <= 0.5:
        return 0.0
    hits, misses, total = hits - 0.5, misses + 0.5, hits + misses
    share = (hits + Z**2 / 2 - Z * math.sqrt(hits * misses / total + Z**2 / 4)) / (total + Z**2)
    return share / (1 - share)
