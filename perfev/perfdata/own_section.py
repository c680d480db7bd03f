"""perfev's own feature section, for what perf.data has no place for: a magic string, and then JSON."""

import json
from typing import NamedTuple

from perfev.errors import FormatError
from perfev.records.event import Loss
from perfev.records.metadata import ClockReference

_MAGIC = b"perfev\0\0"
VERSION = 1


class OwnSection(NamedTuple):
    loss: Loss
    clock: ClockReference | None
    """Only for the default sample clock, which perf's CLOCK_DATA cannot name."""
    truncated: bool

    def to_bytes(self) -> bytes:
        content = {
            "version": VERSION,
            "lost": self.loss.samples,
            "lost_sideband": self.loss.sideband,
            "lost_aux_bytes": self.loss.aux_bytes,
            "lost_exact": self.loss.exact,
            "clock": self.clock and {"wall_time": self.clock.wall_time, "sample_time": self.clock.sample_time},
            "truncated": self.truncated,
        }
        return _MAGIC + json.dumps(content).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "OwnSection | None":
        """None if some other tool has used the same section number. Keys from a later version are ignored."""
        if not data.startswith(_MAGIC):
            return None
        try:
            content = json.loads(data[len(_MAGIC) :].rstrip(b"\0"))
            counts = content["lost"], content["lost_sideband"], content["lost_aux_bytes"]
            times = (content["clock"]["wall_time"], content["clock"]["sample_time"]) if content["clock"] else ()
            if not all(isinstance(number, int) and 0 <= number < 1 << 64 for number in (*counts, *times)):
                raise ValueError("a number is out of range")
            clock = ClockReference(None, *times) if times else None
            return cls(Loss(*counts, bool(content["lost_exact"])), clock, bool(content["truncated"]))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise FormatError(f"perfev's own section is damaged: {error!r}") from None
