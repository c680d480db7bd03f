import os
from pathlib import Path

import pytest

from support import LONG, system

_PR_SET_THP_DISABLE, _PR_GET_THP_DISABLE = 41, 42


@pytest.fixture
def rounds():
    """A number of rounds: as given in the seeded run of `make test`, and 20 times that under `make stress`."""
    return lambda quick: range(quick * (20 if LONG else 1))


@pytest.fixture
def resident_bytes():
    """A function that measures this process, which gets no new huge pages meanwhile.

    NumPy has asked for those in earlier tests. The kernel fills them in when it likes, so even an idle process grows.
    """
    was_disabled = system.libc.prctl(_PR_GET_THP_DISABLE, 0, 0, 0, 0) & 1
    assert system.libc.prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0
    yield lambda: int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    system.libc.prctl(_PR_SET_THP_DISABLE, was_disabled, 0, 0, 0)
