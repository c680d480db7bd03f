"""Writers of jitdump files and of Go's table of functions, from their descriptions."""

import struct


class DumpWriter:
    def __init__(self, prefix="<", flags=0):
        self.prefix = prefix
        self.data = struct.pack(prefix + "6I2Q", 0x4A695444, 1, 40, 62, 0, 5, 0, flags)
        self.loads = 0

    def record(self, kind, time, body):
        self.data += struct.pack(self.prefix + "IIQ", kind, 16 + len(body), time) + body
        return self

    def load(self, time, address, size, name):
        fields = struct.pack(self.prefix + "II4Q", 5, 5, address, address, size, self.loads)
        self.loads += 1
        return self.record(0, time, fields + name.encode() + b"\0" + b"\x90" * size)

    def move(self, time, number, old, new, size):
        return self.record(1, time, struct.pack(self.prefix + "II5Q", 5, 5, new, old, new, size, number))


GO_MAGICS = {"1.2": 0xFFFFFFFB, "1.16": 0xFFFFFFFA, "1.18": 0xFFFFFFF0, "1.20": 0xFFFFFFF1}
GO_TEXT = 0x401000


def go_table(version, names, prefix="<", bits=64):
    """Each function has 16 bytes of code, from GO_TEXT on."""
    word = "Q" if bits == 64 else "I"
    is_relative = version in ("1.18", "1.20")
    item = "I" if is_relative else word
    starts = [16 * number + (0 if is_relative else GO_TEXT) for number in range(len(names) + 1)]
    header_size = 8 + bits // 8 * {"1.2": 1, "1.16": 7}.get(version, 8)
    list_size = (2 * len(names) + 1) * struct.calcsize(item)
    description_size = struct.calcsize(f"={item}I")
    names_at = header_size + list_size + len(names) * description_size

    # Go 1.2 counts every offset from the start of the table.
    description_at, name_at = (header_size + list_size, names_at) if version == "1.2" else (list_size, 0)
    pairs = descriptions = b""
    for start, name in zip(starts, names, strict=False):
        pairs += struct.pack(prefix + 2 * item, start, description_at + len(descriptions))
        descriptions += struct.pack(f"{prefix}{item}I", start, name_at)
        name_at += len(name) + 1
    words = {"1.2": [], "1.16": [0, names_at, 0, 0, 0, header_size]}
    rest = words.get(version, [0, GO_TEXT, names_at, 0, 0, 0, header_size])
    header = struct.pack(f"{prefix}I2xBB{1 + len(rest)}{word}", GO_MAGICS[version], 1, bits // 8, len(names), *rest)
    text = b"".join(name.encode() + b"\0" for name in names)
    return header + pairs + struct.pack(prefix + item, starts[-1]) + descriptions + text


def elf_with_go_table(table, prefix="<", bits=64):
    """A file with no symbols, whose code is its first 4 KiB, at GO_TEXT."""
    names = b"\0.gopclntab\0.shstrtab\0"
    ident = b"\x7fELF" + bytes([bits // 32, 1 if prefix == "<" else 2, 1]) + bytes(9)
    if bits == 64:
        header, section = struct.Struct(prefix + "HHIQQQI6H"), struct.Struct(prefix + "IIQQQQIIQQ")
        segment = struct.pack(prefix + "II6Q", 1, 5, 0, GO_TEXT, GO_TEXT, 4096, 4096, 4096)
    else:
        header, section = struct.Struct(prefix + "HH5I6H"), struct.Struct(prefix + "10I")
        segment = struct.pack(prefix + "8I", 1, 0, GO_TEXT, GO_TEXT, 4096, 4096, 5, 4096)
    size = len(ident) + header.size
    sections = bytes(section.size) + section.pack(1, 1, 2, 0x500000, 4096, len(table), 0, 0, 1, 0)
    sections += section.pack(12, 3, 0, 0, size + len(segment), len(names), 0, 0, 1, 0)
    sections_at = size + len(segment) + len(names)
    start = ident + header.pack(2, 62, 1, GO_TEXT, size, sections_at, 0, size, len(segment), 1, section.size, 3, 2)
    return (start + segment + names + sections).ljust(4096, b"\0") + table
