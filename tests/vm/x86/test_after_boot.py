"""Until the first hardware event since boot has been opened, the driver says in sysfs that it has no PEBS."""

from pathlib import Path

from perfev import pebs


def test_the_first_verdict_is_right():
    said = {path.read_text() for path in Path("/sys/bus/event_source/devices").glob("cpu*/caps/max_precise")}
    assert said == {"0\n"}, "this test must be the first in its guest"
    assert pebs.check("cycles:pp").large is True
