"""What read(2) gives for an event."""

from collections.abc import Sequence
from typing import NamedTuple

from perfev.abi.enums import ReadFormat
from perfev.errors import FormatError


class Reading(NamedTuple):
    """A raw, unscaled value. What ``read_format`` does not select is None.

    With ``ReadFormat.GROUP`` the fields are the leader's, and ``members`` has every event, the leader first.

    Example::

        reading = fd.read()
        print(reading.value, reading.running)
    """

    value: int
    enabled: int | None = None
    running: int | None = None
    id: int | None = None
    lost: int | None = None
    members: "tuple[Reading, ...]" = ()


def parse_reading(words: Sequence[int], read_format: ReadFormat) -> Reading:
    remaining = iter(words)

    def take(flag: ReadFormat) -> int | None:
        return next(remaining) if flag in read_format else None

    try:
        first = next(remaining)
        times = take(ReadFormat.TOTAL_TIME_ENABLED), take(ReadFormat.TOTAL_TIME_RUNNING)
        if ReadFormat.GROUP not in read_format:
            return Reading(first, *times, take(ReadFormat.ID), take(ReadFormat.LOST))
        members = [Reading(next(remaining), *times, take(ReadFormat.ID), take(ReadFormat.LOST)) for _ in range(first)]
        return members[0]._replace(members=tuple(members))
    except (StopIteration, IndexError):
        raise FormatError(f"{len(words)} words are too few for a reading in the format {read_format!r}") from None
