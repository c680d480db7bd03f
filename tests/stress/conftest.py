import pytest

from support import LONG


@pytest.fixture
def rounds():
    """A number of rounds: as given in the seeded run of `make test`, and 20 times that under `make stress`."""
    return lambda quick: range(quick * (20 if LONG else 1))
