"""The events that sample loads and stores, for each vendor."""

import errno
import operator

from perfev.abi.enums import SampleType
from perfev.abi.event import Event, Group
from perfev.errors import EventError, UnsupportedError, warn
from perfev.events.resolve import parse_event
from perfev.host import Host, Pmu

# WEIGHT is in every kernel. With "weight_struct" among a Sampler's fields, that takes its place.
_FIELDS = SampleType.ADDR | SampleType.DATA_SRC | SampleType.WEIGHT
_AUX_LEADER = "mem-loads-aux"
_NEVER = 1 << 62  # a period of its own keeps the Sampler's rate from making the leader sample too
_INTEL_LATENCIES = range(3, 1 << 16)
_IBS_LATENCIES = range(128, 2049, 128)


def loads(min_latency: int | None = None, *, user_only: bool = False, host: Host | None = None) -> Event | Group:
    """The host's event for sampling loads, with ``addr``, ``data_src`` and ``weight``.

    ``min_latency`` keeps only loads slower than that many cycles; a CPU that cannot do so is an error. The result
    is a Group where the CPU needs ``mem-loads-aux`` to lead. On AMD it is ``ibs_op``, which samples every kind of
    instruction: select by :attr:`DataSource.op`.
    """
    latency = 0 if min_latency is None else operator.index(min_latency)
    if latency < 0:
        raise EventError(f"min_latency is a number of cycles from 0 up, not {latency}")
    host = host or Host()
    event = _memory_event("mem-loads", latency, user_only, host)
    if not any(_AUX_LEADER in pmu.alias_names for pmu in host.core_pmus):
        return event
    leader = _parsed(f"{_AUX_LEADER}/period={_NEVER}/{'u' * user_only}", host)
    return Group((leader.named(_AUX_LEADER), event))


def stores(*, user_only: bool = False, host: Host | None = None) -> Event:
    """The host's event for sampling stores, with the same fields as :func:`loads`. On AMD it is the same event."""
    return _memory_event("mem-stores", 0, user_only, host or Host())


def _memory_event(alias: str, latency: int, user_only: bool, host: Host) -> Event:
    if pmus := [pmu for pmu in host.core_pmus if alias in pmu.alias_names]:
        event = _on_core_pmus(alias, pmus, latency, user_only, host)
    elif "ibs_op" in host.pmus:
        event = _on_ibs(host.pmus["ibs_op"], latency, user_only, host)
    else:
        raise UnsupportedError(errno.ENOENT, f"cannot sample {alias.removeprefix('mem-')}: {_why_not(alias, host)}")
    return event.map_attrs(lambda attr: attr.replace(sample_type=attr.sample_type | _FIELDS))


def _on_core_pmus(alias: str, pmus: list[Pmu], latency: int, user_only: bool, host: Host) -> Event:
    # Intel needs PEBS for these events. POWER marks instructions instead, and has neither file.
    needs_pebs = any("max_precise" in pmu.caps or "ldlat" in pmu.term_names for pmu in pmus)
    if any(pmu.caps.get("max_precise") == "0" for pmu in pmus):
        raise UnsupportedError(errno.EOPNOTSUPP, f"cannot sample {alias}: it needs PEBS, which is off on this machine")
    if latency:
        _check_has_threshold(pmus)
        if latency > _INTEL_LATENCIES[-1]:
            raise EventError(f"min_latency goes up to {_INTEL_LATENCIES[-1]} on this CPU, not {latency}")
    if lacking := [pmu.name for pmu in host.core_pmus if pmu not in pmus]:
        warn(f"{' and '.join(lacking)} has no {alias} event, so what runs on those cores is not sampled")
    threshold = f"/ldlat={max(latency, _INTEL_LATENCIES[0])}/" if latency else ""
    modifiers = "u" * user_only + "P" * needs_pebs
    return _parsed(f"{alias}{threshold or ':' * bool(modifiers)}{modifiers}", host).named(alias)


def _on_ibs(pmu: Pmu, latency: int, user_only: bool, host: Host) -> Event:
    can_exclude = "swfilt" in pmu.term_names
    if user_only and not can_exclude:
        raise UnsupportedError(errno.EINVAL, "this kernel's ibs_op cannot leave out the kernel; select by cpumode")
    # swfilt excludes nothing by itself, and lets an unprivileged user's event fall back to user mode.
    terms = ["swfilt=1"] * can_exclude
    if latency:
        _check_has_threshold([pmu])
        if latency not in _IBS_LATENCIES:
            raise EventError(f"min_latency is a multiple of 128 from 128 to 2048 on this CPU, not {latency}")
        terms.append(f"ldlat={latency}")
    return _parsed(f"{pmu.name}/{','.join(terms)}/{'u' * user_only}", host).named(pmu.name)


def _check_has_threshold(pmus: list[Pmu]) -> None:
    for pmu in pmus:
        if "ldlat" not in pmu.term_names:
            raise UnsupportedError(
                errno.EINVAL, f"the PMU {pmu.name} has no latency threshold; leave out min_latency and select by weight"
            )


def _parsed(text: str, host: Host) -> Event:
    return parse_event(text, host).events[0]


def _why_not(alias: str, host: Host) -> str:
    if any(name.startswith("arm_spe") for name in host.pmus):
        return "Arm SPE writes packets to an AUX area, not samples; record arm_spe// and decode it with perf"
    names = " and ".join(pmu.name for pmu in host.core_pmus)
    cause = f"the PMU {names} has no {alias} event" if names else "this machine has no hardware PMU"
    return f"{cause}. minor-faults gives the address of each first touch, and perfev.watch() each access to one word"
