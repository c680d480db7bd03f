"""Unwinding the samples that hold registers and a copy of the user's stack, as from ``--call-graph dwarf``."""

from typing import Any

import numpy as np

from perfev._native import ffi, lib
from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import CpuMode
from perfev.analysis.spaces.locate import Place, Space
from perfev.analysis.spaces.ranges import END_OF_ADDRESSES
from perfev.analysis.spaces.replay import History
from perfev.analysis.stacks.callchain import without_markers
from perfev.analysis.stacks.chains import Chains, Stop
from perfev.analysis.symbols.binaries import wanted_file
from perfev.analysis.symbols.images import Image, Images, Kind, bias_of
from perfev.binary.finders import MEMFD, Folders
from perfev.errors import warn
from perfev.records.kinds import Mmap
from perfev.records.metadata import Metadata
from perfev.records.places import native_places, pointer_to
from perfev.records.recording import Recording
from perfev.tables.arrays import Array, Ragged
from perfev.unwinding.machines import architecture_named, not_supported
from perfev.unwinding.modules import Modules

_USUAL_CHAIN_WORDS = 64


class Unwinder:
    """Unwinds the samples of one recording, batch after batch. It reads a file when a stack first leads into it."""

    def __init__(self, metadata: Metadata, folders: Folders, images: Images) -> None:
        self._metadata = metadata
        self._folders = folders
        self._images = images
        self._architecture = architecture_named(metadata.arch)
        self._native: Any = None
        self._read: dict[Image, Any] = {}
        self._not_found: set[tuple[Image, int]] = set()
        self._has_warned = False

    def with_unwound_parts(self, chains: Chains | None, recording: Recording, history: History) -> Chains | None:
        """Put the callers that are found in each copy after the kernel's frames."""
        samples = recording.samples
        by_event = [self._has_copy(event.attr) for event in recording.events]
        if not any(by_event) or (chains is None and "stack_user" not in samples):
            return chains
        if chains is None:
            chains = Chains.empty(len(samples))
        rows = np.array(by_event)[samples["event"]]
        if self._architecture is None:
            unwound = Chains.empty(len(samples))._replace(stops=np.full(len(samples), Stop.ARCHITECTURE, np.uint8))
        else:
            space_numbers = np.where(rows, history.space_numbers(CpuMode.USER), -1).astype(np.int32)
            unwound = without_markers(self._unwind(recording, history.spaces, space_numbers), samples["cpumode"])
        self._warn_of_architecture(unwound.stops[rows])
        return chains.with_user_parts(rows, unwound.addresses, unwound.stops)

    def _has_copy(self, attr: Attr) -> bool:
        """Whether the copy stands for the user's callers. Beside a whole call chain, it is there for something else."""
        if SampleType.STACK_USER not in attr.sample_type:
            return False
        if SampleType.CALLCHAIN in attr.sample_type:
            return bool(attr.exclude_callchain_user)
        return self._architecture is not None and self._architecture.can_start_from(attr.sample_regs_user)

    def _warn_of_architecture(self, stops: Array) -> None:
        if not self._has_warned and (stops == Stop.ARCHITECTURE).any():
            self._has_warned = True
            what = "32-bit programs" if self._architecture else self._metadata.arch
            warn(f"{not_supported(what)}, so that code has no callers")

    def _unwind(self, recording: Recording, spaces: list[Space], space_numbers: Array) -> Ragged:
        """The chains as C gives them. It starts with empty address spaces, and asks for each region that it meets."""
        self._prepare()
        native_spaces = ffi.new("struct pe_space[]", [{"is_partial": True}] * len(spaces))
        places = recording._index.sample_places
        offsets = np.zeros(len(places) + 1, np.int64)
        words = np.empty(len(places) * _USUAL_CHAIN_WORDS + lib.PE_MAX_CHAIN_WORDS, np.uint64)
        chains = ffi.new("struct pe_chains *", {"offsets": pointer_to(offsets, offsets.dtype)})
        chains.words, chains.capacity = pointer_to(words, words.dtype), len(words)
        samples = recording._decoder.native, native_places(places)
        numbers = pointer_to(space_numbers, space_numbers.dtype)
        try:
            while need := lib.pe_unwind_samples(self._native, *samples, native_spaces, numbers, chains):
                if need == lib.PE_NEEDS_ROOM:
                    words = np.concatenate([words, np.empty_like(words)])
                    chains.words, chains.capacity = pointer_to(words, words.dtype), len(words)
                    continue
                if need == lib.PE_NEEDS_MODULE:
                    self._modules.read_framed_code(self._native.needed_module)
                    continue
                number = int(space_numbers[chains.done])
                region = self._region_at(spaces[number], self._native.needed_address)
                if lib.pe_space_assign(native_spaces + number, [region]):
                    raise MemoryError
        finally:
            for number in range(len(spaces)):
                lib.pe_space_clear(native_spaces + number)
        return Ragged(offsets, words[: offsets[-1]])

    def _prepare(self) -> None:
        assert self._architecture
        self._not_found.clear()  # a file may have appeared since the last batch
        if self._native is None:
            self._modules = Modules(self._architecture, self._folders)
            self._jit = self._modules.new(lib.PE_MODULE_JIT)
            self._missing = self._modules.new(lib.PE_MODULE_MISSING)
            self._native = self._architecture.new_unwinder()

    def _region_at(self, space: Space, address: int) -> tuple[int, int, int, Any]:
        """The fields of a ``struct pe_region`` that holds the address."""
        mapping, end = space.regions.find(address)
        end = min(end, END_OF_ADDRESSES - 1)
        if not isinstance(mapping, Mmap):
            return address, end, 0, ffi.NULL
        # If a later mapping has cut this one up, it is not known where this piece of it starts.
        is_first_piece = space.regions.find(mapping.addr)[1] == end and space.regions.find(mapping.addr)[0] is mapping
        place = Place(space.pid, mapping)
        image = self._images.at(place)
        start = mapping.addr if is_first_piece else address
        return start, end, bias_of(image, place), self._module_of(image, mapping)

    def _module_of(self, image: Image, mapping: Mmap) -> Any:
        if image.kind == Kind.JIT:
            return self._jit
        if image.kind != Kind.FILE:
            return ffi.NULL
        # Another process may still be running, and so be a way to a file that was not found.
        if image not in self._read and (image, mapping.pid) not in self._not_found:
            if module := self._modules.read(wanted_file(mapping, image.build_id, self._metadata)):
                self._read[image] = module
            else:
                self._not_found.add((image, mapping.pid))
        is_jit = image.path.startswith(MEMFD) and not image.build_id
        return self._read.get(image, self._jit if is_jit else self._missing)
