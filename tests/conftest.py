import gc

import pytest

from support import requirements, system


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): what the test needs; see support/requirements.py")
    config.addinivalue_line("markers", "slow: takes too long under emulation")
    config.addinivalue_line("markers", "native: cannot work under emulation")
    system.mount_tracefs_privately()


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Each check for leaks collects garbage, which would search all that pytest and the libraries have made."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        requirements.require(*marker.args)
