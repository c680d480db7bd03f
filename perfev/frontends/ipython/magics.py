"""``%perfstat`` and ``%%perfrecord``."""

import argparse
import contextlib
import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from IPython import display as ipython_display
from IPython.core import error as ipython_error
from IPython.core.magic import needs_local_scope, no_var_expand

from perfev.errors import Error
from perfev.events.syntax import plain
from perfev.frontends.options import Parser, UsageError, positive
from perfev.frontends.record import add_sampling_options, open_sampler
from perfev.frontends.stat import Run, Stat, add_counting_options, events_to_count
from perfev.live.counting.counters import Counters
from perfev.targets import Process, Thread

if TYPE_CHECKING:
    from perfev.records.recording import Recording

# Up to a space that is neither in quotes nor after a comma.
_WORD = re.compile(r"""\s*((?:'[^']*'|"[^"]*"|,\s+(?!-)|\S)+)""")
_QUOTED = re.compile(r"""(--[\w-]+=|-\w)?(['"\u2018\u201c])(.*)['"\u2019\u201d]""")
_TITLE_WIDTH = 50
_display: Callable[[object], object] = ipython_display.display


def _name(text: str) -> str:
    if not text.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a variable")
    return text


def _parser(name: str, usage: str, purpose: str, add_options: Callable[[Parser], None]) -> Parser:
    parser = Parser(name, purpose, usage.replace("%", "%%"), add_help=False)
    add_options(parser)
    parser.add_argument("-t", "--thread", action="store_true", help="only this thread, not the process and children")
    parser.add_argument("-v", "--variable", type=_name, metavar="NAME", help="keep the result in a variable")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no table")
    return parser


_STAT = _parser(
    "%perfstat",
    "%perfstat [options] statement, or %%perfstat [options] above a cell",
    "Count events while some code runs.",
    add_counting_options,
)
_STAT.add_argument("-o", "--output", action="store_true", help="return the result")
_RECORD = _parser(
    "%%perfrecord",
    "%perfrecord [options] statement, or %%perfrecord [options] above a cell",
    "Sample some code, show where the samples fell, and return the Recording.",
    add_sampling_options,
)
_RECORD.add_argument("--limit", type=positive, default=15, metavar="N", help="show the top N symbols")
_RECORD.add_argument("--flame", action="store_true", help="show a flame graph too, in a notebook; it implies -g")


def _split(parser: Parser, line: str) -> tuple[argparse.Namespace, str]:
    """The options, and the statement after them exactly as it was typed."""
    words: list[str] = []
    while found := _WORD.match(line):
        word = found[1]
        if not (words and parser.takes_value(words[-1])):
            word = plain(word)
            if not word.startswith("-"):
                break
        line = line[found.end() :]
        if word == "--":
            break
        quoted = _QUOTED.fullmatch(word)
        words.append((quoted[1] or "") + quoted[3] if quoted else word)
    return parser.parse_args(words), line.strip()


@contextlib.contextmanager
def _one_message(parser: Parser) -> Iterator[None]:
    """IPython shows its own UsageError without a traceback. The user's code never runs in this block."""
    try:
        yield
    except UsageError as error:
        raise ipython_error.UsageError(f"{error} See `{parser.prog}?`.") from None
    except Error as error:
        raise ipython_error.UsageError(getattr(error, "strerror", None) or str(error)) from error


class _Call:
    """One use of a magic: its options and its code, which is compiled before anything is measured."""

    def __init__(self, shell: Any, parser: Parser, line: str, cell: str | None, local_ns: dict[str, Any] | None):
        with _one_message(parser):
            self.options, statement = _split(parser, line)
            if statement and cell is not None:
                raise UsageError(f"{statement!r} is not an option, and the code goes below this line.")
            if not (statement or cell or "").strip():
                raise UsageError("there is no code to measure.")
        self.title = statement if len(statement) <= _TITLE_WIDTH else statement[: _TITLE_WIDTH - 3] + "..."
        self.target = Thread() if self.options.thread else Process()
        source = shell.transform_cell(statement or cell)
        filename = shell.compile.cache(source)
        self._code = shell.compile(shell.transform_ast(shell.compile.ast_parse(source, filename)), filename, "exec")
        self._shell, self._locals = shell, shell.user_ns if local_ns is None else local_ns

    def run(self) -> None:
        exec(self._code, self._shell.user_global_ns, self._locals)

    def keep(self, result: object) -> None:
        if self.options.variable:
            self._shell.user_ns[self.options.variable] = result


def _perfstat(call: _Call) -> Stat | None:
    options, runs = call.options, []
    with _one_message(_STAT):
        choice = events_to_count(options.event, detailed=options.detailed)
        counters = Counters(*choice.groups, target=call.target)
    try:
        with contextlib.closing(counters):
            for _ in range(options.repeat):
                counters.reset()
                began = time.perf_counter()
                counters.start()
                call.run()
                counters.stop()
                seconds = time.perf_counter() - began
                runs.append(Run(counters.read(), seconds))
    finally:
        if runs:  # the whole runs are worth showing even if a later one fails or is interrupted
            notes = [f"run {len(runs) + 1} did not finish, so it is left out"] * (len(runs) < options.repeat)
            stat = Stat(f"Counts for {call.title or 'the cell'}", choice, runs, notes)
            call.keep(stat)
            if not options.quiet:
                _display(stat)
    return stat if options.output else None


def _perfrecord(call: _Call) -> "Recording":
    from perfev.analysis import symbolize
    from perfev.frontends.top import FlameGraph, Hotspots

    options = call.options
    options.call_graph = options.call_graph or ("fp" if options.flame else None)
    with _one_message(_RECORD):
        sampler, notes = open_sampler(options, target=call.target)
    try:
        with sampler:
            call.run()
    finally:  # what was sampled before an error or an interrupt is kept and shown
        recording = sampler.recording
        call.keep(recording)
        if not options.quiet:
            symbolized = symbolize(recording)
            hotspots = Hotspots(limit=options.limit, notes=notes)
            hotspots.add(recording, symbolized)
            _display(hotspots)
            if options.flame:
                _display(FlameGraph(symbolized))
    return recording


def add_magics(shell: Any) -> None:
    def add(name: str, parser: Parser, work: Callable[[_Call], object]) -> None:
        def magic(line: str = "", cell: str | None = None, local_ns: dict[str, Any] | None = None) -> object:
            return work(_Call(shell, parser, line, cell, local_ns))

        magic.__doc__ = parser.format_help()
        # Without no_var_expand, IPython would take the group {a,b} for an expression to fill in.
        shell.register_magic_function(no_var_expand(needs_local_scope(magic)), "line_cell", name)

    add("perfstat", _STAT, _perfstat)
    add("perfrecord", _RECORD, _perfrecord)
