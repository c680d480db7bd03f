"""perf's ``-j`` words."""

from collections.abc import Iterable

from perfev.abi.enums import BranchSampleType, flags_from
from perfev.errors import EventError

_B = BranchSampleType
_PERF_WORDS = {
    "u": "user",
    "k": "kernel",
    "any_ret": "any_return",
    "ind_jmp": "ind_jump",
    "stack": "call_stack",
    "save_type": "type_save",
    "priv": "priv_save",
    "counter": "counters",
}
_KINDS = _B.ANY | _B.ANY_CALL | _B.ANY_RETURN | _B.IND_CALL | _B.COND | _B.IND_JUMP | _B.CALL | _B.CALL_STACK
_TRANSACTIONS = _B.ABORT_TX | _B.IN_TX | _B.NO_TX
_NOT_WITH_CALL_STACK = _B.ANY | _B.ANY_CALL | _B.ANY_RETURN | _B.IND_CALL | _B.COND | _TRANSACTIONS | _B.COUNTERS


def branch_sample_type(words: int | str | Iterable[int | str]) -> BranchSampleType:
    """The kernel's flags for a branch filter. If the words name no kind of branch, the kind is "any".

    :param words: perf's words, as a list or with commas between them, or the flags themselves.

    Example::

        attr = attr.replace(branch_sample_type=lbr.branch_sample_type("any_call,u"))
    """
    flags = flags_from(BranchSampleType, words, "branch filter", _PERF_WORDS)
    if _B.CALL_STACK in flags and (clash := flags & _NOT_WITH_CALL_STACK):
        names = ", ".join(repr(str(flag.name).lower()) for flag in _B if flag in clash)
        raise EventError(f"'call_stack' cannot go with {names}: in that mode the hardware keeps only unreturned calls")
    if _B.IN_TX | _B.NO_TX in flags:
        raise EventError("'in_tx' cannot go with 'no_tx': no branch is both inside and outside a transaction")
    return BranchSampleType(with_a_kind(flags))


def with_a_kind(flags: int) -> int:
    return flags if flags & (_KINDS | _B.ABORT_TX) else flags | _B.ANY
