"""Records for what is already there when sampling starts: names, mappings and cgroups."""

import contextlib
import mmap
import os
import sys
from collections.abc import Iterator
from functools import cache

from perfev.abi.attr import Attr
from perfev.abi.record_enums import CpuMode, RecordType
from perfev.binary.build_id import build_id_of
from perfev.binary.elf import ElfError, SegmentType
from perfev.binary.files import open_elf
from perfev.host import Host, files, tasks
from perfev.live.attach.attachment import Attachment
from perfev.records.kinds import MISC_BIT_13, MISC_BIT_14
from perfev.records.sideband import SidebandCodec
from perfev.targets import Cpus

_PROTECTION = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}
_MAX_BUILD_ID = 20
_MAX_PATH = 4096


def describe_machine(tracking: Attr, host: Host, *, with_kernel: bool, time: int) -> bytes:
    """The kernel's mappings and the cgroups, as far as the sideband bits of ``tracking`` ask for them."""
    codec = SidebandCodec(tracking, sys.byteorder)
    records: list[bytes] = []
    if tracking.mmap and with_kernel:
        records += _kernel_mappings(codec, time)
    if tracking.cgroup:
        records += _cgroups(codec, host, time)
    return b"".join(records)


def describe_processes(tracking: Attr, attachment: Attachment, *, time: int) -> bytes:
    """The names and the mappings of the target's processes, as far as ``tracking`` asks for them."""
    if not (tracking.comm or tracking.mmap2):
        return b""
    codec = SidebandCodec(tracking, sys.byteorder)
    records: list[bytes] = []
    build_ids: dict[tuple[int, int, int], bytes | None] = {}
    for pid in target_processes(attachment):
        if tracking.comm:
            records += _names(codec, pid, time)
        for mapping in _with_copied_text(pid, tasks.mappings(pid)) if tracking.mmap2 else ():
            is_wanted = tracking.mmap if "x" in mapping.permissions else tracking.mmap_data
            if is_wanted:
                records.append(_mapping(codec, pid, mapping, build_ids, time))
    return b"".join(records)


def target_processes(attachment: Attachment) -> list[int]:
    if isinstance(attachment.target, Cpus):
        return tasks.process_ids()
    if attachment.cgroup_folder is None:
        return attachment.tasks.pids
    pids: set[int] = set()
    for folder, _, _ in os.walk(attachment.cgroup_folder):
        pids.update(map(int, (files.read_text(f"{folder}/cgroup.procs") or "").split()))
    return sorted(pids - {0})  # a process of another pid namespace is listed as 0


def _names(codec: SidebandCodec, pid: int, time: int) -> Iterator[bytes]:
    for tid in sorted(tasks.thread_ids(pid)):
        if (name := tasks.comm(tid)) is not None:
            yield codec.build(RecordType.COMM, "ii", pid, tid, text=name, pid=pid, tid=tid, time=time)


def _build_id(pid: int, mapping: tasks.Mapping) -> bytes | None:
    """map_files leads to the very file that is mapped, but only root may follow it."""
    folder = tasks.folder(pid)
    by_mapping = build_id_of(f"{folder}/map_files/{mapping.start:x}-{mapping.end:x}")
    return by_mapping or build_id_of(f"{folder}/root{mapping.path}", mapping.inode)


def _with_copied_text(pid: int, mappings: list[tasks.Mapping]) -> Iterator[tasks.Mapping]:
    """To get huge pages, some programs replace their code by an anonymous copy. That is described as its file."""
    first = None  # where the file before this mapping starts
    for before, mapping in zip([None, *mappings], mappings, strict=False):
        is_anonymous = not mapping.path.startswith("/") or mapping.path.startswith("/anon_hugepage")
        if before is None or before.end != mapping.start:
            first = None
        if not is_anonymous and (first is None or first.inode != mapping.inode):
            first = mapping
        if is_anonymous and first and "x" in mapping.permissions and mapping.path != "[vdso]":
            offset = _offset_of_copy(tasks.folder(pid), first, mapping)
            if offset is not None:
                mapping = first._replace(start=mapping.start, end=mapping.end, permissions="r-xp", offset=offset)
        yield mapping


def _offset_of_copy(folder: str, first: tasks.Mapping, copy: tasks.Mapping) -> int | None:
    """Where the file that starts at ``first`` has that memory's code, if the first page of the two is the same."""
    with contextlib.suppress(OSError, ElfError):
        if elf := open_elf(f"{folder}/root{first.path}"):
            with elf, open(f"{folder}/mem", "rb", buffering=0) as memory:
                lowest = min((segment.address for segment in elf.segments_of_type(SegmentType.LOAD)), default=0)
                address = copy.start - first.start + lowest - lowest % mmap.PAGESIZE
                last_offset = elf.code_offset(address + mmap.PAGESIZE - 1)
                offset = elf.code_offset(address) if last_offset is None else last_offset + 1 - mmap.PAGESIZE
                if offset is None or offset < 0:
                    return None
                if elf.read(offset, mmap.PAGESIZE) == os.pread(memory.fileno(), mmap.PAGESIZE, copy.start):
                    return offset
    return None


def _mapping(
    codec: SidebandCodec,
    pid: int,
    mapping: tasks.Mapping,
    build_ids: dict[tuple[int, int, int], bytes | None],
    time: int,
) -> bytes:
    is_code, file = "x" in mapping.permissions, (mapping.major, mapping.minor, mapping.inode)
    if is_code and mapping.inode and file not in build_ids:
        build_ids[file] = _build_id(pid, mapping)
    misc: int = CpuMode.USER if is_code else CpuMode.USER | MISC_BIT_13
    # The record names its file either by device and inode, or in the same place by its build id.
    code = "IIQQ"
    identity: tuple[object, ...] = (*file, 0)
    if (build_id := build_ids.get(file)) and len(build_id) <= _MAX_BUILD_ID:
        code, identity, misc = "B3x20s", (len(build_id), build_id), misc | MISC_BIT_14
    protection = sum(bit for letter, bit in _PROTECTION.items() if letter in mapping.permissions)
    sharing = mmap.MAP_SHARED if "s" in mapping.permissions else mmap.MAP_PRIVATE
    values = pid, pid, mapping.start, mapping.end - mapping.start, mapping.offset, *identity, protection, sharing
    name = mapping.path[:_MAX_PATH] or "//anon"
    return codec.build(RecordType.MMAP2, f"iiQQQ{code}II", *values, text=name, misc=misc, pid=pid, tid=pid, time=time)


@cache
def _kernel_text() -> tuple[str, int]:
    """The symbol at which the kernel's code starts, and its address, or 0 if that is hidden."""
    try:
        with open("/proc/kallsyms", "rb") as symbols:
            for line in symbols:
                if line.endswith((b" _text\n", b" _stext\n")):
                    return line.split()[2].decode(), int(line.split()[0], 16)
    except OSError:
        pass
    return "_text", 0


def _kernel_mappings(codec: SidebandCodec, time: int) -> Iterator[bytes]:
    def record(start: int, size: int, offset: int, name: str) -> bytes:
        return codec.build(
            RecordType.MMAP, "iiQQQ", -1, 0, start, size, offset, text=name, misc=CpuMode.KERNEL, time=time
        )

    symbol, address = _kernel_text()
    if not address:
        return
    # Finding the end of the code would take reading all of kallsyms, and perf works it out from the symbols anyway.
    yield record(address, 2**64 - 1 - address, address, f"[kernel.kallsyms]{symbol}")
    for line in (files.read_text("/proc/modules") or "").split("\n"):
        if len(words := line.split()) >= 6 and (start := int(words[5], 16)):
            yield record(start, int(words[1]), 0, f"[{words[0]}]")


def _cgroups(codec: SidebandCodec, host: Host, time: int) -> Iterator[bytes]:
    root = host.cgroup_root
    for folder, _, _ in os.walk(root) if root else ():
        try:
            id_ = os.stat(folder).st_ino  # on a 64-bit kernel, a cgroup's id is its inode number
        except OSError:
            continue
        yield codec.build(
            RecordType.CGROUP, "Q", id_, text=folder.removeprefix(root or "")[:_MAX_PATH] or "/", time=time
        )
