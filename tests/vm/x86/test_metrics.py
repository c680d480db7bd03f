"""Metrics on the real drivers: top-down, groups that the kernel takes, and both types of core."""

import json
import subprocess
import sys

import pytest
from vm.inside import GUEST
from vm.simpmu import cpu
from vm.x86.common import BIG_CORE

from perfev import Command, Cpus, Formula, Metrics, Process, Thread

from support.system import pinned

SLOTS = 255 * 40
LEVEL_1 = {"retiring": 72, "bad_speculation": 30, "frontend_bound": 51, "backend_bound": 102}
# What cpu.retire() does, without its imports, which take a guest seconds.
RETIRE = [
    *(sys.executable, "-ISc"),
    "import fcntl, os, struct\n"
    f"fcntl.ioctl(os.open('/proc/simpmu', os.O_RDWR), {cpu._RETIRE}, struct.pack('7Q', {SLOTS}, {cpu.IP}, *[0] * 5))",
]


@pytest.mark.parametrize(
    "target", [Thread(), Process(), Command(RETIRE), Cpus([0])], ids=lambda target: type(target).__name__
)
def test_level_1(target):
    with Metrics("topdown", "ipc", target=target) as metrics:
        if not isinstance(target, Command):
            cpu.retire(SLOTS)
    values = metrics.read()
    assert {name: values[name].value * 255 for name in LEVEL_1} == pytest.approx(LEVEL_1)
    assert values["ipc"].value == pytest.approx(1) and min(each.coverage for each in values.values()) > 0.9
    assert values.bottleneck.name == "backend_bound"


def sum_of(name, codes):
    return Formula(name, " + ".join(f"{BIG_CORE}@event={code:#x}@" for code in codes))


def test_the_kernel_decides_what_fits():
    """These cores have 8 counters, but only 4 can take the events from 0x20 to 0x28."""
    free, bound = range(0x90, 0x99), range(0x20, 0x25)
    for formulas, sizes in [
        ([sum_of("a", free[:5]), sum_of("b", free[4:8])], [8]),
        ([sum_of("a", free[:5]), sum_of("b", free[4:])], [5, 5]),
        ([sum_of("a", bound[:3]), sum_of("b", bound[2:])], [3, 3]),
    ]:
        with Metrics(*formulas, target=Thread()) as metrics:
            pass
        assert [len(group) for group in metrics.groups] == sizes


if GUEST == "icelake":

    def test_groups_that_take_turns_show_it():
        with Metrics(sum_of("a", range(0x90, 0x95)), sum_of("b", range(0x94, 0x99)), target=Thread()) as metrics:
            retired = 0
            while retired < 300_000 or not all(0.2 < each.coverage < 0.8 for each in metrics.read().values()):
                assert retired < 30_000_000
                for _ in range(1000):
                    cpu.retire(100)
                retired += 100_000
        # Time in which the host holds the CPU up goes to one group, so only the sum of what they counted is exact.
        values = metrics.read().values()
        assert sum(each.value * each.coverage for each in values) == pytest.approx(5 * retired, rel=0.001)
        assert all(0 < each.coverage < 1 for each in values)
        assert sum(each.coverage for each in values) == pytest.approx(1, abs=0.3)


if GUEST == "sapphire":

    def test_level_2():
        """The simulated register has 0 for the measured half of each category."""
        with Metrics("topdown2", target=Thread()) as metrics:
            cpu.retire(SLOTS)
        values = metrics.read()
        assert [len(group) for group in metrics.groups] == [9] and values.bottleneck.name == "core_bound"
        assert (values["memory_bound"].value, values["core_bound"].value) == (0, pytest.approx(0.4))


if GUEST == "hybrid":

    def test_the_command_line():
        command = [sys.executable, "-m", "perfev", "stat", "--topdown", "-M", "ipc", "--json", "-o", "-", *RETIRE]
        lines = [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]
        rows = {line["metric"]: line for line in lines if "metric" in line and line.get("core-type") != "cpu_atom"}
        assert {name: rows[name]["metric-value"] * 255 for name in LEVEL_1} == pytest.approx(LEVEL_1)
        assert [name for name, row in rows.items() if row["bottleneck"]] == ["backend_bound"]

    @pytest.mark.parametrize("target", [Thread(), Process(), Cpus()], ids=lambda target: type(target).__name__)
    def test_both_core_types(target):
        with Metrics("topdown", "l1d_miss_rate", Formula("all", "instructions"), target=target) as metrics:
            cpu.retire(SLOTS)
            with pinned(1):
                cpu.retire(SLOTS // 4)
        values = metrics.read()
        by_type = {name: each.value for name, each in values["backend_bound"].by_core_type.items()}
        # A small core has an ordinary event for each category, and each of those counts everything here.
        assert by_type == pytest.approx({"cpu_core": 0.4, "cpu_atom": 0.25})
        assert values["backend_bound"].value == pytest.approx(0.325, abs=0.005)
        assert values["all"].value == pytest.approx(SLOTS * 1.25, rel=0.01)
        misses = values["l1d_miss_rate"]
        assert misses.core_type == "cpu_core" and "L1-dcache-load-misses" in misses.by_core_type["cpu_atom"].reason
