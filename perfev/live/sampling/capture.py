"""The engine of a Sampler: its events, rings and sink, and the count of what did not arrive."""

import contextlib
import os
from typing import TYPE_CHECKING, Any

from perfev._native import OBJECTS
from perfev._util.lazy import cached_property
from perfev._util.text import size_text
from perfev.abi.attr import Attr
from perfev.abi.enums import ReadFormat
from perfev.errors import NotCountedError, warn
from perfev.events import traits
from perfev.host import Host
from perfev.kernel.clock import clock_reference
from perfev.kernel.sink import Sink, SinkStatus
from perfev.live.attach.attachment import Attachment
from perfev.live.engine import Engine
from perfev.live.plan.groups import Purpose
from perfev.live.plan.options import SamplingOptions
from perfev.live.plan.plan import Plan
from perfev.live.plan.sideband import asks_for_switches
from perfev.live.sampling import synthesis, trace_info
from perfev.live.sampling.description import Description
from perfev.live.sampling.keeper import Keeper
from perfev.live.sampling.loss import lost_by
from perfev.live.sampling.rings import Rings
from perfev.live.sampling.switching import Switch
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import Metadata
from perfev.targets import Path, Targets, Thread, is_cpu_wide

if TYPE_CHECKING:
    from perfev.live.sampling.output import OutputFile
    from perfev.live.sampling.python.frames import PythonFrames
    from perfev.live.sampling.unwinding import LiveUnwinder


class Capture(Engine):
    """Its methods are called through :meth:`Engine.call`."""

    description: Description

    def __init__(self, target: Targets, host: Host, max_bytes: int, *, overwrite: bool) -> None:
        super().__init__("Sampler", Attachment(target, host, for_rings=True))
        self.max_bytes, self.overwrite = max_bytes, overwrite
        self.rings = Rings(host, overwrite=overwrite)
        self.held: list[Any] = []
        """Buffers of records that have left the sink. It is always the same list."""
        self._keeper = OBJECTS["Keeper"](self.held)  # so that a user's __del__ can still read the recording
        self.preamble = b""
        """The records that say how to read the others, with which every batch starts."""
        self.keeper = Keeper(self.attachment)
        self.n_starts = 0
        self.output: OutputFile | None = None
        self._sink: Sink | None = None
        self._unwinder: LiveUnwinder | None = None
        self.python: PythonFrames | None = None
        self._final_snapshot: list[bytes] = []
        self._status, self._loss = SinkStatus(), Loss()
        self._has_warned_of_max_bytes = False

    def open(
        self, plan: Plan, options: SamplingOptions, ring_size: int | None, aux_size: int | None, output: Path | None
    ) -> None:
        attachment = self.attachment
        first = plan.members[0].attr
        self._clockid = first.clockid if first.use_clockid else None
        self._clock = clock_reference(self._clockid)
        # The sink comes first, so that a new drain thread inherits none of these events.
        self._sink = Sink(self.max_bytes, for_file=output is not None)
        self._inlet = self._sink
        """Where the rings are drained to."""
        if any(member.is_unwound for member in plan.members):
            from perfev.live.sampling.unwinding import LiveUnwinder

            if options.call_graph == "python":
                from perfev.live.sampling.python.frames import PythonFrames

                self.python = PythonFrames(attachment, self.rings)
            self._unwinder = LiveUnwinder(self._sink, self.python)
            self._unwinder.start_thread()
            self._inlet = self._unwinder.backlog
            self.rings.expect_large_samples()
        attachment.open(plan)

        sampling = attachment.of_purpose(Purpose.EVENTS)
        tracking = attachment.of_purpose(Purpose.ADDRESS_SPACES, Purpose.SIDEBAND)
        self._sampling_fds = [fd for each in sampling for fd in each.fds]
        self._tracking_fds = [each.fds[0] for each in tracking]
        self._precise_fds = [fd for fd in self._sampling_fds if fd.attr.precise_ip]
        self.description = Description(sampling, tracking, attachment.host)
        self.is_loss_exact = all(ReadFormat.LOST in attr.read_format for attr in self.attrs)

        self.rings.open(sampling + tracking, ring_size, aux_size)
        if len(attachment.tasks.named) == 1:
            self.rings.traced_task = attachment.tasks.named[0].id
        self._samples = Switch(sampling, self.rings)
        self._sideband = Switch(attachment.of_purpose(Purpose.SIDEBAND), self.rings)
        if output is not None:
            from perfev.live.sampling.output import OutputFile

            self.output = OutputFile(output, self.events, self.metadata)
            self.output.connect(self._sink)
        self._update_preamble()
        if self.python:
            self.python.open(self.description)
        if self._unwinder:
            if options.wall:
                self._unwinder.account_for_wall_time(attachment, self.events[0], asks_for_switches(options.track))
            self._unwinder.connect(attachment, self.description, for_file=output is not None)
        self.rings.drain_into(self._inlet)

        # The mappings of tasks are followed from now on, since their children inherit the events from now on.
        for each in attachment.of_purpose(Purpose.ADDRESS_SPACES):
            self.rings.connect(each)
        if (tracking_attr := self.description.tracking_attr) and not is_cpu_wide(attachment.target):
            self._inlet.append(synthesis.describe_processes(tracking_attr, attachment, time=0))
        if self._unwinder:
            self._unwinder.begin(reads_ahead=os.getpid() in attachment.tasks.pids)

    @property
    def events(self) -> tuple[RecordedEvent, ...]:
        return self.description.events

    @property
    def attrs(self) -> tuple[Attr, ...]:
        return tuple(fds[0].attr for _, fds in self.description.members)

    @cached_property
    def metadata(self) -> Metadata:
        return self.description.metadata(self._clock)

    def start(self) -> None:
        self.check_open()
        if self.is_running:
            return
        assert self._sink
        # The sideband goes first, so that no change falls between it and the description of the present.
        now = clock_reference(self._clockid) if self.has_started else None
        self._sideband.on()
        self._describe_the_present(now.sample_time if now else 0)

        self.is_running = self.has_started = True
        self.n_starts += 1
        if self.rings.tracers:
            self._sink.set_tracing(True)
        launcher = self.attachment.launcher
        if not (launcher and launcher.is_waiting):  # a command's exec enables its events
            self._samples.enable_inherited(self.attachment.tasks.pids)
        self._empty_hardware_buffers()  # what an inherited event has taken so far goes nowhere, as it has no ring yet
        if self.python:
            self.python.on()
        self._samples.on()
        if self._unwinder:
            self._unwinder.mark_start()
        self.spawn()
        if (tracking := self.description.tracking_attr) and tracking.mmap:
            self.keeper.start(self._clockid, self._clock)
        if self.output:
            self.output.is_worth_keeping = True

    def spawn(self) -> None:
        launcher = self.attachment.launcher
        if not (launcher and launcher.is_waiting):
            return
        launcher.spawn()
        assert launcher.process and self._sink
        if not self.is_running:
            self._samples.off()
        if self.rings.tracers:
            self.rings.traced_task = launcher.process.pid
            self._sink.set_traced_task(launcher.process.pid)

    def stop(self) -> None:
        self.check_not_forked()
        if self.is_running:
            assert self._sink
            if self.rings.tracers:
                self._sink.set_tracing(False)  # or the drain thread might enable a trace again
            if self._unwinder:
                self._unwinder.mark_stop()
            self._samples.off()
            if self.python:
                self.python.off()
            self._sideband.off()
            self.is_running = False
        self.flush()

    def flush(self) -> None:
        if self._sink and not (self.is_closed or self._sink.closed):
            if self.is_running:
                self._empty_hardware_buffers()
            self._status = (self._unwinder or self._sink).flush()
            self._update_preamble()

    def collect(self, *, frees_room: bool) -> None:
        """Move all that has arrived to ``held``."""
        if self._sink and not (self.is_closed or self._sink.closed):
            self.flush()
            self._sink.take(self.held, frees_room=frees_room)

    def snapshot(self) -> list[bytes]:
        if self.is_closed:
            return self._final_snapshot
        paused = self.rings.tracers if self.is_running else []
        for fd in paused:
            fd.disable()
        try:
            return list(self.rings.snapshots())
        finally:
            for fd in paused:
                fd.enable()

    def loss(self) -> Loss:
        """The total as of the last flush."""
        if not self.is_closed:
            status = self._status
            samples, sideband = status.dropped_samples, status.dropped_sideband
            if self.is_loss_exact:
                samples += sum(map(lost_by, self._sampling_fds))
                sideband += sum(map(lost_by, self._tracking_fds))
            else:  # without PERF_FORMAT_LOST, only the LOST records tell, and they do not say of what
                samples += status.announced_lost
            is_exact = self.is_loss_exact
            if self.python and self.python.has_twins:
                # An event and its twin sample the same occurrences, and only one of the two samples would be kept.
                samples = max(samples, self.python.lost() + status.dropped_samples)
                is_exact = is_exact and not samples
            self._loss = Loss(samples, sideband, status.dropped_aux_bytes, is_exact)
        return self._loss

    @property
    def signs_of_loss(self) -> int:
        """It grows with each loss but the last, and is much cheaper to get than :meth:`loss`."""
        return self._status.dropped + self._status.announced_lost

    def python_parts(self) -> dict[str, bytes]:
        """The names of the Python frames so far, as parts of a recording."""
        return self.python.parts() if self.python else {}

    def warn_of_max_bytes(self) -> None:
        behind = self._unwinder.backlog_dropped if self._unwinder else 0
        if self._status.dropped > behind and not self.output and not self._has_warned_of_max_bytes:
            self._has_warned_of_max_bytes = True
            warn(
                f"the recording has reached max_bytes, {size_text(self.max_bytes)}; the rest counts as lost. "
                "Raise max_bytes, stream to a file with output=, or take batches() as they come"
            )

    def _describe_the_present(self, time: int) -> None:
        tracking, attachment = self.description.tracking_attr, self.attachment
        if tracking is None:
            return
        with_kernel = not all(attr.exclude_kernel for attr in self.attrs)
        self._inlet.append(synthesis.describe_machine(tracking, attachment.host, with_kernel=with_kernel, time=time))
        if is_cpu_wide(attachment.target):
            self._inlet.append(synthesis.describe_processes(tracking, attachment, time=time))

    def _update_preamble(self) -> None:
        """Say how hardware timestamps relate to sample times, and say it again if the kernel stops trusting them."""
        if not (self.rings.tracers or any(traits.may_be_buffered(attr) for attr in self.attrs)):
            return
        assert self._sink
        conversion = self.rings.all[0]._time_conversion()
        record = trace_info.time_conversion_record(conversion)
        if not self.preamble:
            self._is_tsc_trusted = bool(conversion.cap_user_time_zero)
            self.preamble = record + self._trace_info(conversion) + self._target_record()
            self._sink.append(self.preamble)
        elif self._is_tsc_trusted and not conversion.cap_user_time_zero:
            self._is_tsc_trusted = False
            self.preamble += record
            self._sink.append(record)

    def _target_record(self) -> bytes:
        """Whether buffered samples have the right pid depends on the target, which no attr shows."""
        if not any(traits.may_be_buffered(attr) for attr in self.attrs):
            return b""
        if is_cpu_wide(self.attachment.target):
            return trace_info.thread_map_record([-1])
        sites = [each.site for each in self.attachment.opened]
        return trace_info.thread_map_record(sorted({site.thread for site in sites if site.thread}))

    def _trace_info(self, conversion: Any) -> bytes:
        """perf decodes one kind of trace in a file, so this describes the first."""
        target = self.attachment.target
        for member, _ in self.description.members:
            pmu = self.attachment.host.pmus.get(member.encoding.pmu or "")
            if pmu and pmu.has_aux:
                record = trace_info.info_record(
                    pmu,
                    conversion,
                    member.event.filter,
                    is_snapshot=self.overwrite,
                    is_per_cpu=not isinstance(target, Thread),
                    is_cpu_wide=is_cpu_wide(target),
                )
                if record is None:
                    warn(f"perf cannot decode the trace of {pmu.name} from this recording; aux_chunks() has its bytes")
                return record or b""
        return b""

    def _empty_hardware_buffers(self) -> None:
        """Reading a precise event makes the kernel move its PEBS buffer to the ring."""
        for fd in self._precise_fds:
            with contextlib.suppress(NotCountedError):
                fd.read()

    def _finish(self) -> None:
        # Once nothing can write to the rings, the flush of stop() is the last that changes the sink.
        for each in self.attachment.of_purpose(Purpose.ADDRESS_SPACES):
            each.fds[0].set_output(None)
        self.stop()
        self.keeper.read()
        self.keeper.close()
        if not self.output:
            self.collect(frees_room=False)
        if self.overwrite:
            self._final_snapshot = self.snapshot()
        loss = self.loss()
        if self._unwinder:
            self._unwinder.close()
        if self._sink and self.output and self.output.is_worth_keeping:
            self._sink.close()
            has_aux = bool(self.rings.tracers)
            self.output.finish(self._status, loss, has_aux=has_aux, keeper=self.keeper, parts=self.python_parts())
        self.warn_of_max_bytes()
        if self.python and self.has_started:
            self.python.warn_of_problems()
        if self._unwinder and self._unwinder.backlog_dropped:
            warn("samples came faster than their stacks were unwound, and some count as lost. Sample less often")
        if self._status.aux_overflows:
            warn(
                f"an AUX area was full {self._status.aux_overflows:,} times, so the trace has gaps. "
                "A larger aux_size gives the reader more time"
            )

    def _release(self) -> None:
        if self._unwinder:
            self._unwinder.close()
        if self._sink:
            self._sink.close()
        with contextlib.ExitStack() as resources:
            resources.callback(super()._release)
            resources.callback(self.rings.close)
            resources.callback(self.keeper.close)
            if self.python:
                resources.callback(self.python.close)
            if self.output:
                self.output.close()

    def _after_fork(self) -> None:
        super()._after_fork()
        if self.output:
            self.output.close_in_child()
