"""Touch a large NumPy array, and show which parts of it are on small and on huge pages, and where in memory."""

import numpy as np

import perfev

MIB = 1 << 20
FIELDS = ["addr", "data_page_size"]

try:
    sampler = perfev.Sampler("minor-faults", fields=[*FIELDS, "phys_addr"])
except perfev.SystemCallError as first_refusal:
    try:
        sampler = perfev.Sampler("minor-faults", fields=FIELDS)
    except perfev.SystemCallError as refusal:
        raise SystemExit(refusal.strerror) from None
    print(f"Showing page sizes only; for physical addresses:\n{first_refusal.strerror}\n")

# NumPy asks for huge pages for a large array. What does not fill one, at either end, gets small pages.
array = np.empty(257 * MIB + 12345, np.uint8)
with sampler:
    array.fill(1)

# Each fault brought in one page, so the faults within the array are its page map.
samples = sampler.recording.samples
start = array.ctypes.data
samples = samples[(samples["addr"] >= start) & (samples["addr"] < start + array.nbytes)]
samples = samples[np.argsort(samples["addr"])]
sizes = samples["data_page_size"]
if not len(samples) or sampler.recording.lost:
    print(f"{len(samples):,} faults were sampled and {sampler.recording.lost:,} lost, so the map has gaps.")

parts = np.split(np.arange(len(samples)), np.flatnonzero(np.diff(sizes)) + 1) if len(samples) else []
firsts = np.array([part[0] for part in parts], int)
columns = {
    "offset": (samples["addr"][firsts] - np.uint64(start)),
    "faults": np.array([len(part) for part in parts]),
    "page_size": sizes[firsts],
    "covers": np.array([sizes[part].sum() for part in parts], np.uint64),
}
if "phys_addr" in samples:
    frames = samples["phys_addr"] - samples["phys_addr"] % sizes
    columns["lowest_phys_addr"] = np.array([frames[part].min() for part in parts], np.uint64)
    columns["highest_phys_addr"] = np.array([frames[part].max() for part in parts], np.uint64)
    columns["contiguous_runs"] = np.array(
        [1 + np.count_nonzero(np.diff(frames[part]) != sizes[part[0]]) for part in parts]
    )

title = f"A {array.nbytes // MIB} MiB array at {start:#x}, from {len(samples):,} page faults:"
print(perfev.Columns(columns, title=title, formats={"offset": "hex", "covers": "size"}))
