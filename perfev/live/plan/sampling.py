"""The attrs that a Sampler opens: an event's own settings, then the keywords, then the defaults."""

import errno
import operator
import time

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr, is_clock, is_software
from perfev.abi.enums import EventType, ReadFormat, SampleType, Software, sample_type_from
from perfev.abi.event import Encoding
from perfev.abi.registers import register_mask
from perfev.errors import EventError, UnsupportedError
from perfev.events import traits
from perfev.events.branches import branch_sample_type
from perfev.events.syntax import key
from perfev.host import Host, Pmu
from perfev.live.plan import call_graphs, drivers, python_frames, top_down
from perfev.live.plan.call_graphs import MAX_STACK_SIZE
from perfev.live.plan.groups import Member, PlannedGroup
from perfev.live.plan.options import UNWOUND_LIVE, SamplingOptions
from perfev.targets import Targets, Thread

_S = SampleType
DEFAULT_FIELDS = _S.IP | _S.TID | _S.TIME | _S.CPU | _S.PERIOD
BASIC_FIELDS = _S.IP | _S.TID | _S.TIME
"""An event that has any of these has a whole list of fields of its own. Other fields only add to the keyword's."""
DEFAULT_FREQUENCY = 4000
DEFAULT_PRECISE_PERIOD = 100_003  # a prime, so that it does not fall in step with a loop
LEAST_CLOCK_PERIOD = 10_000  # the kernel waits this long anyway, and would still stamp samples with the shorter one
DEFAULT_STACK_SIZE = 8192
CLOCKS = {
    "realtime": time.CLOCK_REALTIME,
    "monotonic": time.CLOCK_MONOTONIC,
    "monotonic-raw": time.CLOCK_MONOTONIC_RAW,
    "boottime": time.CLOCK_BOOTTIME,
    "tai": 11,
}


def for_sampling(
    groups: list[PlannedGroup], options: SamplingOptions, target: Targets, host: Host
) -> list[PlannedGroup]:
    settings = _Settings(groups, options, host, is_per_cpu=not isinstance(target, Thread))
    planned = []
    for group in groups:
        samplers = _members_that_sample(group, host)
        in_group = len(group.members) > 1
        members = [settings.applied_to(each, in_group=in_group, samples=each in samplers) for each in group.members]
        planned.append(group.with_members(members))
    return planned


def default_frequency(host: Host) -> int:
    return min(DEFAULT_FREQUENCY, host.max_sample_rate or DEFAULT_FREQUENCY)


def _members_that_sample(group: PlannedGroup, host: Host) -> list[Member]:
    """All of them, or with perf's :S only one, whose samples have the values of the others."""
    members = list(group.members)
    reads_group = len(members) > 1 and _S.READ in members[0].attr.sample_type
    if metrics := [member for member in members if top_down.is_metric(member, host)]:
        # Neither the metrics nor slots, while it leads them, can sample.
        able = [member for member in members[1:] if member not in metrics]
        if not (reads_group and able):
            raise UnsupportedError(
                errno.EINVAL,
                f"cannot open {metrics[0].event.name}: a top-down metric cannot sample. Count it with Counters, or let "
                "another event's samples read it, as in {slots,cycles,topdown-retiring}:S",
            )
        return able[:1]
    if not reads_group:
        return members
    if traits.is_mem_loads_aux(members[0].encoding):  # it is there only to lead, and never fires
        return members[1:2]
    return members[:1]


def _clock_id(clock: int | str) -> int:
    if not isinstance(clock, str):
        return operator.index(clock)
    name = key(clock).removeprefix("clock-")
    if name not in CLOCKS:
        raise EventError(f"unknown clock {clock!r}.{did_you_mean(name, CLOCKS) or ' Known: ' + ', '.join(CLOCKS)}")
    return CLOCKS[name]


def _common_clock(attrs: list[Attr], options: SamplingOptions) -> int | None:
    clocks = {attr.clockid for attr in attrs if attr.use_clockid}
    if len(clocks) > 1:
        raise EventError("the events of one Sampler must use one clock")
    if clocks:
        return clocks.pop()
    return None if options.clock is None else _clock_id(options.clock)


class _Settings:
    """The keywords, checked and turned into the kernel's numbers."""

    def __init__(self, groups: list[PlannedGroup], options: SamplingOptions, host: Host, *, is_per_cpu: bool) -> None:
        if options.period is not None and options.frequency is not None:
            raise EventError("give period or frequency, not both")
        for name, rate in ("period", options.period), ("frequency", options.frequency):
            if rate is not None and not (hasattr(rate, "__index__") and 0 < rate < 1 << 63):
                raise EventError(f"{name} must be a whole number from 1 up, not {rate!r}")
        call_graphs.check(options)
        self.options, self.host, self.is_per_cpu = options, host, is_per_cpu
        self.fields = None if options.fields is None else sample_type_from(options.fields)
        self.branches = None if options.branches is None else branch_sample_type(options.branches)
        self.registers = None if options.registers is None else register_mask(options.registers)
        attrs = [member.attr for group in groups for member in group.members]
        self.default_frequency = default_frequency(host)
        # perf adds an event of its own when it decodes a trace, and then looks for an id in every record.
        pmus = [host.pmus.get(member.encoding.pmu or "") for group in groups for member in group.members]
        self.needs_ids = len(attrs) > 1 or any(pmu and pmu.has_aux for pmu in pmus)
        self.clock = _common_clock(attrs, options)
        if options.call_graph == "python":
            self.needs_ids = True  # they tell the samples of an event from those of its twins
            self.clock = python_frames.clock_for(self.clock)

    def applied_to(self, member: Member, *, in_group: bool, samples: bool) -> Member:
        pmu = self.host.pmus.get(member.encoding.pmu or "")
        member = self._with_call_graph(member, pmu)
        encoding, attr = member.encoding, member.attr
        if member.event.max_precise:
            attr = attr.replace(precise_ip=drivers.highest_precision(encoding, pmu) if samples else 0)
        if member.event._has_default_period and (self.options.period or self.options.frequency or not samples):
            attr = attr.replace(sample_period=0)
        has_default_rate = samples and not (attr.sample_period or self.options.period or self.options.frequency)
        if samples:
            attr = self._with_rate(attr, encoding, pmu)
        attr = self._with_fields(attr, self._fields(attr, encoding), in_group)
        attr = drivers.for_driver(attr, pmu, is_per_cpu=self.is_per_cpu, frequency=self.default_frequency)
        return member._replace(attr=attr, has_default_rate=has_default_rate)

    def _with_call_graph(self, member: Member, pmu: Pmu | None) -> Member:
        asked = member.attr.sample_type | (self.fields or 0)
        if self.registers and _S.REGS_INTR not in asked:
            asked |= _S.REGS_USER
        member = call_graphs.with_method(member, self.options.call_graph, pmu)
        if not member.is_unwound:
            return member
        stack_size = None if self.options.stack_size is None else self._stack_size()
        return member._replace(attr=call_graphs.for_unwinding(member, self.options.call_graph, asked, stack_size))

    def _with_rate(self, attr: Attr, encoding: Encoding, pmu: Pmu | None) -> Attr:
        if attr.freq and attr.sample_freq:
            return attr
        if attr.sample_period:
            period = attr.sample_period
        elif self.options.frequency:
            return attr.replace(sample_freq=self.options.frequency)
        elif self.options.period:
            period = self.options.period
        elif traits.is_discrete(encoding):
            period = 1
        elif pmu and pmu.has_aux:
            period = max(int(pmu.caps.get("min_interval", "1"), 0), 1)
        elif attr.precise_ip:
            period = DEFAULT_PRECISE_PERIOD
        else:
            return attr.replace(sample_freq=self.default_frequency)
        return attr.replace(sample_period=max(period, LEAST_CLOCK_PERIOD) if is_clock(attr) else period, freq=False)

    def _fields(self, attr: Attr, encoding: Encoding) -> SampleType:
        fields = attr.sample_type
        if not fields & BASIC_FIELDS:
            fields |= _default_fields(attr) if self.fields is None else self.fields

        if self.needs_ids:
            fields |= _S.IDENTIFIER
        # Times put the records of different rings in order. On older CPUs they would cost a precise event large PEBS.
        if not attr.precise_ip:
            fields |= _S.TIME
        if _S.READ in fields:  # an inherited event's value is that of one thread
            fields |= _S.TID
        if attr.freq or attr.type == EventType.TRACEPOINT:  # some tracepoints count by more than 1
            fields |= _S.PERIOD
        if self.options.call_graph in ("dwarf", *UNWOUND_LIVE):  # they tell which files a stack's addresses are in
            fields |= _S.TID | _S.TIME
        if self.branches or attr.branch_sample_type:
            fields |= _S.BRANCH_STACK
        if self.registers and _S.REGS_INTR not in fields:
            fields |= _S.REGS_USER
        if self.options.stack_size:
            fields |= _S.STACK_USER
        if attr.aux_sample_size:
            fields |= _S.AUX
        # With PERIOD, the kernel would ignore the fixed period of such an event and sample every occurrence.
        if traits.is_discrete(encoding) and not attr.freq and attr.sample_period > 1 and _S.PERIOD in fields:
            fields ^= _S.PERIOD
        return sample_type_from(fields)

    def _with_fields(self, attr: Attr, fields: SampleType, in_group: bool) -> Attr:
        """The attr with those fields, and with the settings that each of them needs."""
        read_format = attr.read_format | ReadFormat.LOST
        if _S.READ in fields:
            read_format |= ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING | ReadFormat.ID
        if _S.READ in fields and in_group:
            read_format |= ReadFormat.GROUP
        changes: dict[str, int] = {
            "sample_type": fields,
            "read_format": read_format,
            "sample_id_all": True,
            "write_backward": self.options.overwrite,
        }
        if _S.BRANCH_STACK in fields:
            changes["branch_sample_type"] = attr.branch_sample_type or self.branches or branch_sample_type("any")
        for field, mask in (_S.REGS_USER, "sample_regs_user"), (_S.REGS_INTR, "sample_regs_intr"):
            if field in fields:
                changes[mask] = getattr(attr, mask) or self.registers or register_mask()
        if _S.STACK_USER in fields:
            changes["sample_stack_user"] = attr.sample_stack_user or self._stack_size()
        if self.clock is not None:
            changes |= {"use_clockid": True, "clockid": self.clock}
        return attr.replace(**changes)

    def _stack_size(self) -> int:
        size = DEFAULT_STACK_SIZE if self.options.stack_size is None else self.options.stack_size
        if not 0 < size <= MAX_STACK_SIZE:
            raise EventError(f"stack_size must be from 1 to {MAX_STACK_SIZE} bytes, not {size}")
        return size + -size % 8


def _default_fields(attr: Attr) -> SampleType:
    if attr.type == EventType.TRACEPOINT or is_software(attr, Software.BPF_OUTPUT):
        return DEFAULT_FIELDS | _S.RAW
    if attr.type == EventType.BREAKPOINT:
        return DEFAULT_FIELDS | _S.ADDR
    return DEFAULT_FIELDS
