"""An argparse parser that raises its errors, and that drops no option silently."""

import argparse
import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from perfev._util.text import did_you_mean
from perfev.errors import Error, warn


class UsageError(Error):
    """The options make no sense."""


def _is_first_use(namespace: argparse.Namespace, dest: str) -> bool:
    """Whether ``dest`` still holds its default. The call notes that it has now been given."""
    given: set[str] = vars(namespace).setdefault("_given", set())
    is_first = dest not in given
    given.add(dest)
    return is_first


def is_given(namespace: argparse.Namespace, dest: str) -> bool:
    """Whether an option that takes a value was on the command line."""
    return dest in vars(namespace).get("_given", ())


class _StoreLast(argparse.Action):
    """Keeps the last of several values, as argparse and perf do, and says so if that drops another."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if flag and not _is_first_use(namespace, self.dest) and repr(getattr(namespace, self.dest)) != repr(value):
            warn(f"{flag} is given more than once and takes only one value, so the last one counts")
        setattr(namespace, self.dest, value)


class Collect(argparse.Action):
    """For an option whose value is a list. Each use adds its new items, and the first use replaces the default."""

    def __call__(self, parser: object, namespace: argparse.Namespace, items: Any, flag: str | None = None) -> None:
        earlier = [] if _is_first_use(namespace, self.dest) else getattr(namespace, self.dest)
        added = self.const if self.nargs == 0 else items
        setattr(namespace, self.dest, list(dict.fromkeys([*earlier, *added])))


class Parser(argparse.ArgumentParser):
    """Raises UsageError where argparse would print the usage and exit."""

    def __init__(self, prog: str, description: str | None, usage: str | None = None, add_help: bool = True) -> None:
        # argparse makes a formatter for each option. Without a width, that imports shutil, which is slow to load.
        formatter: Any = functools.partial(argparse.HelpFormatter, width=80)
        super().__init__(prog, usage, description, formatter_class=formatter, add_help=add_help, allow_abbrev=False)
        self.register("action", None, _StoreLast)

    def parse(self, arguments: Sequence[str], *, intermixed: bool = False) -> argparse.Namespace:
        """The options. With ``intermixed``, they may stand between the positional arguments."""
        parse_known = self.parse_known_intermixed_args if intermixed else self.parse_known_args
        options, unknown = parse_known(arguments)
        if unknown:
            flag = unknown[0].partition("=")[0]
            near = did_you_mean(flag, self._option_string_actions) if flag.startswith("--") else ""
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}.{near}")
        return options

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.")

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter  # this one fits the terminal
        return super().format_help()

    def print_help(self, file: object = None) -> None:
        print(self.format_help(), end="", flush=True)  # argparse's own method hides a failed write

    def takes_value(self, flag: str) -> bool:
        """Whether the word after ``flag`` is its value."""
        action = self._option_string_actions.get(flag)
        return action is not None and action.nargs != 0
