"""The rows as a Markdown table, for docs/performance.md."""

from benchmarks.harness import Row
from perfev._util.text import size_text

HEADER = "| work | perfev | beside | peer | ratio | goal |\n|---|--:|---|--:|--:|---|"


def is_missed(row: Row) -> bool:
    return row.goal is not None and row.ours / row.peer > row.goal


def line(row: Row) -> str:
    ratio = row.ours / row.peer
    # A time that should be at most a quarter of its peer's is easier to read as a speed-up.
    as_speedup = row.unit == "s" and (ratio if row.goal is None else row.goal) <= 0.25
    verdict = ""
    if row.goal is not None:
        outcome = "**missed**" if is_missed(row) else "met"
        verdict = f"{_ratio_text(row.goal, as_speedup)}: {outcome}"
    ours, peer = _amount_text(row.ours, row.unit), _amount_text(row.peer, row.unit)
    return f"| {row.work} | {ours} | {row.beside} | {peer} | {_ratio_text(ratio, as_speedup)} | {verdict} |"


def count_text(count: int) -> str:
    """2000000 as "2 M"."""
    return f"{count / 1e6:.3g} M"


def _ratio_text(ratio: float, as_speedup: bool) -> str:
    if as_speedup and ratio < 1:
        return f"{1 / ratio:.1f}x faster"
    return f"{ratio:.2f}x"


def _amount_text(value: float, unit: str) -> str:
    if unit == "B":
        return size_text(round(value))
    if unit != "s":
        return f"{value:,.0f} {unit}"
    for factor, name in (1, "s"), (1e3, "ms"), (1e6, "us"):
        if value * factor >= 0.9995:  # what is above this rounds to 1
            return f"{value * factor:.3g} {name}"
    return f"{value * 1e9:.3g} ns"
