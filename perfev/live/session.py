"""What Counters and Sampler share: a deployment with a life from opening to closing."""

import contextlib
import threading
import time
import weakref
from collections.abc import Collection, Iterator

from typing_extensions import Self

from perfev._util.text import did_you_mean, printable
from perfev.abi.enums import EventType
from perfev.abi.event import Group
from perfev.errors import EventError, StateError
from perfev.events.syntax import key
from perfev.kernel import forks
from perfev.kernel.fd import HasFileno, PerfFd
from perfev.live.attach.attachment import Deployment
from perfev.live.attach.opener import Opened
from perfev.live.plan.domains import representatives
from perfev.targets import Target

POLL_SECONDS = 0.02


def find_name(name: str, names: Collection[str]) -> str | None:
    """The name as it was written, or the only one that differs from it just in case or spacing."""
    if name in names:
        return name
    near = [known for known in names if key(known) == key(name)] if isinstance(name, str) else []
    return near[0] if len(near) == 1 else None


class Engine:
    """The resources behind a public object. It does not refer to that object, whose end can thus close it."""

    def __init__(self, kind: str, deployment: Deployment) -> None:
        self.kind, self.deployment = kind, deployment
        self.lock = threading.RLock()
        self.is_open_in_full = self.is_running = self.has_started = self.is_closed = self.is_forked = False
        forks.register(self)

    def check_open(self) -> None:
        if self.is_closed:
            raise self.closed_error()

    def closed_error(self) -> StateError:
        return StateError(
            f"this {self.kind} {'belongs to the process that forked this one' if self.is_forked else 'is closed'}"
        )

    def close(self) -> None:
        """Each step can be repeated, so that Ctrl-C in the middle neither loses the result nor leaves anything open."""
        with self.lock:
            if self.is_forked:
                return
            try:
                self._close_once()
            except KeyboardInterrupt:
                self._close_once()
                raise

    def _close_once(self) -> None:
        try:
            if self.is_open_in_full and not self.is_closed:
                self._finish()
        except Exception:
            self._end()
            raise
        self._end()

    def _end(self) -> None:
        self.is_closed, self.is_running = True, False
        self._release()

    def _finish(self) -> None:
        """Keep the final result."""
        raise NotImplementedError

    def _release(self) -> None:
        self.deployment.close()

    def _after_fork(self) -> None:
        self.lock = threading.RLock()
        self.is_forked = self.is_forked or not self.is_closed
        self.is_closed, self.is_running = True, False


class Session:
    @contextlib.contextmanager
    def _opening(self, engine: Engine, groups: list[Group]) -> Iterator[None]:
        self._engine, self._names = engine, [event.name for group in groups for event in group.events]
        self._finalizer = weakref.finalize(self, engine.close)
        try:
            yield
        except BaseException:
            self.close()
            raise
        engine.is_open_in_full = True

    @property
    def target(self) -> Target:
        return self._engine.deployment.target

    @property
    def closed(self) -> bool:
        return self._engine.is_closed

    @property
    def running(self) -> bool:
        return self._engine.is_running

    @property
    def covers_target(self) -> bool:
        """False if some of the target's tasks may have been missed. A warning has then said why."""
        return self._engine.deployment.is_exact

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the target ends or the measurement is stopped. False after ``timeout`` seconds."""
        engine = self._engine
        if not (engine.has_started or engine.is_closed):
            raise StateError(f"there is nothing to wait for: this {engine.kind} has not been started")
        deadline = None if timeout is None else time.monotonic() + timeout
        while engine.is_running and not engine.deployment.has_ended:
            left = POLL_SECONDS if deadline is None else min(POLL_SECONDS, deadline - time.monotonic())
            if left <= 0:
                return False
            if engine.deployment.launcher:
                engine.deployment.launcher.wait(left)
            else:
                time.sleep(left)
        return True

    def fds(self, name: str) -> list[PerfFd]:
        """Every descriptor of one event. They stay this object's: do not close, enable or disable them."""
        return [fd for _, fd in self._descriptors(name)]

    def fds_by_cpu(self, name: str) -> dict[int, int]:
        """Each CPU to the descriptor that it can read an event through, as a BPF perf-event array wants them.

        For a shared event that is every online CPU of the domains that are measured, to that of its own domain.
        """
        found = self._descriptors(name)
        by_cpu = {each.site.cpu: fd.fileno() for each, fd in found}
        if found[0][0].site.origin is not None:
            raise EventError(f"{name} follows a task, not a CPU; use the Cpus target")
        if len(by_cpu) < len(found):
            raise EventError(f"{name} is on several PMUs for each CPU; name one, such as {found[0][0].unit.pmu.pmu}")
        pmu = found[0][0].unit.pmu
        if not pmu.shared:
            return by_cpu
        return {
            cpu: by_cpu[own]
            for cpu, own in sorted(representatives(pmu, self._engine.deployment.host).items())
            if own in by_cpu
        }

    def attach_bpf(self, name: str, program: int | HasFileno) -> None:
        """Attach a loaded BPF program to an event. Where the program returns 0, the event is dropped."""
        fds = self.fds(name)
        # A tracepoint has one list of programs for all of its descriptors, and would run the program once for each.
        for fd in fds[:1] if fds[0].attr.type == EventType.TRACEPOINT else fds:
            fd.set_bpf(program)

    def close(self) -> None:
        """Stop, keep the final result, and let go of everything. A Command that is still running is killed."""
        self._engine.close()
        self._finalizer.detach()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        engine = self._engine
        try:
            if kind is None and engine.deployment.launcher and not engine.is_closed:
                engine.deployment.launcher.finish()
        finally:
            self.close()

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled; its results can")

    def __repr__(self) -> str:
        state = "closed" if self.closed else "running" if self.running else "stopped"
        names = ", ".join(self._names[:6]) + (f" and {len(self._names) - 6} more" if len(self._names) > 6 else "")
        return f"<{type(self).__name__} {printable(names)} on {self.target}: {state}>"

    def _descriptors(self, name: str) -> list[tuple[Opened, PerfFd]]:
        self._engine.check_open()
        known = find_name(name, self._names)
        if known is None:
            raise EventError(f"no event here is named {name!r}.{did_you_mean(name, self._names)}")
        return [(each, fd) for each in self._engine.deployment.opened for fd in each.fds if fd.name == known]
