"""A Sampler's ``output=`` file."""

import contextlib
import os
from collections.abc import Sequence

from perfev.errors import Message, Remedy, ResourceError
from perfev.kernel.sink import Sink, SinkStatus
from perfev.perfdata.destination import SafeOutput
from perfev.perfdata.writer import Layout
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import Metadata
from perfev.targets import Path


class OutputFile:
    """The drain thread writes the records. Until :meth:`finish`, the file reads as one whose writer was killed."""

    def __init__(self, path: Path, events: Sequence[RecordedEvent], metadata: Metadata) -> None:
        self._layout = Layout(events, metadata)
        self._file = SafeOutput(path, show_early=True)
        self.is_worth_keeping = False

    def connect(self, sink: Sink) -> None:
        self._file.create()
        self._file.write_at(0, self._layout.head())
        sink.write_to(self._file.fd, self._layout.data_offset)
        sink.append(self._layout.name_records())

    def finish(self, status: SinkStatus, loss: Loss) -> None:
        file, layout = self._file, self._layout
        if file.closed:
            return
        end = layout.data_offset + status.kept_bytes
        try:
            if status.error:
                raise OSError(status.error, os.strerror(status.error))
            last_records = layout.last_records(loss)
            data_size = status.kept_bytes + len(last_records)
            tail, features = layout.tail(data_size, loss)
            file.write_at(end, last_records + tail)
            file.write_at(0, layout.head(data_size, features))
            file.commit()
        except OSError as error:
            with contextlib.suppress(OSError):
                os.ftruncate(file.fd, end)
            raise ResourceError(
                error.errno,
                Message(
                    f"cannot write the recording: {error.strerror}. {status.dropped_samples:,} samples "
                    f"were not written; the others are in {file.path}, which ",
                    Remedy.LOAD_PARTIAL_FILE,
                    " reads",
                ),
            ) from None

    def close(self) -> None:
        if self.is_worth_keeping:
            self._file.close()
        else:
            self._file.discard()

    def close_in_child(self) -> None:
        self._file.close()
