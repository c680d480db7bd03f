"""The text of /proc/kallsyms. It has some hundred thousand lines, so NumPy takes it apart."""

import numpy as np

from perfev._util.text import decode, encode
from perfev.analysis.symbols.table import SymbolTable
from perfev.binary.search import Unusable
from perfev.tables.arrays import Array

_PAGE = np.uint64(4096)
_CODE_TYPES = list(b"tTwW")
# These have the type of code, but only mark where it ends.
_END_MARKS = b"_etext", b"_einittext"


class Kallsyms:
    """Each line is "address type name". For a module's symbol, a tab and "[module]" follow."""

    def __init__(self, text: bytes) -> None:
        self._text = text.replace(b"\r", b"")
        if not self._text.endswith(b"\n"):
            self._text += b"\n"
        self._bytes = np.frombuffer(self._text, np.uint8)
        digits = self._text.find(b" ")
        self._name_column = digits + len(" T ")

        ends = np.flatnonzero(self._bytes == ord("\n"))
        starts = np.append(0, ends[:-1] + 1)
        has_name = ends - starts > self._name_column
        self._starts = starts[has_name]
        self._ends = ends[has_name]
        self._addresses = self._parse_addresses(digits)
        if not self._addresses.any():
            raise Unusable("kallsyms hides its addresses from this user; see kernel.kptr_restrict")
        self._is_code = np.isin(self._bytes[self._starts + digits + 1], _CODE_TYPES, kind="table")
        self._last_bytes = self._bytes[self._ends - 1]

    def address_of(self, name: str) -> int | None:
        """The address of a symbol of the kernel itself."""
        lines = self._lines_ending(b" " + encode(name))
        return int(self._addresses[lines[0]]) if len(lines) else None

    def table(self, module: str | None = None) -> SymbolTable:
        """The functions of a module such as "[ext4]", or else those of the kernel itself."""
        if module is None:
            lines = np.flatnonzero(self._last_bytes != ord("]"))
        else:
            lines = self._lines_ending(b"\t" + encode(module))
        starts = self._addresses[lines]

        # There are no sizes. A symbol reaches to the next one, and the last to the end of its page.
        last_end = (starts.max(initial=0, keepdims=True) // _PAGE + np.uint64(1)) * _PAGE
        bounds = np.sort(np.append(starts, last_end), kind="stable")
        ends = bounds.take(bounds.searchsorted(starts, "right"), mode="clip")

        is_function = self._is_code.copy()
        for name in _END_MARKS:
            is_function[self._lines_ending(b" " + name)] = False
        keep = is_function[lines]
        lines = lines[keep]
        # Of several names for one address, perf shows the last.
        return SymbolTable(starts[keep], ends[keep], lambda aliases: self._name(lines[aliases[-1]]))

    def _parse_addresses(self, digits: int) -> Array:
        """Every address has the same number of hex digits, so they can all be converted in one call."""
        try:
            columns = np.lib.stride_tricks.sliding_window_view(self._bytes, digits)[self._starts]
            return np.frombuffer(bytes.fromhex(columns.tobytes().decode()), f">u{digits // 2}").astype(np.uint64)
        except (ValueError, TypeError):
            raise Unusable("its kallsyms is not in the form of /proc/kallsyms", is_mismatch=True) from None

    def _name(self, line: int) -> str:
        name, _, _ = self._text[self._starts[line] + self._name_column : self._ends[line]].partition(b"\t")
        return decode(name)

    def _lines_ending(self, ending: bytes) -> Array:
        """Compares one byte at a time from the end, each time among the lines that are left."""
        candidates = np.flatnonzero(self._last_bytes == ending[-1])
        lines: Array = candidates[self._ends[candidates] - self._starts[candidates] > len(ending)]
        for distance, byte in enumerate(reversed(ending), start=1):
            lines = lines[self._bytes[self._ends[lines] - distance] == byte]
        return lines
