"""A tracepoint's ``format`` file, and the payload that it describes."""

import re
import struct
from dataclasses import dataclass
from typing import Literal, TypeAlias

from perfev._util.text import decode
from perfev.abi.attr import ByteOrder
from perfev.errors import FormatError

TraceValue: TypeAlias = int | str | bytes | tuple[int, ...] | None

MAX_PAYLOAD = 1 << 16
_PROPERTY = r"(offset|size|signed):\s*(\d{1,9})"
_DIMENSION = r"\[([^\[\]]*)\]"
_SIZED_TYPE = r"_*([usb]|uint|int|be|le)(8|16|32|64)(_t)?"  # such as __u32 or int64_t
_SIGNED_WORDS = {"int", "long", "short", "pid_t", "ssize_t", "loff_t"}
_INT_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}

_Kind: TypeAlias = Literal["number", "text", "array", "bytes"]
_Location: TypeAlias = Literal["fixed", "data_loc", "rel_loc"]
_LOCATION_BY_KEYWORD: dict[str, _Location] = {"__data_loc": "data_loc", "__rel_loc": "rel_loc"}


@dataclass(frozen=True)
class TraceField:
    """One field of a tracepoint.

    A field of varying length, such as a file name, has only a 32-bit word at ``offset``. The upper half of the word
    is the size of the data, and the lower half says where the data is. That counts from the start of the payload if
    ``location`` is "data_loc", and from the end of the word if it is "rel_loc".
    """

    name: str
    c_type: str
    offset: int
    size: int
    """The size in bytes, or 0 for a field that takes the rest of the payload."""
    signed: bool
    kind: _Kind
    item_size: int
    location: _Location = "fixed"

    def value(self, payload: bytes, byteorder: ByteOrder) -> TraceValue:
        """Read this field from a payload, or give None if the payload is too short to hold it.

        :param payload: the ``raw`` bytes of a sample.
        :param byteorder: that of the recorded machine.

        >>> field.value(sample.raw, recording.metadata.byteorder)
        """
        start = self.offset
        size = self.size or len(payload) - start
        if self.location != "fixed" and start + 4 <= len(payload):
            size, start = divmod(int.from_bytes(payload[start : start + 4], byteorder), 1 << 16)
            if self.location == "rel_loc":
                start += self.offset + 4
        if size < 0 or start + size > len(payload):
            return None

        data = payload[start : start + size]
        if self.kind == "number":
            return int.from_bytes(data, byteorder, signed=self.signed)
        if self.kind == "array":
            prefix = "<" if byteorder == "little" else ">"
            code = _INT_CODES[self.item_size].lower() if self.signed else _INT_CODES[self.item_size]
            return struct.unpack_from(f"{prefix}{size // self.item_size}{code}", data)
        if self.kind == "text":
            return decode(data)
        return data


@dataclass(frozen=True)
class TraceFormat:
    """The layout of one tracepoint's payload. ``text`` is the ``format`` file in tracefs that describes it."""

    system: str
    name: str
    id: int
    fields: tuple[TraceField, ...]
    text: str

    @property
    def full_name(self) -> str:
        """The name that an event has, such as "sched:sched_switch"."""
        return f"{self.system}:{self.name}"

    def decode(self, payload: bytes, byteorder: ByteOrder) -> dict[str, TraceValue]:
        """Read all the fields from a payload, as ``Sample.fields`` does.

        :param payload: the ``raw`` bytes of a sample.
        :param byteorder: that of the recorded machine.

        >>> recording.events[0].trace_format.decode(sample.raw, recording.metadata.byteorder)["prev_comm"]
        'python'
        """
        return {field.name: field.value(payload, byteorder) for field in self.fields}

    def __repr__(self) -> str:
        return f"<TraceFormat {self.full_name!r}: {', '.join(field.name for field in self.fields)}>"


def parse_trace_format(system: str, text: str, long_size: int = struct.calcsize("l")) -> TraceFormat:
    """Parse the text of a ``format`` file. ``long_size`` is the size of a C long on the machine that it came from."""
    head = text.partition("\nprint fmt:")[0]
    lines = [line.strip() for line in head.split("\n")]
    name = _value_after("name:", lines)
    number = _value_after("ID:", lines)
    if not (name and re.fullmatch(r"[0-9]{1,18}", number)):
        raise FormatError(f"the format of a tracepoint in {system!r} has no name or no ID")
    fields = [_parse_field(line, f"{system}:{name}", long_size) for line in lines if line.startswith("field")]
    return TraceFormat(system, name, int(number), tuple(fields), text)


def _value_after(label: str, lines: list[str]) -> str:
    for line in lines:
        if line.startswith(label):
            return line.removeprefix(label).strip()
    return ""


def _parse_field(line: str, tracepoint: str, long_size: int) -> TraceField:
    """Parse a line such as "field:char comm[16]; offset:8; size:16; signed:1;"."""
    declaration, _, rest = line.partition(":")[2].partition(";")
    properties = {key: int(value) for key, value in re.findall(_PROPERTY, rest)}
    dimensions = re.findall(_DIMENSION, declaration)
    words = re.sub(_DIMENSION, " ", declaration).replace("*", " * ").split()
    offset = properties.get("offset", MAX_PAYLOAD)
    size = properties.get("size", MAX_PAYLOAD)
    if len(words) < 2 or offset + size >= MAX_PAYLOAD:
        raise FormatError(f"the format of {tracepoint} has a bad field: {line[:100]!r}")

    name = words.pop()
    location = _LOCATION_BY_KEYWORD.get(words[0], "fixed")
    if location != "fixed":
        del words[0]
        size = 4
    type_words = [word for word in words if word not in ("const", "volatile")]

    # Old kernels give no flag, and for a field of varying length it describes the word that locates the data.
    if location == "fixed" and "signed" in properties:
        signed = bool(properties["signed"])
    else:
        signed = _is_signed_type(type_words)

    is_array = bool(dimensions) or location != "fixed" or size == 0
    count = _item_count(dimensions)
    if not is_array:
        item_size = size
    elif location == "fixed" and count and size % count == 0:
        item_size = size // count
    else:
        item_size = _size_of_type(type_words, long_size)

    kind: _Kind
    if is_array and type_words == ["char"]:
        kind, item_size = "text", 1
    elif item_size not in _INT_CODES or (is_array and item_size == 1 and not signed):
        kind, item_size, signed = "bytes", 1, False
    elif is_array:
        kind = "array"
    else:
        kind = "number"
    return TraceField(name, " ".join(words), offset, size, signed, kind, item_size, location)


def _item_count(dimensions: list[str]) -> int:
    """Give the length of a flat array, or 0 if it is not a plain number. The kernel can leave a macro's name there."""
    if len(dimensions) == 1 and re.fullmatch(r"[1-9][0-9]{0,8}", number := dimensions[0].strip()):
        return int(number)
    return 0


def _is_signed_type(words: list[str]) -> bool:
    if not words or "unsigned" in words or "*" in words:
        return False
    if sized := re.fullmatch(_SIZED_TYPE, words[-1]):
        return sized[1] in ("s", "int")
    return not _SIGNED_WORDS.isdisjoint(words)


def _size_of_type(words: list[str], long_size: int) -> int:
    """Give the size of a C type by its name, or 0 if the name does not tell."""
    if words and (sized := re.fullmatch(_SIZED_TYPE, words[-1])):
        return int(sized[2]) // 8
    if words.count("long") == 2:
        return 8
    # The first word that matches decides, so that "long int" is a long and "char *" a pointer.
    sizes = {"*": long_size, "long": long_size, "size_t": long_size, "short": 2, "char": 1, "int": 4, "unsigned": 4}
    for word, size in sizes.items():
        if word in words:
            return size
    return 0
