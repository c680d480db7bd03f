"""What a user without privilege is told at each level, Debian's own 3 among them."""

import pytest

import perfev
from vm.inside import only_in, sysctl

from support import system, workload

pytestmark = only_in()


def level(number):
    return sysctl("kernel.perf_event_paranoid", number)


def count_faults():
    pages = workload.Pages(500)
    with perfev.Counters("minor-faults") as counters:
        pages.touch()
    count = counters.read()["minor-faults"]
    assert 500 <= count.value < 1000
    return count


@pytest.mark.parametrize("kind", [perfev.Counters, perfev.Sampler])
def test_level_3_is_named_with_its_remedy(kind):
    wanted = r"paranoid is 3, which bars all use without CAP_SYS_ADMIN.*sysctl kernel\.perf_event_paranoid=2"
    with level(3), pytest.raises(perfev.AccessError, match=wanted):
        system.unprivileged(lambda: kind("minor-faults:u").close())


def test_level_3_does_not_bar_root():
    with level(3):
        assert not count_faults().user_only


@pytest.mark.parametrize(("number", "user_only"), [(2, True), (1, False)])
def test_lower_levels_allow_counting(number, user_only):
    with level(number):
        assert system.unprivileged(count_faults).user_only == user_only


@pytest.mark.parametrize(
    ("open_it", "needed"),
    [
        (lambda: perfev.Counters("context-switches").close(), 1),
        (lambda: perfev.Sampler("minor-faults", fields=["phys_addr"]).close(), 1),
        (lambda: perfev.Counters("cpu-clock", target=perfev.Cpus()).close(), 0),
    ],
    ids=["kernel", "phys_addr", "cpus"],
)
def test_the_level_that_an_error_advises_is_the_highest_that_works(open_it, needed):
    with level(needed + 1), pytest.raises(perfev.AccessError, match=f"sysctl kernel.perf_event_paranoid={needed}"):
        system.unprivileged(open_it)
    with level(needed):
        system.unprivileged(open_it)
