"""The current perf, from Debian sid, for what the installed one is too old to know."""

import os
import subprocess

import pytest
from vm import cache, debian
from vm.tools import SetupError, require


def _unpack(folder):
    with debian.Archive("sid", debian.host_architecture(), folder / "apt") as archive:
        archive.unpack(["linux-perf"], folder / "root")


def root():
    """The folder in which it is unpacked. Outside CI, a test is skipped if it cannot be had."""
    try:
        require(debian.HOST_NEEDS)
        return cache.cached("sid-perf", ["linux-perf", debian.host_architecture()], _unpack) / "root"
    except SetupError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs perf from Debian sid: {error}")


def command():
    return debian.command_in(root(), "perf")


def output_of(*arguments):
    environment = os.environ | {"DEBUGINFOD_URLS": ""}
    argv = [*command(), *map(str, arguments)]
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return done.stdout
