"""What several benchmarks need: programs to measure, and recordings of them."""

import os
import shutil
import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import perfev
from benchmarks.harness import Lab, Unavailable
from perfev import SampleType

SAMPLES = 2_000_000
FAULT_FIELDS = ["ip", "tid", "time", "addr", "cpu", "phys_addr", "data_page_size"]
BRANCHES_IN_A_SAMPLE = 32
_RING_SIZE = 32 << 20
_LOAD_ADDRESS = 0x400000
_CODE = range(_LOAD_ADDRESS, _LOAD_ADDRESS + (1 << 16))
_DISTINCT_BRANCHES = 10_000


def need_root() -> None:
    if os.geteuid() != 0:
        raise Unavailable("needs root")


def need_program(name: str) -> None:
    if not shutil.which(name):
        raise Unavailable(f"needs {name}")


def faulter(lab: Lab, faults: int, threads: int = 2) -> list[str]:
    """A command that causes that many faults, eight calls deep, and prints how long that took."""
    need_program("cc")
    program = lab.folder / "faulter"
    if not program.exists():
        source = Path(__file__).with_name("faulter.c")
        lab.output_of("cc", "-O0", "-fno-omit-frame-pointer", "-pthread", source, "-o", program)
    return [str(program), str(faults // threads), str(threads)]


def record_faults(argv: Sequence[str | Path], path: Path, fields: Sequence[str] | None = None) -> None:
    """Sample every minor fault of a command into a file."""
    need_root()
    command = perfev.Command(argv, stdout=subprocess.DEVNULL)
    with perfev.Sampler("minor-faults", fields=fields, target=command, output=path, ring_size=_RING_SIZE):
        pass


def fault_recording(lab: Lab, samples: int, more_fields: Sequence[str] = ()) -> Path:
    """Real faults of two threads, in the order in which they were drained, so that a reader has rings to merge."""
    path = lab.folder / f"{'-'.join(['faults', str(samples), *more_fields])}.data"
    if not path.exists():
        record_faults(faulter(lab, samples), path, [*FAULT_FIELDS, *more_fields])
    return path


def branch_recording(lab: Lab, samples: int, program: Path | None = None, code: range = _CODE) -> Path:
    """Samples with made-up branch stacks, so that no PMU is needed.

    Each stack is a stretch of one long way through ``code``. If that is a program's, the program is mapped.
    """
    fields = SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.CPU | SampleType.BRANCH_STACK
    attr = perfev.Attr(sample_period=1, sample_type=fields, branch_sample_type=perfev.BranchSampleType.ANY)
    record_type = np.dtype(
        [
            *(("type", "u4"), ("misc", "u2"), ("size", "u2"), ("ip", "u8"), ("pid", "u4"), ("tid", "u4")),
            *(("time", "u8"), ("cpu", "u4"), ("reserved", "u4"), ("n_branches", "u8")),
            ("branches", [("from", "u8"), ("to", "u8"), ("flags", "u8")], BRANCHES_IN_A_SAMPLE),
        ]
    )
    records = np.zeros(samples, record_type)
    records["type"], records["misc"] = perfev.RecordType.SAMPLE, perfev.CpuMode.USER
    records["size"], records["n_branches"] = record_type.itemsize, BRANCHES_IN_A_SAMPLE
    records["pid"] = records["tid"] = 1000
    records["time"] = 1000 + np.arange(samples)
    random = np.random.default_rng(1)
    way = np.zeros(_DISTINCT_BRANCHES, record_type["branches"].base)
    way["to"] = random.integers(code.start, code.stop - 32, len(way))
    way["from"] = np.roll(way["to"], -1) + random.integers(0, 32, len(way), np.uint64)
    way["flags"] = random.choice([1, 2, 2, 2], len(way)) | random.integers(1, 30, len(way)) << 4  # prediction, cycles
    stacks = np.lib.stride_tricks.sliding_window_view(way, BRANCHES_IN_A_SAMPLE)
    records["branches"] = stacks[random.integers(0, len(stacks), samples)]
    records["ip"] = records["branches"]["to"][:, 0]

    mapping = b""
    if program:
        name = os.fsencode(program) + bytes(8 - len(os.fsencode(program)) % 8)
        start = code.start - code.start % 4096
        body = struct.pack("=iiQQQ24xII", 1000, 1000, start, code.stop - start, start - _LOAD_ADDRESS, 5, 2) + name
        mapping = struct.pack("=IHH", perfev.RecordType.MMAP2, perfev.CpuMode.USER, 8 + len(body)) + body

    return write_made_up(lab.folder / f"branches-{samples}.data", attr, records, mapping)


def write_made_up(path: Path, attr: perfev.Attr, records: np.ndarray, first: bytes = b"") -> Path:
    """A file with one attr and no feature sections. ``first`` is records to put before those of the array."""
    header = struct.Struct("=8s8Q32x")
    # An older perf refuses an attr that is larger than its own, so this has the size of Linux 5.13's. An empty list
    # of ids follows it.
    entry = bytes(attr)[:4] + struct.pack("=I", 128) + bytes(attr)[8:128] + bytes(16)
    attr_section, data_section = (header.size, len(entry)), (header.size + len(entry), len(first) + records.nbytes)
    magic = struct.pack("=Q", int.from_bytes(b"PERFILE2", "little"))
    with path.open("wb") as file:
        file.write(header.pack(magic, header.size, len(entry), *attr_section, *data_section, 0, 0) + entry + first)
        records.tofile(file)
    return path
