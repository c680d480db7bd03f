"""What several benchmarks need: programs to measure, perf, and recordings."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import perfev
from benchmarks.harness import Unavailable
from perfev import SampleType

SAMPLES = 2_000_000
FAULT_FIELDS = ["ip", "tid", "time", "addr", "cpu", "phys_addr", "data_page_size"]
PERF_FAULT_OPTIONS = ["-e", "minor-faults", "-c", "1", "--sample-cpu", "-d", "--phys-data", "--data-page-size"]


def need_root() -> None:
    if os.geteuid() != 0:
        raise Unavailable("needs root")


def perf(*arguments: str | Path) -> None:
    if not shutil.which("perf"):
        raise Unavailable("needs perf")
    subprocess.run(["perf", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)


def faulter(scratch: Path, faults: int, threads: int = 2) -> list[str]:
    """A command that causes that many faults, eight calls deep, and prints how long that took."""
    program = scratch / "faulter"
    if not program.exists():
        source = Path(__file__).with_name("faulter.c")
        subprocess.run(["cc", "-O0", "-fno-omit-frame-pointer", "-pthread", source, "-o", program], check=True)
    return [str(program), str(faults // threads), str(threads)]


def fault_recording(scratch: Path, samples: int = SAMPLES, *, callchains: bool = False) -> Path:
    """Real faults of two threads, as the drain thread wrote them, so that the reader has rings to merge."""
    need_root()
    path = scratch / f"faults-{samples}{'-callchains' * callchains}.data"
    if not path.exists():
        command = perfev.Command(faulter(scratch, samples), stdout=subprocess.DEVNULL)
        fields = FAULT_FIELDS + ["callchain"] * callchains
        with perfev.Sampler("minor-faults", fields=fields, target=command, output=path, ring_size=32 << 20):
            pass
    return path


def branch_recording(scratch: Path, samples: int) -> Path:
    """The fault recording, with a made-up stack of 32 branches in each sample: no PMU is needed for it."""
    from perfev.records.recording import decode_recording

    source = perfev.load(fault_recording(scratch))
    columns = source.samples[:samples]
    words = np.zeros((len(columns), 6 + 3 * 32), np.uint64)
    words[:, 0] = np.array([(9, 2, 8 * words.shape[1])], "u4,u2,u2").view(np.uint64)
    words[:, 1], words[:, 3], words[:, 5] = columns["ip"], columns["time"], 32
    words[:, 2] = np.column_stack([columns["pid"], columns["tid"]]).view(np.uint64)[:, 0]
    words[:, 4] = np.column_stack([columns["cpu"], np.zeros_like(columns["cpu"])]).view(np.uint64)[:, 0]
    words[:, 6::3] = columns["ip"][:, None] + np.arange(32, dtype=np.uint64)
    words[:, 7::3], words[:, 8::3] = words[:, 6::3] + np.uint64(16), 0x32
    fields = SampleType.IP | SampleType.TID | SampleType.TIME | SampleType.CPU | SampleType.BRANCH_STACK
    attr = perfev.Attr(
        sample_period=1, sample_type=fields, branch_sample_type=perfev.BranchSampleType.ANY, sample_id_all=True
    )
    events = (perfev.RecordedEvent("cycles", attr),)
    perfev.save(decode_recording([words.reshape(-1)], events, source.metadata), scratch / "branches.data")
    return scratch / "branches.data"


def peak_memory(code: str) -> int:
    """The most bytes that a fresh interpreter has resident while it runs that code."""
    report = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    done = subprocess.run([sys.executable, "-c", f"import perfev\n{code}{report}"], stdout=subprocess.PIPE, check=True)
    return int(done.stdout.split()[-1]) << 10
