"""A flame graph as one HTML page that needs nothing else."""

import json
import os

from perfev._util.text import printable
from perfev.analysis.exports.profiles import Profile, as_symbolized, profiles_of
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.totals import rows_of_event
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording


def flamegraph_html(
    samples: Symbolized | Recording, *, event: str | None = None, weight: str = "period", title: str = "Flame graph"
) -> str:
    """A whole page, with zooming, search, and a choice between the events. In a notebook, put it in an iframe."""
    samples = as_symbolized(samples)
    samples = samples[rows_of_event(samples, event)]
    functions, profiles = profiles_of(samples, None, weight)
    frames = [[function.name, function.dso, "kernel" if function.is_kernel else "user"] for function in functions]
    comms = sorted({stack.comm for profile in profiles for stack in profile.stacks})
    roots = {comm: number for number, comm in enumerate(comms, start=len(frames))}
    frames += [[name, "", "root"] for name in (*comms, "all")]
    note = f"{len(samples):,} samples, {samples.unknown_share:.1%} unknown, {samples.truncated_share:.1%} truncated"
    graphs = [{"event": p.event, "unit": p.unit, "boxes": _boxes(p, roots, len(frames) - 1)} for p in profiles]
    data = json.dumps(
        {"title": printable(title), "note": note, "frames": frames, "graphs": graphs}, separators=(",", ":")
    )
    with open(os.path.join(os.path.dirname(__file__), "flame.html"), encoding="utf-8") as template:
        # With no "<" in it, no name can end the script element.
        return template.read().replace("{{data}}", data.replace("<", r"\u003c"))


def write_flamegraph(
    samples: Symbolized | Recording,
    path: Destination,
    *,
    event: str | None = None,
    weight: str = "period",
    title: str = "Flame graph",
) -> None:
    """Write :func:`flamegraph_html` to a file."""
    page = flamegraph_html(samples, event=event, weight=weight, title=title)
    with writing(path) as file:
        file.write(page.encode())


def _boxes(profile: Profile, roots: dict[str, int], top: int) -> list[list[int]]:
    """The frame, depth, start and width of each box, parents first. The stacks are sorted, so neighbours merge."""
    boxes: list[list[int]] = []
    growing: list[list[int]] = []
    position = 0
    for stack in profile.stacks:
        for depth, frame in enumerate([top, roots[stack.comm], *stack.functions]):
            if depth == len(growing) or growing[depth][0] != frame:
                growing[depth:] = [[frame, depth, position, 0]]
                boxes.append(growing[depth])
            growing[depth][3] += stack.weight
        del growing[len(stack.functions) + 2 :]
        position += stack.weight
    return boxes
