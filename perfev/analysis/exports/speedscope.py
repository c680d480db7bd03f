"""speedscope's own JSON format."""

import json

from perfev import __version__
from perfev.analysis.exports.profiles import (
    NANOSECONDS,
    Function,
    all_profiles,
    chosen_samples,
    functions_of,
    thread_names,
)
from perfev.analysis.symbolized import Symbolized
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording


def write_speedscope(
    samples: Symbolized | Recording, path: Destination, *, event: str | None = None, weight: str = "period"
) -> None:
    """Write a file for speedscope. Equal stacks are merged, so its time order means nothing.

    Samples with lines get a frame for each line of a function.

    :param samples: symbolized samples, or a Recording.
    :param path: a path or a binary file object.
    :param event: only the event with this name. By default each event is a profile of its own.
    :param weight: the column to add up.

    >>> perfev.analysis.write_speedscope(recording, "profile.speedscope.json")
    """
    chosen = chosen_samples(samples, event)
    functions, function_of_frame = functions_of(chosen, by_file=True, by_line=True)
    profiles = all_profiles(chosen, function_of_frame, event, weight)

    frames = [_frame(function) for function in functions]
    frame_of_comm = {comm: number for number, comm in enumerate(thread_names(profiles), start=len(frames))}
    frames += [{"name": comm} for comm in frame_of_comm]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"perfev {__version__}",
        "shared": {"frames": frames},
        "profiles": [
            {
                "type": "sampled",
                "name": profile.event,
                "unit": profile.unit if profile.unit == NANOSECONDS else "none",
                "startValue": 0,
                "endValue": sum(stack.weight for stack in profile.stacks),
                "samples": [[frame_of_comm[stack.comm], *stack.entries] for stack in profile.stacks],
                "weights": [stack.weight for stack in profile.stacks],
            }
            for profile in profiles
        ],
    }
    with writing(path) as file:
        file.write(json.dumps(document, separators=(",", ":")).encode())


def _frame(function: Function) -> dict[str, str | int]:
    frame: dict[str, str | int] = {"name": function.name, "file": function.file or function.path}
    if function.line:
        frame["line"] = function.line
    return frame
