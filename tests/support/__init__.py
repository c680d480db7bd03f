"""What the tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Recordings and sysfs trees from other machines. They are not part of the project.
CORPUS = Path(os.environ.get("PERFEV_CORPUS", ROOT.parent / "shared" / "corpus"))

LONG = bool(os.environ.get("PERFEV_STRESS"))
needs = pytest.mark.needs


def seeds(count, *, emulated=5):
    """Parameters of which only the first few also run under emulation."""
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= emulated)) for seed in range(count)]
