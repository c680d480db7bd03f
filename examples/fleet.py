"""The hottest functions in a folder of recordings from many machines, reduced with Dask.

python examples/fleet.py FOLDER [--scheduler ADDRESS] [--symfs FOLDER] [--output CSV] [--flame HTML]

It needs pandas and dask[distributed]. With a scheduler, its workers need perfev and must see the same paths.
"""

import argparse
import sys
from pathlib import Path

from distributed import Client, as_completed

import perfev
from perfev import analysis

KEYS = ["event", "dso", "symbol"]


def combine(tables):
    return perfev.concat(tables).to_pandas().groupby(KEYS, as_index=False, observed=True)[["samples", "period"]].sum()


def reduce_recording(path, symfs, keeps_samples):
    """This runs on a worker, a batch at a time. Only the totals travel back, unless a flame graph needs the samples."""
    tables, kept = [], []
    for samples in map(analysis.Symbolizer(symfs=symfs), perfev.stream(path)):
        tables.append(analysis.top(samples, by=KEYS))
        if keeps_samples:
            kept.append(samples)
    return perfev.concat(tables), perfev.concat(kept) if keeps_samples else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="searched for *.data")
    parser.add_argument("--scheduler", help="the default is a cluster on this machine")
    parser.add_argument("--symfs", help="a folder with the machines' binaries")
    parser.add_argument("--output", help="where to write all totals as CSV")
    parser.add_argument("--flame", help="where to write one flame graph of all machines")
    arguments = parser.parse_args()
    if not (paths := sorted(arguments.folder.absolute().rglob("*.data"))):
        parser.error(f"there is no *.data in {arguments.folder}")

    results = []
    with Client(arguments.scheduler) if arguments.scheduler else Client(dashboard_address=None) as client:
        work = client.map(reduce_recording, paths, symfs=arguments.symfs, keeps_samples=bool(arguments.flame))
        futures = dict(zip(work, paths, strict=True))
        for future in as_completed(futures):
            try:
                results.append(future.result())
            except (perfev.Error, OSError) as error:
                print(f"left out {futures[future]}: {error}", file=sys.stderr)

    print(f"{len(results)} of {len(paths)} recordings")
    if results:
        totals = combine(table for table, _ in results).sort_values(["period", "samples"], ascending=False)
        for _, of_event in totals.groupby("event", observed=True):
            print(of_event.head(20).to_string(index=False))
        if arguments.output:
            totals.to_csv(arguments.output, index=False)
        if arguments.flame:
            analysis.write_flamegraph(perfev.concat(samples for _, samples in results), arguments.flame)
    return int(len(results) < len(paths))


if __name__ == "__main__":
    sys.exit(main())
