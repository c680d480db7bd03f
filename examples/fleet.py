"""The hottest functions in a folder of recordings from many machines, reduced with Dask.

python examples/fleet.py FOLDER [--scheduler ADDRESS] [--symfs FOLDER] [--output CSV]

It needs pandas and dask[distributed]. With a scheduler, its workers need perfev and must see the same paths.
"""

import argparse
import sys
from pathlib import Path

import pandas
from distributed import Client, as_completed

import perfev
from perfev import analysis

KEYS = ["event", "dso", "symbol"]


def combine(tables):
    return pandas.concat(tables).groupby(KEYS, as_index=False, observed=True)[["samples", "period"]].sum()


def reduce_recording(path, symfs):
    """This runs on a worker, a batch at a time, and only the totals travel back."""
    symbolizer = analysis.Symbolizer(symfs=symfs)
    return combine(analysis.top(symbolizer(batch), by=KEYS).to_pandas() for batch in perfev.stream(path))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="searched for *.data")
    parser.add_argument("--scheduler", help="the default is a cluster on this machine")
    parser.add_argument("--symfs", help="a folder with the machines' binaries")
    parser.add_argument("--output", help="where to write all totals as CSV")
    arguments = parser.parse_args()
    if not (paths := sorted(arguments.folder.absolute().rglob("*.data"))):
        parser.error(f"there is no *.data in {arguments.folder}")

    tables = []
    with Client(arguments.scheduler) if arguments.scheduler else Client(dashboard_address=None) as client:
        futures = dict(zip(client.map(reduce_recording, paths, symfs=arguments.symfs), paths, strict=True))
        for future in as_completed(futures):
            try:
                tables.append(future.result())
            except (perfev.Error, OSError) as error:
                print(f"left out {futures[future]}: {error}", file=sys.stderr)

    print(f"{len(tables)} of {len(paths)} recordings")
    if tables:
        totals = combine(tables).sort_values(["period", "samples"], ascending=False)
        for _, of_event in totals.groupby("event", observed=True):
            print(of_event.head(20).to_string(index=False))
        if arguments.output:
            totals.to_csv(arguments.output, index=False)
    return int(len(tables) < len(paths))


if __name__ == "__main__":
    sys.exit(main())
