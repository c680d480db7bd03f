"""The ELF reader, beside binutils and on damaged files."""

import contextlib
import io
import random
import re
import struct
import sys

import pytest

from perfev.binary import elf as elf_module
from perfev.binary.build_id import build_id_in, build_id_of
from perfev.binary.elf import Elf, ElfError, SectionType, SegmentType
from perfev.binary.files import open_elf
from perfev.binary.symbols import symbol_section

from support import needs, requirements
from support.programs import built, plugin, run

pytestmark = needs("program:cc", "program:readelf")


@pytest.mark.parametrize("machine", ["aarch64", "powerpc64le", "s390x", "i386", "x86_64"])
def test_each_class_and_byte_order_reads_as_in_binutils(machine):
    flags = {"i386": ["-m32"], "x86_64": []}.get(machine)
    compiler = f"{machine}-linux-gnu-gcc" if flags is None else "cc"
    requirements.require(f"program:{compiler}" if flags is None else "x86_64")
    path = built("bare.c", "-shared", "-fPIC", "-nostdlib", *flags or (), compiler=compiler)
    listing = run("readelf", "-WSln", path)
    sections = re.findall(r"\] (\.\S+) +\w+ +(\w+) (\w+) (\w+)", listing)
    loads = re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", listing)
    value, size = re.search(r"(\w+) (\w+) [tT] second", run("nm", "-S", path)).groups()

    with open_elf(str(path)) as elf:
        assert [(s.name, s.address, s.offset, s.size) for s in elf.sections[1:]] == [
            (name, *(int(number, 16) for number in numbers)) for name, *numbers in sections
        ]
        assert [(s.offset, s.address, s.size) for s in elf.segments_of_type(SegmentType.LOAD)] == [
            tuple(int(number, 16) for number in numbers) for numbers in loads
        ]
        assert build_id_in(elf).hex() == re.search(r"Build ID: (\w+)", listing)[1]
        table = symbol_section(elf, SectionType.SYMTAB)
        assert [(s.value, s.size) for s in table.named(b"second")] == [(int(value, 16), int(size, 16))]
        assert table.named(b"econd") == table.named(b"imported") == table.named(b"") == []


def test_a_compressed_section_and_the_limit_on_its_size(tmp_path, monkeypatch):
    plain = built("main.c", "-g")
    run("objcopy", "--compress-debug-sections=zlib", plain, tmp_path / "packed")
    with open_elf(str(plain)) as expected, open_elf(str(tmp_path / "packed")) as elf:
        section = elf.section(".debug_info")
        assert section.size < expected.section(".debug_info").size
        assert elf.contents(section) == expected.contents(expected.section(".debug_info"))
        monkeypatch.setattr(elf_module, "MAX_SECTION_SIZE", section.size)
        with pytest.raises(ElfError, match="over the limit"):
            elf.contents(section)


@needs("x86_64")
def test_counts_that_are_kept_in_the_first_section_header():
    data = bytearray(plugin("early").read_bytes())
    expected = Elf(io.BytesIO(data))
    table, segments, sections, names = struct.unpack_from("<40xQ8xH2xHH", data)
    struct.pack_into("<QII", data, table + 32, sections, names, segments)
    struct.pack_into("<HHHH", data, 56, 0xFFFF, 64, 0, 0xFFFF)
    elf = Elf(io.BytesIO(data))
    assert (elf.sections[1:], elf.segments) == (expected.sections[1:], expected.segments)


def test_a_build_id_needs_no_section_headers(tmp_path):
    (tmp_path / "cut").write_bytes(plugin("early").read_bytes()[:4096])
    assert build_id_of(str(tmp_path / "cut")) == build_id_of(str(plugin("early"))) is not None
    assert build_id_of(str(plugin("early")), plugin("early").stat().st_ino + 1) is None


def test_damage_raises_nothing_but_elf_errors():
    sound, rng, whole = plugin("early").read_bytes(), random.Random(1), 0
    for _ in range(2000):
        data = bytearray(sound[: rng.choice([len(sound)] * 9 + [rng.randrange(1, len(sound))])])
        for _ in range(rng.randrange(1, 20)):
            data[rng.randrange(-2500, 700) % len(data)] = rng.choice([0, 255, rng.randrange(256)])
        with contextlib.suppress(ElfError):
            elf = Elf(io.BytesIO(data))
            _ = build_id_in(elf), elf.debug_link, elf.mini_debug_info(), elf.code_offset(0x1100)
            for kind in SectionType.DYNSYM, SectionType.SYMTAB:
                if table := symbol_section(elf, kind):
                    _ = table.named(b"run"), list(table.function_names())
            _ = [elf.contents(section) for section in elf.sections]
            whole += 1
    assert 0 < whole < 2000


def test_reading_elf_imports_no_numpy():
    modules = "perfev.binary.search, perfev.binary.demangling, perfev.events.probes"
    assert run(sys.executable, "-c", f"import sys, {modules}; print('numpy' in sys.modules)").strip() == "False"
