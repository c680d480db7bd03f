"""What the fixture ``perf_budget`` gives."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, NoReturn

import pytest

from perfev._util.text import printable
from perfev.abi.event import EventLike, Group
from perfev.errors import AccessError, EventError, StateError, UnsupportedError
from perfev.events.resolve import resolve_all
from perfev.frontends.pytest_plugin import PROPERTY
from perfev.frontends.pytest_plugin.results import Result
from perfev.frontends.pytest_plugin.settings import settings_of
from perfev.host import Host
from perfev.live.counting.count import Count
from perfev.live.counting.counters import Counters
from perfev.live.counting.counts import Counts
from perfev.profiling.measurement import number_text
from perfev.targets import THIS_PROCESS, Process, Thread

if TYPE_CHECKING:
    from typing_extensions import Self

_Limits = list[tuple[EventLike, float | None]]
_NEVER_ENTERED = "not checked: no `with` statement has entered it"


class PerfBudget:
    """The pytest fixture ``perf_budget``. Each call gives a :class:`Budget` for one ``with`` block.

    Example::

        def test_parse(perf_budget):
            with perf_budget({"instructions": 2_000_000}):
                parse(text)
    """

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._node = node = request.node
        self._settings = settings_of(request.config)
        self._test = f"{node.parent.nodeid}::{node.name}"  # xdist can add a group to the node's own id
        self._uses: dict[str, int] = {}
        self._budgets: list[Budget] = []

    def __call__(
        self,
        *events: Mapping[str, float | None] | EventLike,
        name: str | None = None,
        tolerance: float | None = None,
        target: Process | Thread = THIS_PROCESS,
    ) -> Budget:
        """A block that fails the test if an event counts more than its limit, or than its baseline allows.

        :param events: a dict from each event to the most that it may count; or events alone, which are held only to
            their baselines.
        :param name: what the block is called in the summary and among the baselines. Without one, blocks are numbered.
        :param tolerance: by how much this block may exceed its baselines, such as 0.2 for 20%.
        :param target: by default all threads, and the processes that the block starts. ``Thread()`` is this one alone.
        """
        limits: _Limits = []
        for each in events:
            limits += each.items() if isinstance(each, Mapping) else [(each, None)]
        if not limits:
            raise TypeError('perf_budget needs events, such as {"instructions": 2_000_000}')
        limits = [(event, _checked(limit, f"the budget for {event}")) for event, limit in limits]
        tolerance = _checked(tolerance, "the tolerance")
        budget = Budget(self, limits, name, self._settings.tolerance if tolerance is None else tolerance, target)
        self._budgets.append(budget)
        return budget

    def _report_unentered(self) -> None:
        """A call without ``with`` checks nothing. It is no failure, since a test can end before it gets to a block."""
        for budget in self._budgets:
            if not budget._was_entered:
                self._report(Result(self._new_block(budget._name), budget._events, None, remarks=_NEVER_ENTERED))

    def _new_block(self, name: str | None) -> str:
        block = self._test if name is None else f"{self._test}::{name}"
        self._uses[block] = number = self._uses.get(block, 0) + 1
        return block if number == 1 else f"{block} #{number}"

    def _report(self, result: Result) -> None:
        self._node.user_properties.append((PROPERTY, result.encoded()))


def _checked(number: object, what: str) -> float | None:
    if number is None:
        return None
    if not isinstance(number, numbers.Real | Count) or not 0 <= float(number) < math.inf:
        raise ValueError(f"{what} is a number from 0 up, not {number!r}")
    return float(number)


def _reason(error: Exception) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)


class Budget:
    """One block of ``perf_budget``.

    Example::

        with perf_budget("minor-faults") as budget:
            parse(text)
        print(budget.counts["minor-faults"].value)
    """

    counts: Counts
    """What the block has counted, once it has ended."""

    def __init__(
        self, fixture: PerfBudget, limits: _Limits, name: str | None, tolerance: float, target: Process | Thread
    ) -> None:
        self._fixture, self._settings = fixture, fixture._settings
        self._asked, self._name, self._tolerance, self._target = limits, name, tolerance, target
        self._events = ", ".join(str(getattr(asked, "name", asked)) for asked, _ in limits)
        self._counters: Counters | None = None
        self._was_entered = False

    def __enter__(self) -> Self:
        __tracebackhide__ = True
        if self._counters:
            raise StateError("this budget is in use; call perf_budget() again for a block within it")
        self._block, self._was_entered = self._fixture._new_block(self._name), True
        counters = self._open()
        if isinstance(counters, str):
            self._give_up(self._events, counters)
        self._counters = counters
        counters.start()
        counters.read()  # whatever the first read has to page in is not to count
        counters.reset()  # on a hybrid CPU, the difference of two readings would be an estimate
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        __tracebackhide__ = True
        assert self._counters
        try:
            self.counts = self._counters.read()
        finally:
            self._counters.close()
            self._counters = None
        if kind is not None:
            return
        if problems := [problem for count in self.counts.values() for problem in self._judge(count)]:
            pytest.fail("\n".join(map(printable, problems)))
        if uncounted := [name for name, count in self.counts.items() if not count.counted]:
            self._give_up(", ".join(uncounted), "others had all the counters")

    def _open(self) -> Counters | str:
        """The counters, or the reason why this machine has none for these events."""
        host = Host()
        groups: list[Group] = []
        self._limits: dict[str, float | None] = {}
        try:
            for asked, limit in self._asked:
                found = resolve_all([asked], host)
                groups += found
                self._limits |= {event.name: limit for group in found for event in group.events}
        except (EventError, AccessError, UnsupportedError) as error:  # another CPU's event is not even a name here
            return _reason(error)
        try:
            return Counters(*groups, target=self._target, host=host)
        except (AccessError, UnsupportedError) as error:
            return _reason(error)

    def _give_up(self, events: str, reason: str) -> NoReturn:
        __tracebackhide__ = True
        self._fixture._report(Result(self._block, events, None, remarks=f"not checked: {reason}"))
        message = printable(f"perf_budget cannot count {events}: {reason}")
        if self._settings.is_required:
            pytest.fail(message)
        pytest.skip(message)

    def _judge(self, count: Count) -> list[str]:
        """Report one event's result, and give the reasons to fail the test."""
        if not count.counted:
            return []
        limit = self._limits[count.name]
        baseline, why_none = self._baseline(count)
        found = f"{count.name}: {number_text(count.value)} {count.unit}".rstrip()
        problems = {}
        if limit is not None and count.value > limit:
            problems["OVER BUDGET"] = f"{found} is over the budget of {number_text(limit)}"
        if not self._settings.is_saving:
            if baseline is not None and count.value > baseline * (1 + self._tolerance):
                allowed = f"{100 * self._tolerance:g}% over the baseline of {number_text(baseline)}"
                problems["OVER BASELINE"] = f"{found} is more than {allowed}. If that is meant, run with --perfev-save"
            if baseline is None and limit is None and self._settings.is_required:
                problems["NOT CHECKED"] = f"{count.name} has no budget and {why_none}; run with --perfev-save"

        remarks = [*problems, count._notes()]
        if baseline is None and not self._settings.is_saving and (limit is None or self._settings.baselines):
            remarks.append(why_none)
        text = ", ".join(filter(None, remarks))
        self._fixture._report(
            Result(self._block, count.name, count.value, count.unit, count.user_only, limit, baseline, text)
        )
        return list(problems.values())

    def _baseline(self, count: Count) -> tuple[float | None, str]:
        """The saved value, or why there is none."""
        saved = self._settings.baselines.get(self._block, {}).get(count.name)
        if saved is None:
            return None, "no baseline"
        if saved["user_only"] != count.user_only:
            return None, f"no baseline that {'leaves out' if count.user_only else 'includes'} the kernel"
        return saved["value"], ""
