"""The part of ``perfev convert`` that writes profiles for compilers and BOLT."""

import argparse
from collections.abc import Iterator

from perfev.analysis.members import rows_of_event
from perfev.frontends.cli.progress import Progress
from perfev.frontends.cli.reading import Input
from perfev.frontends.parsing import UsageError
from perfev.frontends.tally import Tally
from perfev.records.recording import Recording

FEEDBACK_FORMATS = "autofdo", "llvm", "bolt"


def check_feedback_options(kind: str, options: argparse.Namespace) -> None:
    if kind not in FEEDBACK_FORMATS:
        if options.binary is not None:
            raise UsageError(f"--binary is only for the formats {', '.join(FEEDBACK_FORMATS)}.")
    elif not options.binary:
        raise UsageError(f"a profile in the format {kind} is of one program or library; name it with --binary.")
    elif options.lines:
        raise UsageError(f"--lines needs an output that holds names, which the format {kind} does not.")


def write_feedback(
    kind: str, source: Input, options: argparse.Namespace, path: str, tally: Tally, progress: Progress
) -> None:
    from perfev.lbr.feedback import write_profile

    def batches() -> Iterator[Recording]:
        for batch in source.batches(progress):
            tally.add(batch)
            yield batch if options.event is None else batch.select(rows_of_event(batch.samples, options.event))

    write_profile(kind, batches(), options.binary, path, taker=f"the format {kind}")
