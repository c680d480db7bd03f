"""Terms and aliases, on the sysfs trees of real machines."""

import os
import subprocess
import sys

import pytest

import perfev
from perfev import EventError, Host, parse_event

from support import CORPUS, needs
from support.hosts import MadeUpMachine

pytestmark = needs("corpus")


def real(name):
    return Host(CORPUS / "sysfs" / name)


def completed(tmp_path, name):
    """The partial trees have no type files."""
    machine = MadeUpMachine(tmp_path, like=name)
    for number, pmu in enumerate(sorted(machine.host.pmus, reverse=True)):
        machine.pmu(pmu, 4 + 6 * number)
    return machine


@pytest.mark.parametrize(
    ("tree", "text", "expected"),
    [
        ("broadwell-ep", "cpu/event=0xcd,umask=1,ldlat=30/pp", (4, 0x1CD, 30)),
        ("broadwell-ep", "cpu/mem-loads/", (4, 0x1CD, 3)),
        ("broadwell-ep", "cpu/mem-loads,ldlat=28/", (4, 0x1CD, 28)),
        ("broadwell-ep", "cpu/ldlat=28,mem-loads/", (4, 0x1CD, 28)),
        ("broadwell-ep", "CPU/Event=Mem_Loads/", (4, 0x1CD, 3)),
        ("broadwell-ep", "mem-loads/ldlat=9/", (4, 0x1CD, 9)),
        ("broadwell-ep", "cpu/mem-loads,config1=50,config=0x2cd/", (4, 0x2CD, 50)),
        ("broadwell-ep", "cycles-ct", (4, 0x30000003C, 0)),
        ("broadwell-ep", "cpu/event=0x3c,inv,cmask=2/", (4, 0x280003C, 0)),
        ("broadwell-ep", "cpu/r1a8,edge/", (4, 0x401A8, 0)),
        ("broadwell-ep", "cpu/cycles/", (0, 0, 0)),
        ("broadwell-ep", "cpu/offcore_rsp=0xffffffffffffffff/", (4, 0, 2**64 - 1)),
        ("broadwell-ep", "uncore_qpi_0/event=0x1ff/", (None, 0x2000FF, 0)),
        ("qemu-aarch64", "armv8_pmuv3/cpu_cycles,long/", (10, 0x11, 1)),
        ("qemu-power10", "cpu/mem-loads,thresh_cmp=5/", (4, 0x35340401E0, 5)),
        ("qemu-power10", "cpu/pmcxsel=0x11,mem-loads/", (4, 0x3534040111, 0)),
    ],
)
def test_encodings(tree, text, expected):
    (attr,) = parse_event(text, real(tree)).attrs
    assert (expected[0] and attr.type, attr.config, attr.config1) == expected


@pytest.mark.parametrize(
    ("tree", "text", "config", "config1"),
    [
        ("partial-amd-uncore", "amd_df/event=0x3fff/", 0xFF | 0xF << 32 | 3 << 59, 0),
        ("partial-amd-uncore", "amd_df/event=0x1100,umask=2/", 1 << 32 | 1 << 59 | 0x200, 0),
        ("partial-pantherlake", "cpu_core/umask=0x1234/", 0x34 << 8 | 0x12 << 40, 0),
        ("partial-skylakex-cha", "cha/filter_isoc,filter_opc1=0x3ff/", 0, 1 << 63 | 0x3FF << 51),
    ],
)
def test_split_ranges(tmp_path, tree, text, config, config1):
    (attr,) = parse_event(text, completed(tmp_path, tree).host).attrs
    assert (attr.config, attr.config1) == (config, config1)


def test_parameters_must_be_given(tmp_path):
    machine = completed(tmp_path, "partial-power-hv24x7")
    machine.pmu(
        "hv_24x7",
        format={"domain": "config:0-3", "core": "config:16-31", "offset": "config:32-63", "lpar": "config1:0-15"},
    )
    with pytest.raises(EventError, match="needs a value for core and lpar"):
        parse_event("hv_24x7/HPM_TLBIE__VCPU_HOME_CHIP/", machine.host)
    (attr,) = parse_event("hv_24x7/hpm_tlbie__vcpu_home_chip,core=2,lpar=3/", machine.host).attrs
    assert (attr.config, attr.config1) == (0x358_0002_0004, 3)


def test_scale_unit_and_boxes():
    host = real("broadwell-ep")
    energy = parse_event("energy-pkg", host)
    assert (energy.scale, energy.unit, energy.encodings[0].cpus, energy.encodings[0].shared) == (
        2**-32,
        "Joules",
        (0, 10),
        True,
    )
    for text in "uncore_imc/cas_count_read/", "imc/cas_count_read/", "uncore_imc_*/cas_count_read/", "cas_count_read":
        event = parse_event(text, host)
        assert [encoding.pmu for encoding in event.encodings] == [f"uncore_imc_{n}" for n in range(5)]
        assert (event.scale, event.unit, len({attr.type for attr in event.attrs})) == (64 / 2**20, "MiB", 5)
    assert len(parse_event("uncore_cbox_1/event=1/", host).attrs) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu/event=0x100/", "event=0x100 does not fit: on cpu it goes up to 0xff"),
        ("cpu/evnt=1/", "Did you mean 'event'"),
        ("cpu/mem-loads,mem-stores/", "one event"),
        ("cpu/cycles,cmask=1/", "generic event"),
        ("c6-residency", "different things on cstate_core, cstate_pkg"),
        ("power/energy-pgk/", "Did you mean 'energy-pkg'"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(EventError, match=message):
        parse_event(text, real("broadwell-ep"))


@pytest.mark.parametrize("tree", ["broadwell-ep", "qemu-aarch64", "qemu-power10"])
def test_every_listed_event_resolves(tree):
    names = perfev.list_events("pmu", real(tree))
    assert len(names) >= 4
    assert all(parse_event(name, real(tree)).attrs for name in names)


def test_generic_events_go_to_each_core_type(tmp_path):
    host = completed(tmp_path, "partial-alderlake").pmu("cpu_core", cpus="0-7").pmu("cpu_atom", cpus="8-15").host
    assert {(e.pmu, e.attr.type, e.attr.config, e.cpus[0]) for e in parse_event("instructions", host).encodings} == {
        ("cpu_core", 0, 4 << 32 | 1, 0),
        ("cpu_atom", 0, 10 << 32 | 1, 8),
    }
    assert {(attr.type, attr.config) for attr in parse_event("r3c", host).attrs} == {(4, 0x3C), (10, 0x3C)}
    assert [attr.config for attr in parse_event("cpu_atom/LLC-loads/", host).attrs] == [10 << 32 | 2]


def test_what_a_folder_lacks_is_unknown_until_needed():
    host = real("partial-amd-uncore")
    assert (host.paranoid, host.kernel_version, host.package_of(0), host.pmus["amd_df"].type) == (None,) * 4
    assert parse_event("minor-faults", host)
    with pytest.raises(EventError, match="type number of the PMU amd_df is unknown"):
        parse_event("amd_df/event=1/", host)
    with pytest.raises(perfev.UnsupportedError, match="online CPUs are unknown"):
        _ = host.online_cpus


def run_as(pmu, code):
    prelude = f"import perfev\nhost = perfev.Host({str(CORPUS / 'sysfs/broadwell-ep')!r})\n"
    environment = os.environ | {"LIBPFM_FORCE_PMU": pmu}
    done = subprocess.run([sys.executable, "-c", prelude + code], env=environment, capture_output=True, text=True)
    return done.stdout.strip() or done.stderr.splitlines()[-1]


@needs("libpfm", "x86_64")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mem_load_retired.l3_miss", "Attr(type=4, config=0x20d1)"),
        ("MEM_LOAD_RETIRED:L3_MISS", "Attr(type=4, config=0x20d1)"),
        (
            "mem_load_retired.l3_miss:upp",
            "Attr(type=4, config=0x20d1, exclude_kernel=True, exclude_hv=True, precise_ip=2)",
        ),
        ("mem_load_retired.l3_miss/period=7/", "Attr(type=4, config=0x20d1, sample_period=7)"),
        ("mem_trans_retired.load_latency:ldlat=30", "Attr(type=4, config=0x1cd, config1=0x1e)"),
        ("mem_load_retired.l9_miss", "libpfm4 cannot encode"),
        ("mem_lod_retired.l3_miss", "Did you mean 'mem_load_retired'"),
    ],
)
def test_vendor_names(text, expected):
    assert expected in run_as("skl", f"print(perfev.parse_event({text!r}, host).attrs[0])")


def test_without_libpfm4_the_error_says_so(monkeypatch):
    monkeypatch.setattr("perfev.events.libpfm._library", lambda: None)
    with pytest.raises(EventError, match="libpfm4, which is not installed"):
        parse_event("mem_load_retired.l3_miss")


def test_an_unknown_level_of_the_topology():
    host = perfev.Host()
    for ask in host.domains, lambda level: host.topology_id(0, level):
        with pytest.raises(ValueError, match=r"'socket' is no level.*package"):
            ask("socket")
