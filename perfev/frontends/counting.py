"""The options that ``perfev stat`` and ``%perfstat`` share, and the Counters that they ask for."""

from collections.abc import Sequence

from perfev.frontends import time_events
from perfev.frontends.event_choice import Choice, add_event_option, choose
from perfev.frontends.parsing import Parser
from perfev.frontends.values import positive
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.targets import Targets, Thread

_USUAL = "context-switches", "cpu-migrations", "page-faults", "cycles", "instructions", "branches", "branch-misses"
_DETAILED = "L1-dcache-loads", "L1-dcache-load-misses", "LLC-loads", "LLC-load-misses"


def add_counting_options(parser: Parser) -> None:
    add_event_option(parser)
    parser.add_argument("-r", "--repeat", type=positive, default=1, metavar="N", help="run N times, and show the mean")
    parser.add_argument("-d", "--detailed", action="store_true", help="add the cache events that this machine has")


def events_to_count(asked: Sequence[str], *, detailed: bool, cpu_wide: bool = False) -> Choice:
    """The events of ``-e``, or without any the ones that ``perf stat`` counts by default."""
    host = Host()
    defaults: list[str] = []
    if not asked:
        defaults += ["cpu-clock" if cpu_wide else "task-clock", *_USUAL]
    if detailed:
        defaults += _DETAILED

    def try_out(names: Sequence[str]) -> None:
        Counters(*names, target=Thread(), host=host).close()

    kernel_events, times = time_events.split_off(asked, host)
    return choose(kernel_events, defaults, try_out, host)._replace(time_events=times)


def open_counters(choice: Choice, target: Targets) -> Counters:
    """With only time events there is nothing to count, but a Counters still has to start and follow the target."""
    if not choice.groups:
        return Counters("dummy:u", target=target)
    return Counters(*choice.groups, target=target)
