"""Unwinding on arm64, with and without signed return addresses."""

from pathlib import Path

import pytest

import perfev
from vm.inside import only_in

from support import callers

pytestmark = only_in("aarch64")


def program(build):
    return Path(__file__).with_name(f"callers-{build}")


@pytest.mark.parametrize("mode", callers.CHAINS)
def test_known_chains_with_signed_return_addresses(mode):
    callers.assert_hits(callers.record(program("signed"), mode, "unwind"), callers.CHAINS[mode])


@pytest.mark.parametrize(("build", "mode"), [("plain", "plain"), ("plain", "signal"), ("static", "signal")])
def test_copies_without_frame_pointers(build, mode):
    callers.assert_hits(callers.record(program(build), mode, "dwarf", stack_size=16384), callers.CHAINS[mode])


def test_this_cpu_does_sign_return_addresses():
    samples = callers.record(program("static"), "plain", "dwarf").samples
    assert (samples.registers()["lr"] >> 48).any()


@pytest.mark.parametrize(
    ("mode", "caller", "place"), [("clock", "read_clock", "[vdso]"), ("library 2000000", "call_library", "@plt")]
)
def test_any_instruction_of_the_vdso_and_of_stubs(mode, caller, place):
    samples = perfev.symbolize(callers.record(program("plain"), mode, "unwind", "cpu-clock:u", period=100_003))
    inside = samples[(samples["dso"] == place) | (samples["symbol"] == f"pthread_testcancel{place}")]
    assert len(inside) > 20
    assert set(callers.own_stacks(inside)) == {((caller, "main"), "")}
