"""The ``perfev`` command."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import perfev
from perfev._util.text import did_you_mean
from perfev.errors import Error, PerfevWarning
from perfev.frontends.cli.messages import describe
from perfev.frontends.cli.terminal import say
from perfev.frontends.options import UsageError

# Each has a module with a main(arguments), which is imported only when it is needed.
_COMMANDS = {
    "doctor": ("doctor", "show what this machine and this user can measure, and how to get the rest"),
    "list": ("listing", "list the events that this machine has names for"),
    "stat": ("stat", "count events"),
    "record": ("record", "sample events into a perf.data file"),
    "report": ("report", "show where the samples of a perf.data file fell"),
    "convert": ("convert", "write a perf.data file in another format"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and give its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    _prepare_streams()
    try:
        status = _reporting_errors(arguments)
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except OSError:  # there is nowhere to say it
        status = 1
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:  # Python would try again at exit, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def _prepare_streams() -> None:
    for name in "stdout", "stderr":
        stream = getattr(sys, name)
        if stream is None:  # closed, as by ">&-"
            setattr(sys, name, stream := open(os.devnull, "w"))  # noqa: SIM115
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _reporting_errors(arguments: list[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", PerfevWarning)
            warnings.showwarning = lambda message, *where, **more: say(f"perfev: warning: {describe(message)}")
            status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        raise
    except UsageError as error:
        name = f"perfev {arguments[0]}" if arguments and arguments[0] in _COMMANDS else "perfev"
        say(f"{name}: {error} See `{name} --help`.")
        return 2
    except (Error, OSError, ImportError, MemoryError) as error:
        say(f"perfev: {describe(error)}")
        return int(getattr(error, "exit_status", 1))


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in ("--version", "-v", "version"):
        print(f"perfev {perfev.__version__}")
    elif name in ("--help", "-h", "help"):
        print("usage: perfev COMMAND [options]\n")
        print(*(f"  {command:<9}{purpose}" for command, (_, purpose) in _COMMANDS.items()), sep="\n")
        print("\n`perfev COMMAND --help` shows the options, which are spelled as perf's.")
    elif name in _COMMANDS:
        return int(import_module(f"perfev.frontends.cli.{_COMMANDS[name][0]}").main(rest))
    else:
        raise UsageError(f"there is no command {name!r}.{did_you_mean(name, _COMMANDS)}")
    return 0
