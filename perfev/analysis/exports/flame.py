"""A flame graph as one HTML page that needs nothing else."""

import json
import os

from perfev._util.text import printable
from perfev.analysis.exports.profiles import Profile, all_profiles, chosen_samples, functions_of, thread_names
from perfev.analysis.symbolized import Symbolized
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording

_FRAME, _DEPTH, _START, _WIDTH = range(4)  # the four numbers of a box, as flame.html reads them


def flamegraph_html(
    samples: Symbolized | Recording, *, event: str | None = None, weight: str = "period", title: str = "Flame graph"
) -> str:
    """Give a flame graph as a whole page, with zooming and search. In a notebook, put it in an iframe.

    :param samples: symbolized samples, or a Recording.
    :param event: only the event with this name. By default the page has a menu of all events.
    :param weight: the column that gives each sample its width.
    :param title: the page's title.

    >>> page = perfev.analysis.flamegraph_html(recording, title="Start-up")
    """
    chosen = chosen_samples(samples, event)
    functions, function_of_frame = functions_of(chosen)
    profiles = all_profiles(chosen, function_of_frame, event, weight)

    frames = [[function.name, function.dso, "kernel" if function.is_kernel else "user"] for function in functions]
    frame_of_comm = {comm: number for number, comm in enumerate(thread_names(profiles), start=len(frames))}
    frames += [[name, "", "root"] for name in (*frame_of_comm, "all")]
    graphs = [
        {"event": profile.event, "unit": profile.unit, "boxes": _boxes(profile, frame_of_comm, len(frames) - 1)}
        for profile in profiles
    ]
    note = f"{len(chosen):,} samples, {chosen.unknown_share:.1%} unknown, {chosen.truncated_share:.1%} truncated"
    content = {"title": printable(title), "note": note, "frames": frames, "graphs": graphs}
    # The data goes into a script element. With no "<" in it, no name can end that element.
    data = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")
    with open(os.path.join(os.path.dirname(__file__), "flame.html"), encoding="utf-8") as template:
        return template.read().replace("{{data}}", data)


def write_flamegraph(
    samples: Symbolized | Recording,
    path: Destination,
    *,
    event: str | None = None,
    weight: str = "period",
    title: str = "Flame graph",
) -> None:
    """Write a flame graph as one HTML page, with zooming and search.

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


def _boxes(profile: Profile, frame_of_comm: dict[str, int], root: int) -> list[list[int]]:
    """The boxes of one graph, each after its parent.

    The stacks are sorted, so those with the same callers are neighbours. A stack widens the boxes that it shares with
    the stack before it, and starts new ones from the depth at which it differs.
    """
    boxes: list[list[int]] = []
    open_boxes: list[list[int]] = []
    position = 0
    for stack in profile.stacks:
        frames = [root, frame_of_comm[stack.comm], *stack.entries]
        for depth, frame in enumerate(frames):
            if depth == len(open_boxes) or open_boxes[depth][_FRAME] != frame:
                open_boxes[depth:] = [[frame, depth, position, 0]]
                boxes.append(open_boxes[depth])
            open_boxes[depth][_WIDTH] += stack.weight
        del open_boxes[len(frames) :]
        position += stack.weight
    return boxes
