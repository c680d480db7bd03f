"""Folded stacks: a line of "comm;outer;inner weight" for each."""

import os
import re
from collections import Counter

from perfev.analysis.exports.profiles import OFF_CPU, Function, chosen_samples, functions_of, profiles_of
from perfev.analysis.python_frames import PYTHON
from perfev.analysis.symbolized import Symbolized
from perfev.errors import EventError, Message, Remedy
from perfev.perfdata.destination import Destination, writing
from perfev.records.recording import Recording

# Readers take a line that ends in two numbers for a comparison of two profiles, and they trim blanks.
_BLANK_BEFORE_NUMBER = re.compile(r" (?=[-+]?[\d.]*$)")
# They also skip a line that starts with "#", as a comment.
_BAD_START = re.compile(r"^[# ]")


def write_folded(
    samples: Symbolized | Recording, path: Destination, *, event: str | None = None, weight: str = "period"
) -> None:
    r"""Write folded stacks, which are the input of most flame graph tools.

    The format has no quoting, so a character that a reader would misread is written as an escape: a semicolon as
    ``\x3b``, and the blank before a number at the end of a function's name as ``\x20``.

    :param samples: symbolized samples, or a Recording.
    :param path: a path or a binary file object.
    :param event: the event to write. The format holds only one, so it is needed if several have samples.
    :param weight: the column to add up.

    >>> perfev.analysis.write_folded(recording, "profile.folded")
    """
    chosen = chosen_samples(samples, event)
    functions, function_of_frame = functions_of(chosen, by_python_line=True)
    profiles = profiles_of(chosen, function_of_frame, weight)
    if len(profiles) > 1:
        events = ", ".join(profile.event for profile in profiles)
        raise EventError(Message("folded stacks hold one event; choose with ", Remedy.EVENT, f" from: {events}"))

    # Functions of different files can have one name, and their stacks then make one line.
    names = [_escaped(_label(function), _BLANK_BEFORE_NUMBER) for function in functions]
    lines = Counter[str]()
    for profile in profiles:
        for stack in profile.stacks:
            frames = [_escaped(stack.comm, _BAD_START), *(names[entry] for entry in stack.entries)]
            if stack.off_cpu:
                frames.append(OFF_CPU)
            lines[";".join(frames)] += stack.weight
    with writing(path) as file:
        file.writelines(f"{line} {total}\n".encode() for line, total in lines.items())


def _label(function: Function) -> str:
    if function.kind == PYTHON:
        return f"{function.name} ({os.path.basename(function.file)}:{function.line})"
    return function.name


def _escaped(name: str, misread: re.Pattern[str]) -> str:
    return misread.sub(lambda match: rf"\x{ord(match[0]):02x}", name.replace(";", r"\x3b"))
