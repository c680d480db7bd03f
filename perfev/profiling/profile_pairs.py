"""Which samples of two profiles are set against each other, and what may make that unfair."""

from collections.abc import Sequence
from typing import Protocol

from perfev.abi.attr import is_clock
from perfev.analysis.exports.flame_diff import Pair
from perfev.analysis.members import samples_of_event
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.analysis.totals import needs_native_lines, weights_of
from perfev.errors import EventError, Message, Remedy
from perfev.profiling.changes import shared_events
from perfev.profiling.counted_events import is_time
from perfev.profiling.intervals import ratio_of
from perfev.records.recording import Recording
from perfev.records.samples import Samples
from perfev.tables.arrays import Array


class _HasSamples(Protocol):
    @property
    def samples(self) -> Samples: ...


Sampled = Symbolized | Recording | _HasSamples


def symbolized(profile: Sampled, keys: Sequence[str]) -> Symbolized:
    if isinstance(profile, Recording):
        return symbolize(profile, lines=needs_native_lines(profile, keys))
    samples = profile if isinstance(profile, Samples) else getattr(profile, "samples", None)
    if not isinstance(samples, Symbolized):
        raise TypeError(
            "compare() takes two results of measure(), two Counts, or two profiles, each of which may be a Recording "
            f"or the result of symbolize(); not {type(profile).__name__}"
        )
    return samples


def losses(profile: Sampled, side: str) -> list[str]:
    """A note for each reason why the profile's samples are not all that happened."""
    recording = getattr(profile, "recording", profile)
    if not isinstance(recording, Recording):
        return []
    reasons = []
    if lost := recording.lost + recording.lost_samples:
        reasons.append(f"has lost {lost:,} samples")
    if recording.throttled:
        reasons.append("was paused by the kernel for being too fast")
    if recording.metadata.truncated:
        reasons.append("is cut short")
    return [f"the {side} profile {reason}, so its amounts are too low" for reason in reasons]


def pairs_of(
    old: Symbolized, new: Symbolized, event: str | None, drift: float, *, normalize: bool
) -> tuple[list[Pair], list[str]]:
    """A pair for each event that is compared, and notes for the reader."""
    names, notes = _matched_names(old, new, event, normalize=normalize)
    if ("off_cpu" in old) != ("off_cpu" in new):
        notes.append("only one side includes the time off the CPU")
    pairs = []
    for old_name, new_name in names:
        name = old_name if old_name == new_name else f"{old_name} against {new_name}"
        pair = Pair(name, samples_of_event(old, old_name), samples_of_event(new, new_name), scale=1, drift=0)
        if _is_user_only(old, old_name) != _is_user_only(new, new_name):
            notes.append(f"only one side has samples of {name} from the kernel")
        has_both = len(pair.old) and len(pair.new)
        if has_both and normalize:  # shares do not depend on the machine's speed, so they have no drift
            pair = pair._replace(scale=ratio_of(float(periods_of(pair.new).sum()), float(periods_of(pair.old).sum())))
        elif has_both and _has_periods(pair.old) != _has_periods(pair.new):
            raise EventError(
                Message(f"only one side has the periods of {name}; ", Remedy.NORMALIZE, " compares shares")
            )
        elif counts_time(pair):
            pair = pair._replace(drift=drift)
        pairs.append(pair)
    return pairs, notes


def periods_of(samples: Samples) -> Array:
    return weights_of(samples, "period")[0].astype(float)


def counts_time(pair: Pair) -> bool:
    """Whether its amounts depend on the machine's speed."""
    samples = _either(pair)
    return bool(len(samples)) and ("off_cpu" in samples or is_time(samples.events[samples["event"][0]].attr))


def unit_of(pair: Pair) -> str:
    samples = _either(pair)
    if not _has_periods(samples):
        return "samples"
    return "ns" if "off_cpu" in samples or is_clock(samples.events[samples["event"][0]].attr) else ""


def _either(pair: Pair) -> Symbolized:
    return pair.new if len(pair.new) else pair.old


def _matched_names(
    old: Samples, new: Samples, event: str | None, *, normalize: bool
) -> tuple[list[tuple[str, str]], list[str]]:
    if event is not None:
        return [(event, event)], []
    old_names, new_names = _event_names(old), _event_names(new)
    if normalize and len(old_names) == len(new_names) == 1:
        return [(old_names[0], new_names[0])], []
    advice = Message(". With one event in each, ", Remedy.NORMALIZE, " compares their shares")
    shared, notes = shared_events(old_names, new_names, advice)
    return [(name, name) for name in shared], notes


def _event_names(samples: Samples) -> list[str]:
    return list(dict.fromkeys(event.name for event in samples.events if not event.is_dummy))


def _is_user_only(samples: Samples, name: str) -> bool:
    return any(event.user_only for event in samples.events if event.name == name)


def _has_periods(samples: Samples) -> bool:
    return "period" in samples and bool(samples.valid("period").any())
