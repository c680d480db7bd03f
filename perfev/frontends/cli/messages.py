"""What the command line says on standard error, and the library's errors in the words of its options."""

import errno
import os
import sys

from perfev._util.text import printable
from perfev.errors import Error, FormatError, Message, Remedy

SHELL_SPELLINGS = {
    Remedy.LIST_EVENTS: "`perfev list`",
    Remedy.LIST_METRICS: "`perfev list metric`",
    Remedy.FORMULA: "-M 'NAME=EXPRESSION'",
    Remedy.LOAD_PARTIAL_FILE: "`perfev report --partial`",
    Remedy.PARTIAL: "--partial",
    Remedy.MAX_RATIO: "--max-ratio",
    Remedy.EVENT: "-e",
    Remedy.SYMFS: "--symfs",
    Remedy.SYMFS_ROOT: "--symfs /",
    Remedy.KALLSYMS: "--kallsyms",
    Remedy.RING_SIZE: "-m",
    Remedy.INCLUSIVE: "--children",
    Remedy.SOURCE_DIRS: "--source-dir",
    Remedy.NORMALIZE: "--normalize",
}
ERASE_LINE = "\r\x1b[K"


class StatusLine:
    """Whether the terminal's last line is a progress line, which a message has to erase first."""

    is_showing = False


class CannotRun(Error):
    """The command could not be started. ``exit_status`` is what a shell would give for that."""

    def __init__(self, program: str, code: int) -> None:
        message = f"cannot run {program}: {os.strerror(code)}"
        if program.endswith(".py") and os.path.isfile(program):
            message += f". For a Python script, the command is `python {program}`"
        super().__init__(message)
        self.exit_status = 127 if code == errno.ENOENT else 126


def say(message: str) -> None:
    """Print one line. Control characters are escaped, so that a quoted name cannot drive the terminal."""
    start = ERASE_LINE if StatusLine.is_showing else ""
    print(start + printable(message), file=sys.stderr, flush=True)


def describe(problem: object) -> str:
    """The text of an exception or a warning, without an errno, and with its remedies as options."""
    if isinstance(problem, MemoryError):
        return "out of memory"
    if isinstance(problem, OSError) and problem.strerror:
        cause = _in_shell_words(problem.strerror)
        return f"{problem.filename}: {cause}" if problem.filename else cause
    if isinstance(problem, FormatError):
        return str(FormatError(_in_shell_words(problem.message), problem.offset))
    if isinstance(problem, Exception) and len(problem.args) == 1:
        return _in_shell_words(problem.args[0])
    return str(problem)


def _in_shell_words(text: object) -> str:
    return text.spelled(SHELL_SPELLINGS) if isinstance(text, Message) else str(text)
