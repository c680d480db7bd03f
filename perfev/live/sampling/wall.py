"""Setting up the account of wall time, which _native/wall.h describes."""

from collections.abc import Iterator
from typing import Any

from perfev._native import ffi, lib
from perfev.host import tasks
from perfev.live.attach.attachment import Attachment
from perfev.live.plan.groups import Purpose
from perfev.python_frames.startup.perfev_agent import clock_offset
from perfev.records.event import RecordedEvent
from perfev.targets import Process


def new_account(attachment: Attachment, clock: RecordedEvent, *, keeps_switches: bool) -> Any:
    """A ``struct pe_wall`` for the threads that have the events now, and for those that will inherit them."""
    sites = [each.site for each in attachment.of_purpose(Purpose.EVENTS)]
    attr = clock.attr
    settings = {
        "event_id": clock.ids[0],
        "period": 10**9 // attr.sample_freq if attr.freq else attr.sample_period,
        "clock_offset": clock_offset(),
        "follows_threads": all(site.inherit for site in sites),
        "follows_processes": all(site.inherit and not site.threads_only for site in sites),
        "is_for_command": attachment.launcher is not None,
        "keeps_switches": keeps_switches,
        "has_own_proc": tasks.has_own_proc(),
    }
    account = lib.pe_wall_new([settings])
    if not account:
        raise MemoryError
    account = ffi.gc(account, lib.pe_wall_free)
    for pid, tid in _sampled_threads(attachment, {site.thread for site in sites}):
        lib.pe_wall_add(account, pid, tid)
    return account


def _sampled_threads(attachment: Attachment, opened_on: set[int | None]) -> Iterator[tuple[int, int]]:
    for task in attachment.tasks.named:
        is_inherited = isinstance(task.target, Process) and task.target.inherit
        for tid in tasks.thread_ids(task.pid):
            if tid in opened_on or (is_inherited and not lib.pe_is_drain_thread(tid)):
                yield task.pid, tid
