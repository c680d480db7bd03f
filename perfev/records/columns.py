"""The table that users get, which knows how perf's values are usually written."""

from perfev._util.text import size_text
from perfev.abi.record_enums import CpuMode
from perfev.tables.table import Table

_HEX_ENDINGS = ("_ip", "_addr", "_address", "_data_src")


class Columns(Table):
    """A table whose columns have one length and are NumPy arrays, :class:`Ragged` lists or :class:`Labels`.

    ``table[name]`` is a column. ``table[mask]``, ``table[indices]`` and ``table[slice]`` are tables.
    ``table[i]`` and iteration give rows as dicts. Columns whose names end in ``ip``, ``addr``, ``address`` or
    ``data_src`` print in hexadecimal, those that end in ``page_size`` as sizes, and ``cpumode`` by name.

    :param columns: each column by its name.
    :param valid: for each column that has gaps, a mask of the rows that have a value.
    :param title: a line to print above the table.
    :param formats: how to print the numbers of a column: "hex", "size" or "percent".

    >>> table = Columns({"bytes": np.array([4096, 2 << 20])}, formats={"bytes": "size"})
    >>> table[table["bytes"] > 4096]
    bytes
    2 MiB
    """

    def _integer_text(self, name: str, value: int) -> str:
        style = self._formats.get(name)
        if name == "cpumode":
            return CpuMode(value).name.lower()
        if name.endswith("page_size") and not style:
            return size_text(value)
        if f"_{name}".endswith(_HEX_ENDINGS) and style != "size":
            return hex(value)
        return super()._integer_text(name, value)
