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
_PROPERTY = re.compile(r"(offset|size|signed):\s*(\d{1,9})")
_DIMENSION = re.compile(r"\[([^\[\]]*)\]")
_SIZED_TYPE = re.compile(r"_*([usb]|uint|int|be|le)(8|16|32|64)(_t)?")
_SIGNED_WORDS = {"int", "long", "short", "pid_t", "ssize_t", "loff_t"}
_INT_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


@dataclass(frozen=True)
class TraceField:
    """One field. With a ``location`` other than "fixed", its word says where in the payload the data is."""

    name: str
    c_type: str
    offset: int
    size: int
    """0 for a field that takes the rest of the payload."""
    signed: bool
    kind: Literal["number", "text", "array", "bytes"]
    item_size: int
    location: Literal["fixed", "data_loc", "rel_loc"] = "fixed"

    def value(self, payload: bytes, byteorder: ByteOrder) -> TraceValue:
        """None if the payload is too short to hold it."""
        start, size = self.offset, self.size or len(payload) - self.offset
        if self.location != "fixed" and start + 4 <= len(payload):
            size, start = divmod(int.from_bytes(payload[start : start + 4], byteorder), 1 << 16)
            start += self.offset + 4 if self.location == "rel_loc" else 0
        if size < 0 or start + size > len(payload):
            return None
        data = payload[start : start + size]
        if self.kind == "number":
            return int.from_bytes(data, byteorder, signed=self.signed)
        if self.kind == "array":
            code = _INT_CODES[self.item_size].lower() if self.signed else _INT_CODES[self.item_size]
            return struct.unpack_from(f"{'<' if byteorder == 'little' else '>'}{size // self.item_size}{code}", data)
        return decode(data) if self.kind == "text" else data


@dataclass(frozen=True)
class TraceFormat:
    """The layout of one tracepoint. ``text`` is the file that it came from."""

    system: str
    name: str
    id: int
    fields: tuple[TraceField, ...]
    text: str

    @property
    def full_name(self) -> str:
        return f"{self.system}:{self.name}"

    def decode(self, payload: bytes, byteorder: ByteOrder) -> dict[str, TraceValue]:
        return {field.name: field.value(payload, byteorder) for field in self.fields}

    def __repr__(self) -> str:
        return f"<TraceFormat {self.full_name!r}: {', '.join(field.name for field in self.fields)}>"


def parse_trace_format(system: str, text: str, long_size: int = struct.calcsize("l")) -> TraceFormat:
    head = text.partition("\nprint fmt:")[0]
    lines = [line.strip() for line in head.split("\n")]
    name = next((line[5:].strip() for line in lines if line.startswith("name:")), "")
    number = next((line[3:].strip() for line in lines if line.startswith("ID:")), "")
    if not (name and re.fullmatch(r"[0-9]{1,18}", number)):
        raise FormatError(f"the format of a tracepoint in {system!r} has no name or no ID")
    fields = [_parse_field(line, f"{system}:{name}", long_size) for line in lines if line.startswith("field")]
    return TraceFormat(system, name, int(number), tuple(fields), text)


def _parse_field(line: str, tracepoint: str, long_size: int) -> TraceField:
    declaration, _, rest = line.partition(":")[2].partition(";")
    properties = {key: int(value) for key, value in _PROPERTY.findall(rest)}
    dimensions = _DIMENSION.findall(declaration)
    words = _DIMENSION.sub(" ", declaration).replace("*", " * ").split()
    offset, size = properties.get("offset", MAX_PAYLOAD), properties.get("size", MAX_PAYLOAD)
    if len(words) < 2 or offset + size >= MAX_PAYLOAD:
        raise FormatError(f"the format of {tracepoint} has a bad field: {line[:100]!r}")

    name, location = words.pop(), {"__data_loc": "data_loc", "__rel_loc": "rel_loc"}.get(words[0], "fixed")
    if location != "fixed":
        words, size = words[1:], 4
    type_words = [word for word in words if word not in ("const", "volatile")]
    guess_signed = "unsigned" not in type_words and "*" not in type_words and _is_signed_name(type_words)
    is_array = bool(dimensions) or location != "fixed" or size == 0
    # The kernel's flag describes the locating word of a dynamic field, and old kernels have no flag.
    signed = bool(properties.get("signed", guess_signed)) if location == "fixed" else guess_signed

    item_size = size
    if is_array:
        count = dimensions[0].strip() if len(dimensions) == 1 else ""
        counted = location == "fixed" and re.fullmatch(r"[1-9][0-9]{0,8}", count) and size % int(count) == 0
        item_size = size // int(count) if counted else _size_of(type_words, long_size)
    if is_array and type_words == ["char"]:
        kind, item_size = "text", 1
    elif item_size in _INT_CODES and not (is_array and item_size == 1 and not signed):
        kind = "array" if is_array else "number"
    else:
        kind, item_size, signed = "bytes", 1, False
    return TraceField(name, " ".join(words), offset, size, signed, kind, item_size, location)  # type: ignore[arg-type]


def _is_signed_name(words: list[str]) -> bool:
    sized = _SIZED_TYPE.fullmatch(words[-1]) if words else None
    return sized[1] in ("s", "int") if sized else bool(_SIGNED_WORDS & set(words))


def _size_of(words: list[str], long_size: int) -> int:
    """The size of a C type by its name, or 0 if the name does not tell."""
    if words and (sized := _SIZED_TYPE.fullmatch(words[-1])):
        return int(sized[2]) // 8
    if words.count("long") == 2:
        return 8
    sizes = {"*": long_size, "long": long_size, "size_t": long_size, "short": 2, "char": 1, "int": 4, "unsigned": 4}
    return next((size for word, size in sizes.items() if word in words), 0)
