"""What ``perfev record``, ``perfev report`` and ``%%perfrecord`` share."""

import argparse
from typing import TYPE_CHECKING, Any

from perfev.abi.attr import Attr, is_clock
from perfev.abi.enums import SampleType
from perfev.abi.event import Group
from perfev.events.terms import with_stack_fields
from perfev.frontends.options import Parser, UsageError, add_event_option, choose, positive
from perfev.host import Host
from perfev.kernel.syscall import DUMMY
from perfev.live.attach.opener import kernel_has
from perfev.live.plan.sideband import DEFAULT_TRACK
from perfev.live.sampling.sampler import Sampler
from perfev.targets import Thread

if TYPE_CHECKING:
    from perfev.records.recording import Recording

_S = SampleType
_FIELD_OPTIONS = {
    ("-g",): (_S.CALLCHAIN, "call stacks, by frame pointers"),
    ("-d", "--data"): (_S.ADDR | _S.DATA_SRC, "data addresses and where the data came from"),
    ("--phys-data",): (_S.ADDR | _S.PHYS_ADDR, "physical data addresses"),
    ("--data-page-size",): (_S.ADDR | _S.DATA_PAGE_SIZE, "the page size of data addresses"),
    ("--code-page-size",): (_S.CODE_PAGE_SIZE, "the page size of code addresses"),
    ("-W", "--weight"): (_S.WEIGHT_STRUCT, "weights, such as the latency of a load"),
    ("-R", "--raw-samples"): (_S.RAW, "raw data, which tracepoints always have"),
    ("-T", "--timestamp", "--sample-cpu"): (_S.CPU, "times and CPUs, which samples always have"),
}


def _frequency(text: str) -> int:
    limit = Host().max_sample_rate
    return limit if text.lower() == "max" and limit else positive(text)


def add_sampling_options(parser: Parser) -> None:
    add_event_option(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("-c", "--count", type=positive, metavar="N", help="one sample for every N events")
    add("-F", "--freq", type=_frequency, metavar="HZ", help="samples a second, or 'max'")
    add = parser.add_argument_group("what samples hold").add_argument
    for names, (fields, purpose) in _FIELD_OPTIONS.items():
        add(*names, dest="fields", action="append_const", const=fields, default=[], help=purpose)
    add("--call-graph", choices=("fp", "lbr", "dwarf"), help="call stacks: as -g, from the branch stack, or copied")
    add("-b", "--branch-any", dest="branches", action="store_const", const="any", help="all taken branches")
    add("-j", "--branch-filter", dest="branches", metavar="KINDS", help="some branches, such as any_call,u")
    add("-k", "--clockid", metavar="CLOCK", help="monotonic, monotonic_raw, realtime, boottime or tai")
    add("--switch-events", action="store_true", help="context switch records")


def open_sampler(options: argparse.Namespace, **keywords: Any) -> tuple[Sampler, list[str]]:
    """The Sampler that the options ask for, and what the user should know about it."""
    defaults = () if options.event else ("cycles", "cpu-clock")
    choice = choose(options.event, defaults, lambda name: Sampler(name, target=Thread(), track=()).close())
    groups = choice.groups if options.event else choice.groups[:1]
    notes = [f"sampling {groups[0].events[0].name}; {note}" for note in choice.notes()]
    fields, branches = _fields(options), options.branches
    if options.call_graph == "lbr":
        if branches:
            raise UsageError("--call-graph lbr takes the branch stack for itself, so it cannot go with -b or -j.")
        branches = "call_stack,u"
    if options.call_graph == "dwarf":
        notes.append("`perf report` unwinds the copied stacks; perfev's own tables do not")
    clocks = [event.name for group in groups for event in group.events if is_clock(event.attrs[0])]
    if clocks and _S.ADDR in fields:
        notes.append(f"{clocks[0]} has no data addresses; minor-faults has, and so have precise memory events")

    def with_fields(attr: Attr) -> Attr:
        """On each event and not as fields=, which would replace what tracepoints and breakpoints get by default."""
        attr = attr.replace(sample_type=attr.sample_type | fields)
        return with_stack_fields(attr, options.call_graph) if options.call_graph else attr

    groups = [Group(tuple(event.map_attrs(with_fields) for event in group.events)) for group in groups]
    clock = options.clockid
    sampler = Sampler(
        *groups,
        period=options.count,
        frequency=options.freq,
        branches=branches,
        clock={"mono": "monotonic", "raw": "monotonic_raw", "real": "realtime", "boot": "boottime"}.get(clock, clock),
        track=[
            *DEFAULT_TRACK,
            *["mmap_data"] * (_S.ADDR in fields or options.call_graph == "dwarf"),
            *["switch"] * options.switch_events,
        ],
        **keywords,
    )
    return sampler, notes


def _fields(options: argparse.Namespace) -> SampleType:
    fields = _S(0)
    for more in options.fields:
        fields |= more
    if _S.WEIGHT_STRUCT in fields and not kernel_has(DUMMY.replace(sample_type=_S.WEIGHT_STRUCT)):
        fields ^= _S.WEIGHT_STRUCT | _S.WEIGHT
    return fields


class Tally:
    """How many samples the batches of one recording have, and what they lack."""

    def __init__(self) -> None:
        self.samples = self.lost = 0
        self._sideband = self._by_hardware = self._throttled = 0
        self._last: Recording | None = None

    def add(self, batch: "Recording") -> None:
        self.samples += len(batch.samples)
        self.lost += batch.lost
        self._sideband += batch.lost_sideband
        self._by_hardware += batch.lost_samples
        self._throttled += batch.throttled
        self._last = batch

    def notes(self) -> list[str]:
        if self._last is None:
            return []
        user_only = dict.fromkeys(event.name for event in self._last.events if event.user_only and not event.is_dummy)
        share, at_least = self.lost / (self.lost + self.samples or 1), "" if self._last.lost_exact else "at least "
        notes = {
            f"{at_least}{self.lost:,} samples were lost ({share:.1%})": self.lost,
            f"{self._sideband:,} sideband records were lost, so some names may be wrong": self._sideband,
            f"the hardware dropped {self._by_hardware:,} samples": self._by_hardware,
            f"the kernel paused sampling {self._throttled:,} times for being too fast": self._throttled,
            "the file is cut short": self._last.metadata.truncated,
            f"user only, with no samples from the kernel: {', '.join(user_only)}": user_only,
        }
        return [note for note, applies in notes.items() if applies]
