"""``perfev list``."""

import json
from collections.abc import Sequence

from perfev._util.text import did_you_mean, printable
from perfev.errors import EventError, SystemCallError
from perfev.events.listing import list_events
from perfev.frontends.cli.terminal import say
from perfev.frontends.options import Parser
from perfev.host import Host
from perfev.tables.printing import UNCUT, TextTable

_PERF_KINDS = {"hw": "hardware", "sw": "software", "hwcache": "cache"}


def main(arguments: Sequence[str]) -> int:
    parser = Parser("perfev list", "List the events that this machine has names for.")
    parser.add_argument(
        "patterns", nargs="*", metavar="pattern", help="part of a name, a wildcard, or sw, hw, cache, pmu or tracepoint"
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("-j", "--json", action="store_true", help="a JSON list")
    add("--raw-dump", action="store_true", help="only the names, one on each line")
    options = parser.parse_intermixed_args(arguments)
    host = Host()
    patterns = [_PERF_KINDS.get(pattern, pattern) for pattern in options.patterns or ["*"]]
    events = list(dict.fromkeys(event for pattern in patterns for event in list_events(pattern, host)))
    if not events:
        near = did_you_mean(patterns[0], list_events(host=host))
        raise EventError(" ".join([f"no event matches {' or '.join(map(repr, patterns))}.{near}", *_unlisted(host)]))
    if options.json:
        fields = "name", "kind", "aliases", "encoding", "unit"
        print(json.dumps([{field: getattr(event, field) for field in fields} for event in events], indent=1))
    elif options.raw_dump:
        print(*map(printable, events), sep="\n")
    else:
        rows = [[event, event.kind, event.unit, event.encoding or ", ".join(event.aliases)] for event in events]
        print(TextTable("", ["event", "kind", "unit", "also"], rows, "<<<<", max_cell=UNCUT).text(), flush=True)
        for note in () if options.patterns else _unlisted(host):
            say(note)
    return 0


def _unlisted(host: Host) -> list[str]:
    notes = [] if host.core_pmus else ["Hardware and cache events are not listed: this machine has no hardware PMU."]
    try:
        host._tracefs.systems()
    except SystemCallError as error:
        notes.append(f"Tracepoints are not listed: {error.strerror}")
    return notes
