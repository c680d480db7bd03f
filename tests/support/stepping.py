"""Recordings with the true branch stacks of a program, which is run one instruction at a time."""

import functools
import struct
from pathlib import Path
from typing import NamedTuple

import perfev
from perfev import BranchSampleType, CpuMode, SampleType
from perfev.binary.build_id import build_id_of

from support import encoding
from support.programs import built, run

DEPTH = 16
PENALTY = 15
"""A run takes a cycle for each instruction, and this many more after a misprediction."""
_FIELDS = SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.PERIOD | SampleType.BRANCH_STACK
_MISSED, _PREDICTED, _CYCLES_AT = 1, 2, 4
_MMAP_BUILD_ID = 1 << 14


class Branch(NamedTuple):
    source: int
    target: int
    cycles: int = 0
    is_missed: bool = False


class Mapping(NamedTuple):
    start: int
    size: int
    offset: int
    inode: int
    path: str


class Run(NamedTuple):
    pid: int
    mappings: list[Mapping]
    branches: list[Branch]
    """All that were taken, the oldest first."""

    def stacks(self, step=DEPTH - 1):
        """With the default step, each run of code is in exactly one stack."""
        return [self.branches[first : first + DEPTH][::-1] for first in range(0, len(self.branches) - 1, step)]


@functools.cache
def stepped(program, *arguments):
    stepper = built(str(Path(__file__).with_name("stepper.c")))
    output = stepper.with_name("steps")
    run(stepper, output, program, *arguments)
    head, _, steps = output.read_text().partition("\n\n")
    pid, *maps = head.splitlines()

    mappings = []
    for span, rights, offset, _, inode, *path in map(str.split, maps):
        start, end = (int(each, 16) for each in span.split("-"))
        if "x" in rights and path[0].startswith("/"):
            mappings.append(Mapping(start, end - start, int(offset, 16), int(inode), path[0]))
    branches = []
    for line in steps.splitlines():
        source, target, instructions, is_missed = map(int, line.split())
        penalty = PENALTY if branches and branches[-1].is_missed else 0
        branches.append(Branch(source, target, instructions + penalty, bool(is_missed)))
    return Run(int(pid), mappings, branches)


class Writer:
    """A file as `perf record -b` writes it, which perf's and LLVM's tools read too."""

    def __init__(self, words="any,u", *, build_ids=True):
        flags = perfev.lbr.branch_sample_type(words)
        self._has_flags = BranchSampleType.NO_FLAGS not in flags
        self._has_cycles = BranchSampleType.NO_CYCLES not in flags
        self._build_ids = build_ids
        self._attr = perfev.Attr(
            sample_period=1000, sample_type=_FIELDS, branch_sample_type=flags, sample_id_all=True, mmap=True, mmap2=True
        )
        self._records = []

    def _add(self, kind, body, misc):
        self._records.append(encoding.record(kind, body, misc=CpuMode.USER | misc))

    def _add_sideband(self, kind, pid, body, text, misc):
        body = struct.pack("<ii", pid, pid) + body + text.encode() + bytes(8 - len(text) % 8)
        self._add(kind, body + struct.pack("<iiQ", pid, pid, len(self._records) + 1), misc)

    def process(self, pid, mappings):
        self._add_sideband(perfev.RecordType.COMM, pid, b"", "stepped", 1 << 13)
        for start, size, offset, inode, path in mappings:
            build_id = build_id_of(path) if self._build_ids else None
            identity = struct.pack("<B3x20s", len(build_id), build_id) if build_id else struct.pack("<8xQ8x", inode)
            body = struct.pack("<QQQ24sII", start, size, offset, identity, 5, 2)
            self._add_sideband(perfev.RecordType.MMAP2, pid, body, path, _MMAP_BUILD_ID if build_id else 0)
        return self

    def samples(self, pid, stacks):
        for stack in stacks:
            words = [len(self._records) + 1, 1000, len(stack)]
            for source, target, cycles, is_missed in stack:
                flags = (_MISSED if is_missed else _PREDICTED) if self._has_flags else 0
                words += source, target, flags | (cycles << _CYCLES_AT if self._has_cycles else 0)
            self._add(
                perfev.RecordType.SAMPLE, struct.pack("<Qii", stack[0].target, pid, pid) + encoding.words(*words), 0
            )
        return self

    def run(self, one, **options):
        return self.process(one.pid, one.mappings).samples(one.pid, one.stacks(**options))

    def recording(self):
        return encoding.decoded([self._attr], self._records)

    def save(self, path):
        perfev.save(self.recording(), path)
        return path
