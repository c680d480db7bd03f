"""The options that ``perfev stat`` and ``%perfstat`` share, and the Counters that they ask for."""

import argparse
import re
from collections.abc import Sequence

from perfev.frontends import time_events
from perfev.frontends.event_choice import Choice, add_event_option, choose
from perfev.frontends.parsing import Parser
from perfev.frontends.values import positive
from perfev.host import Host
from perfev.live.counting.counters import Counters
from perfev.targets import Cpus, Targets, Thread

_USUAL = "context-switches", "cpu-migrations", "page-faults", "cycles", "instructions", "branches", "branch-misses"
_DETAILED = "L1-dcache-loads", "L1-dcache-load-misses", "LLC-loads", "LLC-load-misses"
_FORMULA = re.compile(r"\s*([\w.-]+)\s*=(.*)", re.DOTALL)


def add_counting_options(parser: Parser) -> None:
    add_event_option(parser)
    parser.add_argument("-r", "--repeat", type=positive, default=1, metavar="N", help="run N times, and show the mean")
    parser.add_argument("-d", "--detailed", action="store_true", help="add the cache events that this machine has")
    purpose = "metrics or groups of them, or NAME=EXPRESSION for a formula; can be repeated"
    parser.add_argument("-M", "--metrics", action="append", default=[], metavar="METRICS", help=purpose)
    parser.add_argument("--topdown", action="store_true", help="show where the pipeline's slots went")
    purpose = "how many levels of top-down; it implies --topdown"
    parser.add_argument("--td-level", type=int, choices=range(1, 7), metavar="N", help=purpose)


def events_to_count(options: argparse.Namespace, target: Targets) -> Choice:
    """The events of ``-e`` and of the metrics, or without any the ones that ``perf stat`` counts by default."""
    host = Host()
    metrics = list(options.metrics)
    if options.topdown or options.td_level:
        metrics.insert(0, f"topdown{options.td_level or ''}")
    defaults: list[str] = []
    if not (options.event or metrics):
        defaults += ["cpu-clock" if isinstance(target, Cpus) else "task-clock", *_USUAL]
    if options.detailed:
        defaults += _DETAILED

    def try_out(names: Sequence[str]) -> None:
        Counters(*names, target=Thread(), host=host).close()

    kernel_events, times = time_events.split_off(options.event, host)
    choice = choose(kernel_events, defaults, try_out, host)._replace(time_events=times)
    return _with_metrics(choice, metrics, target, host) if metrics else choice


def _with_metrics(choice: Choice, asked: Sequence[str], target: Targets, host: Host) -> Choice:
    from perfev.metrics.formula import Formula  # counting alone starts faster without these
    from perfev.metrics.plan import plan_metrics

    formulas = [_FORMULA.fullmatch(text) for text in asked]
    metrics = [Formula(*found.groups()) if found else text for text, found in zip(asked, formulas, strict=True)]
    plan = plan_metrics(metrics, target, host, choice.groups)
    return choice._replace(groups=[*choice.groups, *plan.groups], metrics=plan)


def open_counters(choice: Choice, target: Targets) -> Counters:
    """With only time events there is nothing to count, but a Counters still has to start and follow the target."""
    if not choice.groups:
        return Counters("dummy:u", target=target)
    return Counters(*choice.groups, target=target)
