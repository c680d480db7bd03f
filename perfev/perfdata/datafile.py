"""An opened source: one file or pipe, or the folder that ``perf record --threads`` writes."""

import contextlib
import os
import re
from collections.abc import Iterator

from perfev.errors import FormatError, Message, Remedy
from perfev.perfdata.budget import Budget
from perfev.perfdata.chunks import Chunk, ChunkReader
from perfev.perfdata.features import Feature
from perfev.perfdata.header import PIPE_HEADER_SIZE, CutShort, FileHeader, identify
from perfev.perfdata.source import Input, Source, open_input, spooled


class DataFile:
    """The description of a recording, and a reader for each of its lanes.

    A lane is the records of one file. A folder has a lane for each of perf's threads, and they overlap in time.
    """

    def __init__(self, source: Source, partial: bool, max_ratio: float, resources: contextlib.ExitStack) -> None:
        self._partial = partial
        self._budget = Budget(max_ratio)
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        is_folder = False
        if path is not None and os.path.isdir(path):
            is_folder = True
            source = path = os.path.join(path, "data")
            if not os.path.isfile(path):
                raise FormatError(
                    "it is a folder, and not one from `perf record --threads`, which has a file named 'data'"
                )

        stream = open_input(source, self._budget, resources)
        self.description = identify(stream)
        if self.description.is_pipe:
            stream.read_up_to(PIPE_HEADER_SIZE)
            self.lanes = [self._lane(stream, PIPE_HEADER_SIZE, stream.size)]
            return

        self.lanes = [self._lane_after_header(stream, resources)]
        # The section holds a version number. It is 0, or absent, in a file that is not part of a folder.
        needs_folder = any(self.description.features.get(Feature.DIR_FORMAT, b""))
        if is_folder or needs_folder:
            for thread_path in self._thread_files(path, needs_folder):
                file = resources.enter_context(open(thread_path, "rb", buffering=0))  # noqa: SIM115
                thread_stream = Input(file, self._budget)
                self.lanes.append(self._lane(thread_stream, 0, thread_stream.size))

    def _lane(self, stream: Input, start: int, end: int | None) -> ChunkReader:
        return ChunkReader(stream, start, end, self.description, self._budget)

    def _lane_after_header(self, stream: Input, resources: contextlib.ExitStack) -> ChunkReader:
        seekable = spooled(stream, resources) if stream.size is None else stream
        header = FileHeader(seekable, self.description)
        with self._tolerating_a_cut():
            header.read_features()
            if stream.cut_short:
                raise CutShort("the compressed file is cut short")
        assert seekable.size is not None
        # A writer gives the size of the records only when it finishes. Until then they go on to the end of the file.
        end = min(header.data.end, seekable.size) if header.data.size else seekable.size
        return self._lane(seekable, header.data.offset, end)

    def _thread_files(self, header_path: str | None, are_needed: bool) -> list[str]:
        """Give the paths of data.0, data.1 and so on, which are beside a header's file that is named "data"."""
        folder, name = os.path.split(header_path or "")
        names = os.listdir(folder or ".") if name == "data" else []
        numbers = sorted(int(found[1]) for name in names if (found := re.fullmatch(r"data\.(0|[1-9][0-9]*)", name)))
        has_gaps = not numbers or numbers[-1] >= len(numbers)
        with self._tolerating_a_cut():
            if are_needed and has_gaps:
                raise CutShort(
                    "its samples are in the files data.0, data.1 and so on of its folder, and some are missing"
                )
        return [os.path.join(folder, f"data.{number}") for number in numbers]

    def chunks(self, lane: ChunkReader, chunk_size: int | None) -> Iterator[Chunk]:
        with self._tolerating_a_cut():
            yield from lane.chunks(chunk_size)

    @contextlib.contextmanager
    def _tolerating_a_cut(self) -> Iterator[None]:
        """With ``partial``, a cut only ends the block. Without it, the error tells the user of that option."""
        try:
            yield
        except CutShort as error:
            if not self._partial:
                message = Message(error.message, "; ", Remedy.PARTIAL, " reads every whole record")
                raise FormatError(message, error.offset) from None
            self.description.truncated = True


@contextlib.contextmanager
def opened(source: Source, partial: bool, max_ratio: float) -> Iterator[DataFile]:
    """Open a source for the length of a block. Any FormatError in the block gets the name of the source."""
    try:
        with contextlib.ExitStack() as resources:
            yield DataFile(source, partial, max_ratio, resources)
    except FormatError as error:
        name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        prefix = f"{os.fspath(name)}: " if isinstance(name, str | os.PathLike) else ""
        raise FormatError(Message(prefix, error.message), error.offset) from None
