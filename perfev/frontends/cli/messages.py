"""The library's errors and warnings in the words of the command line."""

from perfev.errors import FormatError, Message, Remedy

SHELL_SPELLINGS = {
    Remedy.LIST_EVENTS: "`perfev list`",
    Remedy.LOAD_PARTIAL_FILE: "`perfev report --partial`",
    Remedy.PARTIAL: "--partial",
    Remedy.MAX_RATIO: "--max-ratio",
    Remedy.EVENT: "-e",
    Remedy.SYMFS: "--symfs",
    Remedy.SYMFS_ROOT: "--symfs /",
    Remedy.KALLSYMS: "--kallsyms",
    Remedy.RING_SIZE: "-m",
}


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
