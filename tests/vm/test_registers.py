"""Each guest's registers, by name."""

from pathlib import Path
from typing import NamedTuple

import pytest

import perfev
from vm.inside import GUEST, in_marked_loop, marks, only_in

pytestmark = only_in()

FIRST, SECOND = 0x0123456789ABCDEF, 0xFEDCBA9876543210


class Names(NamedTuple):
    first: str  # as in marks.c
    second: str
    program_counter: str
    stack_pointer: str


NAMES = {
    "aarch64": Names("x19", "x28", "pc", "sp"),
    "ppc64le": Names("r14", "r29", "nip", "r1"),
    "s390x": Names("r6", "r10", "pc", "r15"),
}.get(GUEST)


def samples_of_the_loop(**keywords):
    spin = marks().spin_holding
    # QEMU fires the timer from a thread of its own, which a busy host can hold up for a whole run.
    for rounds in 30_000_000, 100_000_000, 1_000_000_000:
        with perfev.Sampler("cpu-clock:u", frequency=500, target=perfev.Thread(), **keywords) as sampler:
            spin(rounds, FIRST, SECOND)
        samples = in_marked_loop(sampler.recording.samples)
        if len(samples) >= 3:
            break
    assert len(samples) >= 3
    return samples


def stack_bounds():
    (line,) = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith("[stack]")]
    return [int(address, 16) for address in line.split()[0].split("-")]


@pytest.mark.parametrize("field", ["regs_user", "regs_intr"])
def test_all_the_general_registers(field):
    samples = samples_of_the_loop(fields=["ip", field])
    registers, (low, high) = samples.registers(field), stack_bounds()
    assert set(registers[NAMES.first].tolist()) == {FIRST}
    assert set(registers[NAMES.second].tolist()) == {SECOND}
    assert registers[NAMES.program_counter].tolist() == samples["ip"].tolist()
    assert all(low <= address < high for address in registers[NAMES.stack_pointer].tolist())


def test_chosen_registers():
    for sample in samples_of_the_loop(registers=[NAMES.program_counter, NAMES.second]):
        assert sample.regs_user.to_dict() == {NAMES.second: SECOND, NAMES.program_counter: sample.ip}


def test_another_architectures_register_is_refused():
    with pytest.raises(perfev.EventError, match="unknown register 'rax'"):
        perfev.Sampler("cpu-clock", registers="rax")
