"""One folder of /sys/bus/event_source/devices."""

import os
import re
from typing import NamedTuple

from perfev._util.lazy import cached_property, copy_of_attributes
from perfev._util.text import shortened
from perfev.errors import EventError
from perfev.host.files import list_folder, read_int, read_text
from perfev.targets import cpu_list_text, parse_cpu_list

_CORE_NAMES = {"cpu", "cpu_core", "cpu_atom", "cpu_lowpower", "cpum_cf"}
_TASK_PMUS_WITH_A_MASK = ("arm_spe", "ibs_", "thread_imc", "trace_imc")
_AUX_PMUS = ("intel_pt", "intel_bts", "arm_spe", "cs_etm", "hisi_ptt", "vpa_dtl")
_ALIAS_NOTES = (".scale", ".unit", ".per-pkg", ".snapshot")
_BIT_RANGE = re.compile(r"([0-9]{1,2})(?:-([0-9]{1,2}))?")


class Term(NamedTuple):
    """Where a ``format`` file puts a value: its lowest bit goes to ``bits[0]`` of the attr's ``field``."""

    field: str
    bits: tuple[int, ...]


class Alias(NamedTuple):
    """A named event of a PMU."""

    terms: str
    scale: float
    unit: str


class Pmu:
    """A source of events. Its files are read when they are first needed.

    :param path: its folder in sysfs. :attr:`Host.pmus` has one of these for each.

    Example::

        perfev.Host().pmus["software"].type
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(path)

    __getstate__ = copy_of_attributes

    @cached_property
    def type(self) -> int | None:
        """Its ``attr.type``."""
        return read_int(f"{self.path}/type")

    @cached_property
    def cpumask(self) -> tuple[int, ...] | None:
        """For a shared PMU, one CPU of each package or other domain."""
        return self._cpu_list("cpumask")

    @cached_property
    def cpus(self) -> tuple[int, ...] | None:
        """For one core type of a hybrid CPU, its online CPUs. None for a PMU that every CPU has."""
        return self._cpu_list("cpus")

    @property
    def caps(self) -> dict[str, str]:
        """The text of each file in its ``caps`` folder. They are read each time, since some change after boot."""
        texts = {name: read_text(f"{self.path}/caps/{name}") for name in sorted(list_folder(f"{self.path}/caps"))}
        return {name: text for name, text in texts.items() if text is not None}

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        """The terms that ``pmu/term=value/`` can set."""
        return tuple(sorted(list_folder(f"{self.path}/format")))

    @cached_property
    def alias_names(self) -> tuple[str, ...]:
        """The events that it has names for."""
        return tuple(sorted(name for name in list_folder(f"{self.path}/events") if not name.endswith(_ALIAS_NOTES)))

    @property
    def is_core(self) -> bool:
        """Whether it is a CPU's own PMU, the one that counts cycles."""
        return self.name in _CORE_NAMES or (self.cpus is not None and self.cpumask is None)

    @property
    def is_shared(self) -> bool:
        """Whether it counts for a package, a core or a device, and takes no task."""
        return self.cpumask is not None and not self.name.startswith(_TASK_PMUS_WITH_A_MASK)

    @property
    def has_aux(self) -> bool:
        """Whether it writes to an AUX area."""
        return self.name.startswith(_AUX_PMUS)

    @property
    def family(self) -> str:
        """Its name without the number of its box: "uncore_imc" for "uncore_imc_3"."""
        return re.sub(r"_(?:[0-9]+|(?=[a-f]*[0-9])[0-9a-f]{3,})$", "", self.name)

    def term(self, name: str) -> Term:
        """The ``field`` and ``bits`` in which a term's value goes.

        :param name: one of :attr:`term_names`.
        """
        text = read_text(f"{self.path}/format/{name}") or ""
        field, _, ranges = text.partition(":")
        spans = [_BIT_RANGE.fullmatch(part.strip()) for part in ranges.split(",")]
        bits = sorted({bit for span in spans if span for bit in range(int(span[1]), int(span[2] or span[1]) + 1)})
        if not (re.fullmatch("config[1-4]?", field) and all(spans) and bits and bits[-1] < 64):
            raise EventError(f"cannot use the term {name!r} of {self.name}: its format file says {text!r}")
        return Term(field, tuple(bits))

    def alias(self, name: str) -> Alias:
        """The ``terms``, ``scale`` and ``unit`` of a named event.

        :param name: one of :attr:`alias_names`.
        """
        path = f"{self.path}/events/{name}"
        terms, scale = read_text(path), read_text(f"{path}.scale") or "1"
        if terms is None:
            raise EventError(f"cannot read {path}")
        try:
            return Alias(terms, float(scale), read_text(f"{path}.unit") or "")
        except ValueError:
            raise EventError(f"{path}.scale holds {scale!r}, which is not a number") from None

    def _cpu_list(self, name: str) -> tuple[int, ...] | None:
        text = read_text(f"{self.path}/{name}")
        try:
            return None if text is None else parse_cpu_list(text)
        except ValueError as error:
            raise EventError(f"{self.path}/{name}: {error}") from None

    def __repr__(self) -> str:
        kind = ""
        if self.is_core:
            kind = ", core"
        elif self.is_shared:
            kind = f", shared, on CPUs {shortened(cpu_list_text(self.cpumask or ()))}"
        return f"<Pmu {self.name!r}: type {self.type}, {len(self.alias_names)} named events{kind}>"
