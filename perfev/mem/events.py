"""The events that sample loads and stores, for each vendor."""

import errno
import operator

from perfev.abi.enums import SampleType
from perfev.abi.event import Event, Group
from perfev.errors import EventError, UnsupportedError, warn
from perfev.events.modifiers import apply_modifiers
from perfev.events.resolve import parse_event
from perfev.host import Host, Pmu
from perfev.kernel.features import max_precise

# On a kernel without WEIGHT_STRUCT, a Sampler falls back to WEIGHT.
_FIELDS = SampleType.ADDR | SampleType.DATA_SRC | SampleType.WEIGHT_STRUCT
_AUX_LEADER = "mem-loads-aux"
_NEVER = 1 << 62  # a period of its own keeps the Sampler's rate from making the leader sample too
_INTEL_LATENCIES = range(3, 1 << 16)
_IBS_LATENCIES = range(128, 2049, 128)
_SPE = "arm_spe"
_SPE_FILTERS = {"mem-loads": "load_filter", "mem-stores": "store_filter"}


def loads(min_latency: int | None = None, *, user_only: bool = False, host: Host | None = None) -> Event | Group:
    """The host's event for sampling loads, with ``addr``, ``data_src`` and ``weight``.

    The result is a Group where the CPU needs ``mem-loads-aux`` to lead. On AMD it is ``ibs_op``, which samples every
    kind of instruction, so select the loads by :attr:`DataSource.op`. On Arm it is the Statistical Profiling Extension.
    A Sampler that tracks mappings tracks those of data too for this event.

    :param min_latency: keep only the loads that take more cycles. On a CPU that cannot do so, it is an error.
    :param user_only: leave out the kernel's loads.
    :param host: the machine that it is for; by default this one.

    Example::

        with perfev.Sampler(mem.loads(min_latency=30)) as sampler:
            work()
        print(mem.latency_by_level(sampler.recording))
    """
    latency = 0 if min_latency is None else operator.index(min_latency)
    if latency < 0:
        raise EventError(f"min_latency is a number of cycles from 0 up, not {latency}")
    host = host or Host()
    event = _memory_event("mem-loads", latency, user_only, host)
    if not any(_AUX_LEADER in pmu.alias_names for pmu in host.core_pmus):
        return event
    return Group((aux_leader(user_only=user_only, host=host), event))


def stores(*, user_only: bool = False, host: Host | None = None) -> Event:
    """The host's event for sampling stores, with the same fields as :func:`loads`. On AMD it is the same event.

    :param user_only: leave out the kernel's stores.
    :param host: the machine that it is for; by default this one.

    Example::

        sampler = perfev.Sampler(mem.loads(), mem.stores())
    """
    return _memory_event("mem-stores", 0, user_only, host or Host())


def aux_leader(*, user_only: bool, host: Host) -> Event:
    """The event that must run beside sampled loads on Sapphire Rapids and its kin, for their source to be right."""
    # It takes no samples, but perf prints a field only if every event of the file has it.
    return _parsed(_AUX_LEADER, [f"period={_NEVER}"], user_only, host).replace(sample_type=_FIELDS)


def _memory_event(alias: str, latency: int, user_only: bool, host: Host) -> Event:
    if pmus := [pmu for pmu in host.core_pmus if alias in pmu.alias_names]:
        event = _on_core_pmus(alias, pmus, latency, user_only, host)
    elif "ibs_op" in host.pmus:
        event = _on_ibs(host.pmus["ibs_op"], latency, user_only, host)
    elif pmus := [pmu for pmu in host.pmus.values() if pmu.family == _SPE and _SPE_FILTERS[alias] in pmu.term_names]:
        event = _on_spe(alias, pmus, latency, user_only, host)
    else:
        cause, advice = _why_not(alias, host)
        raise UnsupportedError._because(
            errno.ENOENT, cause, doing=f"sample {alias.removeprefix('mem-')}", advice=advice
        )
    return event.map_attrs(lambda attr: attr.replace(sample_type=attr.sample_type | _FIELDS))


def _on_core_pmus(alias: str, pmus: list[Pmu], latency: int, user_only: bool, host: Host) -> Event:
    # Intel needs PEBS for these events. POWER marks instructions instead, and has neither file.
    needs_pebs = any("max_precise" in pmu.caps or "ldlat" in pmu.term_names for pmu in pmus)
    if any(max_precise(pmu, host) == 0 for pmu in pmus):
        raise UnsupportedError(errno.EOPNOTSUPP, f"cannot sample {alias}: it needs PEBS, which is off on this machine")
    if latency:
        _check_has_threshold(pmus)
        if latency > _INTEL_LATENCIES[-1]:
            raise EventError(f"min_latency goes up to {_INTEL_LATENCIES[-1]} on this CPU, not {latency}")
    if lacking := [pmu.name for pmu in host.core_pmus if pmu not in pmus]:
        warn(f"{' and '.join(lacking)} has no {alias} event, so what runs on those cores is not sampled")
    terms = [f"ldlat={max(latency, _INTEL_LATENCIES[0])}"] if latency else []
    event = _parsed(alias, terms, user_only, host)
    return apply_modifiers(event, "P") if needs_pebs else event


def _on_ibs(pmu: Pmu, latency: int, user_only: bool, host: Host) -> Event:
    terms = []
    if user_only:
        if "swfilt" not in pmu.term_names:
            raise UnsupportedError(errno.EINVAL, "this kernel's ibs_op cannot leave out the kernel; select by cpumode")
        terms.append("swfilt=1")
    if latency:
        _check_has_threshold([pmu])
        if latency not in _IBS_LATENCIES:
            raise EventError(f"min_latency is a multiple of 128 from 128 to 2048 on this CPU, not {latency}")
        terms.append(f"ldlat={latency}")
    return _parsed(pmu.name, terms, user_only, host)


def _on_spe(alias: str, pmus: list[Pmu], latency: int, user_only: bool, host: Host) -> Event:
    terms = [f"{_SPE_FILTERS[alias]}=1"]
    if latency:
        highest = min((1 << len(pmu.term("min_latency").bits)) - 1 for pmu in pmus)
        if latency > highest:
            raise EventError(f"min_latency goes up to {highest} on this CPU, not {latency}")
        terms.append(f"min_latency={latency}")
    return _parsed(_SPE, terms, user_only, host).named(alias)


def _check_has_threshold(pmus: list[Pmu]) -> None:
    for pmu in pmus:
        if "ldlat" not in pmu.term_names:
            raise UnsupportedError(
                errno.EINVAL, f"the PMU {pmu.name} has no latency threshold; leave out min_latency and select by weight"
            )


def _parsed(name: str, terms: list[str], user_only: bool, host: Host) -> Event:
    modifiers = "u" if user_only else ""
    return parse_event(f"{name}/{','.join(terms)}/{modifiers}", host).events[0].named(name)


def _why_not(alias: str, host: Host) -> tuple[str, str]:
    """The cause, and what to do instead."""
    if any(name.startswith("arm_spe") for name in host.pmus):
        return "this machine's Arm SPE has no filter for that", "Sample arm_spe//, and select by the op of data_src"
    names = " and ".join(pmu.name for pmu in host.core_pmus)
    cause = f"the PMU {names} has no {alias} event" if names else "this machine has no hardware PMU"
    return cause, "minor-faults gives the address of each first touch, and perfev.watch() each access to one word"
