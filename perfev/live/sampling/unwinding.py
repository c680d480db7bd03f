"""The thread that unwinds a Sampler's copies of the stack as they arrive. The C side is described in live_unwind.h."""

import _queue
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from perfev._native import ffi, lib
from perfev._util.threads import RealThread
from perfev.abi.attr import Attr
from perfev.binary.finders import ANONYMOUS, MEMFD, VDSO, Folders, Wanted
from perfev.errors import StateError
from perfev.kernel.sink import Sink, SinkStatus
from perfev.live.attach.attachment import Attachment
from perfev.live.sampling import wall
from perfev.live.sampling.description import Description
from perfev.records.event import RecordedEvent
from perfev.records.kinds import Mmap2
from perfev.records.layouts import event_tables
from perfev.records.parsing import RecordParser
from perfev.unwinding.machines import architecture_named
from perfev.unwinding.modules import Modules

if TYPE_CHECKING:
    from perfev.live.sampling.python.frames import PythonFrames
    from perfev.live.sampling.python.standby import Standby

MAX_BACKLOG = 256 << 20
_WAIT_MILLISECONDS = 50  # between looks for Ctrl-C


class LiveUnwinder:
    """Stands between the rings, which are drained into :attr:`backlog`, and the sink of the recording.

    Its thread has to start before the events are opened, so that it inherits none of them.
    """

    def __init__(self, output: Sink, python: "PythonFrames | None") -> None:
        architecture = architecture_named(os.uname().machine)
        assert architecture
        self.backlog = Sink(MAX_BACKLOG)
        self.backlog_dropped = 0
        """How many records have found the backlog full, as of the last flush."""
        self._status = SinkStatus()
        self._output, self._python = output, python
        self._unwinder = architecture.new_unwinder()
        self._modules = Modules(architecture, Folders())
        self._parser = RecordParser(Attr(), sys.byteorder)
        self._live: Any = None
        self._wall: Any = ffi.NULL
        self._standby: Standby | None = None
        self._failure: Exception | None = None
        # gevent replaces queue.SimpleQueue by one that cannot wait for a real thread.
        self._is_wanted: _queue.SimpleQueue[bool] = _queue.SimpleQueue()
        self._is_ready: _queue.SimpleQueue[None] = _queue.SimpleQueue()
        self._thread = RealThread(self._run, "perfev-unwind")

    def start_thread(self) -> None:
        self.backlog.set_helper(self._thread.start())

    def account_for_wall_time(self, attachment: Attachment, clock: RecordedEvent, keeps_switches: bool) -> None:
        self._wall = wall.new_account(attachment, clock, keeps_switches=keeps_switches)

    def mark_start(self) -> None:
        if self._wall:
            lib.pe_wall_start(self._wall)
        if self._standby:
            self._standby.set_sampling(True)

    def mark_stop(self) -> None:
        if self._wall:
            lib.pe_wall_stop(self._wall)
        if self._standby:
            self._standby.set_sampling(False)

    def connect(self, attachment: Attachment, description: Description, *, for_file: bool) -> None:
        """Learn the layout of the samples. This comes before any of them is drained."""
        opened = [
            RecordedEvent(event.name, fds[0].attr, event.ids)
            for event, (_, fds) in zip(description.events, description.members, strict=True)
        ]
        tables = event_tables(opened)
        events = ffi.new("struct pe_decoder *", tables | {"big_endian": sys.byteorder == "big"})
        max_frames = ffi.new("uint16_t[]", _max_frames(description))
        self._pointed_to = tables, events, max_frames
        python = standby = ffi.NULL
        if self._python:
            from perfev.live.sampling.python.standby import Standby

            self._standby = Standby(attachment)
            python, standby = self._python.native, self._standby.native
        self.backlog.shorten_copies(events, max_frames, python)
        sinks = self.backlog._slot, self._output._slot
        settings = self._unwinder, events, max_frames, *sinks, for_file, python, standby, self._wall
        live = lib.pe_live_new([settings])
        if not live:
            raise MemoryError
        self._live = ffi.gc(live, lib.pe_live_free)

    def begin(self, *, reads_ahead: bool) -> None:
        """Hand the work to the thread.

        :param reads_ahead: whether the files that are mapped so far are read now. The thread would need the GIL to
            read one, and a program that samples itself may hold that for long.
        """
        self._reads_ahead = reads_ahead
        self._is_wanted.put(True)
        self._is_ready.get()

    def flush(self) -> SinkStatus:
        """Wait until all that is in the rings now has reached the output, and give the status of both sinks."""
        if self.backlog.closed:
            return self._status
        if self._thread.is_current:
            # The garbage collector has chosen this thread to close the Sampler in. A pass may be half done.
            self._work(is_once=True)
            self._work(is_once=True)
        else:
            ticket = lib.pe_live_request(self._live)
            while not lib.pe_live_wait(self._live, ticket, _WAIT_MILLISECONDS):
                pass
        if self._failure:
            raise StateError(f"the thread that unwinds stacks has failed: {self._failure!r}") from self._failure
        waiting, passed_on = self.backlog.status(), self._output.status()
        self.backlog_dropped = waiting.dropped
        self._status = passed_on._replace(
            dropped_samples=passed_on.dropped_samples + waiting.dropped_samples,
            dropped_sideband=passed_on.dropped_sideband + waiting.dropped_sideband,
            announced_lost=waiting.announced_lost,
        )
        return self._status

    def close(self) -> None:
        """After this, nothing touches the output."""
        self._is_wanted.put(False)
        if self._live:
            lib.pe_live_stop(self._live)
        self._thread.join()
        self.backlog.close()
        if self._standby:
            self._standby.close()

    def _run(self) -> None:
        if not self._is_wanted.get():
            return
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the program's own threads
        try:
            self._get_ready()
            self._work(is_once=False)
        except Exception as failure:
            self._failure = failure
            lib.pe_live_stop(self._live)

    def _get_ready(self) -> None:
        try:
            if self._reads_ahead:
                self._work(is_once=True)
                while file := lib.pe_live_unread_file(self._live):
                    self._read(file)
        finally:
            self._is_ready.put(None)

    def _work(self, *, is_once: bool) -> None:
        needed = ffi.new("struct pe_mapped_file **")
        while (outcome := lib.pe_live_work(self._live, is_once, needed)) != lib.PE_LIVE_DONE:
            if outcome == lib.PE_LIVE_NEEDS_FILE and needed[0].module.state == lib.PE_MODULE_READ:
                self._modules.read_framed_code(needed[0].module)
            elif outcome == lib.PE_LIVE_NEEDS_FILE:
                self._read(needed[0])
            elif self._python:
                self._python.take_calls()

    def _read(self, file: Any) -> None:
        mapping = self._parser.parse(memoryview(ffi.buffer(file.record, file.record_size)[:]), 0, 0)
        assert isinstance(mapping, Mmap2)
        if mapping.filename.startswith(ANONYMOUS) and not mapping.build_id:
            file.module.state = lib.PE_MODULE_JIT
        elif module := self._modules.read(_wanted_file(mapping)):
            file.module = module[0]
        elif mapping.filename.startswith(MEMFD) and not mapping.build_id:
            file.module.state = lib.PE_MODULE_JIT
        else:
            file.module.state = lib.PE_MODULE_MISSING


def _max_frames(description: Description) -> list[int]:
    """For each event, how deep its stacks are unwound. It is 0 for one that has its own kind of call graph."""
    limits = []
    for member, _ in description.members:
        limit = min(member.attr.sample_max_stack or lib.PE_MAX_FRAMES, lib.PE_MAX_FRAMES)
        limits.append(limit if member.is_unwound else 0)
    return limits


def _wanted_file(mapping: Mmap2) -> Wanted:
    return Wanted.of(mapping, mapping.build_id)._replace(is_own_vdso=mapping.filename == VDSO)
