"""What the command line and the magics share: options, and the choice of events."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, NoReturn

from perfev._util.text import did_you_mean
from perfev.abi.event import Group
from perfev.errors import AccessError, Error, UnsupportedError
from perfev.events.resolve import resolve_all
from perfev.host import Host


class UsageError(Error):
    """The options make no sense."""


class Parser(argparse.ArgumentParser):
    """Raises where argparse would print the usage and exit."""

    def __init__(self, prog: str, description: str | None, usage: str | None = None, add_help: bool = True) -> None:
        super().__init__(prog, usage, description, add_help=add_help, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        unknown = message.partition("unrecognized arguments: --")[2].split()
        near = did_you_mean(f"--{unknown[0]}", self._option_string_actions) if unknown else ""
        raise UsageError(f"{message}.{near}")

    def print_help(self, file: object = None) -> None:
        print(self.format_help(), end="", flush=True)  # argparse's own hides a failed write

    def takes_value(self, option: str) -> bool:
        action = self._option_string_actions.get(option)
        return action is not None and action.nargs != 0


def positive(text: str) -> int:
    """An option's value that is a whole number from 1 up."""
    if not (text.strip().replace("_", "").isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up, written with digits alone")
    return int(text)


def add_event_option(parser: Parser) -> None:
    parser.add_argument(
        "-e", "--event", action="append", default=[], metavar="EVENTS", help="events in perf's syntax; can be repeated"
    )


class Choice(NamedTuple):
    """The events to measure, and for each default event that is not among them, the reason."""

    groups: list[Group]
    lacking: dict[str, str]

    def notes(self) -> list[str]:
        reasons = dict.fromkeys(self.lacking.values())
        return [f"{why}: {', '.join(name for name in self.lacking if self.lacking[name] == why)}" for why in reasons]


def choose(asked: Sequence[str], defaults: Iterable[str], try_out: Callable[[str], None]) -> Choice:
    """All that was asked for, and those of the defaults that work here."""
    host, working, lacking = Host(), [], {}
    refusal: Error | None = None
    for name in defaults:
        try:
            try_out(name)
            working.append(name)
        except AccessError as error:
            refusal, lacking[name] = refusal or error, "not permitted to this user"
        except UnsupportedError as error:
            why = "not supported by this machine" + ("" if host.core_pmus else ", which has no hardware PMU")
            refusal, lacking[name] = refusal or error, why
    if refusal and not (asked or working):
        raise refusal
    groups = resolve_all(asked, host) if asked else []
    named = {event.name for group in groups for event in group.events}
    more = [name for name in working if name not in named]
    return Choice(groups + (resolve_all(more, host) if more else []), lacking)
