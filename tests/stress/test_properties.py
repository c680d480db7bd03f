import io
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import perfev
from perfev import Attr
from perfev.abi.attr import FIELDS
from perfev.events import generic

from support import LONG, encoding, fuzz_targets
from support.device import DATA_HEAD, PAGE, Device
from support.hosts import MadeUpMachine

EFFORT = settings(
    max_examples=2000 if LONG else 60,
    derandomize=not LONG,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
ORDERS = st.sampled_from(["little", "big"])
SEEDS = st.integers(0, 2**32)


@st.composite
def fields(draw):
    """At most one member of each union."""
    names = draw(
        st.lists(
            st.sampled_from(sorted(set(FIELDS) - {"size", "clockid", "aux_action"})),
            unique_by=lambda n: FIELDS[n].shift,
        )
    )
    return {name: draw(st.integers(0, FIELDS[name].mask)) for name in names}


@EFFORT
@given(fields(), ORDERS)
def test_an_attr_survives_its_bytes(values, order):
    attr = Attr(**values)
    again = Attr.from_bytes(attr.replace(size=attr.min_size).to_bytes(order), order)
    assert again == attr == Attr(**{"freq": False, "watermark": False} | attr.to_dict())
    assert {name: getattr(again, name) for name in values} == values


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    terms = {"event": "config:0-7,32-35,59-60", "umask": "config:8-15", "wide": "config2:0-63"}
    return MadeUpMachine(tmp_path_factory.mktemp("host")).pmu("box", 20, format=terms).host


GENERIC = [Attr(type=kind, config=config) for kind in (0, 1, 3) for config in generic.names_by_type(kind)]
BREAKPOINTS = st.builds(
    lambda slot, length, kind: Attr(type=5, bp_addr=8 * slot, bp_len=length, bp_type=kind),
    st.integers(0, 2**60),
    st.sampled_from([1, 2, 4, 8]),
    st.integers(1, 3),
)
RAW = st.builds(Attr, type=st.just(4), config=st.integers(0, 2**64 - 1))


@EFFORT
@given(
    st.sampled_from(GENERIC) | RAW | BREAKPOINTS,
    st.sets(st.sampled_from(["user", "kernel", "hv"]), max_size=2),
    st.integers(0, 3),
)
def test_an_event_survives_its_name(host, attr, excluded, precise):
    attr = attr.replace(**{f"exclude_{mode}": True for mode in excluded}, precise_ip=precise)
    assert perfev.parse_event(generic.name_of(attr), host).attrs == (attr,)


@EFFORT
@given(st.integers(0, 2**14 - 1), st.integers(0, 255), st.integers(0, 2**64 - 1), st.randoms())
def test_terms_can_be_read_back_from_the_attr(host, event, umask, wide, rng):
    terms = rng.sample([f"event={event:#x}", f" Umask = {umask}", f"wide={wide}"], 3)
    (attr,) = perfev.parse_event(f"box/{','.join(terms)}/", host).attrs
    found = attr.config & 0xFF | (attr.config >> 32 & 0xF) << 8 | attr.config >> 59 << 12
    assert (found, attr.config >> 8 & 0xFFFFFF, attr.config2) == (event, umask, wide)


@EFFORT
@given(SEEDS, ORDERS, st.integers(1, 40), st.integers(1, 3000))
def test_objects_columns_save_and_stream_agree(seed, order, count, batch_size):
    attrs, records, expected = encoding.random_recording(seed, order, count + 1)
    recording = encoding.decoded(attrs, records, order)
    encoding.assert_objects_agree_with_columns(recording.samples)
    saved = io.BytesIO()
    perfev.save(recording, saved)
    batches = perfev.stream(io.BytesIO(saved.getvalue()), batch_size=batch_size)
    for samples in (
        recording.samples,
        perfev.load(io.BytesIO(saved.getvalue())).samples,
        [s for b in batches for s in b.samples],
    ):
        assert list(map(encoding.values_of, samples)) == expected


@EFFORT
@given(SEEDS)
def test_any_record_survives_a_split_at_every_point_of_the_wrap(seed):
    rng = random.Random(seed)
    attr = encoding.random_attr(rng)
    sample, device = encoding.RandomSample(attr, rng, encoding.NATIVE), Device(attr)
    for before_the_end in range(0, len(sample.data) + 8, 8):
        for offset in DATA_HEAD, DATA_HEAD + 8:
            device.set(offset, PAGE - before_the_end)
        device.write(sample.data)
        assert list(map(encoding.values_of, device.ring.drain().samples)) == [sample.expected | {"event": 0}]


@pytest.mark.parametrize("target", fuzz_targets.TARGETS)
def test_damaged_input_gives_a_result_or_the_parser_s_error(target, rounds):
    """A blind, seeded little brother of `make fuzz`."""
    rng, seeds = random.Random(None if LONG else 0), fuzz_targets.seeds(target)
    for _ in rounds(400):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([1, 1, 1, 4])] = rng.choice(
                [rng.randbytes(1), b"\0", b"\xff" * 4, data[at // 2 :][:3]]
            )
        fuzz_targets.TARGETS[target](bytes(data))
