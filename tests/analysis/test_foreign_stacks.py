"""Made-up arm64 samples in either byte order, which any machine must unwind alike."""

import dataclasses
import struct

import pytest

import perfev
from perfev import CpuMode, RecordType, SampleType
from perfev.binary.build_id import build_id_of

from support import encoding, needs
from support.programs import built, run, stack_names

pytestmark = needs("program:aarch64-linux-gnu-gcc")
FIELDS = SampleType.IP | SampleType.TID | SampleType.CALLCHAIN | SampleType.REGS_USER | SampleType.STACK_USER
BASE, STACK, SIGNATURE = 0x7F_0000_0000, 0x7F_FFFF_0000, 0x2D_4180_0000_0000


def unwound(order, *, caller="computes", outermost="_start", words=8):
    jump = ", ".join(map(str, (-3).to_bytes(2, order, signed=True)))
    flags = "-nostdlib", "-shared", "-Wl,-Bsymbolic", f"-m{order}-endian", f"-DENDLESS_JUMP={jump}"
    path = built("arm64_frames.S", *flags, compiler="aarch64-linux-gnu-gcc")
    symbols = map(str.split, run("aarch64-linux-gnu-nm", "--defined-only", path).splitlines())
    at = {name: BASE + int(address, 16) for address, _, name in symbols}
    prefix = encoding.PREFIX[order]

    identity = struct.pack("B3x20s", 20, build_id_of(str(path)))
    name = bytes(path) + bytes(8 - len(bytes(path)) % 8)
    body = struct.pack(prefix + "iiQQQ24sII", 1, 1, BASE, 0x1000, 0, identity, 5, 2) + name
    mapping = encoding.record(RecordType.MMAP2, body, order, misc=CpuMode.USER | 1 << 14)

    of_signs = 0, at[caller] + 4 | SIGNATURE, STACK + 32, 0
    of_computes = STACK + 48, 0, 0, at.get(outermost, STACK) + 4
    registers = at["signs"] + 4, STACK, at["leaf"]
    stack = (*of_signs, *of_computes)[:words]
    fields = at["leaf"], 1 << 32 | 1, 0, 2, *registers, 8 * words, *stack, 8 * words
    sample = encoding.record(RecordType.SAMPLE, encoding.words(*fields, order=order), order, misc=CpuMode.USER)

    mask = perfev.register_mask("lr,sp,pc", "aarch64")
    attr = perfev.Attr(sample_type=FIELDS, sample_regs_user=mask, sample_stack_user=64, exclude_callchain_user=True)
    recording = encoding.decoded([attr], [mapping, sample], order)
    recording.metadata = dataclasses.replace(recording.metadata, arch="aarch64")
    samples = perfev.symbolize(recording)
    return stack_names(samples)[0], samples["truncated_by"][0]


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_link_register_a_signature_and_an_expression(order):
    assert unwound(order) == (["leaf", "signs", "computes", "_start"], "")
    assert unwound(order, words=7) == (["leaf", "signs", "computes"], "copy too short")
    assert unwound(order, outermost="an address of the stack") == (["leaf", "signs", "computes"], "no rule")
    assert unwound(order, caller="loops") == (["leaf", "signs", "loops"], "no rule")
