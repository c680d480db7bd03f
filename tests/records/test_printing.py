import numpy as np

import perfev
from perfev.tables.table import Table

NAMES = "ip", "from_ip", "zip", "phys_addr", "data_src", "data_page_size", "cpumode", "a_addr", "b_page_size", "plain"
FORMATS = {"a_addr": "size", "b_page_size": "hex", "plain": "hex"}


def cells(kind):
    columns = {name: np.array([2 if name == "cpumode" else 4096]) for name in NAMES}
    return repr(kind(columns, formats=FORMATS)).replace(" KiB", "KiB").splitlines()[1].split()


def test_a_user_s_table_prints_perf_s_columns_in_their_usual_form():
    expected = ["0x1000", "0x1000", "4096", "0x1000", "0x1000", "4KiB", "user", "4KiB", "0x1000", "0x1000"]
    assert cells(perfev.Columns) == expected


def test_the_plain_table_goes_only_by_its_formats():
    assert cells(Table) == [*["4096"] * 6, "2", "4KiB", "0x1000", "0x1000"]
