"""An opened source: one file or pipe, or the folder that ``perf record --threads`` writes."""

import contextlib
import os
import re
from collections.abc import Iterator

from perfev.errors import FormatError, Message, Remedy
from perfev.perfdata.chunks import Chunk, ChunkReader
from perfev.perfdata.features import Feature
from perfev.perfdata.header import PIPE_HEADER_SIZE, CutShort, FileHeader, identify
from perfev.perfdata.source import Budget, Input, Source, open_input, spooled


class DataFile:
    """``lanes`` has a reader for each run of records; the runs of a folder overlap in time."""

    def __init__(self, source: Source, partial: bool, max_ratio: float, resources: contextlib.ExitStack) -> None:
        self._partial, self._budget = partial, Budget(max_ratio)
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        is_folder = path is not None and os.path.isdir(path)
        if path is not None and is_folder:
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

        seekable = stream if stream.size is not None else spooled(stream, resources)
        header = FileHeader(seekable, self.description)
        with self.tolerating_a_cut():
            header.read_features()
            if stream.cut_short:
                raise CutShort("the compressed file is cut short")
        assert seekable.size is not None
        end = min(header.data.end, seekable.size) if header.data.size else seekable.size
        self.lanes = [self._lane(seekable, header.data.offset, end)]
        if is_folder or any(self.description.features.get(Feature.DIR_FORMAT, b"")):
            self._add_thread_files(path, resources)

    def _lane(self, stream: Input, start: int, end: int | None) -> ChunkReader:
        return ChunkReader(stream, start, end, self.description, self._budget)

    def _add_thread_files(self, header_path: str | None, resources: contextlib.ExitStack) -> None:
        folder = os.path.dirname(header_path or "") or "."
        names = os.listdir(folder) if header_path and os.path.basename(header_path) == "data" else []
        numbers = sorted(int(name[5:]) for name in names if re.fullmatch(r"data\.(0|[1-9][0-9]*)", name))
        is_expected = any(self.description.features.get(Feature.DIR_FORMAT, b""))
        with self.tolerating_a_cut():
            if is_expected and (not numbers or numbers[-1] >= len(numbers)):
                raise CutShort(
                    "its samples are in the files data.0, data.1 and so on of its folder, and some are missing"
                )
        for number in numbers:
            file = resources.enter_context(open(os.path.join(folder, f"data.{number}"), "rb", buffering=0))  # noqa: SIM115
            stream = Input(file, self._budget)
            self.lanes.append(self._lane(stream, 0, stream.size))

    def chunks(self, lane: ChunkReader, chunk_size: int | None) -> Iterator[Chunk]:
        with self.tolerating_a_cut():
            yield from lane.chunks(chunk_size)

    @contextlib.contextmanager
    def tolerating_a_cut(self) -> Iterator[None]:
        try:
            yield
        except CutShort as error:
            if not self._partial:
                message = Message(error.message, "; ", Remedy.PARTIAL, " reads every whole record")
                raise FormatError(message, error.offset) from None
            self.description.truncated = True


@contextlib.contextmanager
def opened(source: Source, partial: bool, max_ratio: float) -> Iterator[DataFile]:
    """Any FormatError within gets the source's name."""
    try:
        with contextlib.ExitStack() as resources:
            yield DataFile(source, partial, max_ratio, resources)
    except FormatError as error:
        name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        prefix = f"{os.fspath(name)}: " if isinstance(name, str | os.PathLike) else ""
        raise FormatError(Message(prefix, error.message), error.offset) from None
