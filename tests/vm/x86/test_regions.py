"""Regions and measure, on hardware counters."""

from concurrent.futures import ThreadPoolExecutor

from vm.simpmu import cpu
from vm.x86.common import IS_HYBRID

import perfev

from support.system import pinned


def test_regions_count_instructions_exactly_and_read_them_with_rdpmc():
    with perfev.Regions() as regions, ThreadPoolExecutor(1) as other:
        with regions("outer"):
            cpu.retire(1000)
            before = cpu.user_reads()
            with regions("inner"):
                cpu.retire(30)
            user_reads = cpu.user_reads() - before
        cpu.retire(500)
        other.submit(regions("inner")(cpu.retire), 4).result()
    assert [counts["instructions"].value for counts in regions.read().values()] == [1030, 34]
    assert user_reads == (0 if IS_HYBRID else 4)  # instructions and cycles, on entering and on leaving


def test_measure_and_compare():
    old, new = (perfev.measure(lambda n=n: cpu.retire(n), "instructions", repeat=4) for n in (1000, 1001))
    change = perfev.compare(old, new)["instructions"]
    assert (old["instructions"].values, change.ratio, change.is_noise) == ((1000,) * 4, 1.001, False)


if IS_HYBRID:

    def test_many_short_regions_on_both_core_types_are_never_scaled():
        with perfev.Regions("instructions") as regions:
            for number in range(40):
                with pinned(number % 2), regions(str(number)):
                    cpu.retire(1000)
        assert [counts["instructions"].value for counts in regions.read().values()] == [1000] * 40
