import pytest

import perfev

from support import programs, requirements


@pytest.fixture(autouse=True)
def build_id_cache(tmp_path, monkeypatch):
    """Neither perf nor perfev gets to see the user's own."""
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def recording():
    """programs/main.c with two plug-ins."""
    requirements.require("perf_event", "program:cc")
    return programs.profile(programs.built("main.c"), programs.plugin("early"), programs.plugin("late"))


@pytest.fixture(scope="session")
def samples(recording):
    return perfev.symbolize(recording)


@pytest.fixture(scope="session")
def inlined_recording():
    requirements.require("perf_event", "libdw", "program:cc")
    return programs.profile(programs.built("inlined.c", "-g"), "40000000", event="cpu-clock:u")


@pytest.fixture(scope="session")
def inlined_samples(inlined_recording):
    return perfev.symbolize(inlined_recording, lines=True)
