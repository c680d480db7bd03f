"""What sysfs describes: ``pmu/terms/``, and the named events of any PMU."""

import contextlib
from collections.abc import Iterator

from perfev.abi.event import Event
from perfev.errors import EventError
from perfev.events import terms
from perfev.events.sources.source import Entry, Found
from perfev.events.syntax import EventText, Terms, split_terms
from perfev.host import Host, Pmu


def find_by_terms(text: EventText, host: Host) -> Found | None:
    if text.terms is None or len(text.parts) > 1:
        return None
    pmus = terms.find_pmus(text.parts[0], host)
    if not pmus:
        return None
    return Found([on_each(pmus, text.terms, host)], text.modifiers, [])


def find_by_alias(text: EventText, host: Host) -> Found | None:
    name = text.parts[0]
    pmus = [pmu for pmu in host.pmus.values() if terms.named(name, pmu.alias_names)]
    if not pmus:
        return None
    return Found([on_each(pmus, [(name, None), *(text.terms or [])], host)], text.modifiers_after_name, [])


def on_each(pmus: list[Pmu], given: Terms, host: Host) -> Event:
    """One event, with an encoding for each of those PMUs that knows the terms."""
    encoded: list[terms.Encoded] = []
    failures: list[terms.NoSuchTerm] = []
    for pmu in pmus:
        try:
            encoded.append(terms.encode_terms(pmu, given, host))
        except terms.NoSuchTerm as failure:
            failures.append(failure)
    if not encoded:
        raise EventError(*failures[0].args)
    names = [str(each.encoding.pmu) for each in encoded]
    families = sorted({"cpu" if host.pmus[name].is_core else host.pmus[name].family for name in names})
    if len(families) > 1 or len({(each.scale, each.unit) for each in encoded}) > 1:
        choices = ", ".join(families if len(families) > 1 else names)
        raise EventError(f"that event means different things on {choices}; choose one, as in {names[0]}/.../")
    return Event(
        "",
        tuple(each.encoding for each in encoded),
        scale=encoded[0].scale,
        unit=encoded[0].unit,
        max_precise=any(each.must_be_precise for each in encoded),
        _has_default_period=any(each.has_default_period for each in encoded),
    )


def entries(host: Host) -> Iterator[Entry]:
    listed = set()
    for pmu in host.pmus.values():
        for name in pmu.alias_names:
            if (pmu.family, name) in listed:
                continue
            listed.add((pmu.family, name))
            with contextlib.suppress(EventError):
                alias = pmu.alias(name)
                parameters = "".join(f",{term}=?" for term, value in split_terms(alias.terms) if value == "?")
                yield Entry(f"{pmu.family}/{name}{parameters}/", "pmu", (name,), alias.terms, alias.unit)
