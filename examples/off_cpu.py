"""Where a command waits: the time from each switch out to the next switch in, by the stack that left the CPU.

python examples/off_cpu.py COMMAND [ARGUMENT ...]

Context switches happen in the kernel, so this needs root, CAP_PERFMON or kernel.perf_event_paranoid <= 1.
"""

import sys
from collections import defaultdict

import numpy as np

import perfev
from perfev import analysis
from perfev.records import Switch

if len(sys.argv) < 2:
    sys.exit(__doc__)

command = perfev.Command(sys.argv[1:])
fields, track = ["ip", "tid", "time", "callchain"], ["mmap", "comm", "task", "switch"]
with perfev.Sampler("context-switches", target=command, fields=fields, track=track) as sampler:
    pass

# A sample has the stack of a thread as it leaves, and a Switch record tells when it is back.
returns = defaultdict(list)
for switch in sampler.recording.records(Switch):
    if not switch.out:
        returns[switch.tid].append(switch.time)

samples = perfev.symbolize(sampler.recording)
waits = np.zeros(len(samples), np.uint64)
for tid, times in returns.items():
    rows = np.flatnonzero(samples["tid"] == tid)
    back = np.array(times, np.uint64)
    following = back.searchsorted(samples["time"][rows])
    came_back = following < len(back)
    waits[rows[came_back]] = back[following[came_back]] - samples["time"][rows[came_back]]
samples = samples.with_columns(off_cpu_ns=waits)

callers = analysis.top(samples, by=["kernel", "dso", "symbol"], weight="off_cpu_ns", inclusive=True)
print(callers[~callers["kernel"]])
print(f"{waits.sum() / 1e9:.3f} s off the CPU in {len(samples):,} switches, {sampler.recording.lost:,} lost")
analysis.write_flamegraph(samples, "off_cpu.html", weight="off_cpu_ns", title="Off-CPU time")
print("wrote off_cpu.html")
sys.exit(command.returncode)
