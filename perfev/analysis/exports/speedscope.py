"""speedscope's own JSON format."""

import json

from perfev import __version__
from perfev.analysis.exports.profiles import NANOSECONDS, as_symbolized, profiles_of
from perfev.analysis.symbolized import Symbolized
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording


def write_speedscope(
    samples: Symbolized | Recording, path: Destination, *, event: str | None = None, weight: str = "period"
) -> None:
    """Write a file for speedscope, with a profile for each event. Equal stacks are merged: it has no time order."""
    functions, profiles = profiles_of(as_symbolized(samples), event, weight)
    comms = sorted({stack.comm for profile in profiles for stack in profile.stacks})
    roots = {comm: number for number, comm in enumerate(comms, start=len(functions))}
    frames = [{"name": function.name, "file": function.path} for function in functions]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"perfev {__version__}",
        "shared": {"frames": frames + [{"name": comm} for comm in comms]},
        "profiles": [
            {
                "type": "sampled",
                "name": profile.event,
                "unit": profile.unit if profile.unit == NANOSECONDS else "none",
                "startValue": 0,
                "endValue": sum(stack.weight for stack in profile.stacks),
                "samples": [[roots[stack.comm], *stack.functions] for stack in profile.stacks],
                "weights": [stack.weight for stack in profile.stacks],
            }
            for profile in profiles
        ],
    }
    with writing(path) as file:
        file.write(json.dumps(document, separators=(",", ":")).encode())
