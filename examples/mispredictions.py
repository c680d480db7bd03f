"""Find the branch that the CPU cannot predict, and the code that pays for it. It needs a CPU with branch stacks.

cc -O1 -g examples/planted_branches.c -o planted
perfev record -b -e cycles:u ./planted
python examples/mispredictions.py perf.data
"""

import sys

import perfev
from perfev import lbr

if len(sys.argv) != 2:
    sys.exit(__doc__)

samples = perfev.symbolize(perfev.load(sys.argv[1]), lines=True)
branches = lbr.mispredictions(samples)
print(branches[:5], end="\n\n")
print(lbr.block_cycles(samples)[:5], end="\n\n")

worst = branches[0]
print(f"{worst['srcline']} in {worst['symbol']} has {worst['share']:.0%} of the mispredictions")
