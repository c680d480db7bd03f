"""perf's event syntax: text to a tree, with no look at any machine."""

import re
import unicodedata
from typing import NamedTuple

from perfev.errors import EventError

MAX_LENGTH = 1 << 20

Terms = list[tuple[str, str | None]]


class EventText(NamedTuple):
    """One event as ``head/terms/modifiers``. Without terms, any modifiers are still in the head, after a colon."""

    written: str
    head: str
    terms: Terms | None
    modifiers: str

    @property
    def parts(self) -> list[str]:
        """The head, split at its colons."""
        return [part.strip() for part in self.head.split(":")]

    @property
    def modifiers_after_name(self) -> str:
        """The modifiers of an event whose name has no colon."""
        return "".join(self.parts[1:]) + self.modifiers


class GroupText(NamedTuple):
    members: list[EventText]
    modifiers: str


_HEAD = re.compile(r"\s*mem\s*:[^,{}/]*(?:/\s*[0-9][^,{}/]*)?|[^,{}/]*", re.IGNORECASE)
_TERMS = re.compile(r"""/((?:'[^']*'|"[^"]*"|[^/{}'"])*)/""")
_TERM = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,'"])+""")
_TAIL = re.compile(r"[^,{}/]*")
_END = re.compile(r"\s*\Z")
_GROUP_START = re.compile(r"\s*(?:\w+\s*)?\{")


def _as_typed(character: str) -> str:
    """The plain character that a word processor or a web page has replaced with this one."""
    category = unicodedata.category(character)
    if category == "Pd" or character == "\N{MINUS SIGN}":
        return "-"
    if category == "No":  # raised digits are a power, and would turn a thousand into 103
        return character
    plain = " " if category == "Cf" else unicodedata.normalize("NFKC", character)
    return plain if len(plain) == 1 else character


def plain(text: str) -> str:
    """The text with look-alike dashes, spaces and wide letters as ASCII. Positions do not move."""
    return text if text.isascii() else "".join(map(_as_typed, text))


def key(name: str) -> str:
    """The form in which names are compared: letter case, spaces, and "_" against "-" make no difference."""
    return re.sub(r"[\s_-]+", "-", plain(name).strip().lower())


def has_wildcard(text: str) -> bool:
    return any(character in text for character in "*?[")


def number(text: str, what: str) -> int:
    try:
        return int(text, 16 if text.strip().lower().startswith("0x") else 10)
    except ValueError:
        raise EventError(f"{what} must be a number such as 30 or 0x1e, not {text!r}") from None


def split_terms(text: str) -> Terms:
    terms: Terms = []
    for term in filter(str.strip, _TERM.findall(text)):
        name, equals, value = (part.strip() for part in term.partition("="))
        if not name or (equals and not value):
            raise EventError(f"the term {term.strip()!r} needs the form name or name=value")
        terms.append((name, value.strip("'\"") if equals else None))
    return terms


class _Parser:
    def __init__(self, text: str) -> None:
        self.written, self.text, self.at = text, plain(text), 0

    def fail(self, problem: str) -> EventError:
        return EventError(f"cannot read the event {self.written[:200]!r}: {problem}, at character {self.at + 1}")

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def take_text(self, pattern: re.Pattern[str]) -> str:
        found = self.take(pattern)
        return found[0].strip() if found else ""

    def skip(self, character: str) -> bool:
        found = self.text.startswith(character, self.at)
        if found:
            self.at += 1
        return found

    def modifiers(self) -> str:
        return "".join(self.take_text(_TAIL).replace(":", "").split())

    def event(self) -> EventText:
        start, head = self.at, self.take_text(_HEAD)
        if not head:
            raise self.fail("a name is missing")
        terms, modifiers = None, ""
        if self.text.startswith("/", self.at):
            found = self.take(_TERMS)
            if not found:
                raise self.fail("the terms have no closing '/' or quote")
            terms, modifiers = split_terms(found[1]), self.modifiers()
        span = self.text[start : self.at]
        start += len(span) - len(span.lstrip())
        return EventText(self.written[start : start + len(span.strip())], head, terms, modifiers)

    def group(self) -> GroupText:
        members = [self.event()]
        while self.skip(","):
            members.append(self.event())
        if not self.skip("}"):
            raise self.fail("groups cannot nest" if self.text.startswith("{", self.at) else "a '}' is missing")
        return GroupText(members, self.modifiers())

    def items(self) -> list[EventText | GroupText]:
        items: list[EventText | GroupText] = []
        while not items or self.skip(","):
            if items and self.take(_END):
                return items  # a comma at the end does no harm
            items.append(self.group() if self.take(_GROUP_START) else self.event())
        if self.at < len(self.text):
            raise self.fail(f"{self.text[self.at]!r} is not expected")
        return items


def parse(text: str) -> list[EventText | GroupText]:
    if len(text) > MAX_LENGTH:
        raise EventError(f"an event string of {len(text):,} characters is over the limit of {MAX_LENGTH:,}")
    return _Parser(text).items()
