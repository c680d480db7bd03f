"""The report of :func:`doctor`. The checks are in checks.py."""

import os
import textwrap
from collections.abc import Iterable

from perfev._util.text import printable
from perfev.diagnostics.checks import Check, examine
from perfev.host import Host
from perfev.tables.named import Named
from perfev.tables.printing import UNCUT, TextTable

__all__ = ["Check", "Diagnosis", "doctor"]

_WIDTH = 100


class Diagnosis(Named[Check]):
    """What :func:`doctor` gives: each subject, such as "PEBS" or "phys_addr", to its :class:`Check`."""

    def __init__(self, title: str, checks: Iterable[Check]) -> None:
        self._title = title
        self._items = {check.name: check for check in checks}

    def _table(self) -> TextTable:
        rows = [[check.name, "yes" if check.ok else "no", check.detail, check.fix] for check in self.values()]
        return TextTable(self._title, ["", "works", "detail", "fix"], rows, "<<<<", max_cell=UNCUT)

    def __repr__(self) -> str:
        """Details are wrapped. A fix has a line to itself, whole, so that it can be copied."""
        width, lines = max(map(len, self), default=0), [printable(self._title)]
        for name, verdict, detail, fix in self._table().rows:
            start = f"{name:<{width}}  {verdict:<3}  "
            indent = " " * len(start)
            lines.append(textwrap.fill(printable(detail), _WIDTH, initial_indent=start, subsequent_indent=indent))
            if fix:
                lines.append(f"{indent}fix: {printable(fix)}")
        return "\n".join(lines)


def doctor() -> Diagnosis:
    """What this machine and this user can measure, with the command that fixes each lack.

    It finds out by opening events and closing them again, and changes nothing but the cache of event tables.

    Example::

        if not perfev.doctor()["phys_addr"].ok:
            print(perfev.doctor()["phys_addr"].fix)
    """
    host, system = Host(), os.uname()
    title = f"Linux {system.release} on {system.machine}, user {os.geteuid()}, perf_event_paranoid {host.paranoid}"
    return Diagnosis(title, examine(host))
