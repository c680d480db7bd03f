"""The values of options, as people type them. Each function is an argparse ``type``."""

import re
from argparse import ArgumentTypeError

from perfev.events.syntax import plain

_SECONDS_IN = {"ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0}
_BYTES_IN = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def _is_whole_number(text: str) -> bool:
    return text.strip().replace("_", "").isdecimal()


def positive(text: str) -> int:
    """A whole number from 1 up. "1,000" and "1.000" are refused, since they mean different things by country."""
    if not (_is_whole_number(text) and int(text) > 0):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up, written with digits alone")
    return int(text)


def words(text: str) -> list[str]:
    """The items of a list that is separated by commas or white space."""
    return plain(text).replace(",", " ").split()


def task_ids(text: str) -> list[int]:
    """Process or thread ids: "1,2" as perf takes them, "1 2" as pidof prints them, or one to a line as pgrep does."""
    if not words(text):
        raise ArgumentTypeError("the list of ids is empty")
    return [positive(word) for word in words(text)]


def duration(text: str) -> float:
    """Seconds from 0 up. A bare number is milliseconds, as in perf; "250ms", "1.5s" and "2min" have their unit."""
    if _is_whole_number(text):
        return float(text) / 1000
    found = re.fullmatch(r"(\d*\.?\d+) *(ms|s|sec|min)", plain(text).strip().lower())
    if not found:
        raise ArgumentTypeError(
            f"{text!r} is neither milliseconds written with digits alone, nor a time with a unit such as 1.5s"
        )
    return float(found[1]) * _SECONDS_IN[found[2]]


def positive_duration(text: str) -> float:
    """A :func:`duration` of at least a millisecond."""
    seconds = duration(text)
    if seconds < 0.001:
        raise ArgumentTypeError(f"{text!r} is shorter than 1 ms")
    return seconds


def byte_size(text: str, bare_unit: int = 1) -> int | None:
    """The bytes in "16M", "16 MiB" or "512B", or None if it is no size. A bare number counts ``bare_unit`` bytes."""
    found = re.fullmatch(r"(\d{1,15})\s*(|b|[kmg](?:i?b)?)", plain(text).strip().lower())
    if not found:
        return None
    unit = _BYTES_IN[found[2][0]] if found[2] else bare_unit
    return int(found[1]) * unit
