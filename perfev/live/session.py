"""The public methods that Counters and Sampler share."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from perfev._util.text import did_you_mean, printable
from perfev.abi.enums import EventType
from perfev.errors import EventError, StateError
from perfev.events.syntax import key
from perfev.kernel.fd import HasFileno, PerfFd
from perfev.live.attach.opener import Opened
from perfev.live.engine import Engine
from perfev.live.plan.domains import representatives
from perfev.live.plan.groups import Purpose
from perfev.live.plan.plan import Plan
from perfev.targets import Targets

if TYPE_CHECKING:
    from typing_extensions import Self

POLL_SECONDS = 0.02
_NAMES_SHOWN = 6


def find_name(name: str, names: Collection[str]) -> str | None:
    """The name as it was written, or the only one that differs from it just in case or spacing."""
    if name in names:
        return name
    near = [known for known in names if key(known) == key(name)] if isinstance(name, str) else []
    return near[0] if len(near) == 1 else None


class Session:
    @contextlib.contextmanager
    def _opening(self, engine: Engine, plan: Plan) -> Iterator[None]:
        self._engine = engine
        self._names = [event.name for event in plan.events]
        self._open_blocks: list[None] = []  # an item for each `with` that has not been left
        self._finalizer = weakref.finalize(self, engine.close)
        try:
            yield
        except BaseException:
            self.close()
            raise
        engine.is_open_in_full = True

    @property
    def target(self) -> Targets:
        """What is measured, as it was given."""
        return self._engine.attachment.target

    @property
    def closed(self) -> bool:
        return self._engine.is_closed

    @property
    def running(self) -> bool:
        """Whether it has been started, and neither stopped nor closed since."""
        return self._engine.is_running and not self._engine.is_closed

    @property
    def covers_target(self) -> bool:
        """False if some of the target's tasks may have been missed. A warning has then said why."""
        return self._engine.attachment.covers_target

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def spawn(self) -> None:
        """Run the Command now, and leave the measurement stopped. For other targets it does nothing.

        This skips a program's start-up, as ``perf stat -D`` does::

            counters.spawn()
            time.sleep(2)
            counters.start()
        """
        self._engine.check_open()
        if self._engine.attachment.launcher:
            self._engine.call_soon(self._engine.spawn)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the target ends or the measurement is stopped.

        :param timeout: the seconds after which it gives up and returns False.
        """
        engine = self._engine
        if not (engine.has_started or engine.is_closed):
            raise StateError(f"there is nothing to wait for: this {engine.kind} has not been started")
        deadline = None if timeout is None else time.monotonic() + timeout
        while self.running and not engine.attachment.tasks.has_ended:
            left = POLL_SECONDS if deadline is None else min(POLL_SECONDS, deadline - time.monotonic())
            if left <= 0:
                return False
            if engine.attachment.launcher:
                engine.attachment.launcher.wait(left)
            else:
                time.sleep(left)
        return True

    def fds(self, name: str) -> list[PerfFd]:
        """Every descriptor of one event. They stay this object's, so do not close, enable or disable them.

        :param name: the event's name.
        """
        return [fd for _, fd in self._descriptors(name)]

    def fds_by_cpu(self, name: str) -> dict[int, int]:
        """For each CPU, the descriptor through which it can read an event, as a BPF perf-event array wants them.

        For a shared event, every online CPU of a measured package or other domain gets the descriptor of that domain.

        :param name: the event's name.
        """
        found = self._descriptors(name)
        first, _ = found[0]
        by_cpu = {each.site.cpu: fd.fileno() for each, fd in found}
        if first.site.thread is not None:
            raise EventError(f"{name} follows a task, not a CPU; use the Cpus target")
        if len(by_cpu) < len(found):
            raise EventError(f"{name} is on several PMUs for each CPU; name one, such as {first.group.pmu.pmu}")
        if not first.group.pmu.shared:
            return by_cpu
        stands_for: dict[int, int] = {}
        for pmu in {each.group.pmu for each, _ in found}:
            stands_for |= representatives(pmu, self._engine.attachment.host)
        return {cpu: by_cpu[own] for cpu, own in sorted(stands_for.items()) if own in by_cpu}

    def attach_bpf(self, name: str, program: int | HasFileno) -> None:
        """Attach a BPF program to an event. Where the program returns 0, the kernel drops the event.

        :param name: the event's name.
        :param program: the descriptor of a loaded program, or an object with ``fileno()``.
        """
        fds = self.fds(name)
        # A tracepoint has one list of programs for all of its descriptors, and would run the program once for each.
        if fds[0].attr.type == EventType.TRACEPOINT:
            fds = fds[:1]
        for fd in fds:
            fd.set_bpf(program)

    def close(self) -> None:
        """Stop, keep the final result, and let go of everything. A Command that is still running is killed.

        A signal handler may call it. If the handler has interrupted another method, it takes effect when that ends.
        """
        self._engine.close()
        self._finalizer.detach()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        self._open_blocks.append(None)
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        engine = self._engine
        is_outermost = True
        try:
            del self._open_blocks[-1:]
            is_outermost = not self._open_blocks
            if is_outermost and kind is None and engine.attachment.launcher and not engine.is_closed:
                engine.attachment.launcher.finish()
        finally:
            if is_outermost:
                self.close()

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; its results can")

    @property
    def _state(self) -> str:
        if self.closed:
            return "closed"
        return "running" if self.running else "stopped"

    def __repr__(self) -> str:
        names = ", ".join(self._names[:_NAMES_SHOWN])
        if len(self._names) > _NAMES_SHOWN:
            names += f" and {len(self._names) - _NAMES_SHOWN} more"
        return f"<{type(self).__name__} {printable(names)} on {self.target}: {self._state}>"

    def _descriptors(self, name: str) -> list[tuple[Opened, PerfFd]]:
        self._engine.check_open()
        known = find_name(name, self._names)
        if known is None:
            raise EventError(f"no event here is named {name!r}.{did_you_mean(name, self._names)}")
        return [
            (each, fd)
            for each in self._engine.attachment.of_purpose(Purpose.EVENTS)
            for member, fd in zip(each.group.members, each.fds, strict=True)
            if member.event.name == known and not member.is_added
        ]
