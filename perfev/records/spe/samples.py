"""Writing decoded packets as the sample records that the kernel would write."""

from collections.abc import Mapping

import numpy as np

from perfev._native import lib
from perfev.abi.attr import ByteOrder
from perfev.abi.enums import SampleType
from perfev.abi.record_enums import CpuMode, RecordType
from perfev.records.event import RecordedEvent
from perfev.records.fields import fixed_period
from perfev.records.sideband import MISC_BIT_14, PREFIX
from perfev.records.spe.events import ABSENT_CLASS, ABSENT_SOURCE, RAW_FIELDS
from perfev.tables.arrays import Array

_S = SampleType
_EXACT_IP = MISC_BIT_14
_HEADER = [("type", "u4"), ("misc", "u2"), ("size", "u2")]
_WEIGHTS = [("latency", "u4"), ("issue_latency", "u2"), ("translation_latency", "u2")]
_RAW_SIZE = np.dtype(RAW_FIELDS).itemsize


def sample_records(records: Array, derived: Mapping[str, Array], event: RecordedEvent, byteorder: ByteOrder) -> Array:
    """Give a row of bytes for each ``pe_spe_record``.

    :param derived: the columns that the packets do not hold as they are: pid, tid, time, cpu and data_src.
    """
    fields = _fields(event.attr.sample_type, byteorder)
    layout = np.dtype([(name, PREFIX[byteorder] + code) for name, code in fields])
    event_id = event.ids[0] if event.ids else 0
    modes = np.where(records["exception_level"], np.uint16(CpuMode.KERNEL), np.uint16(CpuMode.USER))
    has = records["has"]
    values = {
        **derived,
        "type": int(RecordType.SAMPLE),
        "misc": modes | _EXACT_IP,
        "size": layout.itemsize,
        "identifier": event_id,
        "id": event_id,
        "stream_id": event_id,
        "reserved": 0,
        "period": fixed_period(event.attr),
        "raw_size": _RAW_SIZE,
        "operation_class": np.where(has & lib.PE_SPE_HAS_OPERATION, records["operation_class"], ABSENT_CLASS),
        "source": np.where(has & lib.PE_SPE_HAS_SOURCE, records["source"], ABSENT_SOURCE),
    }
    samples = np.empty(len(records), layout)
    for name, _ in fields:
        samples[name] = values[name] if name in values else records[name]
    return samples.view(np.uint8).reshape(-1, layout.itemsize)


def _fields(sample_type: SampleType, byteorder: ByteOrder) -> list[tuple[str, str]]:
    in_kernel_order = {
        _S.IDENTIFIER: [("identifier", "u8")],
        _S.IP: [("ip", "u8")],
        _S.TID: [("pid", "i4"), ("tid", "i4")],
        _S.TIME: [("time", "u8")],
        _S.ADDR: [("addr", "u8")],
        _S.ID: [("id", "u8")],
        _S.STREAM_ID: [("stream_id", "u8")],
        _S.CPU: [("cpu", "i4"), ("reserved", "u4")],
        _S.PERIOD: [("period", "u8")],
        _S.RAW: [("raw_size", "u4"), *RAW_FIELDS],
        _S.WEIGHT: [("latency", "u8")],
        _S.WEIGHT_STRUCT: _WEIGHTS if byteorder == "little" else _WEIGHTS[::-1],
        _S.DATA_SRC: [("data_src", "u8")],
        _S.PHYS_ADDR: [("phys_addr", "u8")],
    }
    return [*_HEADER, *(field for flag, fields in in_kernel_order.items() if flag in sample_type for field in fields)]
