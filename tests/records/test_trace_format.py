import struct

import numpy as np
import pytest

import perfev
from perfev.records.trace_columns import trace_columns
from perfev.records.trace_format import parse_trace_format

from support.encoding import PREFIX, decoded, record

FORMAT = """name: made_up
ID: 77
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:s16 small;\toffset:2;\tsize:2;\tsigned:1;
\tfield:int pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:const void * where;\toffset:8;\tsize:8;\tsigned:0;
\tfield:char comm[TASK_COMM_LEN];\toffset:16;\tsize:8;\tsigned:1;
\tfield:int pair[2];\toffset:24;\tsize:8;\tsigned:1;
\tfield:__u8 mac[4];\toffset:32;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] path;\toffset:36;\tsize:4;\tsigned:1;
\tfield:__rel_loc char[] note;\toffset:40;\tsize:4;\tsigned:1;
\tfield:__data_loc u16[] list;\toffset:44;\tsize:4;\tsigned:0;

print fmt: "field:int not_one;"
"""
EXPECTED = {
    "common_type": 77, "small": -2, "pid": -3, "where": 2**64 - 1, "comm": "s\udcff", "pair": (-1, 5),
    "mac": b"\1\2\3\4", "path": "/bin", "note": "hi", "list": (1, 65535),
}  # fmt: skip


def payload(order):
    locations = 5 << 16 | 48, 3 << 16 | 53 - 44, 4 << 16 | 56
    values = 77, -2, -3, 2**64 - 1, b"s\xff\0junk", -1, 5, b"\1\2\3\4", *locations, b"/bin\0hi\0", 1, 65535
    return struct.pack(PREFIX[order] + "HhiQ8s2i4s3I8s2H", *values)


@pytest.mark.parametrize("order", ["little", "big"])
def test_fields_as_values_and_as_columns(order):
    trace_format = parse_trace_format("test", FORMAT)
    assert (trace_format.full_name, trace_format.id) == ("test:made_up", 77)
    assert trace_format.decode(payload(order), order) == EXPECTED
    cut = trace_format.decode(payload(order)[:44], order)
    assert [name for name, value in cut.items() if value is None] == ["path", "note", "list"]

    attr = perfev.Attr(sample_type=perfev.SampleType.TID | perfev.SampleType.RAW)
    bodies = [struct.pack(PREFIX[order] + "iiI", 9, 9, size) + payload(order)[:size] for size in (60, 44, 60)]
    table = trace_columns(
        decoded([attr], [record(9, body, order) for body in bodies], order).samples, trace_format, order
    )
    for row, expected in zip(table, [EXPECTED, cut, EXPECTED], strict=True):
        for name, value in expected.items():
            assert (row[name].tolist() == list(value)) if isinstance(row[name], np.ndarray) else (row[name] == value), (
                name
            )
    assert (table["small"].dtype, table["where"].dtype, table["sample_pid"].tolist()) == (
        np.int16,
        np.uint64,
        [9, 9, 9],
    )


def test_old_formats_have_no_signed_flag():
    text = "name: a\nID: 1\nformat:\n\tfield:int n;\toffset:0;\tsize:4;\n\tfield:unsigned int u;\toffset:0;\tsize:4;\n"
    assert parse_trace_format("s", text).decode(b"\xff" * 4, "little") == {"n": -1, "u": 2**32 - 1}


@pytest.mark.parametrize("space", ["", " ", "\x1f"])
def test_space_around_the_length_of_an_array(space):
    text = f"name: a\nID: 1\nfield:pair_t pairs[{space}2{space}]; offset:0; size:8; signed:1;"
    assert parse_trace_format("s", text).fields[0].item_size == 4


@pytest.mark.parametrize(
    "text", ["", "name: a\nID: x", "name: a\nID: 1\nfield:int;", "name: a\nID: 1\nfield:int a;offset:99999;size:4;"]
)
def test_bad_formats(text):
    with pytest.raises(perfev.FormatError, match="format of"):
        parse_trace_format("s", text)
