"""The engine of Counters: its descriptors in C's hands, and which of their cells make up which count."""

import errno
import os
from typing import Any

from perfev._native import lib
from perfev.abi.attr import is_clock
from perfev.abi.event import Event
from perfev.errors import Error
from perfev.host import Host
from perfev.kernel.counter_set import Source, Term, new_counter_set
from perfev.live.attach.attachment import Attachment
from perfev.live.attach.opener import Opened
from perfev.live.counting.count import Scope
from perfev.live.counting.layout import Layout, Part, Row
from perfev.live.engine import Engine
from perfev.live.plan.counting import allows_user_reads
from perfev.live.plan.groups import Member, Purpose
from perfev.live.plan.plan import Plan
from perfev.targets import Cgroup, Cpus, Targets

# A cell's number, with the group and the member that it is of.
_Cell = tuple[int, Opened, Member]


class Counting(Engine):
    handle: Any
    layout: Layout

    def __init__(self, target: Targets, host: Host) -> None:
        super().__init__("Counters", Attachment(target, host, for_rings=False))

    def open(self, plan: Plan) -> None:
        self.attachment.open(plan)
        # C starts its sources in order and stops them in reverse, so the clocks' time lies within all the others'.
        opened = self.attachment.of_purpose(Purpose.EVENTS) + self.attachment.of_purpose(Purpose.TASK_CLOCK)
        members = [(each, member) for each in opened for member in each.group.members]
        cells = [(number, each, member) for number, (each, member) in enumerate(members)]
        self.layout = Layout(self._rows(plan.events, cells), os.urandom(8))

        terms = []
        for number, row in enumerate(self.layout.rows.values()):
            for part in row.parts:
                for cell in {*part.cells, part.clock_cell}:
                    terms.append(
                        Term(cell, number, adds_count=cell in part.cells, adds_enabled=cell == part.clock_cell)
                    )
        sources = [Source(each.fds[0], len(each.fds), each.site.is_always_on, self._reader_of(each)) for each in opened]
        self.handle = new_counter_set(sources, terms, len(self.layout.rows))

    def failure(self, result: int, call: str) -> Error:
        from perfev.kernel.diagnosis.calls import explain_call

        if result == -errno.EBADF:
            return self.closed_error()
        return explain_call(", ".join(self.layout.rows), call, -result)

    def spawn(self) -> None:
        """Run the Command. Its events were opened on a helper, whose id means nothing to the user."""
        launcher = self.attachment.launcher
        assert launcher
        launcher.spawn()
        if launcher.process is None:
            return
        pid = launcher.process.pid
        for name, row in self.layout.rows.items():
            parts = tuple(part._replace(thread=pid) if part.thread else part for part in row.parts)
            self.layout.rows[name] = row._replace(parts=parts)

    def _finish(self) -> None:
        if (result := lib.pe_counters_finish(self.handle)) not in (0, -errno.EBADF):
            raise self.failure(result, "read")

    def _release(self) -> None:
        if hasattr(self, "handle"):
            lib.pe_counters_finish(self.handle)  # C must not be left with descriptors that are closed
        super()._release()

    def _reader_of(self, opened: Opened) -> int | None:
        """The thread that may read that group without a system call."""
        attachment = self.attachment
        if opened.site.thread and allows_user_reads(opened.group, attachment.target, attachment.host):
            return opened.site.thread if attachment.tasks.pids == [os.getpid()] else None
        return None

    def _rows(self, events: tuple[Event, ...], cells: list[_Cell]) -> dict[str, Row]:
        clock_cells = {each.site.thread: cell for cell, each, _ in cells if each.group.purpose is Purpose.TASK_CLOCK}
        cells_by_event: dict[str, list[_Cell]] = {event.name: [] for event in events}
        for cell, each, member in cells:
            if each.group.purpose is Purpose.EVENTS and not member.is_added:
                cells_by_event[member.event.name].append((cell, each, member))
        cpus = {each.site.cpu for _, each, _ in cells}.union(*(each.cpus for each in self.attachment.opener.left_out))
        packages = {cpu: self.attachment.host.package_of(cpu) for cpu in cpus - {-1}}

        rows = {}
        for event in events:
            own = cells_by_event[event.name]
            parts = _parts(own, clock_cells, packages)
            # The CPUs that lack the event are parts that never ran, so that the coverage shows them.
            for left_out in self.attachment.opener.left_out:
                if left_out.member.event.name == event.name:
                    parts += [
                        Part((), own[0][0], True, None, cpu, packages[cpu]) for cpu in sorted(left_out.cpus - {-1})
                    ]
            user_only = any(_is_user_only(member) for _, _, member in own)
            rows[event.name] = Row(tuple(parts), event.scale, event.unit, user_only, self._scope(event))
        return rows

    def _scope(self, event: Event) -> Scope:
        if event.encodings[0].shared:
            return Scope.SHARED
        if isinstance(self.attachment.target, Cpus):
            return Scope.CPU
        if isinstance(self.attachment.target, Cgroup):
            return Scope.CGROUP
        return Scope.TASK


def _parts(cells: list[_Cell], clock_cells: dict[int | None, int], packages: dict[int, int | None]) -> list[Part]:
    parts = []
    split_cells: dict[int | None, list[int]] = {}
    for cell, opened, member in cells:
        thread, cpu = opened.site.thread, opened.site.cpu
        if member.is_split and thread in clock_cells:
            split_cells.setdefault(thread, []).append(cell)
        else:
            on_cpu = cpu if cpu >= 0 else None
            parts.append(Part((cell,), cell, opened.group.can_multiplex, thread, on_cpu, packages.get(cpu)))
    # A thread's core types are added up first and scaled once. Scaled apart, each would claim the whole time.
    return parts + [
        Part(tuple(own), clock_cells[thread], True, thread, None, None) for thread, own in split_cells.items()
    ]


def _is_user_only(member: Member) -> bool:
    # The clocks count kernel time whatever the attr says.
    return member.attr.exclude_kernel and not member.attr.exclude_user and not is_clock(member.attr)
