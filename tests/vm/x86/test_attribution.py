"""Whose samples are those that wait in the PEBS buffer while the CPU switches between tasks."""

import pytest
from vm.inside import sysctl
from vm.simpmu import cpu
from vm.x86.common import SAMPLES_OF_TWO_CHILDREN, record_two_children, wrong_pids

import perfev
from perfev import Cpus, Process, pebs
from perfev.pebs.recorded import was_cpu_wide


@pytest.mark.parametrize("target", [Cpus([0]), Process()], ids=["Cpus", "Process"])
def test_the_scheduler_callback_keeps_pids_right(target):
    verdict = pebs.check("instructions:upp", period=100, target=target)
    assert (verdict.large, verdict.attribution_safe) == (True, True)
    before = cpu.interrupts()
    recording = record_two_children(target=target)
    assert cpu.interrupts() == before
    assert wrong_pids(recording) == 0
    inspection = pebs.inspect(recording)
    assert (inspection.large, inspection.attribution_safe, inspection.suspect.any()) == (True, True, False)
    assert was_cpu_wide(recording) == isinstance(target, Cpus)
    assert wrong_pids(pebs.reattribute(recording)) == 0


def test_reattribute_repairs_pids_where_the_callback_is_missing(tmp_path):
    with sysctl("simpmu.scheduler_callback", 0):
        recording = record_two_children()
    assert wrong_pids(recording) == SAMPLES_OF_TWO_CHILDREN

    inspection = pebs.inspect(recording)
    assert (inspection.large, inspection.attribution_safe, inspection.suspect.all()) == (True, False, True)

    repaired = pebs.reattribute(recording)
    assert not pebs.inspect(repaired).suspect.any()
    assert wrong_pids(repaired) == 0
    assert repaired.samples["reattributed"].all()

    perfev.save(recording, tmp_path / "perf.data")
    assert wrong_pids(pebs.reattribute(perfev.load(tmp_path / "perf.data"))) == 0
