"""Run the benchmarks whose names contain one of the arguments, or all of them, and print a table."""

import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path

import benchmarks
from benchmarks.harness import Result, Unavailable
from perfev._util.text import size_text


def amount(value: float, unit: str) -> str:
    if unit in ("B", "bytes"):
        return size_text(round(value))
    if unit != "s":
        return f"{value:,.0f} {unit}"
    scale, name = next(((s, n) for s, n in [(1, "s"), (1e3, "ms"), (1e6, "us")] if value * s >= 1), (1e9, "ns"))
    return f"{value * scale:.3g} {name}"


def ratio_text(ratio: float, as_speedup: bool) -> str:
    return f"{1 / ratio:.1f}x faster" if as_speedup else f"{ratio:.2f}x"


def row(result: Result) -> str:
    ratio, goal = result.ours / result.peer, result.goal
    as_speedup = result.unit == "s" and (ratio if goal is None else goal) <= 0.5
    verdict = "" if goal is None else f"{ratio_text(goal, as_speedup)}: {'met' if ratio <= goal else 'MISSED'}"
    ours, peer = amount(result.ours, result.unit), amount(result.peer, result.unit)
    return f"| {result.work} | {ours} | {result.beside} | {peer} | {ratio_text(ratio, as_speedup)} | {verdict} |"


def main() -> None:
    print("| work | perfev | beside | peer | ratio | goal |\n|---|--:|---|--:|--:|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="perfev-bench-") as scratch:
        for module in pkgutil.iter_modules(benchmarks.__path__):
            members = {} if module.name == "__main__" else vars(importlib.import_module(f"benchmarks.{module.name}"))
            for name, bench in members.items():
                if name.startswith("bench_") and any(word in f"{module.name}.{name}" for word in sys.argv[1:] or [""]):
                    try:
                        for result in bench(Path(scratch)):
                            print(row(result), flush=True)
                    except Unavailable as reason:
                        print(f"| {name} | not run: {reason} | | | | |", flush=True)


main()
