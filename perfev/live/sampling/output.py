"""A Sampler's ``output=`` file."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from perfev.errors import Message, Remedy, ResourceError
from perfev.kernel.sink import Sink, SinkStatus
from perfev.live.sampling.keeper import Keeper
from perfev.perfdata.inventory import read_back
from perfev.perfdata.safe_output import SafeOutput
from perfev.perfdata.writer import Layout
from perfev.records.event import Loss, RecordedEvent
from perfev.records.metadata import BuildId, Metadata
from perfev.targets import Path


class OutputFile:
    """The drain thread writes the records. Until :meth:`finish`, the file reads as one whose writer was killed."""

    def __init__(self, path: Path, events: Sequence[RecordedEvent], metadata: Metadata) -> None:
        self._layout = Layout(events, metadata)
        self._events = events
        self._byteorder = metadata.byteorder
        self._file = SafeOutput(path, show_early=True)
        self.is_worth_keeping = False

    def connect(self, sink: Sink) -> None:
        """Create the file, and have the sink write its records there."""
        self._file.create()
        self._file.write_at(0, self._layout.head())
        sink.write_to(self._file.fd, self._layout.data_offset)
        sink.append(self._layout.name_records())

    def finish(
        self, status: SinkStatus, loss: Loss, *, has_aux: bool, keeper: Keeper, parts: Mapping[str, bytes] | None = None
    ) -> None:
        """Complete the file and give it its name. The sink must be closed.

        :param has_aux: whether there may be AUX data, of which perf needs an index.
        :param keeper: it is shown the records, and adds the names that it has kept.
        :param parts: tagged data to store; see ``Recording._with_parts``.
        """
        file = self._file
        if file.closed:
            return
        try:
            if status.error:
                raise OSError(status.error, os.strerror(status.error))
            self._write_ending(status.kept_bytes, loss, has_aux, keeper, parts)
        except OSError as error:
            # Half of an ending would read as damaged records.
            with contextlib.suppress(OSError):
                os.ftruncate(file.fd, self._layout.data_offset + status.kept_bytes)
            problem = (
                f"cannot write the recording: {error.strerror}. {status.dropped_samples:,} samples were not written"
            )
            if not file.is_in_place:
                raise ResourceError(error.errno, f"{problem}, and {file.path} with the others was removed") from None
            advice = Message(f"; the others are in {file.path}, which ", Remedy.LOAD_PARTIAL_FILE, " reads")
            raise ResourceError(error.errno, Message(problem, advice)) from None

        try:
            file.commit()
        except OSError as error:
            problem = f"cannot put the recording in {file.name}: {error.strerror}"
            if file.is_in_place:
                problem += f". All of it is in {file.path}"
            raise ResourceError(error.errno, problem) from None

    def _write_ending(
        self, records_size: int, loss: Loss, has_aux: bool, keeper: Keeper, parts: Mapping[str, bytes] | None
    ) -> None:
        file, layout = self._file, self._layout
        aux_offsets: list[int] = []
        mapped: list[BuildId] = []
        if has_aux or any(event.attr.mmap2 for event in self._events):
            aux_offsets, mapped = read_back(
                file.fd, layout.data_offset, records_size, self._events, self._byteorder, keeper.notice
            )
        parts = {**keeper.parts(), **(parts or {})}
        last_records = layout.last_records(loss)
        data_size = records_size + len(last_records)
        tail, features = layout.tail(data_size, loss, aux_offsets, parts, mapped)
        file.write_at(layout.data_offset + records_size, last_records)
        file.write_at(layout.data_offset + data_size, tail)
        # The header comes last, since it is what marks the file as finished.
        file.write_at(0, layout.head(data_size, features))

    def close(self) -> None:
        if self.is_worth_keeping:
            self._file.close()
        else:
            self._file.discard()

    def close_in_child(self) -> None:
        self._file.close()
