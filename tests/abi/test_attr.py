import copy
import pickle
import random
import struct

import pytest

import perfev
from perfev import Attr, EventError, FormatError, SampleType
from perfev.abi.attr import FIELDS, SIZES


def test_fields_default_to_zero_and_size_to_the_newest():
    assert bytes(Attr()) == struct.pack("II", 0, 144) + bytes(136)


@pytest.mark.parametrize("name", sorted(set(FIELDS) - {"size", "clockid"}))
def test_each_field_holds_its_range_and_no_more(name):
    top = (1 << FIELDS[name].width) - 1
    assert getattr(Attr(**{name: top}), name) == top
    for bad in top + 1, -1:
        with pytest.raises(EventError, match=f"{name}={bad} does not fit"):
            Attr(**{name: bad})


def test_clockid_is_signed():
    assert Attr.from_bytes(bytes(Attr(clockid=-6))).clockid == -6
    with pytest.raises(EventError, match="clockid"):
        Attr(clockid=1 << 31)


def test_wrong_names_and_types_are_named():
    with pytest.raises(TypeError, match="Did you mean 'sample_period'"):
        Attr(sample_perod=1)
    with pytest.raises(TypeError, match="config must be an integer, not float"):
        Attr(config=1.5)


def test_it_is_an_immutable_value():
    attr = Attr(type=1, config=5, sample_type=SampleType.IP | SampleType.TID)
    with pytest.raises(AttributeError, match="replace"):
        attr.config = 2
    assert attr.replace(config=2).config == 2
    assert attr.config == 5
    assert {attr, pickle.loads(pickle.dumps(attr)), copy.deepcopy(attr), attr.replace(size=64)} == {attr}
    assert repr(attr) == "Attr(type=1, config=5, sample_type=IP|TID)"


def test_union_members_share_a_value():
    assert Attr(bp_addr=8).config1 == 8
    assert (Attr(sample_freq=99).freq, Attr(sample_period=99).freq) == (True, False)
    assert Attr(wakeup_watermark=4096).watermark
    assert Attr(aux_pause=True).aux_action in (2, 1 << 30)
    with pytest.raises(EventError, match="config1 and bp_addr are the same field"):
        Attr(config1=1, bp_addr=2)


def test_size_must_hold_the_fields_in_use():
    assert [Attr().min_size, Attr(sig_data=1).min_size, Attr(config3=1).min_size] == [64, 128, 136]
    with pytest.raises(EventError, match="size=128"):
        Attr(size=128, config3=1)
    assert Attr(size=64).replace(config4=1).size == 144


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("size", [*SIZES, 176, 256])
def test_any_bytes_survive_a_round_trip(size, order):
    data = bytearray(random.Random(size).randbytes(size))
    data[4:8] = size.to_bytes(4, order)
    assert Attr.from_bytes(data, order).to_bytes(order) == data


def test_big_endian_bit_fields_start_at_the_top():
    data = Attr(type=1, disabled=True, precise_ip=2, sample_max_stack=3).to_bytes("big")
    assert data[:8] == bytes([0, 0, 0, 1, 0, 0, 0, 144])
    assert int.from_bytes(data[40:48], "big") == 1 << 63 | 2 << 47
    assert data[108:110] == b"\0\3"


@pytest.mark.parametrize(
    "data", [b"", bytes(63), struct.pack("II", 0, 200) + bytes(100), struct.pack("II", 0, 8) + bytes(99)]
)
def test_bytes_that_are_no_attr(data):
    with pytest.raises(FormatError, match="perf_event_attr"):
        Attr.from_bytes(data)


def test_unknown_enum_values_are_no_error():
    assert perfev.RecordType(200) == 200
    assert perfev.BranchType(99).name == "UNKNOWN_99"
    assert "IP|0x10000000000" in repr(Attr(sample_type=1 | 1 << 40))


def test_register_names():
    assert perfev.register_names(perfev.register_mask("RIP, sp r15", "x86_64"), "x86_64") == ("sp", "ip", "r15")
    last = {
        arch: perfev.register_mask(name, arch).bit_length() - 1
        for arch, name in [("aarch64", "pc"), ("ppc64le", "nip"), ("s390x", "pc")]
    }
    assert last == {"aarch64": 32, "ppc64le": 32, "s390x": 33}
    assert perfev.register_names(0b101, "riscv64") == ("reg0", "reg2")
    with pytest.raises(EventError, match="unknown register 'x99'"):
        perfev.register_mask(["x99"], "aarch64")
