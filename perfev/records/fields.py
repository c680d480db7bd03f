"""The sample columns: their types, and which sample field gives each."""

from collections.abc import Iterable
from typing import NamedTuple

from perfev._util.text import did_you_mean
from perfev.abi.attr import Attr
from perfev.abi.enums import BranchSampleType, SampleType
from perfev.errors import EventError


class ColumnSpec(NamedTuple):
    given_by: SampleType
    dtype: str
    """A NumPy type code, or the name of a struct in decode.h."""
    ragged: bool = False


_S = SampleType
HEADER_COLUMNS = {"event": "i4", "cpumode": "u1", "exact_ip": "?"}
# decode.h names each of these as PE_ and its name in capitals.
COLUMNS = {
    "ip": ColumnSpec(_S.IP, "u8"),
    "pid": ColumnSpec(_S.TID, "i4"),
    "tid": ColumnSpec(_S.TID, "i4"),
    "time": ColumnSpec(_S.TIME, "u8"),
    "addr": ColumnSpec(_S.ADDR, "u8"),
    "id": ColumnSpec(_S.ID | _S.IDENTIFIER, "u8"),
    "stream_id": ColumnSpec(_S.STREAM_ID, "u8"),
    "cpu": ColumnSpec(_S.CPU, "i4"),
    "period": ColumnSpec(_S.PERIOD, "u8"),
    "read": ColumnSpec(_S.READ, "pe_read_value", ragged=True),
    "callchain": ColumnSpec(_S.CALLCHAIN, "u8", ragged=True),
    "raw": ColumnSpec(_S.RAW, "u1", ragged=True),
    "branch_stack": ColumnSpec(_S.BRANCH_STACK, "pe_branch", ragged=True),
    "hw_idx": ColumnSpec(_S.BRANCH_STACK, "u8"),
    "regs_user_abi": ColumnSpec(_S.REGS_USER, "u8"),
    "regs_user": ColumnSpec(_S.REGS_USER, "u8", ragged=True),
    "simd_user": ColumnSpec(_S.REGS_USER, "u8", ragged=True),
    "stack_user": ColumnSpec(_S.STACK_USER, "u1", ragged=True),
    "weight": ColumnSpec(_S.WEIGHT | _S.WEIGHT_STRUCT, "u8"),
    "weight2": ColumnSpec(_S.WEIGHT_STRUCT, "u8"),
    "weight3": ColumnSpec(_S.WEIGHT_STRUCT, "u8"),
    "data_src": ColumnSpec(_S.DATA_SRC, "u8"),
    "transaction": ColumnSpec(_S.TRANSACTION, "u8"),
    "regs_intr_abi": ColumnSpec(_S.REGS_INTR, "u8"),
    "regs_intr": ColumnSpec(_S.REGS_INTR, "u8", ragged=True),
    "simd_intr": ColumnSpec(_S.REGS_INTR, "u8", ragged=True),
    "phys_addr": ColumnSpec(_S.PHYS_ADDR, "u8"),
    "cgroup": ColumnSpec(_S.CGROUP, "u8"),
    "data_page_size": ColumnSpec(_S.DATA_PAGE_SIZE, "u8"),
    "code_page_size": ColumnSpec(_S.CODE_PAGE_SIZE, "u8"),
    "aux": ColumnSpec(_S.AUX, "u1", ragged=True),
}
ZERO_IS_UNKNOWN = frozenset({"phys_addr", "data_page_size", "code_page_size"})
_SIZE_BEFORE_SIMD = 144


def fixed_period(attr: Attr) -> int:
    return 0 if attr.freq else attr.sample_period


def columns_of(attr: Attr) -> set[str]:
    """The columns in which this event's samples have a value."""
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
    """The columns meant by column names, by ``SampleType`` flags or by the flags' names."""
    if isinstance(fields, int):
        return {name for name, spec in COLUMNS.items() if spec.given_by & fields}
    if not isinstance(fields, str):
        return set().union(*map(columns_named, fields))
    names: set[str] = set()
    for word in fields.replace(",", " ").split():
        name = word.lower().replace("-", "_")
        if name == "tid":  # as in a Sampler's fields
            names |= {"pid", "tid"}
        elif name in COLUMNS or name in HEADER_COLUMNS:
            names.add(name)
        elif name.upper() in SampleType.__members__:
            names |= columns_named(SampleType[name.upper()])
        else:
            raise EventError(f"unknown field {word!r}.{did_you_mean(name, COLUMNS) or ' Known: ' + ', '.join(COLUMNS)}")
    return names
