"""Our declarations against the system's <linux/perf_event.h>, through programs that the compiler builds."""

import re
import subprocess
from pathlib import Path

import pytest

import perfev
from perfev._native import lib
from perfev.abi.attr import FIELDS, SIZES

from support import ROOT, needs

pytestmark = [needs("program:cc"), pytest.mark.native]


@pytest.fixture(scope="module")
def header():
    source = "#include <linux/perf_event.h>\n#include <linux/hw_breakpoint.h>"
    return subprocess.run(["cc", "-E", "-dD", "-"], input=source, capture_output=True, text=True, check=True).stdout


def run_c(folder: Path, statements):
    includes = "linux/perf_event.h", "linux/hw_breakpoint.h", "stdio.h", "stddef.h", ROOT / "perfev/_native/uapi.h"
    (folder / "probe.c").write_text(
        "".join(f'#include "{name}"\n' for name in includes)
        + "void dump(void *p, size_t n) {\n"
        + 'for (size_t i = 0; i < n; i++) printf("%02x", ((unsigned char *)p)[i]); puts(""); }\n'
        + "int main(void) {\n"
        + "\n".join(statements)
        + "\n}"
    )
    subprocess.run(["cc", "-w", "probe.c", "-o", "probe"], cwd=folder, check=True)
    return subprocess.run([folder / "probe"], capture_output=True, text=True, check=True).stdout.split()


def numbers(folder, expressions):
    return [
        int(line) for line in run_c(folder, [f'printf("%llu\\n", (unsigned long long)({e}));' for e in expressions])
    ]


def test_every_attr_field_is_where_the_header_has_it(header, tmp_path):
    struct = re.search(r"struct perf_event_attr \{(.*?)\n\};", header, re.DOTALL)[1]
    theirs = set(re.findall(r"(\w+)\s*(?::\s*\d+\s*)?[;,]", struct))
    assert {name for name in theirs - set(FIELDS) if not name.startswith(("__reserved", "sample_simd"))} == set()
    # A value of 1 finds the low bit, and one of all ones the width.
    cases = [(name, value) for name in sorted(theirs & set(FIELDS) - {"size"}) for value in (1, -1)]
    assert len(cases) > 100
    dumps = run_c(
        tmp_path,
        [f"{{ struct perf_event_attr a = {{0}}; a.{name} = {value}; dump(&a, sizeof a); }}" for name, value in cases],
    )
    for (name, value), dump in zip(cases, dumps, strict=True):
        implied = {"sample_freq": {"freq": False}, "wakeup_watermark": {"watermark": False}}.get(name, {})
        ours = bytes(perfev.Attr(**{name: value if name == "clockid" else value & FIELDS[name].mask}, **implied))
        expected = bytes.fromhex(dump)[: len(ours)]
        assert ours[:4] + ours[8 : len(expected)] == expected[:4] + expected[8:], name


def test_published_sizes(header, tmp_path):
    names = re.findall(r"#define (PERF_ATTR_SIZE_VER\d)\b", header)
    assert len(names) >= 7
    assert numbers(tmp_path, names) == list(SIZES[: len(names)])


@pytest.mark.parametrize(
    ("enum", "prefix"),
    [
        (perfev.EventType, "PERF_TYPE_"),
        (perfev.Hardware, "PERF_COUNT_HW_"),
        (perfev.Software, "PERF_COUNT_SW_"),
        (perfev.Cache, "PERF_COUNT_HW_CACHE_"),
        (perfev.CacheOp, "PERF_COUNT_HW_CACHE_OP_"),
        (perfev.CacheResult, "PERF_COUNT_HW_CACHE_RESULT_"),
        (perfev.SampleType, "PERF_SAMPLE_"),
        (perfev.ReadFormat, "PERF_FORMAT_"),
        (perfev.BranchSampleType, "PERF_SAMPLE_BRANCH_"),
        (perfev.BranchType, "PERF_BR_"),
        (perfev.CpuMode, "PERF_RECORD_MISC_"),
        (perfev.CallchainContext, "PERF_CONTEXT_"),
        (perfev.AuxFlag, "PERF_AUX_FLAG_"),
        (perfev.OpenFlag, "PERF_FLAG_"),
        (perfev.RecordType, "PERF_RECORD_"),
        (perfev.BreakpointType, "HW_BREAKPOINT_"),
    ],
)
def test_enum_values(header, tmp_path, enum, prefix):
    known = {
        name: int(member) for name, member in enum.__members__.items() if re.search(rf"\b{prefix}{name}\b", header)
    }
    assert len(known) >= len(enum) / 2
    assert numbers(tmp_path, [prefix + name for name in known]) == list(known.values())


def test_every_ioctl(header, tmp_path):
    names = re.findall(r"#define PERF_EVENT_IOC_(\w+)", header)
    assert len(names) >= 12
    assert numbers(tmp_path, [f"PERF_EVENT_IOC_{name}" for name in names]) == [
        getattr(lib, f"PE_IOC_{name}") for name in names
    ]


def test_the_control_page(tmp_path):
    fields = (
        "lock index offset time_enabled time_running pmc_width time_shift time_mult time_offset time_zero time_cycles"
    )
    fields += " time_mask data_head data_tail aux_head aux_tail aux_offset aux_size"
    bits = "cap_user_rdpmc", "cap_user_time", "cap_user_time_zero", "cap_user_time_short"
    ours, theirs = (
        run_c(
            tmp_path,
            [f"{{ struct {kind} p = {{0}}; p.{name} = -1; dump(&p, 1088); }}" for name in (*fields.split(), *bits)],
        )
        for kind in ("pe_control_page", "perf_event_mmap_page")
    )
    assert ours == theirs
    assert len(set(ours)) == 22
