"""``struct perf_event_attr`` as an immutable value."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeAlias, TypeVar, overload

from perfev._util.text import did_you_mean
from perfev.abi.enums import BranchSampleType, BreakpointType, EventType, ReadFormat, SampleType, Software
from perfev.errors import EventError, FormatError

if TYPE_CHECKING:
    from typing_extensions import Self, dataclass_transform

ByteOrder: TypeAlias = Literal["little", "big"]
_T = TypeVar("_T", bound=int)

SIZES = (64, 72, 80, 96, 104, 112, 120, 128, 136, 144)  # PERF_ATTR_SIZE_VER0 to VER9
MAX_SIZE = 1 << 16


class _Field(Generic[_T]):
    """Some bits of an Attr's image, which is the whole struct as one little-endian number."""

    def __init__(self, kind: Callable[[int], _T], offset: int, width: int, bit: int | None = None) -> None:
        self.kind = kind
        self.offset = offset
        self.width = width
        self.is_bitfield = bit is not None
        self.shift = offset * 8 + (bit or 0)
        self.mask = (1 << width) - 1

    @overload
    def __get__(self, attr: None, owner: object) -> Self: ...
    @overload
    def __get__(self, attr: Attr, owner: object) -> _T: ...
    def __get__(self, attr: Attr | None, owner: object) -> Self | _T:
        return self if attr is None else self.kind(attr._image >> self.shift & self.mask)

    if TYPE_CHECKING:  # tells type checkers what the constructor takes

        def __set__(self, attr: Attr, value: int) -> None: ...


def _signed32(value: int) -> int:
    return value - (value >> 31 << 32)


def _flag(bit: int, offset: int = 40) -> _Field[bool]:
    return _Field(bool, offset, 1, bit)


if TYPE_CHECKING:

    @dataclass_transform(kw_only_default=True, eq_default=False, frozen_default=True)
    class _TypedKeywords:
        """Makes type checkers take each field for a keyword of the constructor."""

else:
    _TypedKeywords = object


class Attr(_TypedKeywords):
    """Every field of ``perf_event_attr`` under the kernel's name. Fields that are left out are 0.

    The members of a union share their value, as in C. Giving ``sample_freq`` also sets ``freq``, and giving
    ``wakeup_watermark`` also sets ``watermark``. ``size`` is 144 unless given, and takes no part in equality.

    :param fields: the fields to set.

    Example::

        attr = perfev.Attr(type=perfev.EventType.SOFTWARE, config=perfev.Software.TASK_CLOCK)
        attr.replace(sample_freq=1000)
    """

    __slots__ = ("_image",)

    type: _Field[int] = _Field(int, 0, 32)
    size: _Field[int] = _Field(int, 4, 32)
    config: _Field[int] = _Field(int, 8, 64)
    sample_period: _Field[int] = _Field(int, 16, 64)
    sample_freq: _Field[int] = _Field(int, 16, 64)
    sample_type: _Field[SampleType] = _Field(SampleType, 24, 64)
    read_format: _Field[ReadFormat] = _Field(ReadFormat, 32, 64)
    disabled: _Field[bool] = _flag(0)
    inherit: _Field[bool] = _flag(1)
    pinned: _Field[bool] = _flag(2)
    exclusive: _Field[bool] = _flag(3)
    exclude_user: _Field[bool] = _flag(4)
    exclude_kernel: _Field[bool] = _flag(5)
    exclude_hv: _Field[bool] = _flag(6)
    exclude_idle: _Field[bool] = _flag(7)
    mmap: _Field[bool] = _flag(8)
    comm: _Field[bool] = _flag(9)
    freq: _Field[bool] = _flag(10)
    inherit_stat: _Field[bool] = _flag(11)
    enable_on_exec: _Field[bool] = _flag(12)
    task: _Field[bool] = _flag(13)
    watermark: _Field[bool] = _flag(14)
    precise_ip: _Field[int] = _Field(int, 40, 2, bit=15)
    mmap_data: _Field[bool] = _flag(17)
    sample_id_all: _Field[bool] = _flag(18)
    exclude_host: _Field[bool] = _flag(19)
    exclude_guest: _Field[bool] = _flag(20)
    exclude_callchain_kernel: _Field[bool] = _flag(21)
    exclude_callchain_user: _Field[bool] = _flag(22)
    mmap2: _Field[bool] = _flag(23)
    comm_exec: _Field[bool] = _flag(24)
    use_clockid: _Field[bool] = _flag(25)
    context_switch: _Field[bool] = _flag(26)
    write_backward: _Field[bool] = _flag(27)
    namespaces: _Field[bool] = _flag(28)
    ksymbol: _Field[bool] = _flag(29)
    bpf_event: _Field[bool] = _flag(30)
    aux_output: _Field[bool] = _flag(31)
    cgroup: _Field[bool] = _flag(32)
    text_poke: _Field[bool] = _flag(33)
    build_id: _Field[bool] = _flag(34)
    inherit_thread: _Field[bool] = _flag(35)
    remove_on_exec: _Field[bool] = _flag(36)
    sigtrap: _Field[bool] = _flag(37)
    defer_callchain: _Field[bool] = _flag(38)
    defer_output: _Field[bool] = _flag(39)
    wakeup_events: _Field[int] = _Field(int, 48, 32)
    wakeup_watermark: _Field[int] = _Field(int, 48, 32)
    bp_type: _Field[BreakpointType] = _Field(BreakpointType, 52, 32)
    config1: _Field[int] = _Field(int, 56, 64)
    bp_addr: _Field[int] = _Field(int, 56, 64)
    kprobe_func: _Field[int] = _Field(int, 56, 64)
    uprobe_path: _Field[int] = _Field(int, 56, 64)
    config2: _Field[int] = _Field(int, 64, 64)
    bp_len: _Field[int] = _Field(int, 64, 64)
    kprobe_addr: _Field[int] = _Field(int, 64, 64)
    probe_offset: _Field[int] = _Field(int, 64, 64)
    branch_sample_type: _Field[BranchSampleType] = _Field(BranchSampleType, 72, 64)
    sample_regs_user: _Field[int] = _Field(int, 80, 64)
    sample_stack_user: _Field[int] = _Field(int, 88, 32)
    clockid: _Field[int] = _Field(_signed32, 92, 32)
    sample_regs_intr: _Field[int] = _Field(int, 96, 64)
    aux_watermark: _Field[int] = _Field(int, 104, 32)
    sample_max_stack: _Field[int] = _Field(int, 108, 16)
    aux_sample_size: _Field[int] = _Field(int, 112, 32)
    aux_start_paused: _Field[bool] = _flag(0, offset=116)
    aux_pause: _Field[bool] = _flag(1, offset=116)
    aux_resume: _Field[bool] = _flag(2, offset=116)
    aux_action: _Field[int] = _Field(int, 116, 32)
    sig_data: _Field[int] = _Field(int, 120, 64)
    config3: _Field[int] = _Field(int, 128, 64)
    config4: _Field[int] = _Field(int, 136, 64)

    if TYPE_CHECKING:
        _image = 0
    else:

        def __init__(self, **fields: int) -> None:
            object.__setattr__(self, "_image", _changed(SIZES[-1] << _SIZE.shift, fields))

    @classmethod
    def _from_image(cls, image: int) -> Self:
        attr = object.__new__(cls)
        object.__setattr__(attr, "_image", image)
        return attr

    def replace(self, **fields: int) -> Self:
        """A copy with some fields changed.

        :param fields: the fields and their new values.
        """
        return self._from_image(_changed(self._image, fields))

    __replace__ = replace

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview, byteorder: ByteOrder = sys.byteorder) -> Self:
        """Read an attr of any size from 64 bytes up. Bytes past the fields known here are kept as they are.

        :param data: the struct.
        :param byteorder: that of the machine that wrote it.
        """
        data = bytes(data)
        size = int.from_bytes(data[4:8], byteorder) or SIZES[0]
        if not SIZES[0] <= size <= min(len(data), MAX_SIZE):
            raise FormatError(f"a perf_event_attr of {len(data)} bytes says that it has {size}; the least is 64")
        if byteorder == "little":
            image = int.from_bytes(data[:size], "little")
        else:
            image = _precise_mirrored(int.from_bytes(_other_byte_order(data[:size]), "little"))
        return cls._from_image(image & ~_SIZE_BITS | size << _SIZE.shift)

    def to_bytes(self, byteorder: ByteOrder = sys.byteorder) -> bytes:
        """The struct, ``size`` bytes long.

        :param byteorder: that of the machine that is to read it.
        """
        if byteorder == "little":
            return self._image.to_bytes(self.size, "little")
        return _other_byte_order(_precise_mirrored(self._image).to_bytes(self.size, "little"))

    def __bytes__(self) -> bytes:
        return self.to_bytes()

    @property
    def min_size(self) -> int:
        """The smallest published size that holds every field in use."""
        return _min_size(self._image)

    def to_dict(self) -> dict[str, int]:
        """``type``, ``config`` and the other fields that are not 0, each union under the name that applies."""
        hidden = {"size", "kprobe_func", "uprobe_path", "kprobe_addr", "probe_offset"}
        hidden |= {"sample_period"} if self.freq else {"sample_freq"}
        hidden |= {"wakeup_events"} if self.watermark else {"wakeup_watermark"}
        hidden |= {"config1", "config2"} if self.type == EventType.BREAKPOINT else {"bp_addr", "bp_len"}
        hidden |= {"aux_start_paused", "aux_pause", "aux_resume"} if self.aux_action > 7 else {"aux_action"}
        values = ((name, getattr(self, name)) for name in FIELDS if name not in hidden)
        return {name: value for name, value in values if value or name in ("type", "config")}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Attr):
            return NotImplemented
        return not (self._image ^ other._image) & ~_SIZE_BITS

    def __hash__(self) -> int:
        return hash(self._image & ~_SIZE_BITS)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"an Attr is immutable; use attr.replace({name}=...)")

    def __reduce__(self) -> tuple[Any, ...]:
        return Attr.from_bytes, (self.to_bytes("little"), "little")

    def __repr__(self) -> str:
        return f"Attr({', '.join(f'{name}={_value_text(name, value)}' for name, value in self.to_dict().items())})"


FIELDS: dict[str, _Field[Any]] = {name: field for name, field in vars(Attr).items() if isinstance(field, _Field)}
_SIZE = FIELDS["size"]
_SIZE_BITS = _SIZE.mask << _SIZE.shift
_IMPLIED = {"sample_freq": "freq", "wakeup_watermark": "watermark"}


def _min_size(image: int) -> int:
    used = (image.bit_length() + 7) // 8
    return next((size for size in SIZES if size >= used), -(-used // 8) * 8)


def _changed(image: int, fields: dict[str, int]) -> int:
    """The image with those fields set, and with a size that holds them."""
    implied: dict[str, int] = {flag: True for name, flag in _IMPLIED.items() if fields.get(name)}
    written = 0
    for name, given in (implied | fields).items():
        field = FIELDS.get(name)
        if field is None:
            raise TypeError(f"Attr has no field {name!r}.{did_you_mean(name, FIELDS)}")
        try:
            value = operator.index(given)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {type(given).__name__}") from None
        low = -(1 << 31) if field.kind is _signed32 else 0
        if not low <= value <= low + field.mask:
            raise EventError(f"{name}={value} does not fit: the field holds {low} to {low + field.mask}")
        place, bits = field.mask << field.shift, (value & field.mask) << field.shift
        # Two members of a union have the same place, and must then agree.
        if (image ^ bits) & place & written:
            twin = next(other for other in fields if FIELDS[other].offset == field.offset)
            raise EventError(f"{twin} and {name} are the same field, and were given different values")
        image, written = image & ~place | bits, written | place
    size, needed = image >> _SIZE.shift & _SIZE.mask, _min_size(image)
    if "size" in fields and not needed <= size <= MAX_SIZE:
        raise EventError(f"size={size} does not fit: the fields in use need {needed} to {MAX_SIZE} bytes")
    return image & ~_SIZE_BITS | max(size, needed) << _SIZE.shift


def _other_byte_order(data: bytes) -> bytes:
    """Swap each whole field. Big-endian compilers fill bit-fields from the top, so those mirror within their bytes."""
    swapped = bytearray(data)
    for offset, size in {(f.offset, f.width // 8) for f in FIELDS.values() if not f.is_bitfield and f.offset != 116}:
        swapped[offset : offset + size] = data[offset : offset + size][::-1]
    for offset in (*range(40, 48), *range(116, min(120, len(data)))):
        swapped[offset] = int(f"{data[offset]:08b}"[::-1], 2)
    return bytes(swapped)


def _precise_mirrored(image: int) -> int:
    """precise_ip is a number, so mirroring its bytes leaves its two bits the wrong way round."""
    shift = FIELDS["precise_ip"].shift
    return image ^ 3 << shift if image >> shift & 3 in (1, 2) else image


def _value_text(name: str, value: int) -> str:
    if isinstance(value, SampleType | ReadFormat | BranchSampleType | BreakpointType):
        names = [str(flag.name) for flag in type(value) if flag in value]
        unknown = int(value) & ~sum(type(value))
        return "|".join([*names, hex(unknown)] if unknown else names)
    is_bit_pattern = name.startswith(("config", "bp_addr", "sample_regs", "sig"))
    return hex(value) if is_bit_pattern and value > 9 else str(value)


def is_software(attr: Attr, *configs: Software) -> bool:
    return attr.type == EventType.SOFTWARE and attr.config in configs


def is_clock(attr: Attr) -> bool:
    return is_software(attr, Software.CPU_CLOCK, Software.TASK_CLOCK)
