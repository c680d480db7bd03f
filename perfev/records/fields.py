"""The columns of samples: the type of each, and the bit of ``sample_type`` that makes the kernel write it."""

from collections.abc import Iterable
from typing import NamedTuple

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import BranchSampleType, SampleType
from perfev.errors import EventError


class ColumnSpec(NamedTuple):
    given_by: SampleType
    dtype: str
    """A NumPy type code. It is empty where the items are structs, which ``decode.h`` declares."""
    ragged: bool = False


# Every sample has these, whatever its event asked for, but only a recording of wall time shows off_cpu.
HEADER_COLUMNS = {"event": "i4", "cpumode": "u1", "exact_ip": "?", "off_cpu": "?"}
# For each of these, decode.h has a constant with the same name in capitals, after "PE_".
COLUMNS = {
    "ip": ColumnSpec(SampleType.IP, "u8"),
    "pid": ColumnSpec(SampleType.TID, "i4"),
    "tid": ColumnSpec(SampleType.TID, "i4"),
    "time": ColumnSpec(SampleType.TIME, "u8"),
    "addr": ColumnSpec(SampleType.ADDR, "u8"),
    "id": ColumnSpec(SampleType.ID | SampleType.IDENTIFIER, "u8"),
    "stream_id": ColumnSpec(SampleType.STREAM_ID, "u8"),
    "cpu": ColumnSpec(SampleType.CPU, "i4"),
    "period": ColumnSpec(SampleType.PERIOD, "u8"),
    "read": ColumnSpec(SampleType.READ, "", ragged=True),
    "callchain": ColumnSpec(SampleType.CALLCHAIN, "u8", ragged=True),
    "raw": ColumnSpec(SampleType.RAW, "u1", ragged=True),
    "branch_stack": ColumnSpec(SampleType.BRANCH_STACK, "", ragged=True),
    "hw_idx": ColumnSpec(SampleType.BRANCH_STACK, "u8"),
    "regs_user_abi": ColumnSpec(SampleType.REGS_USER, "u8"),
    "regs_user": ColumnSpec(SampleType.REGS_USER, "u8", ragged=True),
    "simd_user": ColumnSpec(SampleType.REGS_USER, "u8", ragged=True),
    "stack_user": ColumnSpec(SampleType.STACK_USER, "u1", ragged=True),
    "weight": ColumnSpec(SampleType.WEIGHT | SampleType.WEIGHT_STRUCT, "u8"),
    "weight2": ColumnSpec(SampleType.WEIGHT_STRUCT, "u8"),
    "weight3": ColumnSpec(SampleType.WEIGHT_STRUCT, "u8"),
    "data_src": ColumnSpec(SampleType.DATA_SRC, "u8"),
    "transaction": ColumnSpec(SampleType.TRANSACTION, "u8"),
    "regs_intr_abi": ColumnSpec(SampleType.REGS_INTR, "u8"),
    "regs_intr": ColumnSpec(SampleType.REGS_INTR, "u8", ragged=True),
    "simd_intr": ColumnSpec(SampleType.REGS_INTR, "u8", ragged=True),
    "phys_addr": ColumnSpec(SampleType.PHYS_ADDR, "u8"),
    "cgroup": ColumnSpec(SampleType.CGROUP, "u8"),
    "data_page_size": ColumnSpec(SampleType.DATA_PAGE_SIZE, "u8"),
    "code_page_size": ColumnSpec(SampleType.CODE_PAGE_SIZE, "u8"),
    "aux": ColumnSpec(SampleType.AUX, "u1", ragged=True),
}
SCALAR_TYPES = HEADER_COLUMNS | {name: spec.dtype for name, spec in COLUMNS.items() if not spec.ragged}
# The kernel writes 0 in these when it cannot find the value, as for a page that is not mapped.
ZERO_IS_UNKNOWN = frozenset({"phys_addr", "data_page_size", "code_page_size"})
# The fields that ask for vector registers come after this many bytes of an attr.
_SIZE_BEFORE_SIMD = 144


def fixed_period(attr: Attr) -> int:
    """Give the period that all of an event's samples have, or 0 if the kernel adjusts it to reach a frequency."""
    return 0 if attr.freq else attr.sample_period


def columns_of(attr: Attr) -> set[str]:
    """Give the columns in which this event's samples have a value."""
    sample_type = int(attr.sample_type)
    names = {name for name, spec in COLUMNS.items() if sample_type & spec.given_by.value}
    if fixed_period(attr):
        names.add("period")
    if BranchSampleType.HW_INDEX not in attr.branch_sample_type:
        names.discard("hw_idx")
    if attr.min_size <= _SIZE_BEFORE_SIMD:
        names -= {"simd_user", "simd_intr"}
    return names


def columns_named(fields: int | str | Iterable[int | str]) -> set[str]:
    """Give the columns that a ``fields`` argument means. It has names of columns, ``SampleType`` flags or theirs."""
    if isinstance(fields, int):
        return {name for name, spec in COLUMNS.items() if spec.given_by & fields}
    if not isinstance(fields, str):
        return set().union(*map(columns_named, fields))
    names: set[str] = set()
    for word in fields.replace(",", " ").split():
        name = word.lower().replace("-", "_")
        if name == "tid":  # one bit of sample_type gives both, so a Sampler takes "tid" to mean both
            names |= {"pid", "tid"}
        elif name in COLUMNS or name in HEADER_COLUMNS:
            names.add(name)
        elif name.upper() in SampleType.__members__:
            names |= columns_named(SampleType[name.upper()])
        else:
            hint = did_you_mean(name, COLUMNS) or f" Known: {', '.join(COLUMNS)}"
            raise EventError(f"unknown field {word!r}.{hint}")
    return names
