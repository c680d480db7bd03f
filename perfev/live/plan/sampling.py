"""The attrs that a Sampler opens: an event's own settings, then the keywords, then the defaults."""

import dataclasses
import operator
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr, is_clock, is_software
from perfev.abi.enums import EventType, ReadFormat, SampleType, Software, sample_type_from
from perfev.abi.event import Encoding, Event, Group
from perfev.abi.registers import register_mask
from perfev.errors import EventError
from perfev.events import traits
from perfev.events.branches import branch_sample_type
from perfev.events.syntax import key
from perfev.host import Host

Flags: TypeAlias = int | str | Iterable[int | str]

_S = SampleType
DEFAULT_FIELDS = _S.IP | _S.TID | _S.TIME | _S.CPU | _S.PERIOD
DEFAULT_FREQUENCY = 4000
DEFAULT_PRECISE_PERIOD = 100_003  # a prime, so that it does not fall in step with a loop
LEAST_CLOCK_PERIOD = 10_000  # the kernel waits this long anyway, and would still stamp samples with the shorter one
DEFAULT_STACK_SIZE = 8192
MAX_STACK_SIZE = 65528
CLOCKS = {
    "realtime": time.CLOCK_REALTIME,
    "monotonic": time.CLOCK_MONOTONIC,
    "monotonic-raw": time.CLOCK_MONOTONIC_RAW,
    "boottime": time.CLOCK_BOOTTIME,
    "tai": 11,
}


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """The keywords of Sampler that end up in attrs."""

    period: int | None = None
    frequency: int | None = None
    fields: Flags | None = None
    branches: Flags | None = None
    clock: int | str | None = None
    registers: str | Iterable[str] | None = None
    stack_size: int | None = None
    overwrite: bool = False


def clock_id(clock: int | str) -> int:
    if not isinstance(clock, str):
        return operator.index(clock)
    name = key(clock).removeprefix("clock-")
    if name not in CLOCKS:
        raise EventError(f"unknown clock {clock!r}.{did_you_mean(name, CLOCKS) or ' Known: ' + ', '.join(CLOCKS)}")
    return CLOCKS[name]


def for_sampling(groups: list[Group], options: SamplingOptions, host: Host) -> list[Group]:
    """The same events, with everything set that does not depend on the target."""
    policy = _Policy(groups, options, host)
    return [Group(tuple(policy.event(event, group) for event in group.events)) for group in groups]


def _sampling_leader(group: Group) -> Event | None:
    """In a group whose leader has perf's ":S", the one event that samples; it reads the others."""
    if len(group.events) < 2 or _S.READ not in group.events[0].attrs[0].sample_type:
        return None
    return group.events[traits.is_mem_loads_aux(group.events[0].encodings[0])]


class _Policy:
    def __init__(self, groups: list[Group], options: SamplingOptions, host: Host) -> None:
        if options.period is not None and options.frequency is not None:
            raise EventError("give period or frequency, not both")
        for name, rate in ("period", options.period), ("frequency", options.frequency):
            if rate is not None and not (hasattr(rate, "__index__") and 0 < rate < 1 << 63):
                raise EventError(f"{name} must be a whole number from 1 up, not {rate!r}")
        self.options, self.host = options, host
        self.fields = None if options.fields is None else sample_type_from(options.fields)
        self.branches = None if options.branches is None else branch_sample_type(options.branches)
        self.registers = None if options.registers is None else register_mask(options.registers)
        attrs = [attr for group in groups for attr in group.attrs]
        self.needs_identifier = len(attrs) > 1
        clocks = {attr.clockid for attr in attrs if attr.use_clockid}
        if len(clocks) > 1:
            raise EventError("the events of one Sampler must use one clock")
        self.clock = clocks.pop() if clocks else None if options.clock is None else clock_id(options.clock)

    def event(self, event: Event, group: Group) -> Event:
        is_silent = _sampling_leader(group) not in (None, event)
        encodings = [
            dataclasses.replace(e, attr=self._attr(e, len(group.events) > 1, is_silent)) for e in event.encodings
        ]
        return dataclasses.replace(event, encodings=tuple(encodings))

    def _attr(self, encoding: Encoding, in_group: bool, is_silent: bool) -> Attr:
        attr = encoding.attr if is_silent else self._with_rate(encoding)
        if is_clock(attr) and not attr.freq and 0 < attr.sample_period < LEAST_CLOCK_PERIOD:
            attr = attr.replace(sample_period=LEAST_CLOCK_PERIOD)
        fields = self._sample_type(encoding, attr)
        changes: dict[str, int] = {
            "sample_type": fields,
            "sample_id_all": True,
            "write_backward": self.options.overwrite,
        }
        changes["read_format"] = attr.read_format | ReadFormat.LOST
        if _S.READ in fields:
            changes["read_format"] |= ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING | ReadFormat.ID
            changes["read_format"] |= ReadFormat.GROUP if in_group else 0
        if _S.BRANCH_STACK in fields:
            changes["branch_sample_type"] = attr.branch_sample_type or self.branches or branch_sample_type("any")
        for flag, name in (_S.REGS_USER, "sample_regs_user"), (_S.REGS_INTR, "sample_regs_intr"):
            if flag in fields:
                changes[name] = getattr(attr, name) or self.registers or register_mask()
        if _S.STACK_USER in fields:
            changes["sample_stack_user"] = attr.sample_stack_user or self._stack_size()
        if self.clock is not None:
            changes |= {"use_clockid": True, "clockid": self.clock}
        return attr.replace(**changes)

    def _with_rate(self, encoding: Encoding) -> Attr:
        attr, options = encoding.attr, self.options
        if attr.sample_period:
            return attr
        if options.frequency:
            return attr.replace(sample_freq=options.frequency)
        pmu = self.host.pmus.get(encoding.pmu or "")
        if options.period or traits.is_discrete(encoding):
            return attr.replace(sample_period=options.period or 1, freq=False)
        if pmu and pmu.has_aux:
            return attr.replace(sample_period=max(int(pmu.caps.get("min_interval", "1"), 0), 1), freq=False)
        if attr.precise_ip:
            return attr.replace(sample_period=DEFAULT_PRECISE_PERIOD, freq=False)
        return attr.replace(sample_freq=min(DEFAULT_FREQUENCY, self.host.max_sample_rate or DEFAULT_FREQUENCY))

    def _sample_type(self, encoding: Encoding, attr: Attr) -> SampleType:
        own = attr.sample_type
        # An event with any of the basic fields has a whole list of its own. Other fields only add to the keyword's.
        if own & (_S.IP | _S.TID | _S.TIME):
            fields = own
        elif self.fields is not None:
            fields = own | self.fields
        else:
            fields = own | DEFAULT_FIELDS
            if attr.type == EventType.TRACEPOINT or is_software(attr, Software.BPF_OUTPUT):
                fields |= _S.RAW
            if attr.type == EventType.BREAKPOINT:
                fields |= _S.ADDR

        implied = [
            (_S.IDENTIFIER, self.needs_identifier),
            (_S.TIME, not attr.precise_ip),  # to merge the rings; on older CPUs it would cost large PEBS
            (_S.TID, _S.READ in fields),  # an inherited event's value is that of one thread
            (_S.PERIOD, attr.freq or attr.type == EventType.TRACEPOINT),  # some tracepoints count by more than 1
            (_S.BRANCH_STACK, bool(self.branches or attr.branch_sample_type)),
            (_S.REGS_USER, bool(self.registers) and _S.REGS_INTR not in fields),
            (_S.STACK_USER, bool(self.options.stack_size)),
            (_S.AUX, bool(attr.aux_sample_size)),
        ]
        fields = sample_type_from([fields, *(flag for flag, applies in implied if applies)])
        # With PERIOD, the kernel would ignore a fixed period and sample every occurrence.
        is_thinned = traits.is_discrete(encoding) and not attr.freq and attr.sample_period > 1
        return fields ^ _S.PERIOD if is_thinned and _S.PERIOD in fields else fields

    def _stack_size(self) -> int:
        size = DEFAULT_STACK_SIZE if self.options.stack_size is None else self.options.stack_size
        if not 0 < size <= MAX_STACK_SIZE:
            raise EventError(f"stack_size must be from 1 to {MAX_STACK_SIZE} bytes, not {size}")
        return -(-size // 8) * 8
