import pytest

from support import requirements, system


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): what the test needs; see support/requirements.py")
    config.addinivalue_line("markers", "slow: takes too long under emulation")
    config.addinivalue_line("markers", "native: cannot work under emulation")
    system.mount_tracefs_privately()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        requirements.require(*marker.args)
