"""The ``perfev`` command: it picks a subcommand, and turns its errors into a line and an exit status."""

import gc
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
from perfev.frontends.cli.messages import CannotRun, describe, say
from perfev.frontends.parsing import UsageError

# Each subcommand's module and purpose. The module has a main(arguments), and is imported only when it is needed.
_COMMANDS = {
    "doctor": ("doctor", "show what this machine and this user can measure, and how to get the rest"),
    "list": ("listing", "list the events that this machine has names for"),
    "stat": ("stat", "count events"),
    "profile": ("profile", "show the hottest Python lines and native functions, and write a flame graph"),
    "record": ("record", "sample events into a perf.data file"),
    "report": ("report", "show where the samples of a perf.data file fell"),
    "diff": ("diff", "show how two perf.data files differ"),
    "annotate": ("annotate", "show the source of a function, with each line's share of the samples"),
    "mem": ("mem", "sample loads and stores, and show which objects they touched"),
    "c2c": ("c2c", "sample loads and stores, and show the cache lines that cores fight over"),
    "convert": ("convert", "write a perf.data file in another format"),
}


def run() -> int:
    """The entry point of the ``perfev`` program: :func:`main`, in a process that does nothing else."""
    # Importing makes many objects and no garbage, so searching them for cycles only delays the start.
    gc.set_threshold(100_000)
    if sys.argv[1:2] in (["report"], ["diff"], ["annotate"], ["convert"]):
        # NumPy would start a thread for each CPU, for linear algebra that is never used. These start no
        # command that could inherit the variable.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    status = main()
    gc.freeze()  # Python would search all objects once more at exit
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default that of this process, and give its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    _prepare_streams()
    try:
        status = _run_and_report_errors(arguments)
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except OSError:  # the message itself could not be written
        status = 1
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            # Python would try the write again at exit and print a complaint, so let it go to /dev/null.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status


def _prepare_streams() -> None:
    """Make printing safe: to a stream that the shell has closed with ">&-", and of any character."""
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _run_and_report_errors(arguments: list[str]) -> int:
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
        return error.exit_status if isinstance(error, CannotRun) else 1


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in _COMMANDS:
        module, _ = _COMMANDS[name]
        return int(import_module(f"perfev.frontends.cli.{module}").main(rest))
    if name in ("--version", "-v", "version"):
        print(f"perfev {perfev.__version__}")
    elif name in ("--help", "-h", "help"):
        print("usage: perfev COMMAND [options]\n")
        for command, (_, purpose) in _COMMANDS.items():
            print(f"  {command:<9}{purpose}")
        print("\n`perfev COMMAND --help` shows the options, which are spelled as perf's.")
    else:
        raise UsageError(f"there is no command {name!r}.{did_you_mean(name, _COMMANDS)}")
    return 0
