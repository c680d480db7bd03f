"""Opening events for counting, and working out which cells make up which count."""

import errno
import os
import threading
from typing import Any

from perfev._native import lib
from perfev.abi.attr import Attr, is_clock
from perfev.abi.enums import ReadFormat, SampleType
from perfev.abi.event import Event, Group
from perfev.errors import Error
from perfev.host import Host
from perfev.kernel.counter_set import Source, Term, new_counter_set
from perfev.live.attach.attachment import Deployment, clock_unit
from perfev.live.attach.opener import Opened
from perfev.live.counting.counts import Part, Plan, Row, Scope
from perfev.live.plan.groups import Member, Unit, units_of
from perfev.live.session import Engine
from perfev.targets import Cgroup, Cpus, Target, Thread

_TIMES = ReadFormat.TOTAL_TIME_ENABLED | ReadFormat.TOTAL_TIME_RUNNING


class Counting(Engine):
    handle: Any
    plan: Plan

    def __init__(self, target: Target, host: Host) -> None:
        super().__init__("Counters", Deployment(target, host, for_rings=False))
        self._clock: Unit | None = None

    def open(self, groups: list[Group]) -> None:
        deployment = self.deployment
        units = units_of(groups, deployment.target, sampling=False)
        for unit in units:
            for member in unit.members:
                member.attr = self._for_counting(member, unit)
        # A task that moves between core types is timed by a dummy: each type's own enabled time is no guide.
        if any(unit.is_split for unit in units) and not isinstance(deployment.target, Cpus | Cgroup):
            self._clock = clock_unit()
            units.append(self._clock)
        deployment.open(units)

        opened = sorted(deployment.opened, key=lambda each: each.unit is self._clock)
        self.n_cells = sum(len(each.fds) for each in opened)
        self.plan = Plan(self._rows(opened, [event for group in groups for event in group.events]), os.urandom(8))
        terms = []
        for number, row in enumerate(self.plan.rows.values()):
            for part in row.parts:
                terms += [
                    Term(cell, number, cell in part.cells, cell == part.clock_cell)
                    for cell in {*part.cells, part.clock_cell}
                ]
        sources = [
            Source(each.fds[0], len(each.fds), each.site.is_always_on, self._rdpmc_tid(each.unit)) for each in opened
        ]
        self.handle = new_counter_set(sources, terms, len(self.plan.rows))

    def failure(self, result: int, call: str) -> Error:
        from perfev.kernel.diagnosis.calls import explain_call

        if result == -errno.EBADF:
            return self.closed_error()
        return explain_call(", ".join(self.plan.rows), call, -result)

    def name_origin_after_command(self) -> None:
        """A Command's events were opened on a helper, whose id means nothing to the user."""
        launcher = self.deployment.launcher
        if launcher and launcher.process:
            pid = launcher.process.pid
            for name, row in self.plan.rows.items():
                parts = tuple(part._replace(origin=part.origin and pid) for part in row.parts)
                self.plan.rows[name] = row._replace(parts=parts)

    def _finish(self) -> None:
        if (result := lib.pe_counters_finish(self.handle)) not in (0, -errno.EBADF):
            raise self.failure(result, "read")
        self.deployment.check_probes()

    def _release(self) -> None:
        if hasattr(self, "handle"):
            lib.pe_counters_finish(self.handle)  # C must not be left with descriptors that are closed
        super()._release()

    def _for_counting(self, member: Member, unit: Unit) -> Attr:
        attr = member.attr.replace(read_format=_TIMES | (ReadFormat.GROUP if len(unit.members) > 1 else 0))
        attr = attr.replace(sample_type=int(attr.sample_type) & ~int(SampleType.READ))  # :S means nothing here
        if member.event.max_precise:
            attr = attr.replace(precise_ip=0)
        host = self.deployment.host
        pmu = host.pmus.get(member.encoding.pmu or "") if self._rdpmc_tid(unit) else None
        # arm64 lets a thread read only the counters that were opened for that.
        if pmu and "rdpmc" in pmu.term_names and host.setting("perf_user_access") == 1:
            field, bits = pmu.term("rdpmc")
            wants_64_bits = "long" in pmu.term_names and attr.config1 >> pmu.term("long").bits[0] & 1
            attr = attr if wants_64_bits else attr.replace(**{field: getattr(attr, field) | 1 << bits[0]})
        return attr

    def _rdpmc_tid(self, unit: Unit) -> int | None:
        target = self.deployment.target
        pmu = (
            self.deployment.host.pmus.get(unit.pmu.pmu or "")
            if isinstance(target, Thread) and unit.can_multiplex
            else None
        )
        if not (isinstance(target, Thread) and pmu and pmu.is_core and len(unit.members) == 1):
            return None
        tid = target.tid or threading.get_native_id()
        return tid if os.path.exists(f"/proc/self/task/{tid}") else None

    def _rows(self, opened: list[Opened], events: list[Event]) -> dict[str, Row]:
        cells = list(enumerate((each, member) for each in opened for member in each.unit.members))
        clock_cells = {each.site.origin: cell for cell, (each, _) in cells if each.unit is self._clock}
        packages = {cpu: self.deployment.host.package_of(cpu) for cpu in {each.site.cpu for each in opened} - {-1}}
        parts: dict[str, dict[object, Part]] = {event.name: {} for event in events}
        user_only: set[str] = set()
        for cell, (each, member) in cells:
            if each.unit is self._clock:
                continue
            origin, cpu, own = each.site.origin, each.site.cpu, parts[member.event.name]
            if each.unit.is_split and origin in clock_cells:
                earlier = own[origin].cells if origin in own else ()
                own[origin] = Part((*earlier, cell), clock_cells[origin], True, origin, None, None)
            else:
                own[origin, cell] = Part(
                    (cell,), cell, each.unit.can_multiplex, origin, cpu if cpu >= 0 else None, packages.get(cpu)
                )
            # The clocks count kernel time whatever the attr says.
            if member.attr.exclude_kernel and not member.attr.exclude_user and not is_clock(member.attr):
                user_only.add(member.event.name)
        return {
            event.name: Row(
                tuple(parts[event.name].values()), event.scale, event.unit, event.name in user_only, self._scope(event)
            )
            for event in events
        }

    def _scope(self, event: Event) -> Scope:
        if event.encodings[0].shared:
            return Scope.SHARED
        return {Cpus: Scope.CPU, Cgroup: Scope.CGROUP}.get(type(self.deployment.target), Scope.TASK)
