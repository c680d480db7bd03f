"""RAPL, on two packages of two CPUs each."""

import errno

import pytest
from vm.simpmu import cpu

import perfev
from perfev import Counters, Cpus

from support import bpf
from support.system import pinned, unprivileged

ENERGY = "power/energy-pkg/"
EVENTS_BY_CPU = {0: 1, 1: 20, 2: 300, 3: 4000}
EVENTS_BY_PACKAGE = {0: 21, 1: 4300}
# The driver counts in 2^-32 joules, and an event costs 2^-14.
SHIFT = 18


def use_energy():
    for number, events in EVENTS_BY_CPU.items():
        with pinned(number):
            cpu.retire(events)


def test_each_package_is_counted_once_in_joules():
    with Counters(ENERGY, "instructions") as counters:
        use_energy()
    counts = counters.read()
    assert (counts[ENERGY].value, counts[ENERGY].unit) == (4321 * cpu.JOULES_FOR_AN_EVENT, "Joules")
    assert counts["instructions"].value == 4321
    assert {package: each[ENERGY].raw >> SHIFT for package, each in counts.by_package().items()} == EVENTS_BY_PACKAGE


@pytest.mark.parametrize(("cpus", "events"), [([1], 21), ([3], 4300), ([2, 3], 4300), ([1, 3], 4321)])
def test_cpus_choose_their_packages(cpus, events):
    with Counters(ENERGY, target=Cpus(cpus)) as counters:
        use_energy()
    assert counters.read()[ENERGY].value == events * cpu.JOULES_FOR_AN_EVENT


def read_from_bpf_on_each_cpu(fds_by_cpu):
    results = []
    with bpf.perf_event_array(fds_by_cpu) as table, bpf.reading(table, shift=SHIFT) as program:
        for number in EVENTS_BY_CPU:
            with pinned(number):
                results.append(bpf.run(program))
    return results


def test_a_bpf_program_reads_its_own_package_from_every_cpu():
    with Counters(ENERGY) as counters:
        use_energy()
        assert read_from_bpf_on_each_cpu(counters.fds_by_cpu(ENERGY)) == [21, 21, 4300, 4300]


def test_a_bpf_program_cannot_read_another_package():
    with Counters(ENERGY) as counters:
        use_energy()
        all_the_first = dict.fromkeys(EVENTS_BY_CPU, counters.fds_by_cpu(ENERGY)[0])
        assert read_from_bpf_on_each_cpu(all_the_first) == [21, 21, -errno.EINVAL, -errno.EINVAL]


def test_energy_cannot_be_sampled():
    with pytest.raises(perfev.Error, match="can only count"):
        perfev.Sampler(ENERGY)


def test_energy_needs_privilege():
    with pytest.raises(perfev.AccessError, match="perf_event_paranoid"):
        unprivileged(lambda: Counters(ENERGY).close())
