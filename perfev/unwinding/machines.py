"""All that differs between the architectures whose stacks can be unwound."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.abi.registers import register_mask
from perfev.binary.elf import Machine
from perfev.unwinding import framed_code


class Architecture(NamedTuple):
    name: str
    elf_machine: int
    registers: tuple[str, ...]
    """perf's names, in the order of DWARF's numbers. The last is the instruction pointer."""
    frame_pointer: str
    first_argument: str
    """The register with the first argument of a system call."""
    link_register: str | None
    """Where a call puts the return address, if it does not push it."""
    is_record_on_top: bool
    """Whether a function saves the frame pointer first of all, so that the caller's stack starts right above it."""
    max_stub_pushes: int
    address_widths: tuple[int, ...]
    """How many bits of a return address may be the address. Those above can hold a signature."""
    find_framed_code: Callable[[bytes], Iterator[tuple[int, int]]]
    """Gives the spans of some code in which the frame pointer is the running function's own."""
    signal_return_code: bytes = b""
    """The instructions that a signal handler returns to, if the vDSO has them and gives no rule for them."""
    signal_registers_at: int = 0
    """Where the signal frame then has the interrupted registers."""

    @property
    def register_mask(self) -> int:
        """The ``sample_regs_user`` that asks for all that a rule can refer to."""
        return register_mask(self.registers, self.name)

    def can_start_from(self, sampled: int) -> bool:
        """Whether a ``sample_regs_user`` has the stack pointer and the instruction pointer."""
        needed = register_mask(["sp", self.registers[-1]], self.name)
        return sampled & needed == needed

    def new_unwinder(self) -> Any:
        """A ``struct pe_unwinder``."""
        bits = [register_mask(name, self.name).bit_length() - 1 for name in self.registers]
        machine = {
            "sampled_as": bits + [-1] * (lib.PE_N_REGISTERS - len(bits)),
            "pc": len(self.registers) - 1,
            "sp": self.registers.index("sp"),
            "fp": self.registers.index(self.frame_pointer),
            "first_argument": self.registers.index(self.first_argument),
            "link": self.registers.index(self.link_register) if self.link_register else -1,
            "is_record_on_top": self.is_record_on_top,
            "max_stub_pushes": self.max_stub_pushes,
            "signal_registers_at": self.signal_registers_at,
            "address_widths": self.address_widths,
        }
        unwinder = ffi.gc(ffi.new("struct pe_unwinder *", {"machine": machine}), lib.pe_unwinder_close)
        if lib.pe_unwinder_open(unwinder):
            raise MemoryError
        return unwinder


_X86_64 = Architecture(
    name="x86_64",
    elf_machine=Machine.X86_64,
    registers=("ax", "dx", "cx", "bx", "si", "di", "bp", "sp", *(f"r{number}" for number in range(8, 16)), "ip"),
    frame_pointer="bp",
    first_argument="di",
    link_register=None,
    is_record_on_top=True,
    max_stub_pushes=2,
    address_widths=(64,),
    find_framed_code=framed_code.in_x86_64,
)
_ARM64 = Architecture(
    name="aarch64",
    elf_machine=Machine.AARCH64,
    registers=(*(f"x{number}" for number in range(30)), "lr", "sp", "pc"),
    frame_pointer="x29",
    first_argument="x0",
    link_register="lr",
    is_record_on_top=False,
    max_stub_pushes=0,
    address_widths=(52, 48, 47, 42, 39, 36),
    find_framed_code=framed_code.in_arm64,
    signal_return_code=bytes.fromhex("681180d2 010000d4"),  # mov x8, #139; svc #0
    signal_registers_at=128 + 176 + 8,  # after the siginfo, the start of the ucontext, and the fault's address
)
_BY_NAME = {"x86_64": _X86_64, "amd64": _X86_64, "aarch64": _ARM64, "aarch64_be": _ARM64, "arm64": _ARM64}


def architecture_named(name: str | None) -> Architecture | None:
    """The name is as ``uname -m`` says it. None if its stacks cannot be unwound."""
    return _BY_NAME.get(name or "")


def not_supported(name: str | None) -> str:
    return f"perfev unwinds stacks of x86-64 and arm64, and not of {name or 'an unknown architecture'}"
