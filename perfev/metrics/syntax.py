"""perf's language of formulas: text to a tree, with no look at any machine."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from perfev._util.text import did_you_mean, shortened
from perfev.errors import EventError
from perfev.events import generic
from perfev.events.syntax import plain

MAX_LENGTH = 20_000
MAX_NESTING = 64


class Number(NamedTuple):
    value: float


class Name(NamedTuple):
    r"""An event or another metric. ``text`` is in the syntax of events: ``cpu@a\,b@`` has become ``cpu/a,b/``."""

    text: str


class Question(NamedTuple):
    """Something that the machine answers before anything is counted: ``#smt_on``, or ``has_event(cycles)``."""

    kind: str
    about: str = ""


class Chain(NamedTuple):
    """Operations from left to right. A long sum is one node, so that no walk of the tree recurses far."""

    first: Node
    steps: tuple[tuple[str, Node], ...]


class Choice(NamedTuple):
    condition: Node
    if_true: Node
    if_false: Node


Node: TypeAlias = Number | Name | Question | Chain | Choice

LITERALS = (
    *("#smt_on", "#core_wide", "#slots", "#has_pmem", "#system_tsc_freq"),
    *("#num_cpus", "#num_cpus_online", "#num_cores", "#num_dies", "#num_packages"),
)
_QUESTIONS = "has_event", "source_count", "strcmp_cpuid_str"
_FUNCTIONS = {"min": "min", "max": "max", "d_ratio": "/"}
_PRECEDENCE = {"|": 1, "^": 2, "&": 3, "<": 4, ">": 4, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6}
_SIGN_PRECEDENCE = 7

# A formula that was copied from a JSON file has its backslashes doubled.
_IN_A_NAME = r"(?:[\w.:]|\\{1,2}[-,=])"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<number> (?: 0x[0-9a-f]+ | (?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+) (?:e[-+]?[0-9]+)? ) (?!{_IN_A_NAME}|@) )
    | (?P<literal> \#\w+ )
    | (?P<name> {_IN_A_NAME}+ (?: @[^@\s]*@ [\w:]* )? )
    | (?P<sign> \S )
    | (?P<end> \Z )
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# The longest first, since one such name can be the start of another.
_WITH_DASHES = [re.compile(rf"(?P<name>\w+(?:-\w+){{{dashes}}})(?::\w+)?") for dashes in (4, 3, 2, 1)]
_BAD_NUMBER = re.compile(r"[0-9][0-9._]*")
_NO_POWERS = "There are no powers; multiply, or write a number such as 1e6"
_HINTS = {
    "=": "The comparisons are < and >, and an event with terms is written as cpu@event=0x3c@",
    "@": "An event with terms is written as cpu@event=0x3c@, without spaces",
    "\\": "A backslash goes before the '-', ',' or '=' of a name",
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class _Parser:
    def __init__(self, text: str) -> None:
        self._written, self._text = text, plain(text)
        self._nesting = 0
        self._token = self._token_at(0)

    def whole(self) -> Node:
        tree = self._choice()
        if self._token.kind != "end":
            raise self._unexpected("an operator")
        return tree

    def _choice(self) -> Node:
        value = self._chain(0)
        if not self._skip("if"):
            return value
        condition = self._chain(0)
        self._expect("else")
        self._nesting += 1
        otherwise = self._choice()
        self._nesting -= 1
        return Choice(condition, value, otherwise)

    def _chain(self, least_precedence: int) -> Node:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self._error(f"it nests more than {MAX_NESTING} deep")
        first = self._operand()
        steps = []
        while (precedence := _PRECEDENCE.get(self._token.text, -1)) >= least_precedence:
            operator = self._take().text
            if operator == "^" and self._is_at_an_exponent():
                raise self._error("'^' is the logical exclusive or", _NO_POWERS)
            steps.append((operator, self._chain(precedence + 1)))
        self._nesting -= 1
        return Chain(first, tuple(steps)) if steps else first

    def _is_at_an_exponent(self) -> bool:
        """perf takes x ^ 2 for a condition, and gives 0."""
        return self._token.text == "-" or (self._token.kind == "number" and self._token.text not in ("0", "1"))

    def _operand(self) -> Node:
        token, word = self._token, self._token.text.lower()
        if self._skip("-"):
            return Chain(Number(0.0), (("-", self._chain(_SIGN_PRECEDENCE)),))
        if self._skip("("):
            inner = self._choice()
            self._expect(")")
            return inner
        if token.kind == "number":
            return self._number()
        if token.kind == "literal":
            if word not in LITERALS:
                hint = did_you_mean(word, LITERALS) or f" There are {', '.join(LITERALS)}."
                raise self._error(f"{shortened(token.text)} is unknown", hint.strip())
            self._take()
            return Question(word)
        if token.kind != "name" or word in ("if", "else"):
            raise self._unexpected("a number, a name or '('")
        if _BAD_NUMBER.fullmatch(word):
            raise self._error(f"{shortened(word)} is not a number", "Write it without separators of thousands")
        self._take()
        if self._token.text == "(":
            return self._call(word)
        return Number(math.nan) if word == "nan" else Name(_as_event(token.text))

    def _number(self) -> Number:
        text = self._token.text.lower()
        try:
            value = float.fromhex(text) if text.startswith("0x") else float(text)
        except OverflowError:
            value = math.inf
        if math.isinf(value):
            raise self._error("the number is too large")
        self._take()
        return Number(value)

    def _call(self, function: str) -> Node:
        if function not in (*_FUNCTIONS, *_QUESTIONS):
            known = ", ".join((*_FUNCTIONS, *_QUESTIONS))
            raise self._error(f"{shortened(function)!r} is no function", f"There are {known}")
        self._expect("(")
        call: Node
        if function in _FUNCTIONS:
            first = self._choice()
            self._expect(",")
            call = Chain(first, ((_FUNCTIONS[function], self._choice()),))
        elif self._token.kind in ("name", "number"):
            call = Question(function, _as_event(self._take().text))
        else:
            raise self._unexpected("a name")
        self._expect(")")
        return call

    def _token_at(self, position: int) -> _Token:
        found = _TOKEN.match(self._text, position)
        assert found and found.lastgroup
        kind = found.lastgroup
        start, end = found.span(kind)
        # perf takes page-faults for a subtraction, which nobody who writes it means.
        if kind == "name" and self._text.startswith("-", end):
            dashed = (pattern.match(self._text, start) for pattern in _WITH_DASHES)
            end = next((each.end() for each in dashed if each and generic.lookup(each["name"]) is not None), end)
        return _Token(kind, self._text[start:end], start, end)

    def _take(self) -> _Token:
        token, self._token = self._token, self._token_at(self._token.end)
        return token

    def _skip(self, text: str) -> bool:
        is_next = self._token.text.lower() == text
        if is_next:
            self._take()
        return is_next

    def _expect(self, text: str) -> None:
        if not self._skip(text):
            raise self._unexpected(repr(text))

    def _unexpected(self, wanted: str) -> EventError:
        if self._token.kind == "end":
            return self._error(f"{wanted} is missing")
        return self._error(f"expected {wanted}, not {self._token.text[:40]!r}", _HINTS.get(self._token.text, ""))

    def _error(self, problem: str, hint: str = "") -> EventError:
        place = f"at character {self._token.start + 1}"
        message = f"cannot read the formula '{shortened(self._written)}': {problem}, {place}"
        return EventError(f"{message}. {hint}" if hint else message)


def _as_event(name: str) -> str:
    return name.replace("\\", "").replace("@", "/")


@lru_cache(maxsize=2048)
def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise EventError(f"a formula of {len(text):,} characters is over the limit of {MAX_LENGTH:,}")
    return _Parser(text).whole()
