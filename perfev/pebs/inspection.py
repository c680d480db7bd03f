"""Judging a recording after the fact."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import CpuMode, RecordType
from perfev.events import traits
from perfev.host import Host, Pmu
from perfev.live.plan.sampling import DEFAULT_PRECISE_PERIOD
from perfev.pebs.attribution import compared_with_switches
from perfev.pebs.judge import NOT_PRECISE, attribution_of
from perfev.pebs.machine import Answer, Machine
from perfev.pebs.recorded import RecordedHost, was_cpu_wide
from perfev.pebs.rules import findings
from perfev.pebs.verdict import Blocker, Verdict, split_by_certainty
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, is_one_of
from perfev.tables.printing import TextTable

_FIRST_LINUX = (4, 2)
_PMU_TYPE_SHIFT = 32  # in the config of a generic event on a hybrid CPU


@dataclass(frozen=True, repr=False)
class Inspection(Verdict):
    """What :func:`inspect` gives: a :class:`Verdict` on a recording, and which of its samples it concerns.

    Example::

        inspection = pebs.inspect(recording)
        trusted = recording.select(~inspection.suspect)
    """

    suspect: Array = field(kw_only=True, compare=False)
    """A mask of the samples whose pid and tid may be another task's."""

    def _table(self) -> TextTable:
        table = super()._table()
        if count := np.count_nonzero(self.suspect):
            extent = f"they may be wrong in {count:,} of {len(self.suspect):,} samples"
            return table._replace(title=f"{table.title}; {extent}")
        return table


def inspect(recording: Recording) -> Inspection:
    """Whether a recording was made with large PEBS, and which of its samples may have the wrong pid and tid.

    It applies the rules of :func:`check` to the attrs, the CPU and the kernel that the recording names, and asks
    nothing of this machine. If there are switch records, each sample whose time is sound is also held against those.

    :param recording: from a :class:`perfev.Sampler`, or from a file that perf or perfev wrote.

    Example::

        print(pebs.inspect(perfev.load("perf.data")))
    """
    if not isinstance(recording, Recording):
        raise TypeError(f"inspect needs a Recording, for its metadata, not {type(recording).__name__}")
    return Inspector()(recording)


class Inspector:
    """Inspects batch after batch. It remembers what only the first records of a file say."""

    def __init__(self) -> None:
        self._is_cpu_wide: bool | None = None
        self._last_with_conversion: Recording | None = None

    def __call__(self, batch: Recording) -> Inspection:
        if self._is_cpu_wide is None:
            self._is_cpu_wide = was_cpu_wide(batch)
        if RecordType.TIME_CONV in batch._other_types:
            self._last_with_conversion = batch

        machine = Machine(RecordedHost(batch.metadata))
        pmus = [_pebs_pmu(event.attr, batch, machine.host) for event in batch.events]
        obstacles = _obstacles(batch, pmus, machine)
        blockers, doubts = split_by_certainty(obstacles)
        answer = attribution_of(machine, self._is_cpu_wide, blockers, doubts)

        may_wait = [
            bool(pmu and not blockers and SampleType.TID in event.attr.sample_type)
            for event, pmu in zip(batch.events, pmus, strict=True)
        ]
        is_buffered = is_one_of(batch.samples["event"], np.flatnonzero(may_wait).tolist())
        answer, suspect = self._by_switches(batch, is_buffered, answer)
        attrs = tuple(event.attr for event in batch.events if not event.is_dummy)
        notes = () if blockers else tuple(_notes(batch, pmus, obstacles))
        return Inspection(blockers, doubts, *answer, attrs, notes, suspect=suspect)

    def _by_switches(self, batch: Recording, is_buffered: Array, answer: Answer) -> tuple[Answer, Array]:
        """The answer and the suspect samples. What the switch records show counts for more than a kernel's version."""
        by_version = np.zeros_like(is_buffered) if answer.value else is_buffered
        if self._is_cpu_wide is False or not is_buffered.any():
            return answer, by_version
        compared = compared_with_switches(batch, is_buffered, self._last_with_conversion or batch)
        if compared is None:
            return answer, by_version
        is_confirmed, is_contradicted = compared
        # A switch's records are written a little before and after it, so a few samples in the kernel always differ.
        if wrong := np.count_nonzero(is_contradicted & (batch.samples["cpumode"] == CpuMode.USER)):
            reason = f"the switch records show another task for {wrong:,} samples; use pebs.reattribute()"
            return Answer(False, reason), is_buffered & ~is_confirmed
        if not answer.value and is_confirmed[is_buffered].all():
            answer = Answer(True, "the switch records confirm the task of each sample")
        return answer, by_version & ~is_confirmed


def _pebs_pmu(attr: Attr, recording: Recording, host: Host) -> Pmu | None:
    """The PMU of a precise event of the CPU's own. It is None for any other event."""
    if not (attr.precise_ip and attr.sample_period):
        return None
    number = attr.type
    if attr.type in traits.HARDWARE_TYPES and attr.config >> _PMU_TYPE_SHIFT in recording.metadata.pmu_types.values():
        number = attr.config >> _PMU_TYPE_SHIFT
    for pmu in host.core_pmus:
        if recording.metadata.pmu_types.get(pmu.name) == number:
            return pmu
    return host.core_pmus[0] if attr.type in traits.HARDWARE_TYPES else None


def _obstacles(recording: Recording, pmus: list[Pmu | None], machine: Machine) -> dict[Blocker, bool]:
    """Each with whether it is certain."""
    has_pebs = machine.has_pebs()
    is_certain = {}
    if has_pebs.value is False or (has_pebs.value is None and any(pmus)):
        is_certain[Blocker("pmu", has_pebs.reason)] = has_pebs.value is False
    if not any(pmus):
        is_certain[NOT_PRECISE] = True
    version = machine.host.kernel_version
    if version and version < _FIRST_LINUX:
        is_certain[Blocker("pmu", f"large PEBS came with Linux 4.2, and this is {machine.host.kernel_release}")] = True
    for event, pmu in zip(recording.events, pmus, strict=True):
        if pmu and has_pebs.value is not False:
            for finding in findings(event.attr, pmu, machine, DEFAULT_PRECISE_PERIOD):
                is_certain[Blocker(finding.field, finding.reason, event.name)] = finding.is_certain
    return is_certain


def _notes(recording: Recording, pmus: list[Pmu | None], obstacles: dict[Blocker, bool]) -> Iterator[str]:
    if_virtual = _obstacles(recording, pmus, Machine(RecordedHost(recording.metadata, is_virtual=True)))
    if fields := dict.fromkeys(blocker.field for blocker in if_virtual if blocker not in obstacles):
        yield f"in a virtual machine, which a recording does not reveal, {' or '.join(fields)} may have prevented it"
