"""A flame graph as one HTML page that needs nothing else."""

import json
import os
from collections.abc import Mapping
from html import escape

from perfev._util.text import printable
from perfev.analysis.exports.profiles import OFF_CPU, Function, Profile, all_profiles, chosen_samples, functions_of
from perfev.analysis.python_frames import MissingStacks
from perfev.analysis.symbolized import Symbolized
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording

_NO_CALLER = -1
_FRAME_STYLE = "width:100%;height:480px;border:0"


def flamegraph_html(
    samples: Symbolized | Recording, *, event: str | None = None, weight: str = "period", title: str = "Flame graph"
) -> str:
    """Give a flame graph as a whole page. In a notebook, put it in an iframe.

    The page can zoom, search, hide native frames, split by thread and invert.

    :param samples: symbolized samples, or a Recording.
    :param event: only the event with this name. By default the page has a menu of all events.
    :param weight: the column that gives each sample its width.
    :param title: the page's title.

    >>> page = perfev.analysis.flamegraph_html(recording, title="Start-up")
    """
    chosen = chosen_samples(samples, event)
    functions, function_of_frame = functions_of(chosen, by_python_line=True)
    profiles = all_profiles(chosen, function_of_frame, event, weight, by_thread=True)
    return page({"title": printable(title), "note": _note(chosen), **graphs_of(functions, profiles)})


def page(content: Mapping[str, object]) -> str:
    """flame.html with that data, which its script describes."""
    # The data goes into a script element. With no "<" in it, no name can end that element.
    data = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")
    with open(os.path.join(os.path.dirname(__file__), "flame.html"), encoding="utf-8") as template:
        return template.read().replace("{{data}}", data)


def framed(samples: Symbolized, title: str) -> str:
    """For a notebook. The frame is a sandbox, so that the graph's script has no access to what is around it."""
    source = escape(flamegraph_html(samples, title=title))
    return f'<iframe title="Flame graph" sandbox="allow-scripts" style="{_FRAME_STYLE}" srcdoc="{source}"></iframe>'


def write_flamegraph(
    samples: Symbolized | Recording,
    path: Destination,
    *,
    event: str | None = None,
    weight: str = "period",
    title: str = "Flame graph",
) -> None:
    """Write a flame graph as one HTML page, which can zoom, search, hide native frames, split by thread and invert.

    :param samples: symbolized samples, or a Recording.
    :param path: a path or a binary file object.
    :param event: only the event with this name. By default the page has a menu of all events.
    :param weight: the column that gives each sample its width.
    :param title: the page's title.

    >>> perfev.analysis.write_flamegraph(recording, "profile.html")
    """
    page = flamegraph_html(samples, event=event, weight=weight, title=title)
    with writing(path) as file:
        file.write(page.encode())


def _note(samples: Symbolized) -> str:
    note = f"{len(samples):,} samples, {samples.unknown_share:.1%} unknown, {samples.truncated_share:.1%} truncated"
    missing = MissingStacks()
    missing.add(samples)
    if 0 < missing.count < missing.total:
        note += f", {missing.share} with no Python stack"
    return note


def graphs_of(functions: list[Function], profiles: list[Profile]) -> dict[str, object]:
    """The stacks, from which the page lays out each of its views.

    Stacks share their callers: a call is a frame and the call that it was made in, and a stack is its last call.
    """
    frames = [[each.name, each.dso, each.kind, each.file, each.line] for each in functions]
    waiting = len(frames)
    frames.append([OFF_CPU, "", "waiting", "", 0])
    calls: dict[tuple[int, int], int] = {}
    threads: dict[tuple[str, str], int] = {}
    graphs = []
    for profile in profiles:
        stacks = []
        for stack in profile.stacks:
            call = _NO_CALLER
            for frame in [*stack.entries, waiting] if stack.off_cpu else stack.entries:
                call = calls.setdefault((frame, call), len(calls))
            thread = threads.setdefault((stack.comm, stack.thread), len(threads))
            stacks.append([call, thread, stack.weight])
        graphs.append({"event": profile.event, "unit": profile.unit, "stacks": stacks})
    return {"frames": frames, "calls": list(calls), "threads": list(threads), "graphs": graphs}
