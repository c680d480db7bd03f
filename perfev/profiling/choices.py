"""The Sampler for a profile: the best event and the best way to get stacks that work here."""

from collections.abc import Sequence
from typing import Any

from perfev.abi.attr import Attr
from perfev.abi.event import EventLike
from perfev.errors import AccessError, UnsupportedError
from perfev.host import Host
from perfev.live.sampling.sampler import Sampler
from perfev.records.event import RecordedEvent
from perfev.targets import Targets, Thread, is_cpu_wide

# A round number could fall into step with a timer of the program.
FREQUENCY = 999


def best_sampler(events: Sequence[EventLike], target: Targets, keywords: dict[str, Any]) -> Sampler:
    """Whatever the user has chosen stays."""
    if not events:
        events = ["cpu-clock" if keywords.get("wall") else _best_event(keywords.get("host") or Host())]
        if keywords.get("period") is None and keywords.get("frequency") is None:
            keywords = keywords | {"frequency": FREQUENCY}
    if "call_graph" in keywords:
        return Sampler(*events, target=target, **keywords)
    try:
        return Sampler(*events, target=target, call_graph="unwind" if is_cpu_wide(target) else "python", **keywords)
    except UnsupportedError:
        # Not every architecture can be unwound. If the event was the cause, the next try raises the same error.
        if keywords.get("wall"):
            raise
    return Sampler(*events, target=target, call_graph="fp", **keywords)


def _best_event(host: Host) -> str:
    """Cycles also interrupt kernel code that runs with interrupts off, which a timer cannot."""
    if host.core_pmus:
        try:
            Sampler("cycles", target=Thread(), track=(), host=host).close()
        except (AccessError, UnsupportedError):
            return "cpu-clock"
        return "cycles"
    return "cpu-clock"


def rates_of(events: Sequence[RecordedEvent]) -> str:
    """Such as "cpu-clock at 999 Hz"."""
    texts = (f"{event.name}{_rate(event.attr)}" for event in events if not event.is_dummy)
    return ", ".join(dict.fromkeys(texts))


def _rate(attr: Attr) -> str:
    domain = " (user only)" if attr.exclude_kernel and not attr.exclude_user else ""
    if attr.freq:
        return f"{domain} at {attr.sample_period:,} Hz"
    if attr.sample_period == 1:
        return f"{domain}, every one"
    return f"{domain}, one in {attr.sample_period:,}" if attr.sample_period else domain
