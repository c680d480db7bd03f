"""How much of the memory that a command faults in comes as huge pages, and in which mappings.

python examples/huge_page_report.py COMMAND [ARGUMENT ...]
"""

import sys

import perfev
from perfev import analysis

if len(sys.argv) < 2:
    sys.exit(__doc__)

command = perfev.Command(sys.argv[1:])
with perfev.Sampler(
    "minor-faults",  # it fires once the page is there; page-faults fires before, when it has no size yet
    target=command,
    fields=["tid", "time", "addr", "data_page_size"],
    track=["mmap", "mmap_data", "comm", "task"],
) as sampler:
    pass

print(analysis.by_page_size(sampler.recording), end="\n\n")
mappings = analysis.by_mapping(sampler.recording)
print(mappings[:10], end="\n\n")

for row in mappings[(mappings["huge_samples"] == 0) & (mappings["samples"] >= 1024)]:
    print(f"no huge page in {row['samples']:,} faults: {row['mapping']!r} at {row['address'] or 0:#x}")
sys.exit(command.returncode)
