"""The layout of a file that perfev writes: header, ids, attrs, records, features."""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Sequence

from perfev.abi.attr import SIZES
from perfev.abi.enums import ReadFormat, RecordType, SampleType
from perfev.perfdata.description import UPDATE_NAME
from perfev.perfdata.features import Feature, write_features
from perfev.perfdata.header import HEADER_SIZE, MAGIC, SECTION_SIZE
from perfev.perfdata.own_section import OwnSection
from perfev.perfdata.packing import Packer
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import Metadata
from perfev.records.sideband import SidebandCodec, frame, padded
from perfev.targets import Path

# These describe how the file that was read stored its records.
_STORAGE_FEATURES = Feature.AUXTRACE, Feature.DIR_FORMAT, Feature.COMPRESSED
_MAX_NAME = 4096


class Layout:
    """Everything around the records of a recording."""

    def __init__(self, events: Sequence[RecordedEvent], metadata: Metadata) -> None:
        self._events, self._metadata = events, metadata
        self._packer = Packer(metadata.byteorder)
        # An older perf refuses an attr that is larger than its own, even if the rest is zero.
        self._attr_size = max((event.attr.min_size for event in events), default=SIZES[0])
        self._attrs = [event.attr.replace(size=self._attr_size).to_bytes(metadata.byteorder) for event in events]
        self._ids = [self._packer.pack(f"{len(event.ids)}Q", *event.ids) for event in events]
        self._attrs_offset = HEADER_SIZE + sum(map(len, self._ids))
        self.data_offset = self._attrs_offset + len(events) * (self._attr_size + SECTION_SIZE)
        self.round_marker = frame(RecordType.FINISHED_ROUND, b"", metadata.byteorder)

    def head(self, data_size: int = 0, features: Sequence[int] = ()) -> bytes:
        """All that comes before the records. A ``data_size`` of 0 marks the file as unfinished."""
        pack, bits = self._packer.pack, sum(1 << number for number in features)
        sections = self._attrs_offset, self.data_offset - self._attrs_offset, self.data_offset, data_size, 0, 0
        bitmap = (bits >> shift & (2**64 - 1) for shift in range(0, 256, 64))
        parts = [
            MAGIC[self._metadata.byteorder],
            pack("12Q", HEADER_SIZE, self._attr_size + SECTION_SIZE, *sections, *bitmap),
        ]
        parts += self._ids
        ids_offset = HEADER_SIZE
        for attr, ids in zip(self._attrs, self._ids, strict=True):
            parts.append(attr + pack("QQ", ids_offset, len(ids)))
            ids_offset += len(ids)
        return b"".join(parts)

    def name_records(self) -> bytes:
        """The events' names as records, which unlike the features survive if the file is never finished."""
        bodies = (
            self._packer.pack("QQ", UPDATE_NAME, e.ids[0]) + padded(e.name[:_MAX_NAME]) for e in self._events if e.ids
        )
        return b"".join(frame(RecordType.EVENT_UPDATE, body, self._metadata.byteorder) for body in bodies)

    def last_records(self, loss: Loss) -> bytes:
        """The total of lost samples as perf itself gives it, so that perf reports it too."""
        event = next((event for event in self._events if not event.is_dummy), None)
        if not (loss.samples and loss.exact and event and ReadFormat.LOST in event.attr.read_format):
            return self.round_marker
        codec = SidebandCodec(event.attr, self._metadata.byteorder)
        return self.round_marker + codec.build(
            RecordType.LOST_SAMPLES, "Q", loss.samples, id=event.ids[0] if event.ids else 0
        )

    def tail(self, data_size: int, loss: Loss, aux_offsets: Sequence[int] = ()) -> tuple[bytes, list[int]]:
        """All that comes after the records, and the numbers of the features in it."""
        pack, metadata = self._packer.pack, self._metadata
        features = {
            number: data for number, data in write_features(metadata).items() if number not in _STORAGE_FEATURES
        }
        features[Feature.EVENT_DESC] = pack("II", len(self._events), self._attr_size) + b"".join(
            attr + pack("I", len(event.ids)) + self._packer.string(event.name) + ids
            for event, attr, ids in zip(self._events, self._attrs, self._ids, strict=True)
        )
        if any(SampleType.BRANCH_STACK in event.attr.sample_type for event in self._events):
            features[Feature.BRANCH_STACK] = b""
        if aux_offsets:
            entries = (pack("QQ", self.data_offset + offset, 48) for offset in aux_offsets)
            features[Feature.AUXTRACE] = pack("Q", len(aux_offsets)) + b"".join(entries)
        default_clock = metadata.clock if metadata.clock and metadata.clock.clockid is None else None
        features[Feature.PERFEV] = OwnSection(loss, default_clock, metadata.truncated).to_bytes()

        numbers = sorted(features)
        table, offset = [], self.data_offset + data_size + SECTION_SIZE * len(numbers)
        for number in numbers:
            table.append(pack("QQ", offset, len(features[number])))
            offset += len(features[number])
        return b"".join([*table, *(features[number] for number in numbers)]), numbers


class SafeOutput:
    """A new file for ``path``. A file that is already there is replaced only by :meth:`commit`."""

    def __init__(self, path: Path, *, show_early: bool = False) -> None:
        """With ``show_early``, and if nothing is in the way, the file has its name from the start."""
        self._final = os.path.realpath(path)
        try:
            mode = os.stat(self._final).st_mode
        except FileNotFoundError:
            mode = None
        if mode is not None and not stat.S_ISREG(mode):
            code = errno.EISDIR if stat.S_ISDIR(mode) else errno.ESPIPE
            raise OSError(code, "the output must be a regular file", os.fspath(path))
        if mode is not None and not os.access(self._final, os.W_OK, effective_ids=True):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
        folder, name = os.path.split(self._final)
        self.path = (
            self._final if show_early and mode is None else f"{folder}/{name[:50]}.{os.urandom(4).hex()}.partial"
        )
        try:
            # Recordings hold addresses and stacks, so as with perf only their owner may read a new one.
            self._file = open(self.path, "xb", buffering=0, opener=functools.partial(os.open, mode=0o600))  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        if mode is not None:
            with contextlib.suppress(OSError):
                os.fchmod(self.fd, stat.S_IMODE(mode))

    @property
    def fd(self) -> int:
        return self._file.fileno()

    @property
    def closed(self) -> bool:
        return self._file.closed

    def write_at(self, offset: int, data: bytes | memoryview) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self.fd, view, offset)
            view, offset = view[written:], offset + written

    def commit(self) -> None:
        if self.path != self._final and os.path.exists(self.path):
            if os.path.exists(self._final):
                os.fsync(self.fd)  # or a crash could leave neither the old content nor the new
            os.replace(self.path, self._final)
        self.close()

    def close(self) -> None:
        self._file.close()

    def discard(self) -> None:
        """Remove the new file, unless it was committed."""
        if not self.closed:
            self.close()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
