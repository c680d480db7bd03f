"""``pmu/term=value/``: a PMU's own terms and aliases, and the terms that any event takes."""

import fnmatch
import re
from typing import TYPE_CHECKING, NamedTuple

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr, is_clock
from perfev.abi.enums import BranchSampleType, EventType, Hardware, SampleType
from perfev.abi.event import Encoding, Event
from perfev.errors import EventError
from perfev.events import generic
from perfev.events.branches import branch_sample_type
from perfev.events.syntax import Terms, key, number, split_terms
from perfev.host import Host, Pmu
from perfev.host.pmu import Term

if TYPE_CHECKING:
    from perfev.events.vendor.index import VendorEvent

RAW_CODE = re.compile(r"r(?:0x)?([0-9a-f]{1,16})", re.IGNORECASE)
_WHOLE_FIELDS = {name: Term(name, tuple(range(64))) for name in ("config", "config1", "config2", "config3", "config4")}
_NUMBER_TERMS = {
    "period": "sample_period",
    "freq": "sample_freq",
    "stack-size": "sample_stack_user",
    "max-stack": "sample_max_stack",
    "aux-output": "aux_output",
    "aux-sample-size": "aux_sample_size",
}
COMMON_TERMS = (*_NUMBER_TERMS, "name", "call-graph", "branch-type")

_ARM_NAMES: dict[int, str] = {
    Hardware.CPU_CYCLES: "cpu_cycles",
    Hardware.INSTRUCTIONS: "inst_retired",
    Hardware.CACHE_REFERENCES: "l1d_cache",
    Hardware.CACHE_MISSES: "l1d_cache_refill",
    Hardware.BRANCH_INSTRUCTIONS: "pc_write_retired",
    Hardware.BRANCH_MISSES: "br_mis_pred",
    Hardware.BUS_CYCLES: "bus_cycles",
    Hardware.STALLED_CYCLES_FRONTEND: "stall_frontend",
    Hardware.STALLED_CYCLES_BACKEND: "stall_backend",
}


class NoSuchTerm(EventError):
    """This PMU lacks it, though another may have it."""


class Encoded(NamedTuple):
    encoding: Encoding
    scale: float = 1.0
    unit: str = ""
    has_default_period: bool = False
    must_be_precise: bool = False


def find_pmus(name: str, host: Host) -> list[Pmu]:
    """One PMU by its name, or all the boxes of a family. As in perf, "uncore_" can be left out."""
    if name in host.pmus:
        return [host.pmus[name]]
    for wanted in key(name), key(f"uncore_{name}"):
        exact = [pmu for pmu in host.pmus.values() if key(pmu.name) == wanted]
        if exact:
            return exact
        family = [pmu for pmu in host.pmus.values() if _is_in_family(pmu, wanted)]
        if family:
            return family
    return []


def _is_in_family(pmu: Pmu, wanted: str) -> bool:
    return key(pmu.family) == wanted or fnmatch.fnmatchcase(key(pmu.name), wanted)


def event_of(attr: Attr, name: str, host: Host) -> Event:
    """The event on each PMU that the attr's type stands for."""
    if attr.type in (EventType.HARDWARE, EventType.HW_CACHE):
        pmu_type = attr.config >> generic.PMU_TYPE_SHIFT
        is_for_every_core_type = pmu_type == 0
    else:
        pmu_type = attr.type
        is_for_every_core_type = attr.type == EventType.RAW

    encodings = [Encoding(attr)]
    if is_for_every_core_type and host.core_pmus:
        encodings = [on_pmu(for_core_pmu(attr, pmu, host), pmu) for pmu in host.core_pmus]
    elif (pmu_type == EventType.RAW or pmu_type > EventType.BREAKPOINT) and (own := host._pmu_of_type(pmu_type)):
        encodings = [on_pmu(attr, own)]
    return Event(name, tuple(encodings), unit="ns" if is_clock(attr) else "")


def on_pmu(attr: Attr, pmu: Pmu) -> Encoding:
    return Encoding(attr, pmu.name, pmu.cpumask if pmu.cpumask is not None else pmu.cpus, pmu.is_shared)


def type_of(pmu: Pmu) -> int:
    if pmu.type is None:
        raise EventError(f"the type number of the PMU {pmu.name} is unknown: cannot read {pmu.path}/type")
    return pmu.type


def for_core_pmu(attr: Attr, pmu: Pmu, host: Host) -> Attr:
    """A generic or raw event as one core type of a hybrid CPU takes it."""
    if not host._has_core_types:
        return attr
    if attr.type == EventType.RAW:
        return attr.replace(type=type_of(pmu))
    return attr.replace(config=attr.config | type_of(pmu) << generic.PMU_TYPE_SHIFT)


def as_own_event(attr: Attr, pmu: Pmu, host: Host) -> Attr | None:
    """A generic event of one Arm core type under that PMU's own code, for kernels that have no other way to say it."""
    pmu_type, config = divmod(attr.config, 1 << generic.PMU_TYPE_SHIFT)
    if attr.type == EventType.HARDWARE and pmu_type and (name := _ARM_NAMES.get(config)) in pmu.alias_names:
        own = encode_terms(pmu, [(str(name), None)], host).encoding.attr
        return attr.replace(type=own.type, config=own.config)
    return None


def term_value(attr: Attr, pmu: Pmu, name: str) -> int:
    """What one of the PMU's terms is set to in an attr."""
    term = pmu.term(name)
    word: int = getattr(attr, term.field)
    return sum((word >> bit & 1) << position for position, bit in enumerate(term.bits))


def with_term_set(attr: Attr, pmu: Pmu, name: str) -> Attr:
    """The attr with a one-bit term switched on, if the PMU has that term."""
    if name not in pmu.term_names:
        return attr
    return _with_values(attr, pmu, {name: "1"}, set())


def named(wanted: str, names: tuple[str, ...]) -> str | None:
    """The one of those names that the user means, whatever its letter case and dashes."""
    if wanted in names:
        return wanted
    wanted = key(wanted)
    return next((name for name in names if key(name) == wanted), None)


def encode_terms(pmu: Pmu, terms: Terms, host: Host) -> Encoded:
    """The event that ``pmu/terms/`` names. A bare term is a flag, a raw code, or any name of an event."""
    values: dict[str, str] = {}
    own: set[str] = set()  # the terms that the user gave, and not a named event
    common: Terms = []
    base, scale, unit, chosen, vendors = None, 1.0, "", None, None

    def add(name: str, value: str | None, *, override: bool) -> None:
        """The user's terms override those of a named event, whichever comes first."""
        term = named(name, (*pmu.term_names, *_WHOLE_FIELDS))
        if term and (override or term not in values):
            values[term] = "1" if value is None else value
            if override:
                own.add(term)
        elif not term and key(name) in COMMON_TERMS:
            common.insert(len(common) if override else 0, (name, value))
        elif not term and not override:
            raise NoSuchTerm(f"{chosen} needs the term {name!r}, which the PMU {pmu.name} does not offer here")
        elif not term:
            known = (*pmu.term_names, *pmu.alias_names, *_WHOLE_FIELDS, *COMMON_TERMS)
            hint = did_you_mean(name, known) or f" Its terms are: {', '.join((*pmu.term_names, 'config'))}."
            raise NoSuchTerm(f"the PMU {pmu.name} has no term or event {name!r}.{hint}")

    for name, value in terms:
        if key(name) == "event" and value and named(value, pmu.alias_names):
            name, value = value, None
        if value is not None or named(name, (*pmu.term_names, *COMMON_TERMS)):
            add(name, value, override=True)
            continue
        if chosen:
            raise EventError(f"{pmu.name}/.../ takes one event, not both {chosen!r} and {name!r}")
        chosen = name
        if alias_name := named(name, pmu.alias_names):
            alias = pmu.alias(alias_name)
            scale, unit = alias.scale, alias.unit
            for alias_term in split_terms(alias.terms):
                add(*alias_term, override=False)
        elif raw := RAW_CODE.fullmatch(name):
            add("config", f"0x{raw[1]}", override=False)
        elif pmu.is_core and (found := generic_event(name, host)) and found.type != EventType.SOFTWARE:
            base = for_core_pmu(found, pmu, host)
        elif vendors := _vendor_event(name, pmu, host):
            scale, unit = vendors.scale, vendors.unit
            for vendors_term in vendors.terms_for(pmu):
                add(*vendors_term, override=False)
        else:
            add(name, value, override=True)

    attr = _with_values(base or Attr(type=type_of(pmu)), pmu, values, own)
    if base and attr.config != base.config:
        raise EventError(f"{chosen!r} is a generic event, which the terms of {pmu.name} cannot change; give its code")
    has_default_period = False
    if vendors and vendors.period and not any(key(name) in ("period", "freq") for name, _ in common):
        attr, has_default_period = attr.replace(sample_period=vendors.period), True
    encoding = on_pmu(with_common_terms(attr, common), pmu)
    return Encoded(encoding, scale, unit, has_default_period, bool(vendors and vendors.must_be_precise))


def generic_event(name: str, host: Host) -> Attr | None:
    """The generic event of that name, unless it is just how the CPU spells one of its own, as Arm does cpu_cycles."""
    attr = generic.lookup(name)
    if attr is None or attr.type == EventType.SOFTWARE or "_" not in name:
        return attr
    for pmu in host.core_pmus:
        # This is not worth a search for tables, only a look in those that are named.
        if name.lower() in pmu.alias_names or (host.tables and _vendor_event(name, pmu, host)):
            return None
    return attr


def _vendor_event(name: str, pmu: Pmu, host: Host) -> "VendorEvent | None":
    from perfev.events.vendor import catalog_of  # most programs never need it

    event = catalog_of(host).on_pmu(name, pmu.name)
    if event and event.problem:
        raise EventError(f"cannot encode {name} from the vendor's table: {event.problem}")
    return event


def _with_values(attr: Attr, pmu: Pmu, values: dict[str, str], own: set[str]) -> Attr:
    if missing := [name for name, value in values.items() if value == "?"]:
        raise EventError(f"this event of {pmu.name} needs a value for {' and '.join(missing)}: add {missing[0]}=N")
    terms = {name: pmu.term(name) if name in pmu.term_names else _WHOLE_FIELDS[name] for name in values}
    words = {term.field: getattr(attr, term.field) for term in terms.values()}
    # Terms can overlap, as POWER's do. Whatever their order, the user's own and then the narrower have the last word.
    for name, term in sorted(terms.items(), key=lambda item: (item[0] in own, -len(item[1].bits))):
        value = number(values[name], f"the term {name}")
        if not 0 <= value < 1 << len(term.bits):
            raise EventError(
                f"{name}={values[name]} does not fit: on {pmu.name} it goes up to {(1 << len(term.bits)) - 1:#x}"
            )
        for position, bit in enumerate(term.bits):
            words[term.field] = words[term.field] & ~(1 << bit) | (value >> position & 1) << bit
    return attr.replace(**words)


def with_common_terms(attr: Attr, terms: Terms) -> Attr:
    for name, value in terms:
        term = key(name)
        if term in _NUMBER_TERMS:
            attr = attr.replace(**{_NUMBER_TERMS[term]: number(value or "1", f"the term {name}")})
            if term == "period":
                attr = attr.replace(freq=False)
        elif term in _WHOLE_FIELDS:
            attr = attr.replace(**{term: number(value or "1", f"the term {name}")})
        elif term == "branch-type":
            attr = _with_branches(attr, branch_sample_type(value or "any"))
        elif term == "call-graph":
            attr = with_call_graph(attr, key(value or "fp"))
        elif term != "name":
            raise EventError(f"unknown term {name!r}.{did_you_mean(name, COMMON_TERMS)}")
    return attr


def _with_branches(attr: Attr, flags: BranchSampleType) -> Attr:
    return attr.replace(sample_type=attr.sample_type | SampleType.BRANCH_STACK, branch_sample_type=flags)


def with_call_graph(attr: Attr, method: str) -> Attr:
    if method not in ("fp", "dwarf", "lbr"):
        raise EventError(f"call-graph is fp, dwarf or lbr, not {method!r}")
    attr = attr.replace(sample_type=attr.sample_type | SampleType.CALLCHAIN)
    if method == "fp":
        return attr
    if method == "lbr":
        # The chain keeps its user part, since perf uses the LBR only for a sample that has one.
        return _with_branches(attr, branch_sample_type("call_stack,u"))
    # The user's frames come from the copy of the stack, and perf's reports would show them twice.
    attr = attr.replace(exclude_callchain_user=True)
    return attr.replace(sample_type=attr.sample_type | SampleType.REGS_USER | SampleType.STACK_USER)
