"""Find the samples that large PEBS gave to the wrong process, and give them back. It needs a file from an Intel CPU.

perf record -a -e cycles:pp -c 100003 --switch-events sleep 1
python examples/wrong_pids.py perf.data
"""

import sys
from collections import Counter

import perfev
from perfev import pebs

if len(sys.argv) != 2:
    sys.exit(__doc__)

recording = perfev.load(sys.argv[1])
inspection = pebs.inspect(recording)
print(inspection)

if inspection.suspect.any():
    repaired = pebs.reattribute(recording)
    moves = Counter(zip(recording.samples["pid"].tolist(), repaired.samples["pid"].tolist(), strict=True))
    for (recorded, running), count in moves.most_common():
        if recorded != running:
            print(f"{count:,} samples of pid {recorded} belong to pid {running}")
