"""Which samples are of the same cache line, though their processes may have it at different addresses."""

import numpy as np

from perfev.analysis.memory.data_map import SMALLEST_PAGE, DataMap, is_shared
from perfev.binary.finders import DELETED
from perfev.records.grouping import distinct, look_up
from perfev.records.kinds import Comm
from perfev.tables.arrays import Array

_KERNEL = -1


def line_numbers(data: DataMap, line_size: int) -> tuple[Array, int]:
    """A number for the line of each sample, and a bound on those numbers."""
    pages, page_count = _virtual_pages(data)
    if "phys_addr" in data.samples and data.samples["phys_addr"].any():
        pages, page_count = _physical_pages(data.samples["phys_addr"], pages, page_count)
    lines_in_page = SMALLEST_PAGE // line_size
    numbers = np.multiply(pages, lines_in_page, dtype=np.int64)
    numbers += (data.samples["addr"].astype(np.uint16) & (SMALLEST_PAGE - 1)) // line_size
    return numbers, page_count * lines_in_page


def _virtual_pages(data: DataMap) -> tuple[Array, int]:
    """A page of a shared mapping is known by its file and offset. Any other is known by its process and address."""
    located = data.located
    owners: dict[object, int] = {}
    of_place = []
    biases = []
    programs = _programs(data)
    for place, mapping in zip(located.places, data.mappings, strict=True):
        owner: object = place.pid, programs.get(id(place.region))
        bias = 0
        if mapping is not None and is_shared(mapping):
            # Shared memory without a file has an inode too, and that is all that tells two of them apart.
            owner = mapping.filename.removesuffix(DELETED), getattr(mapping, "ino", None)
            bias = (mapping.addr - mapping.pgoff) % 2**64
        of_place.append(owners.setdefault(owner, len(owners)))
        biases.append(bias)
    of_location = np.array(of_place, np.int32)[located.place_numbers]
    of_location[located.addresses.view(np.int64) < 0] = _KERNEL
    examples, pages = distinct(of_location, located.addresses - np.array(biases, np.uint64)[located.place_numbers])
    return look_up(pages, data.locations), len(examples)


def _programs(data: DataMap) -> dict[int, int]:
    """For each mapping, how often its process had called exec. The same address means something else after that."""
    execs: dict[int, int] = {}
    programs = {}
    for change in data.sideband.changes():
        if isinstance(change.record, Comm):
            execs[change.pid] = execs.get(change.pid, 0) + change.record.exec
        elif change.record is not None:
            programs[id(change.record)] = execs.get(change.pid, 0)
        elif change.changed_space >= 0:
            execs[change.pid] = execs.get(change.parent_pid, 0)
    return programs


def _physical_pages(physical: Array, virtual_pages: Array, virtual_count: int) -> tuple[Array, int]:
    """A sample that lacks its physical address takes that of another sample of its virtual page, if there is one."""
    frames = physical // np.uint64(SMALLEST_PAGE)
    is_known = physical != 0
    if not is_known.all():
        # Numbers above all frames stand for the pages whose frame no sample has.
        frame_of_page = np.arange(virtual_count, dtype=np.uint64) + np.uint64(1 << 60)
        frame_of_page[virtual_pages[is_known]] = frames[is_known]
        frames[~is_known] = frame_of_page[virtual_pages[~is_known]]
    examples, pages = distinct(frames)
    return pages, len(examples)
