"""Run the benchmarks, and print their rows as a Markdown table."""

import argparse
import importlib
import pkgutil
import sys
import tempfile
import time
from pathlib import Path

import benchmarks
from benchmarks import table
from benchmarks.harness import BENCHMARKS, Lab, Unavailable


def main() -> None:
    for module in pkgutil.iter_modules(benchmarks.__path__):
        if module.name != "__main__":
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=", ".join(BENCHMARKS))
    parser.add_argument("words", nargs="*", help="run only the benchmarks below whose names contain one of these")
    parser.add_argument("--scale", type=float, default=1, help="such as 0.05: less work and fewer rounds, for a try")
    options = parser.parse_args()
    for word in options.words:
        if not any(word in name for name in BENCHMARKS):
            parser.error(f"no benchmark has {word!r} in its name; there are: {', '.join(BENCHMARKS)}")
    chosen = [name for name in BENCHMARKS if not options.words or any(word in name for word in options.words)]

    began = time.monotonic()
    missed = 0
    print(table.HEADER, flush=True)
    with tempfile.TemporaryDirectory(prefix="perfev-bench-") as folder:
        lab = Lab(Path(folder), options.scale)
        for name in chosen:
            try:
                for row in BENCHMARKS[name](lab):
                    print(table.line(row), flush=True)
                    missed += table.is_missed(row)
            except Unavailable as reason:
                print(f"| {name} | not run: {reason} | | | | |", flush=True)
    print(f"\nGoals missed: {missed}. It took {time.monotonic() - began:.0f} s.", file=sys.stderr)
    if options.scale != 1:
        print("The goals are for the full scale, so these figures say little.", file=sys.stderr)


main()
