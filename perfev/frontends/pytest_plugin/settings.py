"""The plugin's options, from the command line or else from pytest's configuration file."""

import math
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from perfev.events.syntax import plain
from perfev.frontends.pytest_plugin import baselines


class Settings(NamedTuple):
    baseline_path: Path
    baselines: baselines.Baselines
    tolerance: float
    is_saving: bool
    is_required: bool


_KEY = pytest.StashKey[Settings]()


def settings_of(config: pytest.Config) -> Settings:
    if _KEY not in config.stash:
        config.stash[_KEY] = _read(config)
    return config.stash[_KEY]


def _read(config: pytest.Config) -> Settings:
    is_saving = config.getoption("perfev_save")
    path = config.rootpath / os.path.expanduser(config.getini("perfev_baseline") or "perfev-baseline.json")
    if named := config.getoption("perfev_baseline"):
        path = config.invocation_params.dir / os.path.expanduser(named)
        if not is_saving and not path.exists():
            raise pytest.UsageError(f"there is no file {path}; --perfev-save makes it")
    tolerance = _fraction(config.getoption("perfev_tolerance") or config.getini("perfev_tolerance") or "5%")
    is_required = config.getoption("perfev_require") or config.getini("perfev_require")
    return Settings(path, baselines.read(path), tolerance, is_saving, is_required)


def _fraction(text: str) -> float:
    """Without its sign, "0.5" could be half a percent or half, and is refused."""
    number, sign, rest = plain(text).strip().partition("%")
    try:
        percent = float(number)
    except ValueError:
        percent = math.nan
    if rest or not 0 <= percent < math.inf or (not sign and 0 < percent < 1):
        raise pytest.UsageError(f"perfev's tolerance is a percentage such as 5% or 0.5%, not {text!r}")
    return percent / 100
