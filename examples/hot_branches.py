"""The most taken branches of a recording with branch stacks, such as one from `perf record -b`.

python examples/hot_branches.py PERF_DATA [SYMFS]
"""

import sys

import perfev
from perfev import analysis

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)

recording = perfev.load(sys.argv[1])
edges = perfev.lbr.hot_edges(recording)[:20]

symbolizer = analysis.Symbolizer(symfs=sys.argv[2] if len(sys.argv) == 3 else None)
symbolizer(recording)


def places(addresses):
    """Each address by the name of its function, or else by its file and offset."""
    frames = symbolizer.lookup(addresses, edges["pid"])
    return perfev.Labels.of(
        [f"{f['dso']}+{f['offset']:#x}" if f["symbol"] == "unknown" else f["symbol"] for f in frames]
    )


print(edges.with_columns(source=places(edges["from_ip"]), target=places(edges["to_ip"])))
