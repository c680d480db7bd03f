"""perfev.compare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from perfev.live.counting.counts import Counts
from perfev.profiling.changes import Comparison
from perfev.profiling.intervals import DRIFT
from perfev.profiling.measurement import Measurement

if TYPE_CHECKING:
    from perfev.profiling.profile_changes import ProfileComparison
    from perfev.profiling.profile_pairs import Sampled


@overload
def compare(old: Measurement | Counts, new: Measurement | Counts, *, drift: float = ...) -> Comparison: ...
@overload
def compare(
    old: Sampled,
    new: Sampled,
    by: str | Sequence[str] = ...,
    *,
    event: str | None = ...,
    inclusive: bool = ...,
    normalize: bool = ...,
    drift: float = ...,
) -> ProfileComparison: ...
def compare(
    old: Any,
    new: Any,
    by: str | Sequence[str] = "symbol",
    *,
    event: str | None = None,
    inclusive: bool = False,
    normalize: bool = False,
    drift: float = DRIFT,
) -> Comparison | ProfileComparison:
    """Say how much more or less ``new`` counts than ``old``, and whether that is only noise.

    Two results of :func:`measure`, or two :class:`Counts`, give a ratio for each event. Two profiles give a table
    with a ratio for each function, and a differential flame graph.

    :param old: a measurement or Counts; or a profile, symbolized samples or a Recording.
    :param new: the same after the change.
    :param drift: by how much the machine's speed may have changed between the two. It widens the intervals of clocks
        and cycles. On a quiet machine with a fixed frequency, lower it to see smaller changes.
    :param by: for profiles, like those below: the columns whose values make a row, as for :func:`analysis.top`.
        The default leaves out the file, so that two builds match whatever they are called.
    :param event: only the event with this name.
    :param inclusive: count a sample for everything in its stack, and not only for where it was taken.
    :param normalize: scale the old profile to the total of the new one, for two that cover different amounts of work.

    Example::

        print(perfev.compare(perfev.measure(old_parse), perfev.measure(new_parse)))
        perfev.compare(old_profile, new_profile).write("diff.html")
    """
    if not 0 <= drift <= 1:
        raise ValueError(f"drift is a fraction from 0 to 1, such as 0.02, not {drift}")
    are_counted = [isinstance(side, Measurement | Counts) for side in (old, new)]
    if not any(are_counted):
        from perfev.profiling.profile_changes import compare_profiles  # it needs NumPy

        return compare_profiles(old, new, by, event, drift, inclusive=inclusive, normalize=normalize)
    if not all(are_counted) or type(old) is not type(new):
        raise TypeError(f"compare() takes two of a kind, not a {type(old).__name__} and a {type(new).__name__}")
    if by != "symbol" or event is not None or inclusive or normalize:
        raise TypeError("by, event, inclusive and normalize are for comparing profiles")
    return Comparison(old, new, drift)
