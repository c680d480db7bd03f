"""The table of functions in a Go program. PERFEV_GO names another compiler than the one in PATH."""

import io
import os
import re

import pytest

import perfev
from perfev.binary.elf import Elf, ElfError
from perfev.binary.files import open_elf
from perfev.binary.go import go_functions
from perfev.binary.symbols import string_at

from support import needs
from support.jit import GO_MAGICS, GO_TEXT, elf_with_go_table, go_table
from support.programs import Script, run

NAMES = ["runtime.main", "main.(*T).work", "main.main"]
SOURCE = """package main
//go:noinline
func churn(s int) int { return s*31 }
func main() { println(churn(1)) }
"""


@pytest.mark.parametrize("version", GO_MAGICS)
@pytest.mark.parametrize(("prefix", "bits"), [("<", 64), (">", 64), ("<", 32)])
def test_each_layout(version, prefix, bits, tmp_path):
    (tmp_path / "job").write_bytes(elf_with_go_table(go_table(version, NAMES, prefix, bits), prefix, bits))
    made = Script().mmap(5, GO_TEXT, 4096, "/job")
    for offset in 0, 15, 16, 47, 48:
        made.sample(5, GO_TEXT + offset)
    names = perfev.symbolize(made.recording(), symfs=tmp_path)["symbol"].tolist()
    assert names == [NAMES[0], *NAMES, "unknown"]


def test_a_table_that_is_unknown_or_cut_short_says_so():
    table = go_table("1.20", NAMES)
    for data, reason in (b"\xf2" + table[1:], "unknown layout 0xfffffff2"), (table[:90], "cut short"):
        with pytest.raises(ElfError, match=reason):
            go_functions(Elf(io.BytesIO(elf_with_go_table(data))))


@needs("program:go", "program:cc", "program:strip")
@pytest.mark.parametrize(
    "flags",
    [(), ("-buildmode=pie",), ("-buildmode=pie", "-ldflags=-linkmode=external")],
    ids=["plain", "pie", "linked by cc"],
)
def test_a_stripped_program_has_the_addresses_of_its_symbols(flags, tmp_path):
    (tmp_path / "main.go").write_text(SOURCE)
    run(os.environ.get("PERFEV_GO", "go"), "build", *flags, "-o", "whole", "main.go", cwd=tmp_path)
    run("strip", "-o", "bare", "whole", cwd=tmp_path)
    expected = re.findall(
        r"^(\w+) [Tt] ((?:main\.\w+|runtime\.gc[A-Z]\w+))$", run("nm", tmp_path / "whole"), re.MULTILINE
    )
    with open_elf(str(tmp_path / "bare")) as elf:
        table = go_functions(elf)
        found = {
            at: string_at(table.strings, name).decode()
            for at, name in zip(table.bounds, table.name_offsets, strict=False)
        }
        assert len(expected) > 20
        assert [found.get(int(address, 16)) for address, _ in expected] == [name for _, name in expected]
        offset = next(elf.code_offset(int(address, 16)) for address, name in expected if name == "main.churn")
    if "uprobe" in perfev.Host().pmus:
        assert perfev.uprobe(tmp_path / "bare", "main.churn").attrs[0].probe_offset == offset
