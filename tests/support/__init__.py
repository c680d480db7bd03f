"""What the tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Recordings and sysfs trees from other machines. They are not part of the project.
CORPUS = Path(os.environ.get("PERFEV_CORPUS", ROOT.parent / "shared" / "corpus"))

needs = pytest.mark.needs
