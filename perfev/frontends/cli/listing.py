"""``perfev list``."""

import contextlib
import fnmatch
import json
from collections.abc import Sequence
from typing import NamedTuple

from perfev._util.text import did_you_mean, printable
from perfev.errors import EventError, SystemCallError
from perfev.events.listing import list_events
from perfev.events.syntax import has_wildcard, key
from perfev.events.vendor import catalog_of
from perfev.frontends import time_events
from perfev.frontends.cli import metric_listing
from perfev.frontends.cli.messages import say
from perfev.frontends.event_choice import has_no_hardware_pmu
from perfev.frontends.parsing import Parser
from perfev.host import Host
from perfev.tables.printing import UNCUT, TextTable

_PERF_KINDS = {"hw": "hardware", "sw": "software", "hwcache": "cache"}


class _Entry(NamedTuple):
    """An event, with the keys of ``--json``."""

    name: str
    kind: str
    aliases: tuple[str, ...]
    encoding: str
    unit: str
    description: str


def _parser() -> Parser:
    parser = Parser("perfev list", "List this machine's events, or after `metric` or `metricgroup` those.")
    purpose = "part of a name, words of a description, a wildcard, or sw, hw, cache, pmu, vendor, tracepoint or tool"
    parser.add_argument("patterns", nargs="*", metavar="pattern", help=purpose)
    add = parser.add_mutually_exclusive_group().add_argument
    add("-j", "--json", action="store_true", help="a JSON list")
    add("--raw-dump", action="store_true", help="only the names, one on each line")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse(arguments, intermixed=True)
    host = Host()
    kind = key(options.patterns[0]).replace("-", "").removesuffix("s") if options.patterns else ""
    if kind in ("metric", "metricgroup"):
        show = metric_listing.show_metrics if kind == "metric" else metric_listing.show_groups
        show(options.patterns[1:], options, host)
        return 0
    patterns = [_PERF_KINDS.get(pattern, pattern) for pattern in options.patterns or ["*"]]
    entries = list(dict.fromkeys(entry for pattern in patterns for entry in _matching(pattern, host)))
    if not entries and metric_listing.matching_metrics(options.patterns, host):
        metric_listing.show_metrics(options.patterns, options, host)
        return 0
    if not entries:
        near = did_you_mean(patterns[0], [entry.name for entry in _matching("*", host)])
        problem = f"no event matches {' or '.join(map(repr, patterns))}.{near}"
        raise EventError(" ".join([problem, *what_is_not_listed(host)]))

    if options.json:
        print(json.dumps([entry._asdict() for entry in entries], indent=1))
    elif options.raw_dump:
        print("\n".join(printable(entry.name) for entry in entries))
    else:
        rows = [[e.name, e.kind, e.unit, e.description or e.encoding or ", ".join(e.aliases)] for e in entries]
        print(TextTable("", ["event", "kind", "unit", "also"], rows, "<<<<", max_cell=UNCUT).text(), flush=True)
        if not options.patterns:
            for note in what_is_not_listed(host):
                say(note)
    return 0


def _matching(pattern: str, host: Host) -> list[_Entry]:
    """The library's events that match, and then the time events, which perf calls tool events."""
    entries = [_Entry(e.name, e.kind, e.aliases, e.encoding, e.unit, e.description) for e in list_events(pattern, host)]
    wildcard = key(pattern) if has_wildcard(pattern) else f"*{key(pattern)}*"
    for name in time_events.KINDS:
        if key(pattern) == "tool" or fnmatch.fnmatchcase(key(name), wildcard):
            entries.append(_Entry(name, "tool", (), "", "ns", ""))
    return entries


def what_is_not_listed(host: Host) -> list[str]:
    """A sentence for each kind of event that is missing from the list, with the reason."""
    notes = []
    if has_no_hardware_pmu(host):
        notes.append("Hardware and cache events are not listed: this machine has no hardware PMU.")
    elif not host.core_pmus:
        notes.append("Hardware and cache events are not listed: sysfs does not say which PMU is the CPU's.")
    # Tables that were named and cannot be read have had their warning.
    with contextlib.suppress(EventError):
        if host.core_pmus and not catalog_of(host).indexes:
            notes.append(f"The vendor's events are not listed. {catalog_of(host).advice}")
    try:
        host._tracefs.systems()
    except SystemCallError as error:
        notes.append(f"Tracepoints are not listed: {error.strerror}")
    return notes
