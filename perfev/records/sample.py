"""One sample as an object."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, SupportsIndex

from perfev._native import OBJECTS
from perfev._util.text import did_you_mean
from perfev.abi.enums import BranchType, CpuMode, ReadFormat, RecordType
from perfev.abi.reading import Reading
from perfev.abi.registers import register_names
from perfev.records.fields import COLUMNS
from perfev.records.trace_format import TraceValue

if TYPE_CHECKING:
    from perfev.records.samples import Samples

    class _Row:
        _samples: Samples
        _index: int
else:
    _Row = OBJECTS["Row"]

# The columns that C reads for a Sample, in the order of their slots.
SLOTS = ("event", "exact_ip", *(name for name, spec in COLUMNS.items() if not spec.ragged))


def _cell(name: str) -> Any:
    return OBJECTS["Cell"](SLOTS.index(name))


class Branch(NamedTuple):
    """One entry of a branch stack. The newest comes first."""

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
        notes = [f"{self.cycles} cycles"] * bool(self.cycles) + ["mispredicted"] * self.mispred
        notes += [BranchType(self.type).name.lower()] * bool(self.type)
        return f"<Branch {', '.join([f'{self.from_ip:#x} -> {self.to_ip:#x}', *notes])}>"


class Registers(tuple[int, ...]):
    """Register values in the kernel's order, and by name: ``regs["sp"]`` or ``regs.sp``."""

    names: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, int]:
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

    It is a view: it copies nothing, and keeps the columns alive. ``sample[name]`` gives any column's value,
    those that were added later included.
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
        return self._samples.events[self.event].name

    @property
    def cpumode(self) -> CpuMode:
        return CpuMode(self._get("cpumode"))

    @property
    def callchain(self) -> tuple[int, ...] | None:
        """Addresses from the innermost frame out, with the :class:`CallchainContext` markers."""
        return self._words("callchain")

    @property
    def branch_stack(self) -> tuple[Branch, ...] | None:
        entries = self._get("branch_stack")
        return None if entries is None else tuple(Branch(*entry) for entry in entries.tolist())

    @property
    def read(self) -> tuple[Reading, ...] | None:
        """The event's own reading, or with ``ReadFormat.GROUP`` that of each member of its group."""
        members = self._get("read")
        if members is None:
            return None
        has = self._samples.events[self.event].attr.read_format
        flags = ReadFormat.TOTAL_TIME_ENABLED, ReadFormat.TOTAL_TIME_RUNNING, ReadFormat.ID, ReadFormat.LOST
        return tuple(
            Reading(value, *(word if flag in has else None for flag, word in zip(flags, rest, strict=True)))  # type: ignore[arg-type]
            for value, *rest in members.tolist()
        )

    @property
    def regs_user(self) -> Registers | None:
        """Empty if the task had no user state, as a kernel thread has none."""
        return self._registers("regs_user")

    @property
    def regs_intr(self) -> Registers | None:
        return self._registers("regs_intr")

    @property
    def raw(self) -> bytes | None:
        """With the kernel's padding."""
        return self._bytes("raw")

    @property
    def stack_user(self) -> bytes | None:
        """The user stack from the stack pointer up, as far as the kernel could copy it."""
        return self._bytes("stack_user")

    @property
    def aux(self) -> bytes | None:
        return self._bytes("aux")

    @property
    def fields(self) -> dict[str, TraceValue] | None:
        """A tracepoint's fields by name."""
        trace_format, payload = self._samples.events[self.event].trace_format, self.raw
        if trace_format is None or payload is None:
            return None
        return trace_format.decode(payload, self._samples.metadata.byteorder)

    def to_dict(self) -> dict[str, Any]:
        """The value of each column that this sample has."""
        return {name: value for name in self._samples.columns if (value := self[name]) is not None}

    def __getitem__(self, name: str) -> Any:
        if name in COLUMNS and hasattr(Sample, name):
            return getattr(self, name)
        self._samples._column(name)
        value = self._get(name)
        return tuple(value.tolist()) if hasattr(value, "tolist") else value

    def __eq__(self, other: object) -> bool:
        return self.to_dict() == other.to_dict() if isinstance(other, Sample) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.event, self.time, self.ip, self.tid))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._samples).__getitem__, (self._samples[[self._index]], 0)

    def __repr__(self) -> str:
        names = [name for name in self._samples.columns if name not in ("event", "exact_ip", "id")]
        cells = ((name, self._samples._cell_text(name, self._index)) for name in names)
        return f"<Sample {self.event_name!r}: {', '.join(f'{name}={text}' for name, text in cells if text != '-')}>"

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
