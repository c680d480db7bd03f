import errno
import json
import os
import resource

import pytest

import perfev
from perfev.diagnostics import checks
from perfev.frontends.cli import main

from support import needs, requirements, system
from support.hosts import MadeUpMachine

pytestmark = needs("perf_event")


def test_it_agrees_with_what_can_be_opened_and_leaves_nothing_open():
    with system.no_leaks():
        found = perfev.doctor()
    same = {"hardware PMU": "hardware_pmu", "LBR": "branch_stack", "tracefs": "tracefs", "vendor names": "libpfm"}
    assert {name: found[name].ok for name in same} == {name: requirements.available(same[name]) for name in same}
    assert {"PEBS", "phys_addr", "locked memory", "descriptors", "sample rate"} <= set(found)
    assert all(bool(check.fix) != check.ok for check in found.values())
    with pytest.raises(KeyError, match="Did you mean 'PEBS'"):
        found["pebs"]


def test_the_command_says_the_same(cli):
    found = perfev.doctor()
    assert cli("doctor").stdout == f"{found}\n"
    assert [(each["name"], each["ok"]) for each in json.loads(cli("doctor", "--json").stdout)] == [
        (check.name, check.ok) for check in found.values()
    ]


@needs("root")
def test_root_lacks_no_permission():
    found = perfev.doctor()
    assert all(found[name].ok for name in ("kernel mode", "whole CPUs", "phys_addr", "locked memory"))


@needs("paranoid_2")
def test_an_unprivileged_user_gets_the_command_for_each_lack():
    def limited():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        return perfev.doctor()

    found = system.unprivileged(limited)
    assert found["perf_event_open"].ok and found["page sizes"].ok == (perfev.Host().kernel_version >= (5, 11))
    assert found["kernel mode"].fix == found["phys_addr"].fix == "sudo sysctl kernel.perf_event_paranoid=1"
    assert found["whole CPUs"].fix == "sudo sysctl kernel.perf_event_paranoid=0"
    assert "kernel.perf_event_mlock_kb=" in found["locked memory"].fix
    assert not found["descriptors"].ok and not found["kernel symbols"].ok
    for check in found.values():
        assert check.ok or f"fix: {check.fix}\n" in f"{found}\n"


@needs("x86_64")
def test_under_a_containers_seccomp_filter(capfd):
    def filtered():
        system.forbid_perf_event_open(errno.EPERM)
        return main(["doctor"]), main(["stat", "true"])

    assert system.in_child(filtered) == (1, 1)
    out, err = capfd.readouterr()
    assert "fix: docker run --cap-add PERFMON" in out and "PEBS" not in out
    assert "seccomp filter" in err and err.count("\n") == 1


def test_a_machine_with_low_limits_and_no_tracefs(tmp_path):
    machine = MadeUpMachine(tmp_path).packages(sorted(os.sched_getaffinity(0)))
    machine.setting("perf_event_max_sample_rate", 250).pmu("power", 9, cpumask="0")
    found = {check.name: check for check in checks.examine(machine.host)}
    assert found["tracefs"].fix == "sudo mount -t tracefs nodev /sys/kernel/tracing"
    assert found["sample rate"].fix == "sudo sysctl kernel.perf_event_max_sample_rate=100000"
    assert found["package events"].detail == "power"
