"""The driver's conditions for one attr, each with the least change that meets it."""

from collections.abc import Iterator
from typing import NamedTuple

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.registers import register_names
from perfev.host import Pmu
from perfev.kernel.features import max_precise
from perfev.pebs.machine import Machine

_S = SampleType
_BUFFERED_REGISTERS = 0xFF03FF  # ax to sp, ip, flags, and r8 to r15
# What must be cleared along with a field, or Sampler would ask for the field again.
_SETTING_OF = {
    _S.BRANCH_STACK: "branch_sample_type",
    _S.REGS_USER: "sample_regs_user",
    _S.REGS_INTR: "sample_regs_intr",
    _S.STACK_USER: "sample_stack_user",
    _S.AUX: "aux_sample_size",
}


class Finding(NamedTuple):
    field: str
    reason: str
    remedy: dict[str, int]
    """The attr's fields to change."""
    is_certain: bool = True


def findings(attr: Attr, pmu: Pmu | None, machine: Machine, period: int) -> Iterator[Finding]:
    """What keeps a precise event from large PEBS. ``period`` is what would replace a frequency."""
    highest = max_precise(pmu, machine.host) if pmu else None
    if highest and attr.precise_ip > highest:
        yield Finding("precise_ip", f"this CPU goes up to {highest}, so it cannot be opened", {"precise_ip": highest})
    if attr.freq:
        reason = f"the kernel needs an interrupt to adjust the period; it takes a fixed one, such as {period:,}"
        yield Finding("freq", reason, {"freq": False, "sample_period": period})
    if attr.wakeup_events and not attr.watermark:
        yield Finding("wakeup_events", "counting samples for a wakeup needs an interrupt each", {"wakeup_events": 0})
    if attr.aux_output:
        yield Finding("aux_output", "the records go to Intel PT and not to the PEBS buffer", {"aux_output": False})
    if attr.aux_action:
        yield Finding("aux_action", "pausing or resuming a trace needs an interrupt", {"aux_action": 0})
    for bit in range(attr.sample_type.bit_length()):
        if attr.sample_type >> bit & 1:
            yield from _field_findings(_S(1 << bit), attr, pmu, machine)


def _field_findings(field: SampleType, attr: Attr, pmu: Pmu | None, machine: Machine) -> Iterator[Finding]:
    name = (field.name or f"sample_type {field:#x}").lower()
    without: dict[str, int] = {"sample_type": attr.sample_type ^ field}
    if field in _SETTING_OF:
        without[_SETTING_OF[field]] = 0
    answer = machine.buffers(field, pmu)
    if not answer.value:
        yield Finding(name, answer.reason, without, is_certain=answer.value is False)
    if answer.value is False:
        return
    if field == _S.TIME and attr.use_clockid:
        reason = "the records' time cannot be converted to a chosen clock"
        yield Finding("use_clockid", reason, {"use_clockid": False, "clockid": 0})
    if field == _S.REGS_USER:
        if not attr.exclude_kernel:
            yield Finding(name, "a record from the kernel has no user registers; they need :u", without)
        yield from _mask_findings("sample_regs_user", attr, without, applies=True)
    if field == _S.REGS_INTR:
        own_mask = machine.tests_the_intr_mask()
        yield from _mask_findings("sample_regs_intr", attr, without, applies=own_mask)
        # Older kernels test the user registers' mask in its place, even where no sample has those.
        if _S.REGS_USER not in attr.sample_type:
            applies = None if own_mask is None else not own_mask
            yield from _mask_findings("sample_regs_user", attr, {"sample_regs_user": 0}, applies=applies)


def _mask_findings(name: str, attr: Attr, if_empty: dict[str, int], *, applies: bool | None) -> Iterator[Finding]:
    mask: int = getattr(attr, name)
    if applies is not False and (others := mask & ~_BUFFERED_REGISTERS):
        listed = ", ".join(register_names(others, "x86_64"))
        reason = f"only the general registers, ip and flags can be buffered, not {listed}"
        yield Finding(name, reason, if_empty if others == mask else {name: mask ^ others}, is_certain=bool(applies))
