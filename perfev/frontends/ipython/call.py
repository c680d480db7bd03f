"""One use of a magic: its options, and the code that it measures."""

import argparse
import contextlib
import re
import traceback
from collections.abc import Iterator
from typing import Any

from IPython.core import error as ipython_error

from perfev._util.cells import cell_number
from perfev.errors import Error
from perfev.events.syntax import plain
from perfev.frontends.parsing import Parser, UsageError
from perfev.targets import Process, Thread

# A word ends at a space, unless that is in quotes or follows a comma, as in "-e faults, task-clock".
_WORD = re.compile(r"""\s*((?:'[^']*'|"[^"]*"|,\s+(?!-)|\S)+)""")
# A value in plain or typographic quotes, which may be joined to its option.
_QUOTED = re.compile(r"""(?P<option>--[\w-]+=|-\w|)['"\u2018\u201c](?P<value>.*)['"\u2019\u201d]""")
_TITLE_WIDTH = 50


@contextlib.contextmanager
def errors_as_one_line(parser: Parser) -> Iterator[None]:
    """Turn perfev's errors into IPython's UsageError, which shows without a traceback. Run no user code in it."""
    try:
        yield
    except UsageError as error:
        raise ipython_error.UsageError(f"{error} See `{parser.prog}?`.") from None
    except Error as error:
        raise ipython_error.UsageError(error.strerror if isinstance(error, OSError) else str(error)) from error


class Call:
    """The code is compiled here, so that compiling it is not measured."""

    def __init__(self, shell: Any, parser: Parser, line: str, cell: str | None, local_ns: dict[str, Any] | None):
        with errors_as_one_line(parser):
            self.options, statement = _split_line(parser, line)
            if statement and cell is not None:
                raise UsageError(f"{statement!r} is not an option, and the code goes below this line.")
            source = statement or cell or ""
            if not source.strip():
                raise UsageError("there is no code to measure.")
        self.title = statement or "the cell"
        if len(self.title) > _TITLE_WIDTH:
            self.title = self.title[: _TITLE_WIDTH - 3] + "..."
        self.target = Thread() if self.options.thread else Process()
        self._shell = shell
        self._locals = shell.user_ns if local_ns is None else local_ns

        # Blank lines put the code where the user sees it, so that profiles and tracebacks have the cell's own lines.
        number, first_line = _place_of_the_magic()
        if cell is not None:
            first_line += 1 + cell[: len(cell) - len(cell.lstrip())].count("\n")
        source = "\n" * (first_line - 1) + shell.transform_cell(source)
        filename = shell.compile.cache(source, number)
        self._code = shell.compile(shell.transform_ast(shell.compile.ast_parse(source, filename)), filename, "exec")
        self._empty_code = compile("pass", filename, "exec")

    def run(self) -> None:
        exec(self._code, self._shell.user_global_ns, self._locals)

    def run_nothing(self) -> None:
        """Do all that :meth:`run` does but the user's code."""
        exec(self._empty_code, self._shell.user_global_ns, self._locals)

    def keep(self, result: object) -> None:
        """Store the result in the variable of ``-v``, if that was given."""
        if self.options.variable:
            self._shell.user_ns[self.options.variable] = result


def _place_of_the_magic() -> tuple[int, int]:
    """The number of the cell, or 0 if it has none, and the line in it."""
    for frame, line in traceback.walk_stack(None):
        if number := cell_number(frame.f_code.co_filename):
            return number, line
    return 0, 1


def _split_line(parser: Parser, line: str) -> tuple[argparse.Namespace, str]:
    """The options, and the statement after them exactly as it was typed."""
    words: list[str] = []
    while found := _WORD.match(line):
        word = found[1]
        is_value = bool(words) and parser.takes_value(words[-1])
        if not is_value:
            word = plain(word)
            if not word.startswith("-"):
                break
        line = line[found.end() :]
        if word == "--":
            break
        if quoted := _QUOTED.fullmatch(word):
            word = quoted["option"] + quoted["value"]
        words.append(word)
    return parser.parse(words), line.strip()
