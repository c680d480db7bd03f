"""With an unstable TSC, a buffered sample has the time at which the buffer was emptied, and not its own."""

import pytest
from vm.inside import sysctl
from vm.simpmu import cpu
from vm.x86.common import SAMPLES_OF_TWO_CHILDREN, record_two_children, wrong_pids

import perfev
from perfev import pebs
from perfev.records import SwitchCpuWide


def assert_reattribute_declines(recording):
    with pytest.warns(perfev.PerfevWarning, match="time of the drain"):
        after = pebs.reattribute(recording)
    assert after.samples["pid"].tolist() == recording.samples["pid"].tolist()
    assert after.samples["tid"].tolist() == recording.samples["tid"].tolist()
    assert not after.samples["reattributed"].any()


@pytest.mark.parametrize(("callback", "wrong"), [(1, 0), (0, SAMPLES_OF_TWO_CHILDREN)], ids=["callback", "no callback"])
def test_reattribute_says_that_it_cannot_know_and_changes_nothing(callback, wrong):
    with sysctl("simpmu.scheduler_callback", callback):
        recording = record_two_children()
    assert wrong_pids(recording) == wrong
    assert_reattribute_declines(recording)


def test_it_declines_for_the_saved_file_too(tmp_path):
    perfev.save(record_two_children(), tmp_path / "perf.data")
    assert_reattribute_declines(perfev.load(tmp_path / "perf.data"))


def test_samples_that_never_waited_have_their_own_times():
    recording = record_two_children(fields="ip,tid,time,cpu,data_page_size")
    assert not cpu.last_record_was_buffered()
    after = pebs.reattribute(recording)
    # This clock stands still while a tick is late. A sample with the very time of a switch could be on either side.
    switch_times = {switch.time for switch in recording.records(SwitchCpuWide)}
    can_be_placed = [time not in switch_times for time in recording.samples["time"].tolist()]
    assert any(can_be_placed)
    assert after.samples["reattributed"].tolist() == can_be_placed
    assert wrong_pids(after) == 0


def test_a_counter_is_read_by_system_call_since_user_space_cannot_tell_the_time():
    before = cpu.user_reads()
    with perfev.Counters("instructions", target=perfev.Thread()) as counters:
        cpu.retire(1000)
        assert counters.read()["instructions"].value == 1000
    assert cpu.user_reads() == before
