"""``perfev mem``."""

from collections.abc import Sequence

from perfev.frontends.cli import memory_record
from perfev.frontends.parsing import UsageError

_HELP = """usage: perfev mem record [options] [--] [command ...]
       perfev mem report [options] [file]

Sample loads and stores, and show which objects they touched. Each takes --help."""


def main(arguments: Sequence[str]) -> int:
    action, rest = memory_record.split_action(arguments)
    if action == "record":
        return memory_record.main("mem", rest)
    if action == "report":
        from perfev.frontends.cli import mem_report  # recording needs none of the analysis

        return mem_report.main(rest)
    if not {"-h", "--help"} & set(arguments):
        raise UsageError("say `record` or `report`.")
    print(_HELP)
    return 0
