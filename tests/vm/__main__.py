"""python -m tests.vm [GUEST ...] [--time-limit SECONDS] [pytest's arguments]"""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from . import boot, debian, images, selection, staging, tools, verdict
from .guests import GUESTS, Guest

_TIME_LIMIT = 1800


class Outcome(NamedTuple):
    guest: Guest
    summary: str
    problems: list[str]


def main(argv: Sequence[str]) -> int:
    names = list(itertools.takewhile(GUESTS.__contains__, argv))
    parser = argparse.ArgumentParser(usage=__doc__, epilog=f"The guests are {', '.join(GUESTS)}.", allow_abbrev=False)
    parser.add_argument(
        "--time-limit", type=float, default=_TIME_LIMIT, metavar="SECONDS", help="for each guest (%(default)s)"
    )
    parser.add_argument("--results", type=Path, default=staging.CHECKOUT / "build/vm", help="where the logs go")
    options, for_pytest = parser.parse_known_args(argv[len(names) :])
    if for_pytest and for_pytest[0].replace("_", "").isalnum() and not (staging.CHECKOUT / for_pytest[0]).exists():
        parser.error(f"there is no guest {for_pytest[0]!r}; there are {', '.join(GUESTS)}")
    guests = [GUESTS[name] for name in dict.fromkeys(names or GUESTS)]
    try:
        tools.require(_host_needs(guests))
    except tools.SetupError as error:
        print(error, file=sys.stderr)
        return 2

    ordinary, left_out = selection.ordinary_modules(staging.CHECKOUT)
    if left_out and any(guest.runs_ordinary_tests for guest in guests):
        print(f"not for guests, by what they import: {', '.join(left_out)}")
    began, outcomes = time.monotonic(), []
    results = options.results.resolve()
    with (
        tempfile.TemporaryDirectory(prefix="perfev-vm-") as scratch,
        ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool,
    ):
        copies = staging.Copies(Path(scratch), {guest: selection.modules(guest, ordinary) for guest in guests})
        runs = [
            pool.submit(_run, guest, copies, for_pytest, results / guest.name, options.time_limit) for guest in guests
        ]
        try:
            for finished in as_completed(runs):
                outcomes.append(outcome := finished.result())
                seconds = time.monotonic() - began
                print(f"\n### {outcome.guest.name}, after {seconds:.0f} s\n{outcome.summary}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)  # after Ctrl-C, no further guest starts
    print()
    for outcome in outcomes:
        print(f"{outcome.guest.name}: {'FAILED: ' + '; '.join(outcome.problems) if outcome.problems else 'passed'}")
    return int(any(outcome.problems for outcome in outcomes))


def _host_needs(guests: list[Guest]) -> dict[str, str]:
    needs = debian.HOST_NEEDS | boot.HOST_NEEDS
    for guest in guests:
        needs |= guest.host_needs
    return needs


def _run(guest: Guest, copies: staging.Copies, for_pytest: list[str], results: Path, seconds: float) -> Outcome:
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir(parents=True)
    command = [
        *("env", f"PERFEV_GUEST={guest.name}", f"PERFEV_WORKLOAD=/checkout/{staging.WORKLOAD}", "PYTHONPATH=/checkout"),
        *("python3", "-m", "pytest", "-v", "-p", "no:cacheprovider", "--junitxml=/results/junit.xml"),
        # Unlike arguments, these give way to any paths that the user names.
        *("-o", f"testpaths={' '.join(copies.modules[guest])}"),
        *("--continue-on-collection-errors", "-m", selection.MARKERS, *for_pytest),
    ]
    try:
        images.kernel(guest)
        checkout = copies.for_guest(guest)
        print(f"starting {guest.name}; its output goes to {results / 'pytest.log'}", flush=True)
        was_in_time = boot.boot(guest, checkout, results, command, seconds)
    except tools.SetupError as error:
        return Outcome(guest, str(error), ["it could not be set up"])
    problems = verdict.problems(guest, results, is_whole_run=not for_pytest)
    return Outcome(guest, verdict.summary(results), [*problems] if was_in_time else [f"unfinished after {seconds:g} s"])


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
