"""How much of the memory that a command faults in comes as huge pages, and which objects would gain from more.

python examples/huge_page_report.py COMMAND [ARGUMENT ...]
"""

import sys

import perfev
from perfev import analysis, mem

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
print(mem.by_object(sampler.recording)[:10], end="\n\n")
print(mem.huge_page_gains(sampler.recording))
sys.exit(command.returncode)
