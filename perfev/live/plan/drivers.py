"""What single drivers need in a sampled event, beyond what its name says."""

from collections.abc import Iterable

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.event import Encoding, Event, EventLike
from perfev.events import traits
from perfev.events.terms import with_term_set
from perfev.host import Pmu

_IBS_PERIOD_STEP = 16
_SPE_PERIOD_STEP = 256
_SPE_LONGEST_PERIOD = 2**32 - 1


def is_ibs(pmu: Pmu | None) -> bool:
    return pmu is not None and pmu.name.startswith("ibs_")


def for_driver(attr: Attr, pmu: Pmu | None, *, is_per_cpu: bool, frequency: int) -> Attr:
    """``frequency`` is the default one."""
    if pmu is None:
        return attr
    if is_ibs(pmu):
        attr = with_exclusions_applied(attr, pmu)
        # The hardware drops the low bits. Samples without the period field take it from the attr, which must be true.
        if not attr.freq and attr.sample_period > _IBS_PERIOD_STEP:
            attr = attr.replace(sample_period=attr.sample_period - attr.sample_period % _IBS_PERIOD_STEP)
    if pmu.name.startswith("arm_spe"):
        attr = _for_spe(attr, pmu)
    if pmu.name == "intel_pt" and is_per_cpu:
        attr = with_term_set(attr, pmu, "tsc")  # a decoder needs times to tell which task a CPU's trace is of
    if pmu.name == "trace_imc":
        # Its records leave the hardware's buffer at each tick only if it has a frequency. With a period they would wait
        # until it stops, and get the task and the time of that moment.
        attr = attr.replace(sample_freq=frequency, sample_type=attr.sample_type | SampleType.PERIOD)
    if pmu.has_aux:
        # It is the AUX area that is overwritten and not the ring, whose records must say whose trace they announce.
        attr = attr.replace(write_backward=False, sample_type=attr.sample_type | SampleType.TID | SampleType.CPU)
    return attr


def _for_spe(attr: Attr, pmu: Pmu) -> Attr:
    """The packets have a time and a physical address only if a term asks for it."""
    if SampleType.TIME in attr.sample_type:
        attr = with_term_set(attr, pmu, "ts_enable")
    if SampleType.PHYS_ADDR in attr.sample_type:
        attr = with_term_set(attr, pmu, "pa_enable")
    if attr.freq or not attr.sample_period:
        return attr
    # The driver raises and rounds the period, and the samples take theirs from the attr.
    least = max(int(pmu.caps.get("min_interval", "0"), 0), _SPE_PERIOD_STEP)
    period = min(max(attr.sample_period, least), _SPE_LONGEST_PERIOD)
    return attr.replace(sample_period=period - period % _SPE_PERIOD_STEP)


def with_exclusions_applied(attr: Attr, pmu: Pmu | None) -> Attr:
    """IBS hardware samples every mode, and its driver drops the excluded ones only if swfilt asks for that."""
    if pmu and is_ibs(pmu) and traits.has_exclusions(attr):
        return with_term_set(attr, pmu, "swfilt")
    return attr


def highest_precision(encoding: Encoding, pmu: Pmu | None) -> int:
    """Where to start looking for the ``precise_ip`` that :P asks for."""
    # An event that its vendor says must be precise has no level of its own. Level 3 would tie it to one counter.
    highest = encoding.attr.precise_ip or 2
    if pmu is None:
        return highest
    # A 0 in sysfs proves nothing: Intel says so until its first event, and AMD hands precise events to IBS.
    stated = pmu.caps.get("max_precise", "")
    if stated.isdecimal() and int(stated):
        highest = min(highest, int(stated))
    if lacks_level_3(encoding, pmu):
        highest = min(highest, 2)
    return highest


def lacks_level_3(encoding: Encoding, pmu: Pmu) -> bool:
    """From Sapphire Rapids on, level 3 needs the first counter, which cannot sample the latency of loads."""
    return traits.is_mem_loads(encoding) and "mem-loads-aux" in pmu.alias_names


def with_ibs_once(events: Iterable[EventLike]) -> list[EventLike]:
    """On AMD, ``mem.loads()`` and ``mem.stores()`` are one event, and a program that asks for both gets that."""
    kept: list[EventLike] = []
    for event in events:
        if not (isinstance(event, Event) and event.name == "ibs_op" and event in kept):
            kept.append(event)
    return kept
