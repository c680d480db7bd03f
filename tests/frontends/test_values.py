"""Options as people type them, and messages as the command line words them."""

import pickle
from argparse import ArgumentTypeError

import pytest

import perfev
from perfev.errors import Message, Remedy
from perfev.frontends import values
from perfev.frontends.cli.listing import what_is_not_listed
from perfev.frontends.cli.messages import SHELL_SPELLINGS, describe
from perfev.frontends.cli.target_options import add_target_options
from perfev.frontends.event_choice import choose
from perfev.frontends.parsing import Parser
from perfev.frontends.sampling import add_sampling_options

from support.hosts import MadeUpMachine


@pytest.mark.parametrize("text", ["12,34", "12 34", "12\n34\n", " 12, 34,", "12\r\n34", "12\N{FULLWIDTH COMMA}34"])
def test_lists_of_ids(text):
    assert values.task_ids(text) == [12, 34]


@pytest.mark.parametrize("text", ["1500", "1_500", " 1500 ", "1500ms", "1500 MS", "1.5s", "1.5 sec", ".025min"])
def test_durations(text):
    assert values.duration(text) == 1.5


@pytest.mark.parametrize("text", ["", "1,500", "1.500", "1,5s", "-5", "1e3", "5m", "nan", "inf"])
def test_a_duration_that_could_mean_two_things_or_nothing_is_refused(text):
    with pytest.raises(ArgumentTypeError, match="a time with a unit"):
        values.duration(text)


@pytest.mark.parametrize("text", ["16384", "16384B", "16K", "16k", "16 KiB", "16kb"])
def test_sizes(text):
    assert values.byte_size(text) == 16384


def test_lists_add_up_and_a_repeated_value_does_no_harm():
    parser = Parser("test", None)
    add_sampling_options(parser)
    add_target_options(parser)
    options = parser.parse(["-p", "1,2", "-p", "3", "--pid=2", "-b", "-j", "u,k", "-c", "5", "-c", "5"])
    assert (options.pid, options.branches, options.count) == ([1, 2, 3], ["any", "u", "k"], 5)
    assert parser.parse(["-t", "1", "-t", "2"]).tid == [1, 2]
    assert parser.parse(["-C", "0-1", "-C", "5", "-c", "6"]).cpu == [0, 1, 5]


def test_a_remedy_is_respelled_and_the_same_words_in_a_name_are_not():
    message = Message("max_ratio.data: ", Message("raise ", Remedy.MAX_RATIO))
    error = pickle.loads(pickle.dumps(perfev.FormatError(message, 16)))
    assert str(error) == "max_ratio.data: raise max_ratio (at offset 0x10)"
    assert describe(error) == "max_ratio.data: raise --max-ratio (at offset 0x10)"
    for problem in perfev.ResourceError(1, message), perfev.EventError(message), perfev.PerfevWarning(message):
        assert describe(problem) == "max_ratio.data: raise --max-ratio"
    assert set(SHELL_SPELLINGS) == set(Remedy)


@pytest.mark.parametrize("pmus", [{"cpu": 4, "software": 1}, {}])
def test_no_hardware_pmu_is_said_only_where_sysfs_shows_that(tmp_path, pmus):
    machine = MadeUpMachine(tmp_path)
    for name, number in pmus.items():
        machine.pmu(name, number)

    def try_out(names):
        if "cycles" in names:
            raise perfev.UnsupportedError(2, "refused")

    assert choose((), ["cycles", "task-clock"], try_out, machine.host).notes() == [
        "not supported by this machine: cycles"
    ]
    assert "no hardware PMU" not in " ".join(what_is_not_listed(machine.host))
