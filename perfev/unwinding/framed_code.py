"""Finding the code that runs with a frame record of its own, from the instructions themselves.

A function that has no rule can be left only by its frame pointer. If it has not set that, the pointer is still its
caller's, and following it would skip the caller. Each function here gives spans of offsets in the code, in order.
"""

import itertools
import re
from collections.abc import Iterator

import numpy as np

_SUBTRACT_FROM_RSP = rb"\x48[\x81\x83]\xec"
_ADD_TO_RSP = rb"\x48\x83\xc4.|\x48\x81\xc4...."
_POP_ANY_BUT_RBP = rb"[\x58-\x5c\x5e\x5f]|\x41\x5d"
_RETURN_OR_JUMP = rb"\xc3|\xe9(?P<distance>....)|\x41?\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7]"
# push %rbp, and soon mov %rsp,%rbp. If room is made in between, rbp is only the address of a local variable.
_X86_PROLOGUE = re.compile(rb"\x55(?:(?!%b)[^\x55]){0,48}?\x48(?:\x89\xe5|\x8b\xec)" % _SUBTRACT_FROM_RSP)
_X86_EPILOGUE = re.compile(rb"[\x5d\xc9]\xc3")  # pop %rbp or leave, and ret
_X86_FRAMELESS_EPILOGUE = re.compile(rb"(?:%b|%b)(?:%b)" % (_ADD_TO_RSP, _POP_ANY_BUT_RBP, _RETURN_OR_JUMP), re.DOTALL)

_LINK_REGISTER = 30


def in_x86_64(code: bytes) -> Iterator[tuple[int, int]]:
    """Nothing marks the start of a function that makes no frame record, but its end gives it away.

    So a span reaches to the next prologue, unless such an end comes first. Then it reaches only to its own first end.
    """
    prologues = [found.span() for found in _X86_PROLOGUE.finditer(code)]
    for (_, start), (end, _) in itertools.pairwise([*prologues, (len(code), len(code))]):
        frameless = _first_frameless_epilogue(code, start, end)
        if frameless is None:
            yield start, end
        elif own := _X86_EPILOGUE.search(code, start, frameless):
            yield start, own.end()
        else:
            yield start, start  # a symbol may still say where it ends


def _first_frameless_epilogue(code: bytes, start: int, end: int) -> int | None:
    """A direct jump ends a function only if it goes to another. Bytes that merely look like one lead nowhere."""
    for found in _X86_FRAMELESS_EPILOGUE.finditer(code, start, end):
        if not found["distance"]:
            return found.start()
        target = found.end() + int.from_bytes(found["distance"], "little", signed=True)
        if 0 <= target < start or end <= target < len(code):
            return found.start()
    return None


def in_arm64(code: bytes) -> Iterator[tuple[int, int]]:
    """A span reaches from ``add x29, sp, #n`` to the next store of the link register, which any caller must make."""
    words = np.frombuffer(code, "<u4", len(code) // 4)  # instructions have this order on big-endian machines too
    is_first_the_link = words & 31 == _LINK_REGISTER
    is_second_the_link = words >> 10 & 31 == _LINK_REGISTER
    is_str, is_stp = words & 0xFEC00000 == 0xF8000000, words & 0xFC400000 == 0xA8000000
    stores = np.flatnonzero((is_str & is_first_the_link) | (is_stp & (is_first_the_link | is_second_the_link)))
    starts = np.flatnonzero(words & 0xFFC003FF == 0x910003FD) + 1
    ends = np.append(stores, len(words))[stores.searchsorted(starts)]
    return zip((4 * starts).tolist(), (4 * ends).tolist(), strict=True)
