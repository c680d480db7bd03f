"""Keeping the names that go when their process does, so that the recording has them.

Those are the names of JIT code, and the symbols of the files that no path of this machine leads to: files in a
container or a chroot, in a memfd, or deleted. They can be reached only through /proc, so a thread looks there now and
then. A process that has none of them costs a few small reads, and the code that reads such files is not even imported.
"""

import contextlib
import os
import threading
import time
from typing import IO, TYPE_CHECKING

from perfev._util.threads import Flag, start_thread
from perfev.abi.record_enums import RecordType
from perfev.binary.files import open_regular
from perfev.binary.finders import DELETED
from perfev.errors import warn
from perfev.host import files, tasks
from perfev.live.attach.attachment import Attachment
from perfev.live.sampling.synthesis import target_processes
from perfev.records.metadata import ClockReference
from perfev.records.sideband import MISC_AT, MISC_BIT_13
from perfev.targets import Cpus

if TYPE_CHECKING:
    from perfev.binary.unreachable import UnreachableFiles
    from perfev.jit.process import JitFiles
    from perfev.records.decoder import Decoder
    from perfev.tables.arrays import Array

_MOST_HELD_PROCESSES = 64
_FIRST_PAUSE, _USUAL_PAUSE, _LONGEST_PAUSE = 0.005, 0.1, 2.0
# A look that takes long is followed by a long pause, which keeps the thread to this share of one CPU.
_CPU_SHARE = 0.005
_FILE_TIME_SLACK_NS = 2 * 10**9
_PID_AT, _PARENT_PID_AT = 8, 12


class _Watched:
    """A running process. Its JIT files are held open, since its container may take them along when it ends."""

    def __init__(self, pid: int, folder: str) -> None:
        self.folder = folder
        self.own_pid = tasks.innermost_pid(folder) or pid
        self.is_inside = False
        """Whether it has been seen with a root of its own."""
        self.maps = b""
        self.tmp_fd: int | None = None
        self.map: IO[bytes] | None = None
        self.dumps: dict[str, IO[bytes]] = {}

    def hold_tmp(self) -> None:
        """Some compilers write their map only as they exit."""
        with contextlib.suppress(OSError):
            fd = os.open(f"{self.folder}/root/tmp", os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            self.tmp_fd, old = fd, self.tmp_fd
            if old is not None:
                os.close(old)

    def find_map(self) -> None:
        tmp = f"{self.folder}/root/tmp" if self.is_inside else "/tmp"
        if self.tmp_fd is not None:
            tmp = f"/proc/self/fd/{self.tmp_fd}"
        path = f"{tmp}/perf-{self.own_pid}.map"
        # A symbolic link in a container would be followed from this machine's root.
        if not os.path.islink(path) and (file := open_regular(path)):
            self.map, old = file, self.map
            if old:
                old.close()

    @property
    def holds_files(self) -> bool:
        return bool(self.map or self.dumps or self.tmp_fd is not None)

    def close(self) -> None:
        for file in filter(None, [self.map, *self.dumps.values()]):
            file.close()
        fd, self.tmp_fd = self.tmp_fd, None
        if fd is not None:
            os.close(fd)


class Keeper:
    """It does nothing until :meth:`start`. Nothing that goes wrong with a file costs the recording."""

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._lock = threading.RLock()
        self._ending = Flag()
        self._thread: threading.Thread | None = None
        self._has_started = False
        self._ticks_at_start: dict[int, int] = {}
        self._roots: set[int] = set()
        self._watched: dict[int, _Watched] = {}
        self._seen: set[int] = set()
        self._recorded: set[int] = set()
        self._born: set[int] = set()
        self._jit: dict[int, JitFiles] = {}
        self._map_times: dict[int, int] = {}
        self._files: UnreachableFiles | None = None

    def start(self, clockid: int | None, clock: ClockReference | None) -> None:
        """Call it once the target runs."""
        if self._has_started or self._ending.is_set():
            return
        self._has_started = True
        self._clockid, self._clock, self._start_time = clockid, clock, time.time_ns()
        attachment = self._attachment
        launcher = attachment.launcher
        self._roots = {launcher.process.pid} if launcher and launcher.process else set(attachment.tasks.pids)
        # The thread would be sampled if the target is this process or whole CPUs, so those get only the last look.
        if isinstance(attachment.target, Cpus):
            self._ticks_at_start = _cpu_ticks()
        elif os.getpid() not in self._roots:
            self._thread = threading.Thread(target=self._run, name="perfev-names", daemon=True)
            with contextlib.suppress(RuntimeError):  # no thread can be made
                start_thread(self._thread)

    def read(self) -> None:
        """Take all that the running processes have now."""
        if self._has_started and not self._ending.is_set():
            with self._lock, contextlib.suppress(OSError):
                self._look()
                for pid in self._watched:
                    self._read_jit_files(pid)

    def close(self) -> None:
        """Stop the thread and let go of all files. What was read stays."""
        self._ending.set()
        thread = self._thread
        if thread and thread.is_alive() and thread is not threading.current_thread():
            thread.join()
        while self._watched:
            self._watched.popitem()[1].close()

    def notice(self, decoder: "Decoder", places: "Array") -> None:
        """Learn from sideband records which processes were recorded, and which jitdump files they mapped."""
        from perfev.records.places import offsets_of

        if not self._has_started:
            return
        types = decoder.types(places)
        mappings = places[types == RecordType.MMAP2]
        forks, names = (offsets_of(places[types == kind]) for kind in (RecordType.FORK, RecordType.COMM))
        children = decoder.peek(forks + _PID_AT, "i4")
        self._born.update(children[children != decoder.peek(forks + _PARENT_PID_AT, "i4")].tolist())
        execs = names[decoder.peek(names + MISC_AT, "u2") & MISC_BIT_13 != 0]
        self._born.update(decoder.peek(execs + _PID_AT, "i4").tolist())
        self._recorded.update(self._born, decoder.peek(offsets_of(mappings) + _PID_AT, "i4").tolist())
        if len(mappings) and b".dump" in decoder.gather(mappings).tobytes():
            self._notice_dumps(decoder, mappings)

    def parts(self) -> dict[str, bytes]:
        """What the recording keeps, for the processes in the records that :meth:`notice` was given."""
        with self._lock:
            with contextlib.suppress(OSError):
                self._read_unseen_processes()
            parts: dict[str, bytes] = {}
            if self._jit:
                parts |= self._jit_part()
            left_out: list[str] = []
            if self._files and self._files.excerpts:
                from perfev.binary import excerpts

                parts[excerpts.TAG] = excerpts.to_part(self._files.excerpts)
                left_out, self._files.left_out = self._files.left_out, []
        if left_out:
            warn(f"the recording is too full to keep the symbols of {len(left_out):,} files, such as {left_out[0]!r}")
        return parts

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        cost = 0.0
        while not self._ending.wait(max(pause, min(cost / _CPU_SHARE, _LONGEST_PAUSE))):
            before = time.thread_time()
            with self._lock, contextlib.suppress(OSError):
                self._look()
            # The first looks come quickly whatever they cost, since a container may take only a moment to start.
            cost = time.thread_time() - before if pause == _USUAL_PAUSE else 0
            pause = min(2 * pause, _USUAL_PAUSE)

    def _running_processes(self) -> set[int]:
        if isinstance(self._attachment.target, Cpus):
            return {pid for pid, ticks in _cpu_ticks().items() if ticks != self._ticks_at_start.get(pid)}
        if self._attachment.cgroup_folder is not None:
            return set(target_processes(self._attachment))
        # A process whose parent has ended is no longer listed under any of the others.
        self._roots = tasks.family(self._roots)
        return self._roots

    def _look(self) -> None:
        running = self._running_processes()
        for pid in self._watched.keys() - running:
            self._read_jit_files(pid)
            self._watched.pop(pid).close()
        room = _MOST_HELD_PROCESSES - sum(each.holds_files for each in self._watched.values())
        for pid in running:
            if pid not in self._watched and (folder := tasks.folder_if_running(pid)):
                self._watched[pid] = _Watched(pid, folder)
                self._seen.add(pid)
            if process := self._watched.get(pid):
                held_files = process.holds_files
                self._look_at(pid, process, may_hold=held_files or room > 0)
                room -= process.holds_files and not held_files

    def _look_at(self, pid: int, process: _Watched, *, may_hold: bool) -> None:
        maps = files.read_bytes(f"{process.folder}/maps") or b""
        is_inside = tasks.has_other_root(process.folder)
        process.is_inside |= is_inside
        if may_hold:
            if is_inside:
                process.hold_tmp()
            process.find_map()
        if maps != process.maps and (is_inside or DELETED.encode() in maps or b".dump" in maps):
            self._examine_mappings(pid, process, may_hold=may_hold)
        process.maps = maps

    def _examine_mappings(self, pid: int, process: _Watched, *, may_hold: bool) -> None:
        code = [each for each in tasks.mappings(pid) if "x" in each.permissions and each.path.startswith("/")]
        if not code or not (tasks.has_other_root(process.folder) or any(map(_is_unusual, code))):
            return
        from perfev.binary.finders import Wanted
        from perfev.binary.unreachable import UnreachableFiles, open_mapped
        from perfev.jit.places import is_dump

        self._files = self._files or UnreachableFiles()
        # /proc shows a path from this process's root, and the kernel's records from that of the process itself.
        root = ""
        with contextlib.suppress(OSError):
            root = os.readlink(f"{process.folder}/root").rstrip("/")
        for mapping in code:
            path = mapping.path.removesuffix(DELETED)
            if path.startswith(f"{root}/"):
                path = path.removeprefix(root)
            wanted = Wanted(path, inode=mapping.inode, pid=pid, addresses=range(mapping.start, mapping.end))
            if not is_dump(path):
                self._files.examine(wanted, process.folder)
                continue
            # A child of a fork still has its parent's dump mapped.
            is_own = os.path.basename(path).startswith((f"jit-{process.own_pid}.", f"jit-{process.own_pid}-"))
            if is_own and may_hold and path not in process.dumps and (file := open_mapped(wanted, process.folder)):
                process.dumps[path] = file

    def _jit_files(self, pid: int) -> "JitFiles":
        from perfev.jit.process import JitFiles

        if pid not in self._jit:
            self._jit[pid] = JitFiles(pid)
        return self._jit[pid]

    def _read_jit_files(self, pid: int) -> None:
        process = self._watched[pid]
        process.find_map()
        if process.map:
            self._read_map(pid, process.map)
            if len(self._watched) > _MOST_HELD_PROCESSES and process.tmp_fd is None:
                process.map.close()
                process.map = None
        for path, file in process.dumps.items():
            self._jit_files(pid).read_dump(path, file)

    def _read_map(self, pid: int, file: IO[bytes]) -> None:
        self._map_times[pid] = os.fstat(file.fileno()).st_mtime_ns
        self._jit_files(pid).read_map(file)

    def _notice_dumps(self, decoder: "Decoder", mappings: "Array") -> None:
        from perfev.binary.finders import Wanted
        from perfev.jit.places import is_dump
        from perfev.records.kinds import Mmap2

        with self._lock:
            for each in decoder.parse(mappings):
                if isinstance(each, Mmap2) and is_dump(each.filename):
                    path = each.filename.removesuffix(DELETED)
                    wanted = Wanted(path, inode=each.ino, generation=each.ino_generation, pid=each.pid)
                    self._jit_files(each.pid).add_dump(wanted)

    def _read_unseen_processes(self) -> None:
        """A process that came and went between two looks can only have left files in this machine's own folders."""
        for pid in self._recorded - self._seen - self._ticks_at_start.keys():
            if file := open_regular(f"/tmp/perf-{pid}.map"):
                with file:
                    self._read_map(pid, file)
        if any(each.has_dumps for each in self._jit.values()):
            from perfev.binary.finders import Folders

            for each in self._jit.values():
                each.refresh_dumps(Folders())

    def _jit_part(self) -> dict[str, bytes]:
        from perfev.jit import saved
        from perfev.jit.clock import on_sample_clock
        from perfev.jit.code import Code, Order

        entries = []
        for pid in sorted(self._recorded & self._jit.keys()):
            is_stale = pid in self._born and self._map_times.get(pid, 0) < self._start_time - _FILE_TIME_SLACK_NS
            # A map that is still empty may be filled after the recording, and a saved one would hide it.
            tables = [code for code in self._jit[pid].tables if code.names or code.problem]
            for code in tables:
                if code.order == Order.LAST_WINS and is_stale:
                    code = Code(code.path)
                    code.problem = "it is older than the process, so an earlier one with that pid has left it"
                entries.append(saved.SavedCode.of(pid, on_sample_clock(code, self._clockid, self._clock)))
            # The reason goes with the names that are saved. Without any, the files are looked for again later.
            for path, problem in self._jit[pid].unusable.items() if tables else ():
                code = Code(path)
                code.problem = str(problem.reason)
                entries.append(saved.SavedCode.of(pid, code))
        return {saved.TAG: saved.to_part(entries)} if entries else {}


def _is_unusual(mapping: tasks.Mapping) -> bool:
    return mapping.path.endswith((DELETED, ".dump"))


def _cpu_ticks() -> dict[int, int]:
    return {pid: tasks.process_ticks(pid) for pid in tasks.process_ids()}
