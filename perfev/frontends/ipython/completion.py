"""Tab completion of event names, in the magics' ``-e`` and in strings, and of sample fields and column names."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from perfev.abi.enums import SampleType
from perfev.errors import Error
from perfev.events.listing import list_events

_TAKE_EVENTS = {"Counters", "Sampler", "parse_event", "parse_events", "tracepoint", "list_events", "make_large"}
_MAGIC_OPTION = re.compile(
    r"""(?:^|=)\s*%{1,2}perf(?:stat|record)\s(?:.*\s)?(?:-e\s*|--event[\s=]+)['"]?(?P<typed>(?:[^\s'"]|(?<=,) )*)$"""
)
_TOKEN = re.compile(
    r"""\#.*
    | (?P<quote>['"]) (?P<text>(?:\\.|(?!(?P=quote))[^\\\n])*) (?P<closed>(?P=quote))?
    | \b(?:(?P<callee>\w[\w.]*)\s*\( | (?P<keyword>\w+)\s*=(?!=) | [\w.]+)
    | [][(){},]""",
    re.VERBOSE,
)
_KEY = re.compile(r"""(?<![\w.])(?P<path>\w[\w.]*?)(?:\[|\.(?:valid|ragged)\()\s*['"](?P<typed>[\w-]*)$""")
_LOOK_BACK = 10_000


class _Place(NamedTuple):
    """Where in a call the cursor is."""

    callee: str
    keyword: str = ""


def _open_string(code: str) -> tuple[_Place, str] | None:
    """If the code ends inside a string that is an argument, or an item of one: whose, and what it holds so far."""
    brackets: list[_Place | None] = []
    for token in _TOKEN.finditer(code):
        call = brackets[-1] if brackets else None
        if token["quote"] and not token["closed"] and token.end() == len(code):
            is_key = brackets[-1:] == [_Place("[]")]
            call = next(filter(None, reversed(brackets)), None)
            return (call, token["text"]) if call and not is_key else None
        if token["callee"]:
            brackets.append(_Place(token["callee"]))
        elif token[0] in "([{":
            follows_a_value = re.match(r"[\w\])]", code[token.start() - 1 : token.start()])
            brackets.append(_Place("[]") if follows_a_value else None)
        elif token[0] in ")]}":
            del brackets[-1:]
        elif call and (token["keyword"] or token[0] == ","):
            brackets[-1] = call._replace(keyword=token["keyword"] or "")
    return None


def _event_names() -> Iterable[str]:
    for event in list_events():
        yield event.name
        yield from event.aliases if event.kind != "pmu" else ()


def _keys(path: str, namespace: Mapping[str, object]) -> list[str]:
    """IPython will not run a property, as in ``sampler.recording.samples``. Those of perfev's objects are safe."""

    def attribute(owner: object, name: str) -> Any:
        try:
            return getattr(owner, name, None) if type(owner).__module__.startswith("perfev.") else None
        except Error:
            return None

    first, *names = path.split(".")
    keys = attribute(functools.reduce(attribute, names, namespace.get(first)), "_ipython_key_completions_")
    return keys() if keys else []


def _candidates(code: str, namespace: Mapping[str, object]) -> tuple[str, Iterable[str]]:
    """What has been typed of a list of names, and the names that could go there."""
    line = code.rpartition("\n")[2]
    if option := _MAGIC_OPTION.search(line):
        return option["typed"], _event_names()
    if key := _KEY.search(line):
        return key["typed"], _keys(key["path"], namespace)
    place, typed = _open_string(code) or (_Place(""), "")
    name = place.callee.rpartition(".")[2]
    if place.keyword == "fields" and (name == "Sampler" or place.callee in ("perfev.load", "perfev.stream")):
        return typed, [str(field.name).lower() for field in SampleType]
    takes_events = name in _TAKE_EVENTS or place.callee.endswith("pebs.check")
    return typed, _event_names() if takes_events and not place.keyword else ()


def _match(context: Any, namespace: Mapping[str, object]) -> dict[str, Any]:
    from IPython.core.completer import SimpleCompletion

    code = "\n".join([*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor])
    typed, names = _candidates(code[-_LOOK_BACK:], namespace)
    fragment = re.split(r"[,{\s]", typed)[-1]
    found = sorted({name for name in names if name.lower().startswith(fragment.lower()) and name.isprintable()})
    return {
        "completions": [SimpleCompletion(name, type="perfev") for name in found],
        "matched_fragment": fragment,
        "suppress": True,  # only if there is a completion
    }


def add_completion(shell: Any) -> None:
    from IPython.core.completer import context_matcher

    identifier, matchers = "perfev.names", shell.Completer.custom_matchers
    matchers[:] = [each for each in matchers if getattr(each, "matcher_identifier", None) != identifier]
    matchers.append(context_matcher(identifier=identifier, priority=1)(lambda context: _match(context, shell.user_ns)))
