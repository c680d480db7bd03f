"""perf's language of formulas."""

import pickle

import pytest

import perfev
from perfev import Cpus, EventError, Formula, Thread

from support.hosts import MadeUpMachine
from support.metrics import groups, plan, read

COUNTS = {"page-faults": 8, "major-faults": 0, "cs": 2, "cs:u": 1, "software/config=3,config1=0/": 5}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    machine = MadeUpMachine(tmp_path_factory.mktemp("machine")).packages([0, 1], [2, 3]).pmu("software", 1)
    for cpu in range(4):
        machine.write(f"sys/devices/system/cpu/cpu{cpu}/topology/core_id", 0)
        machine.pmu(f"uncore_box_{cpu}", 20 + cpu, cpumask="0,2", events={"ticks": "config=1"})
    machine.write("sys/devices/system/cpu/present", "0-5")
    return machine.write("proc/cpuinfo", "flags : fpu tsc\nbogomips : 4200.00").host


def result(host, expression, *others, **keywords):
    return read(plan(host, Formula("it", expression), *others, **keywords), COUNTS, seconds=0.5)["it"]


@pytest.mark.parametrize(
    ("expression", "value"),
    {
        "1 + 2 * 3": 7,
        "(1 + 2) * 3": 9,
        "10 - 3 - 2": 5,
        "24 / 4 / 2 * 3": 9,
        "2 * 3 + 4 * 5 - 6 / 2": 23,
        "-2 * -cs - -1": 5,
        "-7.9 % 4": -3,
        "1e3 + 1E+1 + 5e-1 + .25 + 1. + 0x10": 1027.75,
        "min(cs, 1) + max(cs, 1 if 0 else 3)": 4,
        "d_ratio(1, cs)": 0.5,
        "1 + 1 > 1": 1,
        "cs < 2": 0,
        "6 & 1": 1,
        "1 | 1 ^ 1": 1,
        "1 ^ 1 & 0": 1,
        "0 & 0 < 1": 0,
        "cs ^ cs": 0,
        "1 + 1 if cs > 2 else 3 if cs > 1 else 4": 3,
        r"1 / major\-faults if major\-faults else 7": 7,
        r"1 / major\-faults > 1 | cs": 1,
        r"1 / major\-faults > 1 & 0": 0,
        r"page\-faults - cs:u": 7,
        r"page\-faults-cs": 6,
        r"software@config\=3\,config1\=0@ / duration_time": 10,
        "#smt_on + #SMT_on": 2,
        "#num_cpus * 1000 + #num_cpus_online * 100 + #num_cores * 10 + #num_packages": 6422,
        "#num_dies + #has_pmem + #core_wide": 2,
        "#system_tsc_freq": 2.1e9,
        "source_count(ticks) * 10 + source_count(cs)": 41,
        "has_event(cs) + 2 * has_event(no.such)": 1,
        "no.such if has_event(no.such) else 5": 5,
        "has_event(no.such) & no.such > 1": 0,
        "#slots if #smt_on < 1 else 5": 5,
        "strcmp_cpuid_str(0x410fd493)": 0,
        "+".join(["cs"] * 5000): 10_000,
    }.items(),
    ids=lambda each: str(each)[:40],
)
def test_values(host, expression, value):
    assert result(host, expression).value == value


@pytest.mark.parametrize(
    "expression",
    [
        "page-faults / cs",
        "page-faults/cs",
        "page-faults-major-faults-4",
        r"page\\-faults / cs",
        "\N{ZERO WIDTH NO-BREAK SPACE}page\N{EN DASH}faults\N{NO-BREAK SPACE}/\r\n\tcs ",
        "MAX(page-faults, 0) / cs IF 1 ELSE 0",
        "(software@config=3,config1=0@ \N{MINUS SIGN} 1)",
    ],
)
def test_formulas_as_people_type_them(host, expression):
    assert result(host, expression).value == 4


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        (r"cs / major\-faults", "a divisor is 0"),
        (r"d_ratio(cs, major\-faults)", "a divisor is 0"),
        ("cs % 0.5", "a divisor is 0"),
        ("0 * min(1 / 0, 1)", "a divisor is 0"),
        ("1 if 1 / 0 else 1", "a divisor is 0"),
        ("1 / 0 > 1 & 1", "a divisor is 0"),
        ("1 if NaN else 2", "NaN"),
        ("1 / (1e300 * 1e300)", "too large"),
    ],
)
def test_no_value_is_not_a_zero(host, expression, reason):
    found = result(host, expression)
    assert not found.counted and found.to_dict()["value"] is None and "no value" in repr(found)
    with pytest.raises(perfev.NotCountedError, match=reason):
        float(found)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "a number, a name or '\\(' is missing"),
        ("(cs", "'\\)' is missing, at character 4"),
        ("cs cs", "expected an operator, not 'cs', at character 4"),
        ("cs >= 1", "The comparisons are < and >"),
        ("cpu/event=0x3c/", "cpu@event=0x3c@"),
        ("cs ** 2", "not '\\*'"),
        ("cs ^ 2", "no powers"),
        ("cs / 2^20 * 5", "no powers"),
        ("cs * 10^-3", "no powers"),
        ("cs * 1_000", "1_000 is not a number"),
        ("cs * 1.000.000", "without separators"),
        ("1 if cs", "'else' is missing"),
        ("min(1)", "expected ','"),
        ("#smt_no", "Did you mean '#smt_on'"),
        ("1e999", "too large"),
        ("has_event(+)", "expected a name"),
        ("__import__('os').system('true')", "'__import__' is no function"),
        ("(" * 5000 + "1" + ")" * 5000, "nests more than 64"),
        ("-" * 5000 + "1", "nests more than 64"),
        ("1 if 1 else " * 1000 + "1", "nests more than 64"),
        ("1+" * 20_000 + "1", "over the limit of 20,000"),
    ],
    ids=lambda each: each[:30],
)
def test_bad_syntax_is_refused_at_once(expression, message):
    with pytest.raises(EventError, match=message) as raised:
        Formula("bad", expression)
    assert len(str(raised.value)) < 500


def test_a_raised_digit_is_not_read_as_a_plain_one(host):
    with pytest.raises(EventError, match="10\N{SUPERSCRIPT THREE}"):
        result(host, "cs * 10\N{SUPERSCRIPT THREE}")
    with pytest.raises(EventError, match="10\N{SUPERSCRIPT THREE}"):
        perfev.parse_event("cs/period=10\N{SUPERSCRIPT THREE}/", host)


def test_a_value_acts_as_its_number(host):
    two, zero, none = result(host, "cs"), result(host, "major-faults"), result(host, "1 / 0")
    assert (two * 3, 1 / two, two - zero, f"{two}", f"{two:.1f}") == (6, 0.5, 2, "2.0", "2.0")
    assert two == 2 and two > zero and two and not zero and two == result(host, "cs") != zero
    with pytest.raises(perfev.NotCountedError):
        bool(none)


def test_bad_names_are_refused_at_opening(host):
    with pytest.raises(EventError, match=r"cannot measure it: unknown event 'page_fautls'.*'page-faults'"):
        result(host, "page_fautls")
    with pytest.raises(EventError, match=r"write topdown\\-retiring"):
        result(host, "topdown-retiring / 2")
    with pytest.raises(perfev.UnsupportedError, match="#slots is unknown"):
        result(host, "#slots")
    with pytest.raises(EventError, match="it uses other uses it"):
        result(host, "other", Formula("other", "it + 1"))
    with pytest.raises(EventError, match="two formulas are named"):
        result(host, "1", Formula("it", "2"))
    with pytest.raises(EventError, match="unknown event 'typo'"):
        plan(host, Formula("it", "1", threshold="typo > 1"))
    with pytest.raises(EventError, match="Did you mean 'topdown'"):
        plan(host, "topdwn")
    for formula in "cs / 2", "switches=cs":
        with pytest.raises(EventError, match=r"use perfev\.Formula"):
            plan(host, formula)
    with pytest.raises(EventError, match="no metric was given"):
        plan(host, " , ")
    with pytest.raises(TypeError, match="not int"):
        plan(host, 5)


def test_formulas_use_each_other_without_their_scales(host):
    half = Formula("half", r"cs / page\-faults * 2", unit="%", scale=100, threshold="half > 0.4 & cs:u")
    values = read(plan(host, half, Formula("twice", "2 * HALF"), Formula("cs", "cs")), COUNTS)
    assert (values["half"].value, values["half"].unit, values["half"].exceeds_threshold) == (50, "%", True)
    assert (values["twice"].value, values["twice"].exceeds_threshold, values["cs"].value) == (1, None, 2)
    assert pickle.loads(pickle.dumps(values)).to_dict() == values.to_dict()


@pytest.mark.parametrize("step", ["f{0} + f{0}", "f{0} + cs"])
@pytest.mark.parametrize("order", [1, -1])
def test_formulas_that_grow_without_bounds_are_refused(host, step, order):
    formulas = [Formula("f0", "cs"), *(Formula(f"f{number + 1}", step.format(number)) for number in range(2000))]
    with pytest.raises(EventError, match="over the limit"):
        plan(host, *formulas[::order])


def test_the_branch_that_the_machine_rules_out_is_not_counted(host):
    assert groups(plan(host, Formula("it", "cs if #smt_on else faults"))) == [["cs"]]


@pytest.mark.parametrize(("target", "answer"), [(Thread(), 0), (Cpus(), 1), (Cpus("2-3"), 1), (Cpus("0-2"), 0)])
def test_core_wide(host, target, answer):
    assert result(host, "#core_wide", target=target).value == answer


def test_a_formula_for_all_packages_is_not_applied_to_one(host):
    with pytest.raises(perfev.UnsupportedError, match="for the whole machine"):
        plan(host, Formula("it", "ticks / #num_packages"), target=Cpus([0]))
