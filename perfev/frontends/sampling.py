"""The options that ``perfev record`` and ``%%perfrecord`` share, and the Sampler that they ask for."""

import argparse
from collections.abc import Sequence
from typing import Any

from perfev.abi.attr import Attr, is_clock
from perfev.abi.enums import SampleType
from perfev.abi.event import Group
from perfev.errors import EventError
from perfev.events.resolve import resolve_all
from perfev.frontends import time_events
from perfev.frontends.event_choice import add_event_option, choose
from perfev.frontends.parsing import Collect, Parser, UsageError
from perfev.frontends.values import byte_size, positive, words
from perfev.host import Host
from perfev.kernel.features import kernel_has
from perfev.kernel.syscall import DUMMY
from perfev.live.plan.call_graphs import MAX_STACK_SIZE
from perfev.live.plan.options import CALL_GRAPHS, DEFAULT_TRACK, UNWOUND_LIVE
from perfev.live.sampling.sampler import Sampler
from perfev.targets import Thread

_FIELD_OPTIONS = {
    ("-g",): (SampleType.CALLCHAIN, "call stacks, by frame pointers"),
    ("-d", "--data"): (SampleType.ADDR | SampleType.DATA_SRC, "data addresses and where the data came from"),
    ("--phys-data",): (SampleType.ADDR | SampleType.PHYS_ADDR, "physical data addresses"),
    ("--data-page-size",): (SampleType.ADDR | SampleType.DATA_PAGE_SIZE, "the page size of data addresses"),
    ("--code-page-size",): (SampleType.CODE_PAGE_SIZE, "the page size of code addresses"),
    ("-W", "--weight"): (SampleType.WEIGHT_STRUCT, "weights, such as the latency of a load"),
    ("-R", "--raw-samples"): (SampleType.RAW, "raw data, which tracepoints always have"),
    ("-T", "--timestamp", "--sample-cpu"): (SampleType.CPU, "times and CPUs, which samples always have"),
}
_PERF_CLOCK_NAMES = {"mono": "monotonic", "raw": "monotonic_raw", "real": "realtime", "boot": "boottime"}
_MAX_FRAMES = 65535


class CallGraph(str):
    """The value of ``--call-graph``: perf's "dwarf,BYTES" or "fp,FRAMES", or just a method.

    As a string it is the method alone, so that argparse can check it against the choices.
    """

    stack_bytes: int | None = None
    max_frames: int | None = None

    @classmethod
    def parse(cls, text: str) -> "CallGraph":
        method, comma, amount = text.partition(",")
        graph = cls(method.strip().lower())
        if not comma:
            return graph
        if graph in ("dwarf", *UNWOUND_LIVE):
            graph.stack_bytes = byte_size(amount)
            if not (graph.stack_bytes and graph.stack_bytes <= MAX_STACK_SIZE):
                raise argparse.ArgumentTypeError(f"{amount!r} is not a size from 1 to {MAX_STACK_SIZE} bytes")
        elif graph == "fp":
            graph.max_frames = positive(amount)
            if graph.max_frames > _MAX_FRAMES:
                raise argparse.ArgumentTypeError(f"a stack has at most {_MAX_FRAMES} frames")
        else:
            raise argparse.ArgumentTypeError(
                f"{text!r} is neither dwarf,BYTES nor fp,FRAMES nor unwind,BYTES nor python,BYTES"
            )
        return graph

    def __repr__(self) -> str:
        amount = self.stack_bytes or self.max_frames
        return repr(f"{self},{amount}" if amount else str(self))


def _frequency(text: str) -> int:
    limit = Host().max_sample_rate
    if text.lower() == "max" and limit:
        return limit
    return positive(text)


def add_rate_options(parser: Parser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("-c", "--count", type=positive, metavar="N", help="one sample for every N events")
    add("-F", "--freq", type=_frequency, metavar="HZ", help="samples a second, or 'max'")


def add_sampling_options(parser: Parser) -> None:
    add_event_option(parser)
    add_rate_options(parser)
    add = parser.add_argument_group("what samples hold").add_argument
    for names, (fields, purpose) in _FIELD_OPTIONS.items():
        add(*names, dest="fields", action="append_const", const=fields, default=[], help=purpose)
    add(
        "--call-graph",
        type=CallGraph.parse,
        choices=CALL_GRAPHS,
        metavar="METHOD",
        help="call stacks: unwind, which needs no frame pointers; python, which adds Python frames to that; "
        "fp[,FRAMES] as -g; lbr from the branch stack; or dwarf[,BYTES], which stores copies of the stack",
    )
    add("-b", "--branch-any", dest="branches", action=Collect, nargs=0, const=["any"], help="all taken branches")
    add(
        "-j",
        "--branch-filter",
        dest="branches",
        action=Collect,
        type=words,
        metavar="KINDS",
        help="some branches, such as any_call,u",
    )
    add("-k", "--clockid", metavar="CLOCK", help="monotonic, monotonic_raw, realtime, boottime or tai")
    add("--switch-events", action="store_true", help="context switch records")


def open_sampler(options: argparse.Namespace, **keywords: Any) -> tuple[Sampler, list[str]]:
    """The Sampler that the options ask for, and the notes that the user should see. ``keywords`` go to the Sampler."""
    groups, notes = _events_to_sample(options.event)
    fields = _fields(options)
    graph: CallGraph | None = options.call_graph

    branches = ",".join(options.branches) if options.branches else None
    if graph == "lbr" and branches:
        raise UsageError("--call-graph lbr takes the branch stack for itself, so it cannot go with -b or -j.")
    if graph:
        fields &= ~SampleType.CALLCHAIN  # with -g on each event, it would have a call graph of its own
    clocks = [event.name for group in groups for event in group.events if is_clock(event.attrs[0])]
    if clocks and SampleType.ADDR in fields:
        notes.append(f"{clocks[0]} has no data addresses; minor-faults has, and so have precise memory events")

    track = list(DEFAULT_TRACK)
    if SampleType.ADDR in fields:
        track.append("mmap_data")
    if options.switch_events:
        track.append("switch")

    sampler = Sampler(
        *_with_fields(groups, fields, graph),
        period=options.count,
        frequency=options.freq,
        branches=branches,
        clock=_PERF_CLOCK_NAMES.get(options.clockid, options.clockid),
        track=track,
        call_graph=str(graph) if graph else None,
        stack_size=graph.stack_bytes if graph else None,
        **keywords,
    )
    return sampler, notes


def _events_to_sample(asked: Sequence[str | Group]) -> tuple[list[Group], list[str]]:
    """The events of ``-e``. Without any it is cycles, or else cpu-clock with a note that says why."""
    host = Host()

    def try_out(names: Sequence[str]) -> None:
        Sampler(*names, target=Thread(), track=(), host=host).close()

    if asked:
        for event in time_events.split_off([each for each in asked if isinstance(each, str)], host)[1]:
            raise EventError(f"{event.name} can be counted by `perfev stat`, but not sampled; sample cpu-clock")
        return resolve_all(asked, host), []
    choice = choose((), ("cycles", "cpu-clock"), try_out, host)
    return choice.groups[:1], [f"sampling {choice.events[0].name}; {note}" for note in choice.notes()]


def _fields(options: argparse.Namespace) -> SampleType:
    fields = SampleType(0)
    for more in options.fields:
        fields |= more
    # Before Linux 5.12 a sample has one weight, and not the struct of three.
    if SampleType.WEIGHT_STRUCT in fields and not kernel_has(DUMMY.replace(sample_type=SampleType.WEIGHT_STRUCT)):
        fields = fields & ~SampleType.WEIGHT_STRUCT | SampleType.WEIGHT
    return fields


def _with_fields(groups: list[Group], fields: SampleType, graph: CallGraph | None) -> list[Group]:
    """The fields go on each event. The Sampler's fields= would replace what tracepoints and breakpoints get anyway."""

    def extend(attr: Attr) -> Attr:
        attr = attr.replace(sample_type=attr.sample_type | fields)
        if graph and graph.max_frames and not attr.sample_max_stack:
            attr = attr.replace(sample_max_stack=graph.max_frames)
        return attr

    return [Group(tuple(event.map_attrs(extend) for event in group.events)) for group in groups]
