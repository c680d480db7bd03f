import itertools
import re
import subprocess
from collections import Counter

import pytest

import perfev
from perfev import Attr, BranchSampleType, CpuMode, SampleType, lbr

from support import CORPUS, needs

B = BranchSampleType
KERNEL = 0xFFFF_FFFF_8100_0000
MISSED, PREDICTED, WRONG_PATH = 1, 2, 1 << 24
KINDS = {
    "any": B.ANY,
    "any_call": B.ANY_CALL,
    "any_ret": B.ANY_RETURN,
    "ind_call": B.IND_CALL,
    "ind_jmp": B.IND_JUMP,
    "call": B.CALL,
    "cond": B.COND,
    "abort_tx": B.ABORT_TX,
    "stack": B.CALL_STACK,
    "call_stack": B.CALL_STACK,
}
QUALIFIERS = {
    "u": B.USER,
    "k": B.KERNEL,
    "hv": B.HV,
    "in_tx": B.IN_TX,
    "no_tx": B.NO_TX,
    "no_flags": B.NO_FLAGS,
    "no_cycles": B.NO_CYCLES,
    "save_type": B.TYPE_SAVE,
    "hw_index": B.HW_INDEX,
    "priv": B.PRIV_SAVE,
    "counter": B.COUNTERS,
}
NOT_WITH_A_STACK = B.ANY | B.ANY_CALL | B.ANY_RETURN | B.IND_CALL | B.COND | B.ABORT_TX | B.IN_TX | B.NO_TX | B.COUNTERS
READ_BY_PERF = [
    "google+perf_data_converter/perf.data.branch-4.14",
    "google+perf_data_converter/perf.data.branch_stack_spec",
    "google+perf_data_converter/perf.data.callgraph_and_branch-3.8",
    "google+perf_data_converter/perf.data.raw_callgraph_branch-3.4",
    "qemu-ppc64el/branches.file.data",
]


def test_every_word():
    assert {*KINDS.values(), *QUALIFIERS.values()} == set(B)
    for word, flag in KINDS.items():
        assert lbr.branch_sample_type(word) == lbr.branch_sample_type(word.upper()) == flag
    for word, flag in QUALIFIERS.items():
        assert lbr.branch_sample_type(word) == flag | B.ANY


def test_every_pair_of_words_is_taken_or_refused_by_name():
    for (first, a), (second, b) in itertools.permutations((KINDS | QUALIFIERS).items(), 2):
        both = a | b
        if (B.CALL_STACK in both and both & NOT_WITH_A_STACK) or both == B.IN_TX | B.NO_TX:
            with pytest.raises(perfev.EventError, match="cannot go with") as refusal:
                lbr.branch_sample_type(f"{first},{second}")
            assert all(f"'{flag.name.lower()}'" in str(refusal.value) for flag in (a, b))
        else:
            implied = 0 if first in KINDS or second in KINDS else B.ANY
            assert lbr.branch_sample_type(f"{first},{second}") == both | implied


def test_other_forms_and_unknown_words():
    for form in "any_call, u", ["any_call", "u"], B.ANY_CALL | B.USER, [B.ANY_CALL, "user"]:
        assert lbr.branch_sample_type(form) == B.ANY_CALL | B.USER
    with pytest.raises(perfev.EventError, match="Did you mean 'any_call'"):
        lbr.branch_sample_type("anycall")
    with pytest.raises(perfev.EventError, match="'call_stack' cannot go with 'cond'"):
        perfev.Sampler("cycles", branches="call_stack,cond")


def filtered(words):
    return Attr(sample_type=SampleType.BRANCH_STACK, branch_sample_type=lbr.branch_sample_type(words))


def stack(*entries):
    """Newest first: (from, to), with flags and cycles if given."""
    padded = [(*entry, 0, 0)[:4] for entry in entries]
    return len(entries), *(word for a, b, flags, cycles in padded for word in (a, b, flags | cycles << 4))


@pytest.fixture
def made(made_up_recording):
    # The flags above are in a little-endian machine's order.
    return lambda *attrs: made_up_recording(*attrs, byteorder="little")


def rows(table, *names):
    return [tuple(row[name] for name in names) for row in table]


def test_edges_and_their_mispredictions(made):
    recording = (
        made(filtered("any"))
        .sample(*stack((0x20, 0x10, MISSED), (0x20, 0x10, PREDICTED), (0, 0, PREDICTED), (0x30, 0x40)))
        .sample(*stack())
        .sample(*stack((0x20, 0x10), (0x50, 0x60, WRONG_PATH), (0x70, 0, PREDICTED)))
        .recording()
    )
    for source in recording, recording.samples:
        assert rows(lbr.hot_edges(source), "from_ip", "to_ip", "count", "share", "mispredicted", "mispredict_rate") == [
            (0x20, 0x10, 3, 0.6, 1, 0.5),
            (0x30, 0x40, 1, 0.2, None, None),
            (0x70, None, 1, 0.2, 0, 0.0),
        ]


def test_processes_share_only_the_kernels_addresses(made):
    both = stack((0x20, 0x10), (KERNEL + 8, KERNEL))
    recording = made(filtered("any")).sample(*both, pid=1).sample(*both, pid=2).recording()
    assert rows(lbr.hot_edges(recording), "pid", "to_ip", "count") == [(-1, KERNEL, 2), (1, 0x10, 1), (2, 0x10, 1)]
    assert rows(lbr.hot_edges(recording, by_process=False), "pid", "count") == [(-1, 2), (-1, 2)]


def test_blocks_and_their_cycles(made):
    recording = (
        made(filtered("any"))
        .sample(*stack((0x20, 0x10, 0, 5), (0x20, 0x10, 0, 65535), (0x20, 0x10, 0, 0), (0x08, 0x10, 0, 9)))
        .sample(*stack((0x44, 0x10), (0x30, 0x44)))
        .recording()
    )
    assert rows(lbr.basic_blocks(recording), "start_ip", "end_ip", "count", "timed", "cycles", "mean_cycles") == [
        (0x10, 0x20, 3, 2, 65540, 32770.0),
        (0x44, 0x44, 1, 0, None, None),
    ]


@pytest.mark.parametrize(
    "stacks",
    [
        pytest.param([[(0x20, 0x10)], [(0x20, 0x10)]], id="two samples"),
        pytest.param([[(0x20, 0x10), (0, 0), (0x20, 0x10)]], id="an empty entry"),
        pytest.param([[(0x20, 0x10), (0x30, 0)]], id="an unknown target"),
        pytest.param([[(0x20, 0x10), (0x20, 0x10, WRONG_PATH)]], id="a wrong path"),
        pytest.param([[(0x20, 0x10), (0x20, 0x30)]], id="backwards"),
        pytest.param([[(KERNEL, 0x10), (0x20, 0x10)]], id="into the kernel"),
    ],
)
def test_what_is_no_block(made, stacks):
    recording = made(filtered("any"))
    for entries in stacks:
        recording.sample(*stack(*entries))
    assert len(lbr.basic_blocks(recording.recording())) == 0


def test_call_stacks(made):
    calls = stack((0x210, 0x300), (0x110, 0x200), (0, 0))
    recording = (
        made(filtered("call_stack,u"), Attr())
        .sample(*calls, ip=0x310)
        .sample(event=1)
        .sample(*calls, ip=KERNEL, mode=CpuMode.KERNEL)
        .sample(*stack(), ip=0x105)
        .recording()
    )
    expected = [[0x310, 0x210, 0x110], [], [KERNEL, 0x300, 0x210, 0x110], [0x105]]
    assert [row.tolist() for row in lbr.call_stacks(recording)] == expected
    columns = {name: recording.samples[name] for name in recording.samples.columns if name != "ip"}
    without_ip = perfev.Samples(columns, recording.events, recording.metadata)
    assert lbr.call_stacks(without_ip)[0].tolist() == [0x300, 0x210, 0x110]
    assert len(lbr.call_stacks(recording.samples[:0])) == 0


@pytest.mark.parametrize(
    ("helper", "words", "need"),
    [
        (lbr.hot_edges, "call_stack", "not 'call_stack'"),
        (lbr.basic_blocks, "any_call", "branches='any'"),
        (lbr.basic_blocks, "any,in_tx", "branches='any'"),
        (lbr.call_stacks, "any", "branches='call_stack'"),
    ],
)
def test_each_helper_names_what_it_needs(made, helper, words, need):
    with pytest.raises(perfev.EventError, match=need):
        helper(made(filtered(words)).recording())
    with pytest.raises(perfev.EventError, match="no branch stack"):
        helper(made(Attr()).recording())
    with pytest.raises(TypeError, match="Recording or Samples, not str"):
        helper("perf.data")


def test_an_event_with_another_filter_is_left_out_with_a_warning(made):
    loop = stack((0x20, 0x10), (0x20, 0x10))
    recording = made(filtered("any"), filtered("cond")).sample(*loop).sample(*loop, event=1).recording()
    with pytest.warns(perfev.PerfevWarning, match="1 samples of other events"):
        assert lbr.basic_blocks(recording)["count"].tolist() == [1]
    assert lbr.hot_edges(recording)["count"].tolist() == [4]


@needs("corpus", "program:perf")
@pytest.mark.parametrize("name", READ_BY_PERF)
def test_real_recordings_agree_with_perf_script(name):
    path = CORPUS / "perfdata" / name
    text = subprocess.run(["perf", "script", "-fi", path, "-F", "brstack"], capture_output=True, text=True, check=True)
    edges, missed, blocks, cycles = Counter(), Counter(), Counter(), Counter()
    for line in text.stdout.splitlines():
        found = re.findall(r"0x(\w+)/0x(\w+)/([MP-])N?/./.?/(\d+)", line)
        entries = [(int(source, 16), int(target, 16), flag, int(taken)) for source, target, flag, taken in found]
        edges.update(entry[:2] for entry in entries if any(entry[:2]))
        missed.update(entry[:2] for entry in entries if any(entry[:2]) and entry[2] == "M")
        for (end, _, _, taken), (_, start, _, _) in itertools.pairwise(entries):
            if 0 < start <= end < start + 2**20:
                blocks[start, end] += 1
                cycles[start, end] += taken
    assert len(edges) > 20 and len(blocks) > 20

    def totals(table, first, second, value):
        return +Counter(
            dict(
                zip(zip(table[first].tolist(), table[second].tolist(), strict=True), table[value].tolist(), strict=True)
            )
        )

    recording = perfev.load(path)
    table = lbr.hot_edges(recording, by_process=False)
    assert totals(table, "from_ip", "to_ip", "count") == edges
    assert totals(table, "from_ip", "to_ip", "mispredicted") == missed
    assert table["count"].tolist() == sorted(edges.values(), reverse=True)
    table = lbr.basic_blocks(recording, by_process=False)
    assert totals(table, "start_ip", "end_ip", "count") == blocks
    assert totals(table, "start_ip", "end_ip", "cycles") == +cycles
    assert lbr.hot_edges(recording)["count"].sum() == edges.total()


@needs("corpus")
def test_stacks_made_from_a_trace_have_every_branch():
    recording = perfev.load(CORPUS / "perfdata/google+autofdo/perf-kernel.data")
    entries = recording.samples["branch_stack"].values
    assert lbr.basic_blocks(recording)["count"].sum() == len(entries) - len(recording.samples)
