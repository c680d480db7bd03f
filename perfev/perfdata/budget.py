"""Limits on what a small compressed file can make a reader do."""

from perfev._util.text import size_text
from perfev.errors import FormatError, Message, Remedy

DEFAULT_MAX_RATIO = 1000
FREE_EXPANSION = 256 << 20
_FREE_RECORDS = 1 << 17
# A real record has a time, which differs from the last in more than a byte, so it never compresses to less.
_OTHER_RECORDS_PER_BYTE = 2
_BYTES_PER_HANDLED_RECORD = 8


class Budget:
    """Keeps what comes out of decompression in proportion to what was read. No uncompressed file can exceed it."""

    def __init__(self, max_ratio: float) -> None:
        self._max_ratio = max_ratio
        self.bytes_read = 0
        self._inflated = 0
        self._other_records = 0
        self._handled_records = 0

    def check_size(self, expanded: int) -> None:
        """Refuse if the input so far has decompressed to that many bytes, and that is too many."""
        if expanded > FREE_EXPANSION + self._max_ratio * self.bytes_read:
            raise _over_the_limit(
                f"{size_text(self.bytes_read)} decompress to more than {size_text(expanded)}, which is over the limit "
                f"of {size_text(FREE_EXPANSION)} plus {self._max_ratio} times the input"
            )

    def charge_inflated(self, size: int) -> None:
        """Count bytes that came out of compressed records."""
        self._inflated += size
        self.check_size(self._inflated)

    def charge_other_records(self, count: int) -> None:
        """Count records that are not samples. Their users go through them one by one, far more slowly than samples."""
        self._other_records += count
        per_byte = _OTHER_RECORDS_PER_BYTE * max(self._max_ratio / DEFAULT_MAX_RATIO, 1)
        if self._other_records > _FREE_RECORDS + per_byte * self.bytes_read:
            raise _over_the_limit(
                f"{size_text(self.bytes_read)} decompress to {self._other_records:,} records that are not samples, "
                f"which is over the limit of {_FREE_RECORDS:,} plus {per_byte:g} for each byte of input"
            )

    def charge_handled_records(self, count: int) -> None:
        """Count records that describe the file or hold other records. Reading one takes many lines of Python."""
        self._handled_records += count
        if self._handled_records > _FREE_RECORDS + self.bytes_read // _BYTES_PER_HANDLED_RECORD:
            raise FormatError(
                f"{size_text(self.bytes_read)} decompress to {self._handled_records:,} records "
                "that describe or hold others"
            )


def _over_the_limit(problem: str) -> FormatError:
    return FormatError(Message(problem, "; if it is a real recording, raise ", Remedy.MAX_RATIO))
