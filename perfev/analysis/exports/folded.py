"""Folded stacks: a line of "comm;outer;inner weight" for each."""

from collections import Counter

from perfev.analysis.exports.profiles import as_symbolized, profiles_of
from perfev.analysis.symbolized import Symbolized
from perfev.errors import EventError, Message, Remedy
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording


def write_folded(
    samples: Symbolized | Recording, path: Destination, *, event: str | None = None, weight: str = "period"
) -> None:
    """Write folded stacks, the input of most flame graph tools.

    The format holds one event, so with several, ``event`` must name one. A semicolon in a name becomes ``\\x3b``.
    """
    functions, profiles = profiles_of(as_symbolized(samples), event, weight)
    if len(profiles) > 1:
        names = ", ".join(profile.event for profile in profiles)
        raise EventError(Message("folded stacks hold one event; choose with ", Remedy.EVENT, f" from: {names}"))
    frames = [_escaped(function.name) for function in functions]
    lines = Counter[str]()
    for stack in profiles[0].stacks if profiles else ():
        lines[";".join([_escaped(stack.comm), *map(frames.__getitem__, stack.functions)])] += stack.weight
    with writing(path) as file:
        file.writelines(f"{line} {total}\n".encode() for line, total in lines.items())


def _escaped(name: str) -> str:
    return name.replace(";", r"\x3b")
