"""Names from the tables in the guest's own perf, on the formats of the real drivers."""

from vm.simpmu import cpu
from vm.x86.common import bare_sampler, count

import perfev

LOADS = "mem_load_retired.l3_miss"


def test_names_resolve_and_count():
    host = perfev.Host()
    names = [name for name in perfev.list_events("vendor", host) if name.kind == "vendor"]
    assert len(names) > 200
    # An old perf cannot give the codes of the offcore events.
    assert len([perfev.parse_event(name, host) for name in names[::10] if not name.startswith("ocr.")]) > 20
    assert count(LOADS, "inst_retired.any", retired=700) == [700, 700]
    pmus = {each.pmu for each in perfev.parse_event("br_inst_retired.all_branches", host).encodings}
    assert pmus == {"cpu_core", "cpu_atom"}


def test_the_period_of_the_table_is_the_default():
    (attr,) = perfev.parse_event(LOADS).attrs
    for period in None, 1000:
        with bare_sampler(LOADS, period=period) as sampler:
            cpu.execute([cpu.instruction(events=period or attr.sample_period)] * 3)
        assert list(sampler.recording.samples["period"]) == [period or attr.sample_period] * 3


def test_an_event_that_must_be_precise_is():
    with bare_sampler("mem_trans_retired.load_latency_gt_32", period=16) as sampler:
        cpu.execute([cpu.load(cpu.IP, 0x1000, latency=latency, events=16) for latency in (10, 300, 400)])
    assert len(sampler.recording.samples) == 2
