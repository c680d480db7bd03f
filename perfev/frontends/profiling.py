"""The options that ``perfev profile`` and ``%%perfprofile`` share, and the profile that they ask for."""

import argparse
from typing import TYPE_CHECKING

from perfev.frontends.event_choice import add_event_option
from perfev.frontends.parsing import Parser
from perfev.frontends.sampling import add_rate_options
from perfev.frontends.values import positive
from perfev.live.plan.options import CALL_GRAPHS
from perfev.targets import Targets

if TYPE_CHECKING:
    from perfev.profiling.profile import Profile


def add_profile_options(parser: Parser) -> None:
    add_event_option(parser)
    add_rate_options(parser)
    add = parser.add_argument
    add("--wall", action="store_true", help="also count the time in which threads wait")
    add("--call-graph", type=str.lower, choices=CALL_GRAPHS, metavar="METHOD", help="by default the best that works")
    add("--limit", type=positive, default=15, metavar="N", help="show the top N lines; 15 by default")


def open_profile(options: argparse.Namespace, target: Targets, output: str | None) -> "Profile":
    from perfev.profiling.profile import profile  # it imports NumPy, which %perfstat does without

    keywords = {"period": options.count, "frequency": options.freq}
    if options.call_graph:
        keywords["call_graph"] = options.call_graph
    return profile(*options.event, target=target, wall=options.wall, output=output, **keywords)
