"""Each metric's mean over several runs."""

from collections.abc import Sequence

from perfev.frontends.means import mean_and_error
from perfev.metrics.values import MetricValue, MetricValues


def mean_of_values(runs: Sequence[MetricValues]) -> MetricValues:
    """``counts`` and ``seconds`` stay those of the last run."""
    last = runs[-1]
    if len(runs) == 1:
        return last
    return MetricValues([_mean([run[name] for run in runs]) for name in last], last.counts, last.seconds)


def _mean(runs: Sequence[MetricValue]) -> MetricValue:
    """A run that gave no value has no part in the mean, and lowers its coverage."""
    parts = tuple(_mean(own) for own in zip(*(run._parts for run in runs), strict=True))
    counted = [run for run in runs if run.counted]
    if not counted:
        return runs[0]._with(_parts=parts)
    value, error = mean_and_error([run.value for run in counted])
    verdicts, core_types = {run.exceeds_threshold for run in counted}, {run.core_type for run in counted}
    return counted[0]._with(
        _value=value,
        error=error,
        coverage=sum(run.coverage for run in counted) / len(runs),
        exceeds_threshold=verdicts.pop() if len(verdicts) == 1 else None,
        core_type=core_types.pop() if len(core_types) == 1 else None,
        _parts=parts,
    )
