"""One sample as an object."""

import operator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, SupportsIndex

from perfev._native import OBJECTS
from perfev._util.text import did_you_mean
from perfev.abi.enums import ReadFormat
from perfev.abi.reading import Reading
from perfev.abi.record_enums import BranchType, CpuMode, RecordType
from perfev.abi.registers import register_names
from perfev.records.event import RecordedEvent
from perfev.records.fields import COLUMNS
from perfev.records.metadata import Metadata
from perfev.records.trace_format import TraceValue

if TYPE_CHECKING:

    class _Table(Protocol):
        """What a Sample needs of the Samples that it is a row of."""

        events: tuple[RecordedEvent, ...]
        metadata: Metadata
        columns: tuple[str, ...]

        def __contains__(self, name: object) -> bool: ...
        def __getitem__(self, rows: slice) -> "_Table": ...
        def _check_has(self, name: str) -> None: ...
        def _value(self, name: str, row: int) -> Any: ...
        def _cell_text(self, name: str, row: int) -> str: ...

    class _Row:
        _samples: _Table
        _index: int
else:
    _Row = OBJECTS["Row"]

# C reads these columns for a Sample, and knows each by its position here, which row.h calls its slot.
SLOTS = ("event", "exact_ip", *(name for name, spec in COLUMNS.items() if not spec.ragged))


def _cell(name: str) -> Any:
    return OBJECTS["Cell"](_Row, SLOTS.index(name))


class Branch(NamedTuple):
    """One taken branch in a sample's branch stack, which has the newest first.

    >>> newest = sample.branch_stack[0]
    >>> hex(newest.from_ip), hex(newest.to_ip), newest.mispred
    """

    from_ip: int
    to_ip: int
    cycles: int
    mispred: bool
    predicted: bool
    in_tx: bool
    abort: bool
    type: int
    """A :class:`BranchType`."""
    spec: int
    new_type: int
    priv: int
    counters: int | None = None

    def __repr__(self) -> str:
        facts = [f"{self.from_ip:#x} -> {self.to_ip:#x}"]
        if self.cycles:
            facts.append(f"{self.cycles} cycles")
        if self.mispred:
            facts.append("mispredicted")
        if self.type:
            facts.append(BranchType(self.type).name.lower())
        return f"<Branch {', '.join(facts)}>"


class Registers(tuple[int, ...]):
    """A tuple of register values in the kernel's order, which can also be read by name.

    >>> sample.regs_user.sp == sample.regs_user["sp"]
    True
    """

    names: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, int]:
        """Give the value of each register by its name.

        >>> sample.regs_user.to_dict().keys()
        dict_keys(['sp', 'ip'])
        """
        return dict(zip(self.names, self, strict=False))

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        return self.to_dict()[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> int:
        values = self.to_dict()
        if name not in values:
            raise AttributeError(f"the register {name!r} was not sampled.{did_you_mean(name, values)}")
        return values[name]

    def __repr__(self) -> str:
        return f"Registers({', '.join(f'{name}={value:#x}' for name, value in self.to_dict().items())})"


class Sample(_Row):
    """A row of :class:`Samples`, with an attribute for each column. A field that was not sampled is None.

    It is a view: it copies nothing, and keeps its table alive. ``sample[name]`` gives the value of any column,
    including those that were added later.

    >>> for sample in recording.samples:
    ...     print(sample.tid, hex(sample.ip))
    """

    __slots__ = ()

    type: ClassVar[RecordType] = RecordType.SAMPLE
    event: int = _cell("event")
    exact_ip: bool = _cell("exact_ip")
    ip: int | None = _cell("ip")
    pid: int | None = _cell("pid")
    tid: int | None = _cell("tid")
    time: int | None = _cell("time")
    addr: int | None = _cell("addr")
    id: int | None = _cell("id")
    stream_id: int | None = _cell("stream_id")
    cpu: int | None = _cell("cpu")
    period: int | None = _cell("period")
    hw_idx: int | None = _cell("hw_idx")
    regs_user_abi: int | None = _cell("regs_user_abi")
    weight: int | None = _cell("weight")
    weight2: int | None = _cell("weight2")
    weight3: int | None = _cell("weight3")
    data_src: int | None = _cell("data_src")
    transaction: int | None = _cell("transaction")
    regs_intr_abi: int | None = _cell("regs_intr_abi")
    phys_addr: int | None = _cell("phys_addr")
    cgroup: int | None = _cell("cgroup")
    data_page_size: int | None = _cell("data_page_size")
    code_page_size: int | None = _cell("code_page_size")

    @property
    def event_name(self) -> str:
        """The name of the event that took the sample."""
        return self._samples.events[self.event].name

    @property
    def cpumode(self) -> CpuMode:
        """Whether the CPU was running user code, the kernel or a guest."""
        return CpuMode(self._get("cpumode"))

    @property
    def callchain(self) -> tuple[int, ...] | None:
        """Addresses from the innermost frame out, with the :class:`CallchainContext` markers."""
        return self._words("callchain")

    @property
    def branch_stack(self) -> tuple[Branch, ...] | None:
        """The last branches that the CPU took, with the newest first."""
        entries = self._get("branch_stack")
        return None if entries is None else tuple(Branch(*entry) for entry in entries.tolist())

    @property
    def read(self) -> tuple[Reading, ...] | None:
        """The event's own reading, or with ``ReadFormat.GROUP`` that of each member of its group."""
        members = self._get("read")
        if members is None:
            return None
        read_format = self._samples.events[self.event].attr.read_format
        return tuple(
            Reading(
                value,
                enabled if ReadFormat.TOTAL_TIME_ENABLED in read_format else None,
                running if ReadFormat.TOTAL_TIME_RUNNING in read_format else None,
                id_ if ReadFormat.ID in read_format else None,
                lost if ReadFormat.LOST in read_format else None,
            )
            for value, enabled, running, id_, lost in members.tolist()
        )

    @property
    def regs_user(self) -> Registers | None:
        """The registers of the task's user code. It is empty for a kernel thread, which has none."""
        return self._registers("regs_user")

    @property
    def regs_intr(self) -> Registers | None:
        """The registers at the moment of the sample, whether user code or the kernel was running."""
        return self._registers("regs_intr")

    @property
    def raw(self) -> bytes | None:
        """The event's own payload, such as a tracepoint's fields, with the padding that the kernel adds."""
        return self._bytes("raw")

    @property
    def stack_user(self) -> bytes | None:
        """The user stack from the stack pointer up, as far as the kernel could copy it."""
        return self._bytes("stack_user")

    @property
    def aux(self) -> bytes | None:
        """The newest bytes of the AUX area of the group's leader, at the moment of the sample."""
        return self._bytes("aux")

    @property
    def fields(self) -> dict[str, TraceValue] | None:
        """A tracepoint's fields by name, or None if the event is no tracepoint or its format is not known."""
        trace_format, payload = self._samples.events[self.event].trace_format, self.raw
        if trace_format is None or payload is None:
            return None
        return trace_format.decode(payload, self._samples.metadata.byteorder)

    def to_dict(self) -> dict[str, Any]:
        """Give the value of each column in which this sample has one.

        >>> recording.samples[0].to_dict()["tid"]
        4242
        """
        return {name: value for name in self._samples.columns if (value := self[name]) is not None}

    def __getitem__(self, name: str) -> Any:
        if name in COLUMNS and hasattr(Sample, name):
            return getattr(self, name)
        self._samples._check_has(name)
        value = self._get(name)
        return tuple(value.tolist()) if hasattr(value, "tolist") else value

    def __eq__(self, other: object) -> bool:
        return self.to_dict() == other.to_dict() if isinstance(other, Sample) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.event, self.time, self.ip, self.tid))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._alone(), 0)

    def __repr__(self) -> str:
        table = self._alone()
        cells = []
        for name in table.columns:
            if name not in ("event", "exact_ip", "id") and (text := table._cell_text(name, 0)) != "-":
                cells.append(f"{name}={text}")
        return f"<Sample {self.event_name!r}: {', '.join(cells)}>"

    def _alone(self) -> "_Table":
        """Give a table of only this row. Reading from that decodes nothing of the other rows."""
        return self._samples[self._index : self._index + 1]

    def _get(self, name: str) -> Any:
        return self._samples._value(name, self._index) if name in self._samples else None

    def _words(self, name: str) -> tuple[int, ...] | None:
        words = self._get(name)
        return None if words is None else tuple(words.tolist())

    def _bytes(self, name: str) -> bytes | None:
        data = self._get(name)
        return None if data is None else bytes(data)

    def _registers(self, name: str) -> Registers | None:
        values = self._words(name)
        if values is None:
            return None
        registers = Registers(values)
        mask = getattr(self._samples.events[self.event].attr, f"sample_{name}")
        registers.names = register_names(mask, self._samples.metadata.arch or "unknown") if values else ()
        return registers
