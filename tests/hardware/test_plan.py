"""What is planned for machines that no guest is, and which fallback each refusal gets."""

import errno
import struct

import pytest

import perfev
from perfev import Cpus, Process, RecordType, SampleType, Thread, mem, records
from perfev.kernel.diagnosis.attempt import Attempt
from perfev.kernel.diagnosis.opening import explain
from perfev.live.plan import fallbacks
from perfev.live.plan.domains import cpus_to_open
from perfev.live.plan.options import DEFAULT_TRACK, SamplingOptions
from perfev.live.plan.plan import make_plan
from perfev.live.sampling import trace_info

from support import CORPUS, needs

FORMAT = {"event": "config:0-7", "umask": "config:8-15"}
TOP_DOWN = {
    "slots": "event=0,umask=4",
    "topdown-retiring": "event=0,umask=0x80",
    "topdown-be-bound": "event=0,umask=0x83",
}
SLOTS, RETIRING, BACK_END = 0x400, 0x8000, 0x8300


def planned(host, *events, target=None, **options):
    """With options it plans for sampling."""
    return make_plan(events, SamplingOptions(**options) if options else None, target or Process(), host)


def configs(plan):
    return [[member.attr.config for member in group.members] for group in plan.groups]


def after_refusal(plan, code, host, *, lacks=lambda attr: False, bare_refusal=lambda attr, exclude_guest: 0):
    kernel = fallbacks.Kernel(lambda attr: not lacks(attr), bare_refusal)
    group = fallbacks.next_group(fallbacks.Refusal(plan.groups[0], 0, code, host, kernel))
    return group and plan._replace(groups=(group,))


@pytest.fixture
def top_down(made_up):
    return made_up().pmu("cpu", 4, format=FORMAT, events=TOP_DOWN).host


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("topdown-retiring", [[SLOTS, RETIRING]]),
        ("{topdown-retiring,slots}", [[SLOTS, RETIRING]]),
        ("{instructions,topdown-retiring}", [[SLOTS, 1, RETIRING]]),
        ("topdown-retiring,instructions,slots,topdown-be-bound", [[SLOTS, RETIRING, BACK_END], [1]]),
        ("topdown-retiring:u,topdown-retiring:k", [[SLOTS, RETIRING], [SLOTS, RETIRING]]),
        ("topdown-retiring,topdown-retiring/name=again/", [[SLOTS, RETIRING], [SLOTS, RETIRING]]),
        ("slots", [[SLOTS]]),
    ],
)
def test_slots_leads_the_metrics(top_down, events, expected):
    assert configs(planned(top_down, events)) == expected


def test_an_added_leader_takes_over_being_pinned(top_down):
    members = planned(top_down, "topdown-retiring:uD").members
    assert [(member.attr.pinned, member.attr.exclude_kernel) for member in members] == [(True, True), (False, True)]


def test_the_same_code_on_a_pmu_without_slots_is_no_metric(made_up):
    assert configs(planned(made_up().pmu("cpu", 4, format=FORMAT).host, "cpu/umask=0x80/")) == [[RETIRING]]


@pytest.mark.parametrize(
    ("group", "periods"),
    [
        ("{slots,cycles,topdown-retiring}:S", [0, 99, 0]),
        ("{slots,topdown-retiring,cycles}:S", [0, 0, 99]),
        ("{slots,cycles}:S", [99, 0]),
    ],
)
def test_who_samples_in_a_group_that_slots_leads(top_down, group, periods):
    assert [member.attr.sample_period for member in planned(top_down, group, period=99).members] == periods


@pytest.mark.parametrize(
    "events", ["topdown-retiring", "{slots,topdown-retiring}:S", "{slots,cycles,topdown-retiring}"]
)
def test_a_metric_cannot_sample(top_down, events):
    with pytest.raises(perfev.UnsupportedError, match="a top-down metric cannot sample"):
        planned(top_down, events, period=99)


def test_padded_files_and_an_offline_core_type(made_up):
    machine = made_up().pmu("cpu_core", 4, cpus="", format=FORMAT)
    host = machine.pmu("cpu_atom", 10, cpus="1", format=FORMAT, events={"it": "event=0xd0,umask=0x5\0\0\0"}).host
    assert configs(planned(host, "it")) == [[0x5D0]]
    assert configs(planned(host, "instructions")) == [[10 << 32 | 1]]
    with pytest.raises(perfev.TargetError, match="every CPU of cpu_core is offline"):
        planned(host, "cpu_core/event=1/")


def test_the_highest_precision_is_planned_and_not_searched_for(made_up_intel):
    sapphire, older = made_up_intel("sapphire_rapids").host, made_up_intel("skylake", max_precise=2).host
    assert [member.attr.precise_ip for member in planned(sapphire, mem.loads(host=sapphire), period=9).members] == [
        0,
        2,
    ]
    assert planned(sapphire, "cycles:P", period=9).members[0].attr.precise_ip == 3
    assert planned(older, "cycles:P", period=9).members[0].attr.precise_ip == 2


@pytest.mark.parametrize(("options", "rate"), [({"track": ()}, (True, 1500)), ({"period": 777}, (False, 777))])
def test_an_event_that_loses_its_precision_gets_the_ordinary_default_rate(made_up_intel, options, rate):
    host = made_up_intel(max_precise=1).setting("perf_event_max_sample_rate", 1500).host
    attr = after_refusal(planned(host, "cycles:P", **options), errno.EOPNOTSUPP, host).members[0].attr
    assert (attr.precise_ip, attr.freq, attr.sample_period) == (0, *rate)


def test_a_memory_event_keeps_some_precision_and_has_its_mappings(made_up_intel):
    host = made_up_intel(max_precise=1).host
    plan = planned(host, mem.loads(host=host), track=DEFAULT_TRACK)
    assert after_refusal(plan, errno.EOPNOTSUPP, host) is None
    assert plan.groups[-1].members[0].attr.mmap_data
    older = after_refusal(plan, errno.EINVAL, host, lacks=lambda attr: SampleType.WEIGHT_STRUCT in attr.sample_type)
    assert older.members[0].attr.sample_type & (SampleType.WEIGHT | SampleType.WEIGHT_STRUCT) == SampleType.WEIGHT


def test_guests_are_left_out_only_where_the_pmu_needs_that(made_up):
    host = made_up().pmu("apple_firestorm_pmu", 9, cpus="0-3").host

    def as_apple(attr, exclude_guest):
        return 0 if exclude_guest else errno.EOPNOTSUPP

    plan = after_refusal(planned(host, "cycles"), errno.EOPNOTSUPP, host, bare_refusal=as_apple)
    assert plan.members[0].attr.exclude_guest
    assert after_refusal(planned(host, "cycles"), errno.EOPNOTSUPP, host) is None
    assert after_refusal(planned(host, "cycles:G"), errno.EOPNOTSUPP, host, bare_refusal=as_apple) is None


def test_ibs(made_up):
    newer = made_up().pmu("ibs_op", 11, format={"swfilt": "config2:0"}).host
    attr = planned(newer, "ibs_op//u", period=1001).members[0].attr
    assert (attr.config2, attr.sample_period) == (1, 992)
    whole = planned(newer, "ibs_op//", period=1600)
    attr = after_refusal(whole, errno.EACCES, newer).members[0].attr
    assert (whole.members[0].attr.config2, attr.config2, attr.exclude_kernel) == (0, 1, True)
    older = made_up().pmu("ibs_op", 11).host
    assert after_refusal(planned(older, "ibs_op//", period=1600), errno.EACCES, older) is None


@pytest.mark.parametrize(("fields", "config"), [("ip,phys_addr", 2), ("ip", 0)])
def test_spe_records_physical_addresses_when_they_are_asked_for(made_up, fields, config):
    host = made_up().pmu("arm_spe_0", 9, cpumask="0-3", format={"pa_enable": "config:1"}).host
    assert configs(planned(host, "arm_spe_0//", fields=fields)) == [[config]]


def test_a_memory_controller_belongs_to_its_own_package(made_up):
    machine = made_up().packages([0, 1], [2, 3]).pmu("amd_iommu_0", 30, cpumask="0", format=FORMAT)
    for number, cpu in enumerate("0022"):
        machine.pmu(f"amd_umc_{number}", 20 + number, cpumask=cpu, format=FORMAT)
    host = machine.host

    def opened_on(event, chosen):
        return [cpus_to_open(encoding, chosen, host) for encoding in perfev.parse_event(event, host).encodings]

    assert opened_on("amd_umc/event=1/", (1,)) == [[0], [0], [], []]
    assert opened_on("amd_umc/event=1/", (3,)) == [[], [], [2], [2]]
    assert opened_on("amd_umc/event=1/", None) == [[0], [0], [2], [2]]
    assert opened_on("amd_iommu_0/event=1/", (3,)) == [[0]]


@needs("perf_event", "no_hardware_pmu")
def test_a_pmu_that_sysfs_lists_is_not_called_missing(made_up):
    host = made_up().packages([0]).pmu("cpum_cf", 9).host
    with pytest.raises(perfev.UnsupportedError, match="the PMU cpum_cf does not have this event"):
        perfev.Counters("cycles:u", host=host, target=Thread())


@pytest.mark.parametrize(
    ("branches", "advice"), [("any", "only on the event branch-brs"), ("any_call", "cannot filter")]
)
def test_the_branch_sampling_of_zen_3_is_explained(made_up, monkeypatch, branches, advice):
    host = made_up().pmu("cpu", 4, format=FORMAT, events={"branch-brs": "event=0xc4"}).host
    member = planned(host, "cycles", branches=branches).members[0]
    monkeypatch.setattr(Attempt, "works", lambda _, attr, **more: SampleType.BRANCH_STACK not in attr.sample_type)
    assert advice in str(explain(Attempt("cycles", member.attr, host=host, encoding=member.encoding), errno.EINVAL))


@needs("corpus")
def test_intel_pt_is_described_as_perf_describes_it():
    recording = perfev.load(CORPUS / "perfdata/google+perf_data_converter/perf.data.intel_pt-4.14")
    (info,) = (each.data for each in recording.records(records.Unknown) if each.type == RecordType.AUXTRACE_INFO)
    host = perfev.Host(CORPUS / "sysfs/broadwell-ep")
    with perfev.perf_event_open(perfev.parse_event("dummy:u").attrs[0]) as fd:
        conversion = fd.mmap(0)._time_conversion()
    keywords = {"is_snapshot": False, "is_per_cpu": True, "is_cpu_wide": True}
    ours = trace_info.info_record(host.pmus["intel_pt"], conversion, None, **keywords)[8:]
    theirs, ours = (struct.unpack_from("<18Q", data) for data in (info, ours))
    # The kind of trace, the masks of the terms, the way in which switches are recorded, and the filter's length.
    for place in 0, 6, 7, 8, 9, 10, 11, 12, 15, 17:
        assert ours[place] == theirs[place], place

    plan = planned(host, "intel_pt//", target=Cpus(), track=())
    assert plan.members[0].attr.config == theirs[6]
    assert plan.groups[-1].members[0].attr.context_switch
