"""``perfev c2c``."""

from collections.abc import Sequence

from perfev.frontends.cli import memory_record


def main(arguments: Sequence[str]) -> int:
    action, rest = memory_record.split_action(arguments)
    if action == "record":
        return memory_record.main("c2c", rest)
    from perfev.frontends.cli import c2c_report  # recording needs none of the analysis

    return c2c_report.main(rest)
