"""The file of saved counts: JSON, from each block and event to its ``value`` and ``user_only``."""

import json
import math
from pathlib import Path
from typing import Any

import pytest

from perfev.frontends.pytest_plugin.results import Result

Baselines = dict[str, dict[str, dict[str, Any]]]


def read(path: Path) -> Baselines:
    """What the file holds, or nothing if there is no such file."""
    try:
        saved = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise pytest.UsageError(f"cannot read perfev's baselines in {path}: {error}") from None
    if not isinstance(saved, dict) or not all(map(_is_block, saved.values())):
        raise pytest.UsageError(f"{path} does not hold perfev's baselines; name another file with --perfev-baseline")
    return saved


def update(path: Path, results: list[Result]) -> int:
    """Save those results, and give their number. The baselines of tests that have not run stay as they are."""
    from perfev.perfdata.destination import writing

    counted = [result for result in results if result.value is not None]
    if not counted:
        return 0
    saved = read(path)
    for result in counted:
        saved.setdefault(result.block, {})[result.event] = {"value": result.value, "user_only": result.user_only}
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path) as file:
        file.write(json.dumps(saved, indent=2, sort_keys=True).encode() + b"\n")
    return len(counted)


def _is_block(events: object) -> bool:
    return isinstance(events, dict) and all(map(_is_count, events.values()))


def _is_count(count: object) -> bool:
    if not isinstance(count, dict) or not isinstance(count.get("user_only"), bool):
        return False
    return isinstance(count.get("value"), int | float) and 0 <= count["value"] < math.inf
