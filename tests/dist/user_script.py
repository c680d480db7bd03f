"""What a user might write. It must run, and pass `mypy --strict`, against the installed package."""

import mmap
from pathlib import Path

import numpy as np

import perfev
from perfev.records import Mmap2


def touch(pages: int) -> None:
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        for at in range(0, len(memory), mmap.PAGESIZE):
            memory[at] = 1


attr = perfev.Attr(type=1, config=5, sample_type=perfev.SampleType.IP | perfev.SampleType.TID).replace(
    exclude_kernel=True
)
with perfev.Counters(attr, "task-clock", target=perfev.Thread()) as counters:
    touch(100)
faults: float = counters.read()["minor-faults:uh"].value

with perfev.Sampler("minor-faults", fields=["ip", "tid", "addr", "data_page_size", "callchain"]) as sampler:
    touch(100)
perfev.save(sampler.recording, Path("perf.data"))
recording: perfev.Recording = perfev.load("perf.data")
sizes: list[int | None] = [sample.data_page_size for sample in recording.samples[np.arange(100)]]
files: set[str] = {mapping.filename for mapping in recording.records(Mmap2)}
page: str = perfev.analysis.flamegraph_html(perfev.symbolize(recording))
verdict: bool | None = perfev.pebs.check("cycles:pp").large

regions = perfev.Regions("minor-faults")
with regions("outer"):
    regions("touch")(touch)(100)
ratio: float | None = perfev.compare(perfev.measure(list), perfev.measure(dict))["task-clock"].ratio

assert regions.read()["outer"]["minor-faults"] >= 100
assert faults >= 100
assert mmap.PAGESIZE in sizes
assert files
assert "<html" in page
assert "site-packages" in perfev.__file__


def mistakes() -> None:
    """Strict mode reports an ignore that is not needed, so these show that the types are not just Any."""
    perfev.Attr(confg=1)  # type: ignore[call-arg]
    perfev.Sampler("cycles", period="1")  # type: ignore[arg-type]
    print(recording.samples[0].ip + 1)  # type: ignore[operator]
