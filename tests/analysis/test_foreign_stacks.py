"""Made-up arm64 samples in either byte order, which any machine must unwind alike."""

import dataclasses
import shutil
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


def program(order):
    """Its path, and the address of each label."""
    jump = ", ".join(map(str, (-3).to_bytes(2, order, signed=True)))
    flags = "-nostdlib", "-shared", "-Wl,-Bsymbolic", f"-m{order}-endian", f"-DENDLESS_JUMP={jump}"
    path = built("arm64_frames.S", *flags, compiler="aarch64-linux-gnu-gcc")
    symbols = map(str.split, run("aarch64-linux-gnu-nm", "--defined-only", path).splitlines())
    return path, {name: BASE + int(address, 16) for address, _, name in symbols}


def symbolized(order, registers, stack, vdso_folder=None):
    """One sample, with the registers in the order of their numbers. With a folder, the program poses as the vDSO."""
    path, _ = program(order)
    mapped = b"[vdso]" if vdso_folder else bytes(path)
    if vdso_folder:
        shutil.copy(path, vdso_folder / "[vdso]")
    identity = struct.pack("B3x20s", 20, build_id_of(str(path)))
    name = mapped + bytes(8 - len(mapped) % 8)
    body = struct.pack(encoding.PREFIX[order] + "iiQQQ24sII", 1, 1, BASE, 0x1000, 0, identity, 5, 2) + name
    mapping = encoding.record(RecordType.MMAP2, body, order, misc=CpuMode.USER | 1 << 14)

    fields = registers["pc"], 1 << 32 | 1, 0, 2, *registers.values(), 8 * len(stack), *stack, 8 * len(stack)
    sample = encoding.record(RecordType.SAMPLE, encoding.words(*fields, order=order), order, misc=CpuMode.USER)

    mask = perfev.register_mask(list(registers), "aarch64")
    attr = perfev.Attr(sample_type=FIELDS, sample_regs_user=mask, sample_stack_user=64, exclude_callchain_user=True)
    recording = encoding.decoded([attr], [mapping, sample], order)
    recording.metadata = dataclasses.replace(recording.metadata, arch="aarch64")
    return perfev.symbolize(recording, symfs=vdso_folder)


def unwound(order, *, caller="computes", outermost="_start", words=8):
    _, at = program(order)
    of_signs = 0, at[caller] + 4 | SIGNATURE, STACK + 32, 0
    of_computes = STACK + 48, 0, 0, at.get(outermost, STACK) + 4
    registers = {"lr": at["signs"] + 4, "sp": STACK, "pc": at["leaf"]}
    samples = symbolized(order, registers, (*of_signs, *of_computes)[:words])
    return stack_names(samples)[0], samples["truncated_by"][0]


@pytest.mark.parametrize("order", ["little", "big"])
def test_a_link_register_a_signature_and_an_expression(order):
    assert unwound(order) == (["leaf", "signs", "computes", "_start"], "")
    assert unwound(order, words=7) == (["leaf", "signs", "computes"], "copy too short")
    assert unwound(order, outermost="an address of the stack") == (["leaf", "signs", "computes"], "no rule")
    assert unwound(order, caller="loops") == (["leaf", "signs", "loops"], "no rule")


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(("middle", "depth", "reason"), [("with_record", 3, ""), ("without_record", 2, "no rule")])
def test_the_frame_pointer_is_followed_only_out_of_a_function_that_has_set_it(order, middle, depth, reason):
    """Below the frame record is a return address: an old one for the first function, and the second one's own."""
    _, at = program(order)
    registers = {"x29": STACK + 16, "lr": at[f"{middle}_returns"], "sp": STACK, "pc": at["leaf"]}
    samples = symbolized(order, registers, (at["signs"] + 4, 0, 0, at["_start"] + 4))
    assert (samples.stacks.lengths[0], samples["truncated_by"][0]) == (depth, reason)


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    ("pc", "link", "callers", "reason"),
    [
        ("trampoline", "trampoline", ["leaf", "_start"], ""),
        ("after_trampoline", "trampoline", ["leaf", "_start"], ""),
        ("after_trampoline", "with_record_returns", [], "no rule"),
    ],
    ids=["before the system call", "during it", "in the next function"],
)
def test_the_return_from_a_signal_handler(order, pc, link, callers, reason, tmp_path):
    _, at = program(order)
    interrupted = *[0] * 30, at["_start"] + 4, STACK + 1024, at["leaf"]
    frame_record = 0, at["_start"] + 4
    stack = *[0] * 39, *interrupted, *frame_record
    registers = {"x29": STACK + 8 * (len(stack) - 2), "lr": at[link], "sp": STACK, "pc": at[pc]}
    samples = symbolized(order, registers, stack, tmp_path)
    assert (stack_names(samples)[0][1:], samples["truncated_by"][0]) == (callers, reason)
