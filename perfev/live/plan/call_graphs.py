"""What ``call_graph=`` asks of each event."""

import errno
import os

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.errors import EventError, UnsupportedError
from perfev.events.terms import with_call_graph
from perfev.host import Pmu
from perfev.live.plan.groups import Member
from perfev.live.plan.options import CALL_GRAPHS, UNWOUND_LIVE, SamplingOptions

_S = SampleType
# The size of a record has 16 bits, and the kernel wants a multiple of 8.
MAX_STACK_SIZE = 65528
# The kernel shortens the copy to keep a record under 64 KiB, but leaves no room for regs_intr or for AUX data.
_STACK_SIZE_BEFORE_MORE = 48 << 10


def check(options: SamplingOptions) -> None:
    method = options.call_graph
    if method is not None and method not in CALL_GRAPHS:
        raise EventError(f"call_graph is {', '.join(CALL_GRAPHS)} or None, not {method!r}.{_hint(method)}")
    if method == "lbr" and options.branches is not None:
        raise EventError('call_graph="lbr" takes the branch stack for itself, so it cannot go with branches=')
    if method in UNWOUND_LIVE and options.overwrite:
        raise EventError(
            f'call_graph="{method}" cannot go with overwrite=True, since nothing reads those rings as they fill. '
            'Use call_graph="dwarf", whose snapshots symbolize() unwinds'
        )


def _hint(method: object) -> str:
    return did_you_mean(method, CALL_GRAPHS) if isinstance(method, str) else ""


def with_method(member: Member, method: str | None, pmu: Pmu | None) -> Member:
    """An event that asks for a call chain itself keeps its own way of getting one."""
    if method in UNWOUND_LIVE and pmu and pmu.has_aux:
        raise EventError(f'call_graph="{method}" cannot go with the trace of {pmu.name}; use call_graph="dwarf"')
    if method is None or _S.CALLCHAIN in member.attr.sample_type:
        return member
    attr = with_call_graph(member.attr, "dwarf" if method in UNWOUND_LIVE else method)
    return member._replace(attr=attr, is_unwound=method in UNWOUND_LIVE)


def for_unwinding(member: Member, method: str | None, asked: SampleType, stack_size: int | None) -> Attr:
    """The attr of an event that is unwound live.

    :param asked: the fields that the user has asked for, apart from the call graph.
    :param stack_size: the user's choice. By default the copy is as large as a record can hold.
    """
    from perfev.unwinding.machines import architecture_named, not_supported

    machine = os.uname().machine
    architecture = architecture_named(machine)
    if architecture is None:
        raise UnsupportedError(errno.EOPNOTSUPP, f'{not_supported(machine)}; use call_graph="fp"')
    if asked & (_S.REGS_USER | _S.STACK_USER):
        raise EventError(f'call_graph="{method}" stores neither regs_user nor stack_user; call_graph="dwarf" has both')
    attr = member.attr
    is_more_after_copy = _S.REGS_INTR in asked or attr.aux_sample_size
    largest = _STACK_SIZE_BEFORE_MORE if is_more_after_copy else MAX_STACK_SIZE
    return attr.replace(
        sample_regs_user=architecture.register_mask,
        sample_stack_user=attr.sample_stack_user or stack_size or largest,
    )


def as_stored(member: Member, opened: Attr) -> Attr:
    """The attr that describes an event's samples in the recording."""
    if not member.is_unwound:
        return opened
    return opened.replace(
        sample_type=opened.sample_type & ~(_S.REGS_USER | _S.STACK_USER),
        sample_regs_user=0,
        sample_stack_user=0,
        exclude_callchain_user=False,
    )
