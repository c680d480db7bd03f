"""Frames of call chains and branch stacks, and totals."""

import numpy as np
import pytest

import perfev
from perfev import BranchSampleType, CpuMode, SampleType, Software
from perfev import CallchainContext as Context
from perfev.analysis import top

from support import needs
from support.callers import own_stacks
from support.programs import STACK_FIELDS, Script, built, profile, stack_names

KERNEL = 0xFFFFFFFF81000000


def mapped(*configs, **attr):
    """Process 5 has the files a, b and c at 0x1000, 0x2000 and 0x3000."""
    script = Script(*configs, **attr).mmap(-1, KERNEL, 0x1000, "[kernel.kallsyms]_text", KERNEL)
    for number, name in enumerate("abc", start=1):
        script.mmap(5, number << 12, 0x1000, f"/no/{name}")
    return script


def files(samples, column="stack"):
    return ["".join(dso.strip("[")[0] for dso in samples.frames["dso"][row]) for row in samples[column]]


def test_real_stacks(samples):
    for leaf, callers in (
        ("inner", ["outer", "main"]),
        ("late", ["run", "main"]),
        ("never_returns", ["ends_in_a_call", "main"]),
    ):
        stacks = stack_names(samples[samples["symbol"] == leaf])
        assert np.mean([stack[:3] == [leaf, *callers] for stack in stacks]) > 0.9


@needs("x86_64")
def test_code_without_frame_pointers_shows_as_truncated(samples):
    bare = perfev.symbolize(profile(built("main.c", "-fomit-frame-pointer")))
    assert bare[bare["symbol"] == "inner"].truncated_share > 0.9
    assert samples[samples["symbol"] == "inner"].truncated_share < 0.1


@needs("perf_event", "program:cc")
def test_a_stack_at_the_kernels_limit_is_truncated():
    samples = perfev.symbolize(profile(built("main.c"), event="cpu-clock/max-stack=2/u"))
    assert samples[samples["symbol"] == "inner"].truncated_share == 1


def test_contexts_return_addresses_and_shares():
    script = mapped().sample(
        5, KERNEL, Context.KERNEL, KERNEL, KERNEL + 9, Context.USER, 0x2000, 0x2000, mode=CpuMode.KERNEL
    )
    script.sample(5, 0x1000, Context.USER, 0x1000, 0x9000).sample(5, 0x1000, Context.USER, 0x1000).sample(5, 0x3000)
    script.sample(5, 0x1000, 0x1000, 0x3001).sample(5, 0x1000, Context.GUEST, Context.GUEST_USER, 0x1000)
    samples = perfev.symbolize(script.recording())
    assert files(samples) == ["kkba", "au", "a", "c", "ac", "u"]
    assert samples["truncated"].tolist() == [False, True, True, False, False, False]
    assert samples.frames["kernel"][samples["stack"][0]].tolist() == [True, True, False, False]
    assert samples.truncated_share == 2 / 6


def test_the_shares_of_unknown(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp/perf-5.map").write_text("1000 100 known\n")
    script = Script().mmap(5, 0x1000, 0x1000, "//anon")
    for ip, caller in (0x1000, 0x1010), (0x1000, 0x1010), (0x1000, 0x1800), (0x1800, 0x1010):
        script.sample(5, ip, Context.USER, ip, caller)
    samples = perfev.symbolize(script.recording(), symfs=tmp_path)
    assert (samples.unknown_share, samples.unknown_stack_share, samples.truncated_share) == (0.25, 0.5, 0)


def test_deferred_user_parts_are_joined():
    script = mapped()
    for cookie in 7, 7, 8:
        script.sample(5, KERNEL, Context.KERNEL, KERNEL, Context.USER_DEFERRED, cookie, mode=CpuMode.KERNEL)
    samples = perfev.symbolize(script.deferred(7, 0x2000, 0x3001).recording())
    assert files(samples) == ["kbc", "kbc", "k"]
    assert samples["truncated"].tolist() == [False, False, True]


@pytest.mark.parametrize(("max_stack", "limit"), [(0, 127), (5, 5)])
def test_each_part_of_a_deferred_chain_has_its_own_limit(max_stack, limit):
    script = mapped(sample_max_stack=max_stack)
    for cookie, (in_kernel, in_user) in enumerate([(limit - 1, 509), (limit, 2), (1, 510), (4, 200)]):
        kernel_part = Context.KERNEL, *[KERNEL] * in_kernel
        script.sample(5, KERNEL, *kernel_part, Context.USER_DEFERRED, cookie, mode=CpuMode.KERNEL)
        script.deferred(cookie, *[0x2001] * in_user)
    script.sample(5, 0x2001, Context.USER, *[0x2001] * limit)
    assert perfev.symbolize(script.recording())["truncated_by"].tolist() == ["", "too deep", "too deep", "", "too deep"]


def with_deferred_chains(*argv):
    attr = perfev.parse_event("minor-faults").attrs[0].replace(defer_callchain=True)
    try:
        recording = profile(*argv, event=attr, fields=STACK_FIELDS)
    except perfev.Error:
        pytest.skip("needs a kernel that defers call chains")
    assert Context.USER_DEFERRED in recording.samples["callchain"].values
    return perfev.symbolize(recording)


@needs("perf_event", "root", "program:cc")
def test_deferred_chains_of_this_kernel():
    assert any("main" in stack for stack in stack_names(with_deferred_chains(built("main.c"))))


@needs("perf_event", "root", "program:cc")
@pytest.mark.parametrize(("depth", "found", "reason"), [(200, 200, ""), (1000, 509, "too deep")])
def test_how_deep_this_kernel_follows_a_deferred_chain(depth, found, reason):
    samples = with_deferred_chains(built("callers.c", "-pthread"), "recurse", str(depth), "1")
    assert list(own_stacks(samples[samples["symbol"] == "hit"])) == [
        (("hit", *["recurse"] * found, *([] if reason else ["main"])), reason)
    ]


def branches(*pairs):
    return [len(pairs), *(word for pair in pairs for word in (*pair, 0))]


def test_both_ends_of_each_branch():
    script = mapped(sample_type=SampleType.BRANCH_STACK, branch_sample_type=BranchSampleType.ANY)
    script.sample(5, 0x1000, more=branches((0x1000, 0x2000), (KERNEL, 0x3000))).sample(5, 0x1000, more=branches())
    samples = perfev.symbolize(script.recording())
    assert (files(samples, "branch_from"), files(samples, "branch_to")) == (["ak", ""], ["bc", ""])


def test_lbr_call_stacks_follow_the_kernels_part():
    script = mapped(sample_type=SampleType.BRANCH_STACK, branch_sample_type=BranchSampleType.CALL_STACK)
    calls = branches((0x2000, 0x1000), (0x3000, 0x2000))
    script.sample(5, 0x1010, more=calls).sample(5, 0x1010, Context.USER, 0x1010, 0x9999, more=calls)
    script.sample(5, KERNEL, Context.KERNEL, KERNEL, KERNEL + 9, mode=CpuMode.KERNEL, more=calls)
    script.sample(5, 0x1010, more=branches(*[(0x1000, 0x1000)] * 4))
    samples = perfev.symbolize(script.recording(pmu_caps={"cpu": {"branches": "4"}}))
    assert files(samples) == ["abc", "abc", "kkabc", "aaaaa"]
    assert samples["truncated"].tolist() == [False, False, False, True]


def rows(table):
    return [tuple(row.values()) for row in table]


def test_totals_are_exact_weighted_and_largest_first():
    script = (
        mapped().sample(5, 0x1000).sample(5, 0x1001).sample(5, 0x2000, period=2**60 + 1).sample(5, 0x2000, period=1)
    )
    assert rows(top(script.recording(), "dso")) == [("b", 2, 2**60 + 2, 1), ("a", 2, 2, pytest.approx(0))]


def test_events_are_kept_apart():
    script = mapped(Software.CPU_CLOCK, Software.PAGE_FAULTS).sample(5, 0x1000, period=30).sample(5, 0x2000, period=10)
    recording = script.sample(5, 0x1000, period=99, event=1).recording()
    clock, faults = (event.name for event in recording.events)
    assert rows(top(recording, ["dso"])) == [
        (clock, "a", 1, 30, 0.75),
        (clock, "b", 1, 10, 0.25),
        (faults, "a", 1, 99, 1),
    ]
    assert rows(top(recording, ["pid"], event=faults)) == [(5, 1, 99, 1)]
    assert rows(top(recording, [])) == [(clock, 2, 40, 1), (faults, 1, 99, 1)]
    with pytest.raises(perfev.EventError, match="no event 'cycles'"):
        top(recording, event="cycles")


def test_inclusive_totals_count_recursion_once():
    script = mapped().sample(5, 0x1000, 0x1000, 0x2001, 0x2002, 0x3001).sample(5, 0x3000, 0x3000, period=3)
    totals = top(script.recording(), ["pid", "dso"], inclusive=True)
    assert rows(totals) == [(5, "c", 2, 4, 1), (5, "a", 1, 1, 0.25), (5, "b", 1, 1, 0.25)]


def test_other_weights_and_bad_keys():
    recording = mapped().sample(5, 0x1000).sample(5, 0x2000).recording()
    samples = perfev.symbolize(recording).with_columns(cost=[0.5, 1.5])
    assert rows(top(samples, "path", weight="cost")) == [("/no/b", 1, 1.5, 0.75), ("/no/a", 1, 0.5, 0.25)]
    assert len(top(samples[:0])) == 0
    for call, message in [
        (lambda: top(recording.samples), "symbolize"),
        (lambda: top(samples, "stack"), "holds lists"),
        (lambda: top(samples, weight="comm"), "cannot be a weight"),
        (lambda: top(samples, "pid", inclusive=True), "inclusive"),
    ]:
        with pytest.raises(perfev.EventError, match=message):
            call()


def test_totals_warn_of_periods_that_were_not_loaded(tmp_path):
    perfev.save(mapped().sample(5, 0x1000, period=7).recording(), tmp_path / "file")
    with pytest.warns(perfev.PerfevWarning, match="periods were left out"):
        top(perfev.load(tmp_path / "file", fields=["ip"]), by="ip")


def test_an_empty_lbr_leaves_the_frames_that_the_kernel_walked():
    script = mapped(sample_type=SampleType.BRANCH_STACK, branch_sample_type=BranchSampleType.CALL_STACK)
    script.sample(5, KERNEL, Context.KERNEL, KERNEL, Context.USER, 0x2000, mode=CpuMode.KERNEL, more=branches())
    script.sample(5, 0x1010, Context.USER, 0x1010, more=branches()).sample(5, 0x3000, more=branches())
    samples = perfev.symbolize(script.recording())
    assert files(samples) == ["kb", "a", "c"]
    assert samples["truncated"].all()
    script.sample(5, KERNEL, Context.KERNEL, KERNEL, Context.USER, mode=CpuMode.KERNEL, more=branches())
    stacks = [stack.tolist() for stack in perfev.lbr.call_stacks(script.recording())]
    assert stacks == [[KERNEL, 0x2000], [0x1010], [0x3000], [KERNEL]]
