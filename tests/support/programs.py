"""Programs with known functions, and recordings of them: real ones, and ones written record by record."""

import atexit
import dataclasses
import functools
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import perfev
from perfev import CpuMode, SampleType

from support import ROOT, encoding

SOURCES = ROOT / "tests" / "analysis" / "programs"
STACK_FIELDS = ["ip", "tid", "time", "period", "callchain"]


@functools.cache
def _folder():
    folder, owner = tempfile.mkdtemp(prefix="perfev-programs-"), os.getpid()
    atexit.register(lambda: os.getpid() == owner and shutil.rmtree(folder))
    return folder


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def built(source, *flags, name=None, compiler=None):
    """A file of SOURCES, compiled with frame pointers. Copy it before changing it."""
    path = Path(tempfile.mkdtemp(dir=_folder())) / (name or Path(source).stem)
    compiler = compiler or ("c++" if source.endswith(".cpp") else "cc")
    run(compiler, "-O0", "-fno-omit-frame-pointer", "-Wl,--build-id", SOURCES / source, "-o", path, *flags)
    return path


def line_of(comment):
    """The number of the line of inlined.c or inlined.h that has that comment."""
    lines = [enumerate((SOURCES / name).read_text().splitlines(), start=1) for name in ("inlined.c", "inlined.h")]
    (number,) = [number for numbered in lines for number, line in numbered if f"/* {comment}" in line]
    return number


def plugin(work):
    return built("plugin.c", "-shared", "-fPIC", f"-DWORK={work}", name=f"{work}.so")


def profile(*argv, fields=STACK_FIELDS, event="cpu-clock", **options):
    command = perfev.Command(argv)
    with perfev.Sampler(event, target=command, fields=fields, **options) as sampler:
        pass
    assert command.returncode == 0
    return sampler.recording


def stack_names(samples):
    """Each sample's stack, innermost first."""
    return [samples.frames["symbol"][stack].tolist() for stack in samples.stacks]


class Script:
    """A recording in which things happen in the order of the calls. Event number ``n`` is named by ``configs[n]``."""

    def __init__(self, *configs, **attr):
        fields = SampleType.IDENTIFIER | SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.ADDR
        fields |= SampleType.PERIOD | SampleType.CALLCHAIN | attr.pop("sample_type", 0)
        self.attrs = [
            perfev.Attr(type=1, config=config, sample_type=fields, sample_id_all=True, sample_period=1, **attr)
            for config in configs or [perfev.Software.CPU_CLOCK]
        ]
        self.records = []

    def _add(self, kind, code, *values, text=None, misc=0):
        body = struct.pack("<" + code, *values)
        if text is not None:
            body += os.fsencode(text) + bytes(8 - len(os.fsencode(text)) % 8)
        trailer = struct.pack("<iiQQ", 0, 0, len(self.records) + 1, 1)
        self.records.append(encoding.record(kind, body + trailer, misc=misc))
        return self

    def mmap(self, pid, start, size, name, offset=0, *, build_id=None, inode=0, generation=0, data=False):
        identity = (
            struct.pack("<B3x20s", len(build_id), build_id) if build_id else struct.pack("<8xQQ", inode, generation)
        )
        misc = (CpuMode.KERNEL if pid == -1 else CpuMode.USER) | bool(build_id) << 14 | data << 13
        return self._add(10, "iiQQQ24sII", pid, pid, start, size, offset, identity, 5, 2, text=name, misc=misc)

    def comm(self, pid, name, tid=None, *, exec=False):
        return self._add(3, "ii", pid, tid or pid, text=name, misc=exec << 13)

    def fork(self, parent, pid, tid=None, *, made_up=False):
        return self._add(7, "iiiiQ", pid, parent, tid or pid, parent, len(self.records) + 1, misc=made_up << 13)

    def exit(self, pid, tid=None):
        return self._add(4, "iiiiQ", pid, 1, tid or pid, 1, len(self.records) + 1)

    def ksymbol(self, start, size, name, *, goes=False):
        return self._add(17, "QIHH", start, size, 1, goes, text=name)

    def deferred(self, cookie, *ips):
        return self._add(22, f"{len(ips) + 2}Q", cookie, len(ips), *ips)

    def sample(self, pid, ip, *chain, tid=None, mode=CpuMode.USER, period=1, event=0, addr=0, more=()):
        """``more`` is the words of the fields after the call chain."""
        body = struct.pack("<QQii", event + 1, ip, pid, tid or pid)
        body += encoding.words(len(self.records) + 1, addr, period, len(chain), *chain, *more)
        self.records.append(encoding.record(9, body, misc=mode))
        return self

    def recording(self, **metadata):
        recording = encoding.decoded(self.attrs, self.records)
        recording.metadata = recording.samples.metadata = dataclasses.replace(recording.metadata, **metadata)
        return recording

    def batch(self):
        """What was added since the last batch."""
        recording, self.records = self.recording(), []
        return recording
