"""``perfev list metric`` and ``perfev list metricgroup``."""

import argparse
import json
from collections.abc import Sequence

from perfev._util.text import did_you_mean, printable
from perfev.errors import EventError
from perfev.frontends.cli.messages import say
from perfev.host import Host
from perfev.metrics.listing import MetricName, list_metrics, matches
from perfev.metrics.vendor import VendorMetrics
from perfev.tables.printing import UNCUT, TextTable

_FIELDS = "name", "kind", "unit", "groups", "description", "expression", "lacks"


def matching_metrics(patterns: Sequence[str], host: Host) -> list[MetricName]:
    return list(dict.fromkeys(name for pattern in patterns or [""] for name in list_metrics(pattern, host)))


def show_metrics(patterns: Sequence[str], options: argparse.Namespace, host: Host) -> None:
    names = matching_metrics(patterns, host)
    if not names:
        raise _no_match("metric", patterns, list(list_metrics(host=host)), host)
    if options.json:
        print(json.dumps([{field: getattr(name, field) for field in _FIELDS} for name in names], indent=1))
    elif options.raw_dump:
        print("\n".join(map(printable, names)))
    else:
        rows = [[name, name.kind, name.unit, name._about] for name in names]
        print(TextTable("", ["metric", "kind", "unit", "about"], rows, "<<<<", max_cell=UNCUT).text(), flush=True)
        if not patterns and (absence := VendorMetrics(host).absence):
            say(f"The vendor's metrics are not listed. {absence}")


def show_groups(patterns: Sequence[str], options: argparse.Namespace, host: Host) -> None:
    members: dict[str, list[str]] = {}
    for name in list_metrics(host=host):
        for group in name.groups:
            members.setdefault(group, []).append(name)
    groups = [group for group in sorted(members) if any(matches(pattern, [group]) for pattern in patterns or [""])]
    if not groups:
        raise _no_match("group of metrics", patterns, list(members), host)
    if options.json:
        print(json.dumps([{"name": group, "metrics": members[group]} for group in groups], indent=1))
    elif options.raw_dump:
        print("\n".join(map(printable, groups)))
    else:
        rows = [[group, ", ".join(members[group])] for group in groups]
        print(TextTable("", ["group", "metrics"], rows, "<<", max_cell=UNCUT).text())


def _no_match(what: str, patterns: Sequence[str], known: Sequence[str], host: Host) -> EventError:
    problem = f"no {what} matches {' or '.join(map(repr, patterns))}.{did_you_mean(patterns[0], known)}"
    return EventError(" ".join(filter(None, [problem, VendorMetrics(host).absence])))
