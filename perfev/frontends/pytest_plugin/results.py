"""What a budget has found for one event, and the table of all of them."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from perfev.profiling.measurement import number_text
from perfev.tables.printing import UNCUT, TextTable


class Result(NamedTuple):
    block: str
    """The test, with the block's name or number if it has one."""
    event: str
    value: float | None
    """None if it could not be counted."""
    unit: str = ""
    user_only: bool = False
    limit: float | None = None
    baseline: float | None = None
    remarks: str = ""

    def encoded(self) -> str:
        return json.dumps(self._asdict())

    def cells(self) -> list[str]:
        value, limit, baseline = ("" if each is None else number_text(each) for each in self._amounts())
        change = f"{self.value / self.baseline - 1:+.1%}" if self.baseline and self.value is not None else ""
        return [self.block, self.event, f"{value} {self.unit}".rstrip(), limit, baseline, change, self.remarks]

    def _amounts(self) -> tuple[float | None, ...]:
        return self.value, self.limit, self.baseline


def decoded(reports: Iterable[list[str]]) -> list[Result]:
    """The results of some tests, in an order that does not depend on which worker was first."""
    results = (Result(**json.loads(text)) for report in reports for text in report)
    latest = {(result.block, result.event): result for result in results}  # a test may have been run again
    return sorted(latest.values(), key=lambda result: result.block)


def summary(results: list[Result], footer: str) -> str:
    header = "test", "event", "count", "budget", "baseline", "change", ""
    return TextTable("", header, [result.cells() for result in results], "<<>>>><", footer, UNCUT).text()
