"""A CPU profiler: runs a command, prints its hottest functions and writes flamegraph.html.

python examples/cpu_profiler.py COMMAND [ARGUMENT ...]
"""

import sys

import perfev
from perfev import analysis

if len(sys.argv) < 2:
    sys.exit(__doc__)

command = perfev.Command(sys.argv[1:])
fields = ["ip", "tid", "time", "period", "callchain"]
with perfev.Sampler("cpu-clock", target=command, frequency=999, fields=fields) as sampler:
    pass  # leaving the block waits for the command

samples = perfev.symbolize(sampler.recording)
print(analysis.top(samples))
print(f"{len(samples):,} samples, {sampler.recording.lost:,} lost, {samples.unknown_share:.1%} unknown")
if samples.truncated_share > 0.05:
    print(f"{samples.truncated_share:.0%} of the stacks stop short; build with -fno-omit-frame-pointer")

analysis.write_flamegraph(samples, "flamegraph.html", title=" ".join(command.argv))
print("wrote flamegraph.html")
sys.exit(command.returncode)
