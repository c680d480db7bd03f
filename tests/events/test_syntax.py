import re
import subprocess

import pytest

import perfev
from perfev import Attr, EventError, parse_event, parse_events
from perfev.events import generic

from support import needs
from support.hosts import MadeUpMachine

USER = {"exclude_kernel": True, "exclude_hv": True}
ENCODINGS = {
    "cycles": Attr(type=0, config=0),
    "cpu-cycles": Attr(type=0, config=0),
    "instructions": Attr(type=0, config=1),
    "branches": Attr(type=0, config=4),
    "branch-misses": Attr(type=0, config=5),
    "idle-cycles-backend": Attr(type=0, config=8),
    "ref-cycles": Attr(type=0, config=9),
    "faults": Attr(type=1, config=2),
    "cs": Attr(type=1, config=3),
    "migrations": Attr(type=1, config=4),
    "minor-faults": Attr(type=1, config=5),
    "cgroup-switches": Attr(type=1, config=11),
    "L1-dcache-loads": Attr(type=3, config=0),
    "L1-dcache-store-misses": Attr(type=3, config=0x10100),
    "l1i-prefetch-miss": Attr(type=3, config=0x10201),
    "LLC-misses": Attr(type=3, config=0x10002),
    "Data-TLB-write-refs": Attr(type=3, config=0x103),
    "branch-load-misses": Attr(type=3, config=0x10005),
    "node-stores": Attr(type=3, config=0x106),
    "r01c2": Attr(type=4, config=0x1C2),
    "rffffffffffffffff": Attr(type=4, config=2**64 - 1),
    "cycles:u": Attr(**USER),
    "cycles:k": Attr(exclude_user=True, exclude_hv=True),
    "cycles:uk": Attr(exclude_hv=True),
    "cycles:h": Attr(exclude_user=True, exclude_kernel=True),
    "cycles:upp": Attr(**USER, precise_ip=2),
    "cycles:G": Attr(exclude_host=True),
    "cycles:H": Attr(exclude_guest=True),
    "cycles:IDe": Attr(exclude_idle=True, pinned=True, exclusive=True),
    "r1a8:u": Attr(type=4, config=0x1A8, **USER),
    "cycles/period=1000/u": Attr(sample_period=1000, **USER),
    "mem:0x1000": Attr(type=5, bp_type=3, bp_addr=0x1000, bp_len=4),
    "mem:0x1000/8:w": Attr(type=5, bp_type=2, bp_addr=0x1000, bp_len=8),
    "mem:4096/2:w:u": Attr(type=5, bp_type=2, bp_addr=0x1000, bp_len=2, **USER),
    "mem:0x1000:u": Attr(type=5, bp_type=3, bp_addr=0x1000, bp_len=4, **USER),
    "software/config=5,config1=2/": Attr(type=1, config=5, config1=2),
}


@pytest.fixture
def host(tmp_path):
    return MadeUpMachine(tmp_path).pmu("software", 1).host


@pytest.mark.parametrize("text", ENCODINGS)
def test_encodings(text, host):
    event = parse_event(text, host)
    assert (event.name, event.attrs) == (text, (ENCODINGS[text],))
    assert parse_event(generic.name_of(event.attrs[0]), host).attrs[0].config == event.attrs[0].config


@needs("program:perf")
@pytest.mark.parametrize(
    "text", [*ENCODINGS, *(name for names in generic.names_by_type(3).values() for name in names[:1])]
)
def test_perf_encodes_it_the_same(text):
    if len(perfev.Host().core_pmus) > 1:
        pytest.skip("needs a CPU that is not hybrid")
    report = subprocess.run(["perf", "stat", "-vv", "-e", text, "true"], capture_output=True, text=True).stderr
    first = report.partition("perf_event_attr:")[2].partition("-----")[0]
    assert first, report
    found = re.findall(r"^  (?:\{ \w+, )?(\w+)(?: \})? +(0x[0-9a-f]+|\d+)", first, re.MULTILINE)
    theirs = {{"sample_freq": "sample_period"}.get(name, name): int(value, 0) for name, value in found}
    compared = ["type", "config", "config1", "config2", "bp_type", "precise_ip", "pinned", "exclusive"]
    compared += [f"exclude_{mode}" for mode in ("user", "kernel", "hv", "idle", "host")]
    ours = parse_event(text).attrs[0]
    assert {name: getattr(ours, name) for name in compared} == {name: theirs.get(name, 0) for name in compared}


@pytest.mark.parametrize(
    "typed",
    [
        "Minor-Faults:u",
        "MINOR-FAULTS:U",
        "  minor-faults : u\r\n",
        "minor_faults:u",
        "minor faults:u",
        "\ufeffminor-faults:u\u200b",
        "minor\N{EN DASH}faults:u\N{NO-BREAK SPACE}",
        "minor-faults\N{FULLWIDTH COLON}u",
        "minor-faults:u,",
        "Software / Config = 0X5 / u",
    ],
)
def test_names_as_people_type_them(typed, host):
    assert parse_event(typed, host).attrs == parse_event("minor-faults:u", host).attrs


def test_lists_and_groups(host):
    first, group, last = parse_events("cs, {cycles:k ,software/config=5,name=mine/}:uD,mem:0x10/8:w", host)
    assert (first.name, group.name, last.name) == ("cs", "{cycles:k,mine}", "mem:0x10/8:w")
    assert group.attrs == (Attr(exclude_hv=True, pinned=True), Attr(type=1, config=5, **USER))
    with pytest.raises(EventError, match="names 2 events"):
        parse_event("cs,faults", host)


def test_terms_for_sampling(host):
    attr = parse_event("cycles/freq=99,call-graph=lbr,max-stack=5/P", host).attrs[0]
    assert (attr.freq, attr.sample_freq, attr.sample_max_stack, attr.precise_ip) == (True, 99, 5, 3)
    assert attr.sample_type == perfev.SampleType.CALLCHAIN | perfev.SampleType.BRANCH_STACK
    assert parse_event("cycles/name='a,b/c'/", host).name == "a,b/c"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "name is missing"),
        ("cs,,faults", "name is missing, at character 4"),
        ("{cs", "'}' is missing"),
        ("cs}", "not expected"),
        ("{cs,{faults}}", "name is missing"),
        ("software/config=1", "no closing"),
        ("software/config=/", "name=value"),
        ("software/config=x/", "must be a number"),
        ("software/confg=1/", "Did you mean 'config'"),
        ("sofware/config=1/", "Did you mean 'software'"),
        ("cycels", "Did you mean 'cycles'"),
        ("cycels:u", "Did you mean 'cycles'"),
        ("page-faults task-clock", "Separate events with commas, as in 'page-faults,task-clock'"),
        ("page-faults; task-clock", "Separate events with commas"),
        ("L1-icache-stores", "unknown event"),
        ("cycles:z", "unknown modifier 'z'"),
        ("cycles:pppp", "up to 3"),
        ("cycles:W", "weak groups"),
        ("cycles/perod=1/", "Did you mean 'period'"),
        ("mem:0x1000/3", "bad length"),
        ("mem:0x1001/8", "bad alignment"),
        ("mem:0x1000:wx", "access is"),
        ("mem:zz", "address must be a number"),
    ],
)
def test_mistakes_are_named(text, message, host):
    with pytest.raises(EventError, match=message):
        parse_events(text, host)


def test_listing(tmp_path):
    machine = MadeUpMachine(tmp_path)
    assert list(perfev.list_events("M*-Faults", machine.host)) == ["minor-faults", "major-faults"]
    assert "cycles" not in perfev.list_events(host=machine.host)
    machine.pmu(
        "cpu", 4, format={"event": "config:0-7"}, events={"slots": "event=4", "slots.unit": "slots", "pick": "event=?"}
    )
    listed = perfev.list_events(host=machine.host)
    assert {"cycles", "LLC-loads", "cpu/slots/", "cpu/pick,event=?/"} <= set(listed)
    assert all(parse_event(name.replace("?", "1"), machine.host) for name in listed)
    assert [(name.kind, name.unit) for name in perfev.list_events("slots", machine.host)] == [("pmu", "slots")]
    assert len(perfev.list_events("software", machine.host)) == 12
    assert repr(perfev.list_events("nothing", machine.host)) == "no events"
