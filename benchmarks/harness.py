"""Measuring perfev beside a peer.

To add rows, write a generator in one of this package's modules, and mark it with ``@benchmark``::

    @benchmark
    def parsing(lab: Lab) -> Iterator[Row]:
        ours = lab.script("import perfev", "perfev.parse_event('faults').attrs")
        peer = lab.script("import json", "json.loads('{}')")
        yield Row("`parse_event`", "`json.loads`", *lab.medians(ours.seconds, peer.seconds, rounds=11), goal=2)
"""

import json
import os
import statistics
import subprocess
import sys
import sysconfig
import time
import venv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import perfev


class Row(NamedTuple):
    """A line of the table. ``ours / peer`` should be at most ``goal``; 1 / 25 reads as "25 times faster"."""

    work: str
    beside: str
    ours: float
    peer: float
    goal: float | None = None
    unit: str = "s"
    """"s", "B" for bytes, or the name of what is counted."""


class Unavailable(Exception):
    """This machine lacks what the benchmark needs."""


# Writing 5 to clear_refs resets the peak of the resident memory to its present size.
_SCRIPT = """
import time
def _resident(key):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(key))
result = None
{setup}
with open("/proc/self/clear_refs", "w") as _file:
    _file.write("5")
_before = _resident("VmRSS")
_start = time.perf_counter()
{work}
_seconds = time.perf_counter() - _start
_peak = _resident("VmHWM")
import json
print(json.dumps([_seconds, _peak, _peak - _before, result]))
"""


class Outcome(NamedTuple):
    """One run of a Script's work. Memory is in resident bytes, and ``result`` is the variable of that name."""

    seconds: float
    peak_memory: int
    added_memory: int
    result: Any


class Script:
    """Python code that runs in a new process each time. Only its work is measured, and not its set-up."""

    def __init__(self, lab: "Lab", setup: str, work: str) -> None:
        self._lab = lab
        self._code = _SCRIPT.format(setup=setup, work=work)

    def run(self) -> Outcome:
        printed = self._lab.output_of(self._lab.python, "-c", self._code)
        return Outcome(*json.loads(printed.splitlines()[-1]))

    def seconds(self) -> float:
        return self.run().seconds

    def whole_process(self) -> float:
        """The seconds from the start of the interpreter to its end."""
        return self._lab.seconds_of(self._lab.python, "-c", self._code)


class Lab:
    """What a benchmark works with: a scratch folder, the scale, and a Python in which perfev is as if installed.

    An editable install loads an import hook at every start, which would slow `python -c pass` and flatter every
    ratio to it. So new processes run in an environment of their own, without hooks and with bytecode cached.
    """

    def __init__(self, folder: Path, scale: float) -> None:
        self.folder = folder
        self.scale = scale
        home = folder / "environment"
        venv.create(home, symlinks=True)
        self.python = home / "bin/python"
        paths = [Path(perfev.__file__).parents[1], sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
        site_packages = home / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}{sys.abiflags}/site-packages"
        (site_packages / "paths.pth").write_text("".join(f"{path}\n" for path in paths))
        self.perfev = [self.python, "-c", "import sys; from perfev.frontends.cli import run; sys.exit(run())"]
        """The `perfev` command, as the script that pip installs runs it."""
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self._environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        self._compile_bytecode()

    def scaled(self, amount: int) -> int:
        """An amount of work, which `--scale` makes smaller for a quick try."""
        return max(round(amount * self.scale), 1)

    def script(self, setup: str, work: str) -> Script:
        return Script(self, setup, work)

    def output_of(self, *argv: str | Path) -> str:
        """Run a program, which must succeed, and give its standard output."""
        return self._run(argv, subprocess.PIPE).stdout

    def seconds_of(self, *argv: str | Path) -> float:
        """Run a program, which must succeed, with its output to /dev/null, and give the time that it took."""
        start = time.perf_counter()
        self._run(argv, subprocess.DEVNULL)
        return time.perf_counter() - start

    def medians(self, *measures: Callable[[], float], rounds: int) -> list[float]:
        """The median of each measure. They take turns, so that a slow moment hits all of them alike."""
        table = [[measure() for measure in measures] for _ in range(self.scaled(rounds))]
        return [statistics.median(column) for column in zip(*table, strict=True)]

    def _run(self, argv: tuple[str | Path, ...], stdout: int) -> "subprocess.CompletedProcess[str]":
        done = subprocess.run(
            argv,
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"{argv[0]} ended with status {done.returncode}:\n{done.stderr}")
        return done

    def _compile_bytecode(self) -> None:
        """pip does this as it installs. Importing every module also covers the libraries that they use."""
        code = (
            "import contextlib, csv, importlib, json, pkgutil, timeit, perfev\n"
            "for module in pkgutil.walk_packages(perfev.__path__, 'perfev.'):\n"
            "    if 'ipython' not in module.name and module.name != 'perfev._build':\n"
            "        with contextlib.suppress(ImportError): importlib.import_module(module.name)"
        )
        self.output_of(self.python, "-c", code)


Benchmark = Callable[[Lab], Iterator[Row]]
BENCHMARKS: dict[str, Benchmark] = {}


def benchmark(function: Benchmark) -> Benchmark:
    """Register a function under the name MODULE.FUNCTION."""
    BENCHMARKS[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function
