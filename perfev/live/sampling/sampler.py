"""Sampling events."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.event import EventLike
from perfev.errors import EventError, StateError
from perfev.events.traits import needs_no_counter
from perfev.host import Host
from perfev.kernel.sink import drain_tid
from perfev.live.plan.options import DEFAULT_TRACK, Flags, SamplingOptions
from perfev.live.plan.plan import make_plan
from perfev.live.sampling.batches import Batches, BatchSource
from perfev.live.sampling.capture import Capture
from perfev.live.session import Session
from perfev.targets import THIS_PROCESS, Path, Targets

if TYPE_CHECKING:
    from perfev.records.recording import Recording

DEFAULT_MAX_BYTES = 1 << 30
_STACK_METHODS = {
    None: "no stacks",
    "fp": "native stacks, by frame pointers",
    "lbr": "native stacks, from the LBR",
    "dwarf": "native stacks, from stored copies",
    "unwind": "native stacks, unwound as they arrive",
    "python": "each event's own stacks",
}


class Sampler(Session):
    """Samples of events on a target, which go to :attr:`recording`, to :meth:`batches` or to a file.

    It opens stopped. A ``with`` block starts it, and the end of the outermost one stops and closes it. Where an event
    has settings of its own, they beat the keywords.

    :param events: each a string in perf's syntax, an :class:`Event`, a :class:`Group` or an :class:`Attr`.
    :param target: as for :class:`Counters`.
    :param period: one sample for that many events.
    :param frequency: that many samples a second. With neither: every fault, switch, tracepoint, probe and
        breakpoint; a period of 100,003 for precise events; 4,000 a second for the rest.
    :param fields: :class:`SampleType` flags or their lower-case names. The default is ip, tid, time, cpu and
        period, with raw for a tracepoint and addr for a breakpoint.
    :param call_graph: how callers are found. "fp" follows frame pointers, and "lbr" takes Intel's call stack. "dwarf"
        stores copies of the stack, which :func:`symbolize` unwinds. "unwind" unwinds large copies as they arrive, and
        stores only the ``callchain``. "python" does the same, and puts Python frames among the native ones.
    :param wall: with a clock, and "python" or "unwind": also sample the time in which threads do not run. The event
        is then named wall-clock, ``period`` is nanoseconds of a thread's time, and ``off_cpu`` tells which kind.
    :param branches: perf's ``-j`` words, such as "any_call,u".
    :param track: the sideband records: mmap, comm, task, switch, mmap_data, namespaces, cgroup, ksymbol,
        bpf_event and text_poke.
    :param clock: "monotonic", "monotonic_raw", "realtime", "boottime", "tai" or a clock id, for sample times.
    :param ring_size: bytes for each CPU, rounded up. The default is 2 MiB, or 8 MiB for "unwind" and "python", or as
        much of it as may be locked.
    :param max_bytes: how much is kept in memory. What does not fit counts as lost.
    :param output: a path to stream perf.data to, in constant memory.
    :param overwrite: keep only the newest records in the rings, for :meth:`snapshot`.
    :param registers: the names of those that regs_user and regs_intr hold; the default is all general ones.
    :param stack_size: how many bytes stack_user holds; the default is 8,192, or for "unwind" and "python" 65,528.
    :param aux_size: bytes of AUX area for each CPU, for a PMU that has one; the default is 4 MiB.
    :param host: where the PMUs are described; by default this machine.

    Example::

        with perfev.Sampler("minor-faults", fields=["ip", "addr"]) as sampler:
            work()
        addresses = sampler.recording.samples["addr"]
    """

    _engine: Capture

    def __init__(
        self,
        *events: EventLike,
        target: Targets = THIS_PROCESS,
        period: int | None = None,
        frequency: int | None = None,
        fields: Flags | None = None,
        branches: Flags | None = None,
        track: str | Iterable[str] | None = DEFAULT_TRACK,
        clock: int | str | None = None,
        ring_size: int | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        output: Path | None = None,
        host: Host | None = None,
        overwrite: bool = False,
        registers: str | Iterable[str] | None = None,
        stack_size: int | None = None,
        aux_size: int | None = None,
        call_graph: str | None = None,
        wall: bool = False,
    ) -> None:
        _check_size("max_bytes", max_bytes)
        for name, size in ("ring_size", ring_size), ("aux_size", aux_size):
            if size is not None:
                _check_size(name, size)
        if overwrite and output is not None:
            raise EventError(
                "overwrite=True drains nothing to write to output=; use perfev.save(sampler.snapshot(), path)"
            )
        host = host or Host()
        options = SamplingOptions(
            period=period,
            frequency=frequency,
            fields=fields,
            branches=branches,
            clock=clock,
            registers=registers,
            stack_size=stack_size,
            overwrite=overwrite,
            track=track,
            call_graph=call_graph,
            wall=wall,
        )
        plan = make_plan(events, options, target, host)
        self._batches: BatchSource | None = None
        self._final_recording: Recording | None = None
        capture = Capture(target, host, max_bytes, overwrite=overwrite)
        with self._opening(capture, plan):
            capture.open(plan, options, ring_size, aux_size, output)
        self._call_graph = call_graph

    @property
    def attrs(self) -> tuple[Attr, ...]:
        """What was opened, in the order of ``recording.events``."""
        return self._engine.attrs

    @property
    def stack_method(self) -> str:
        """How stacks are found, in words. With ``call_graph="python"`` it says whether Python frames are among them."""
        python = self._engine.python
        return python.method if python else _STACK_METHODS[self._call_graph]

    @property
    def drain_tid(self) -> int | None:
        """The value of :func:`perfev.drain_tid` while this is open."""
        return None if self.closed else drain_tid()

    @property
    def lost(self) -> int:
        """The samples lost so far, wherever the others go."""
        capture = self._engine

        def count() -> int:
            capture.flush()
            return capture.loss().samples

        # A signal handler that has interrupted another call gets the number as of that call's last flush.
        return capture.loss().samples if capture.is_interrupted else capture.call(count)

    @property
    def recording(self) -> "Recording":
        """All that has arrived so far, or with ``overwrite`` a :meth:`snapshot`."""
        capture = self._engine
        if capture.output or self._batches:
            place = "its output file, which perfev.load() reads" if capture.output else "batches()"
            raise StateError(f"this Sampler has no recording: its samples go to {place}")
        recording = capture.call(self._decode)
        capture.warn_of_max_bytes()
        return recording

    def start(self) -> None:
        """Start or resume sampling. The first call spawns a Command."""
        self._engine.call_soon(self._engine.start)

    def stop(self) -> None:
        """Pause sampling, and drain the hardware's buffers and the rings. Once closed, it does nothing."""
        self._engine.call_soon(self._engine.stop)

    def flush(self) -> None:
        """Drain the hardware's buffers and the rings now, so that everything sampled so far has arrived."""
        self._engine.check_open()
        self._engine.call_soon(self._engine.flush)

    def snapshot(self) -> "Recording":
        """With ``overwrite``, the newest whole samples of each ring and all the sideband. Sampling goes on."""
        if not self._engine.overwrite:
            raise StateError("snapshot() needs Sampler(overwrite=True); without it, use recording")
        return self.recording

    def batches(self, timeout: float | None = None) -> Batches:
        """Give and then forget a Recording of what has arrived, again and again until the target ends or ``stop()``.

        It starts sampling if that was never done. Each batch is in time order.

        :param timeout: the seconds after which, if nothing has arrived, an empty batch is given.

        Example::

            for batch in sampler.batches():  # or: async for
                print(len(batch.samples), batch.lost)
        """
        capture = self._engine
        if capture.output or capture.overwrite:
            raise StateError(f"batches() cannot go with {'output=' if capture.output else 'overwrite=True'}")
        if timeout is not None and not timeout >= 0:
            raise EventError(f"timeout is a number of seconds from 0 up, not {timeout}")
        return Batches(capture.call(self._batch_source), timeout, self.start)

    def set_period(self, period: int, name: str | None = None) -> None:
        """Change how often hardware events sample.

        It is for ``Thread``, ``Cpus`` and ``Cgroup``, and for samples that have the period field.

        :param period: the new period, or the new frequency for an event that has a frequency.
        :param name: the one event to change; by default all.
        """
        self._engine.call_soon(lambda: self._set_period(period, [name] if name else self._names))

    def _set_period(self, period: int, names: list[str]) -> None:
        if self._engine.python:
            raise EventError('set_period() cannot go with call_graph="python"; open another Sampler')
        fds = [fd for name in names for fd in self.fds(name) if fd.attr.sample_period]
        members = self._engine.description.members
        in_software = {member.event.name for member, _ in members if needs_no_counter(member.encoding)}
        for fd in fds:
            if fd.attr.inherit:
                raise EventError("threads that inherited an event would keep its period; use Thread, Cpus or Cgroup")
            if SampleType.PERIOD not in fd.attr.sample_type or fd.name in in_software:
                raise EventError(
                    f"the samples of {fd.name} would not show the new period: only those of a hardware event with "
                    "the period field do. Open another Sampler, or use PerfFd.set_period()"
                )
        for fd in fds:
            fd.set_period(period)

    def _batch_source(self) -> BatchSource:
        if self._batches is None:
            self._engine.keeper.close()  # batches carry no names, which would pile up
            self._batches = BatchSource(self._engine)
        return self._batches

    def _decode(self) -> "Recording":
        from perfev.records.recording import decode_recording, joined

        capture = self._engine
        capture.check_not_forked()
        if self._final_recording is not None:
            return self._final_recording
        newest = capture.snapshot() if capture.overwrite else []
        capture.collect(frees_room=False)
        capture.held[:] = [joined(capture.held)]
        recording = decode_recording([*capture.held, *newest], capture.events, capture.metadata, capture.loss())
        capture.keeper.read()
        capture.keeper.notice(recording._decoder, recording._index.other_places)
        recording = recording._with_parts(capture.keeper.parts() | capture.python_parts())
        if capture.is_closed:
            self._final_recording = recording
        return recording


def _check_size(name: str, size: int) -> None:
    if not (hasattr(size, "__index__") and 0 < size < 1 << 63):
        raise EventError(f"{name} is a number of bytes from 1 up, not {size!r}")
