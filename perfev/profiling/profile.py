"""``profile``: from a running program to its hot lines in one step."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from perfev._util.text import counted, printable, shortened
from perfev.abi.event import EventLike
from perfev.analysis.exports.flame import framed
from perfev.analysis.python_frames import from_the_cell_down
from perfev.analysis.symbolized import Symbolized
from perfev.analysis.symbolizer import symbolize
from perfev.analysis.totals import key_names, needs_native_lines, ranked
from perfev.errors import EventError, StateError
from perfev.perfdata.destination import Destination
from perfev.perfdata.read import load
from perfev.perfdata.save import save
from perfev.profiling.choices import best_sampler, rates_of
from perfev.profiling.formats import FORMATS, PERF, export, format_of, listed
from perfev.profiling.output import Output
from perfev.profiling.source_texts import SourceTexts
from perfev.records.columns import Columns
from perfev.records.recording import Recording
from perfev.targets import THIS_PROCESS, Path, Targets

if TYPE_CHECKING:
    from typing_extensions import Self

_LONGEST_METHOD = 300


def profile(
    *events: EventLike,
    target: Targets = THIS_PROCESS,
    wall: bool = False,
    output: Path | None = None,
    **sampler_keywords: Any,
) -> Profile:
    """Find the Python lines and native functions in which time goes, or in which any other event happens.

    It samples during a ``with`` block, and chooses what is not given. :attr:`Profile.method` says what it chose.

    :param events: as for :class:`Sampler`. The default is cycles, or else cpu-clock, 999 times a second.
    :param target: this process, a :class:`Command`, ``Process(pid)``, or any other that a Sampler takes.
    :param wall: also count the time in which threads wait. ``period`` is then nanoseconds of a thread's time, and the
        column ``off_cpu`` tells whether it ran.
    :param output: a file to write, as by :meth:`Profile.write`. Samples then go to disk as they arrive, and take no
        memory until the end.
    :param sampler_keywords: any others of :class:`Sampler`, such as ``frequency`` or ``call_graph``.

    Example::

        with perfev.profile() as profile:
            work()
        print(profile.top())
        profile.write("profile.html")
    """
    return Profile(events, target, output, sampler_keywords | {"wall": wall})


class Profile:
    """What :func:`profile` gives. It prints as its hottest lines, and a notebook also shows its flame graph.

    Its results can be read while it runs, unless they go to ``output``, and after an exception has ended the block.

    >>> profile.top()["srcline"][0]
    'app.py:12'
    """

    def __init__(
        self, events: Sequence[EventLike], target: Targets, output: Path | None, keywords: dict[str, Any]
    ) -> None:
        self._output = None if output is None else Output(output)
        self._recorded_path = self._output.recorded_path if self._output else None
        self._began_at = time.time()
        self._final_recording: Recording | None = None
        self._final_samples: Symbolized | None = None
        self._sampler = best_sampler(events, target, keywords | {"output": self._recorded_path})
        self._rates = rates_of(self._sampler._engine.events)

    @property
    def method(self) -> str:
        """What is sampled, and how the stacks are found.

        >>> profile.method
        'cpu-clock at 999 Hz; Python and native stacks, by a signal handler'
        """
        return f"{shortened(self._rates, _LONGEST_METHOD)}; {self._sampler.stack_method}"

    @property
    def recording(self) -> Recording:
        """The raw :class:`Recording`."""
        if self._final_recording is not None:
            return self._final_recording
        if self._recorded_path is None:
            return self._sampler.recording
        if not self.closed:
            raise StateError("this profile goes to its output file, and can be read once it is closed")
        self._final_recording = load(self._recorded_path)
        return self._final_recording

    @property
    def samples(self) -> Symbolized:
        """The samples with their names and stacks, as from :func:`symbolize`. In a notebook they start at the cell."""
        if self._final_samples is not None:
            return self._final_samples
        is_final = self.closed
        samples = from_the_cell_down(symbolize(self.recording))
        if is_final:
            self._final_samples = samples
        return samples

    def top(
        self,
        by: str | Sequence[str] | None = None,
        *,
        event: str | None = None,
        weight: str = "period",
        inclusive: bool = False,
    ) -> Columns:
        """Give the totals, largest first: by Python function and line, or without Python by library and function.

        The parameters are those of :func:`perfev.analysis.top`. Python lines also get their code, as ``source``.

        >>> profile.top(by="symbol", inclusive=True)
        """
        recording = self.recording
        source = recording if needs_native_lines(recording, key_names(by)) else self.samples
        table = ranked(source, by, event, weight, inclusive=inclusive, source_of=self._source_texts())
        facts = [counted(len(recording.samples), "sample")]
        if recording.lost:
            facts.append(f"{recording.lost:,} lost")
        if recording.throttled:
            facts.append(f"throttled {recording.throttled:,} times")
        table._title = f"{', '.join(facts)}: {self.method}"
        return table

    def _source_texts(self) -> SourceTexts:
        return SourceTexts(self._began_at)

    def write(self, path: Destination, *, format: str | None = None) -> None:
        """Write the profile in the format that the file's name stands for.

        :param path: a name that ends in .html for a flame graph, .json for speedscope, .pb.gz for pprof, .folded,
            .parquet, or .data for perf.data. With ``format``, any name or a binary file object.
        :param format: "flamegraph", "speedscope", "pprof", "folded", "parquet" or "perf".

        >>> profile.write("profile.html")
        """
        kind = format_of(path) if format is None else format.strip().lower()
        if kind not in FORMATS:
            raise EventError(f"there is no format {format!r}; there are {listed()}")
        if kind == PERF:
            save(self.recording, path)
        elif kind == "flamegraph":
            export(kind, self.samples, path, title=self.method)
        else:
            export(kind, self.samples, path)

    def start(self) -> None:
        """Start or resume sampling, without a ``with`` block."""
        self._sampler.start()

    def stop(self) -> None:
        """Pause sampling."""
        self._sampler.stop()

    def spawn(self) -> None:
        """Run the Command now, and leave sampling stopped until :meth:`start`. That skips a program's start-up."""
        self._sampler.spawn()

    def wait(self, timeout: float | None = None) -> bool:
        """Block until the target ends or sampling is stopped.

        :param timeout: the seconds after which it gives up and returns False.
        """
        return self._sampler.wait(timeout)

    @property
    def running(self) -> bool:
        """Whether it has been started, and neither stopped nor closed since."""
        return self._sampler.running

    @property
    def closed(self) -> bool:
        """Whether :meth:`close`, or the end of the ``with`` block, has ended it."""
        return self._sampler.closed

    def close(self) -> None:
        """End sampling, and write ``output``. A Command that is still running is killed."""
        self._sampler.close()
        if self._output and self.closed:
            self._output.finish(self.write)

    def __enter__(self) -> Self:
        try:
            self._sampler.__enter__()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            self._sampler.__exit__(kind, *exception)
        finally:
            if self.closed:
                self.close()

    @property
    def _has_results(self) -> bool:
        """A Sampler that never started writes no file."""
        if self._final_recording is not None:
            return True
        return self._sampler.closed and (self._recorded_path is None or os.path.exists(self._recorded_path))

    def __repr__(self) -> str:
        if self._has_results:
            return repr(self.top())
        return f"<Profile, {'running' if self.running else 'stopped'}: {printable(self.method)}>"

    def _repr_html_(self) -> str | None:
        if not self._has_results:
            return None
        return self.top()._repr_html_() + framed(self.samples, title=self.method)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))
