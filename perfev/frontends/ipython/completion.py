"""Tab completion of event names, in the magics' ``-e`` and in strings, and of sample fields and column names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from perfev.abi.enums import SampleType
from perfev.errors import Error
from perfev.events.listing import list_events
from perfev.frontends.time_events import KINDS as TIME_EVENTS
from perfev.host import Host
from perfev.metrics.catalog import Catalog
from perfev.metrics.machine import Machine
from perfev.targets import THIS_PROCESS

_TAKE_EVENTS = {
    "Counters",
    "Sampler",
    "profile",
    "parse_event",
    "parse_events",
    "tracepoint",
    "list_events",
    "make_large",
}
# A magic's line that ends in the value of -e or -M.
_MAGIC_OPTION = re.compile(
    r"""(?:^|=)\s*%{1,2}perf(?P<magic>stat|record|profile)\s(?:.*\s)?"""
    r"""(?:-e\s*|--event[\s=]+|(?P<metrics>-M\s*|--metrics[\s=]+))['"]?(?P<typed>(?:[^\s'"]|(?<=,) )*)$"""
)
# Enough of Python's syntax to follow calls: comments, strings, callees, keywords, names, brackets and commas.
_TOKEN = re.compile(
    r"""\#.*
    | (?P<quote>['"]) (?P<text>(?:\\.|(?!(?P=quote))[^\\\n])*) (?P<closed>(?P=quote))?
    | \b(?:(?P<callee>\w[\w.]*)\s*\( | (?P<keyword>\w+)\s*=(?!=) | [\w.]+)
    | [][(){},]""",
    re.VERBOSE,
)
# A line that ends in a key, as in samples["i or samples.valid("i.
_KEY = re.compile(r"""(?<![\w.])(?P<path>\w[\w.]*?)(?:\[|\.(?:valid|ragged)\()\s*['"](?P<typed>[\w-]*)$""")
_CHARACTERS_TO_LOOK_BACK = 10_000


class _Place(NamedTuple):
    """The call that the cursor is in, and the keyword of the argument if it has one."""

    callee: str
    keyword: str = ""


_SUBSCRIPT = _Place("[]")


def _open_string(code: str) -> tuple[_Place, str] | None:
    """The place and the text so far of the string that the code ends in, if that is an argument or an item of one."""
    # An entry for each open bracket. That of a list, a tuple or a set is None, since it belongs to the call around it.
    brackets: list[_Place | None] = []
    for token in _TOKEN.finditer(code):
        call = brackets[-1] if brackets else None
        if token["quote"] and not token["closed"] and token.end() == len(code):
            if call == _SUBSCRIPT:
                return None
            call = next(filter(None, reversed(brackets)), None)
            return (call, token["text"]) if call else None
        if token["callee"]:
            brackets.append(_Place(token["callee"]))
        elif token[0] in "([{":
            follows_a_value = re.match(r"[\w\])]", code[token.start() - 1 : token.start()])
            brackets.append(_SUBSCRIPT if follows_a_value else None)
        elif token[0] in ")]}":
            del brackets[-1:]
        elif call and (token["keyword"] or token[0] == ","):
            brackets[-1] = call._replace(keyword=token["keyword"] or "")
    return None


def _event_names() -> Iterable[str]:
    for event in list_events():
        yield event.name
        if event.kind != "pmu":
            yield from event.aliases


def _keys(path: str, namespace: Mapping[str, object]) -> list[str]:
    """The keys of the object at a dotted path, such as ``sampler.recording.samples``.

    IPython itself runs no property to complete a name, since that could do anything. This runs only perfev's own.
    """

    def attribute(owner: object, name: str) -> Any:
        if not type(owner).__module__.startswith("perfev."):
            return None
        try:
            return getattr(owner, name, None)
        except Error:
            return None

    first, *names = path.split(".")
    found = namespace.get(first)
    for name in names:
        found = attribute(found, name)
    keys = attribute(found, "_ipython_key_completions_")
    return keys() if keys else []


def _last_name(typed: str) -> str:
    return re.split(r"[,{\s]", typed)[-1]


def _starting_with(typed: str, names: Iterable[str]) -> tuple[str, list[str]]:
    fragment = _last_name(typed)
    return fragment, [name for name in names if name.lower().startswith(fragment.lower())]


def _events_for(typed: str, more: Iterable[str] = ()) -> tuple[str, list[str]]:
    """If no name starts that way, the vendor's events that have the word in their names or descriptions."""
    fragment, names = _starting_with(typed, [*_event_names(), *more])
    return fragment, names or [event.name for event in list_events(fragment) if event.kind == "vendor"]


def _metrics_for(typed: str) -> tuple[str, list[str]]:
    return _starting_with(typed, Catalog(Machine(Host(), THIS_PROCESS)).names)


def _candidates(code: str, namespace: Mapping[str, object]) -> tuple[str, list[str]]:
    """What has been typed of a name, and the names that could take its place."""
    line = code.rpartition("\n")[2]
    if option := _MAGIC_OPTION.search(line):
        time_events = TIME_EVENTS if option["magic"] == "stat" else ()
        return _metrics_for(option["typed"]) if option["metrics"] else _events_for(option["typed"], time_events)
    if key := _KEY.search(line):
        return _starting_with(key["typed"], _keys(key["path"], namespace))
    place, typed = _open_string(code) or (_Place(""), "")
    name = place.callee.rpartition(".")[2]
    if place.keyword == "fields" and (name == "Sampler" or place.callee in ("perfev.load", "perfev.stream")):
        return _starting_with(typed, [str(field.name).lower() for field in SampleType])
    if name in ("Metrics", "list_metrics") and not place.keyword:
        return _metrics_for(typed)
    takes_events = name in _TAKE_EVENTS or place.callee.endswith("pebs.check")
    if takes_events and not place.keyword:
        return _events_for(typed)
    return _last_name(typed), []


def _match(context: Any, namespace: Mapping[str, object]) -> dict[str, Any]:
    """The completions at the cursor, in the form of IPython's matcher API."""
    from IPython.core.completer import SimpleCompletion

    code = "\n".join([*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor])
    fragment, names = _candidates(code[-_CHARACTERS_TO_LOOK_BACK:], namespace)
    found = sorted({name for name in names if name.isprintable()})
    return {
        "completions": [SimpleCompletion(name, type="perfev") for name in found],
        "matched_fragment": fragment,
        "suppress": True,  # IPython then hides the other matchers' completions, if this one has any
    }


def add_completion(shell: Any) -> None:
    """Add perfev's matcher to an IPython shell, in place of the one from an earlier load of the extension."""
    from IPython.core.completer import context_matcher

    identifier, matchers = "perfev.names", shell.Completer.custom_matchers
    matchers[:] = [each for each in matchers if getattr(each, "matcher_identifier", None) != identifier]
    matchers.append(context_matcher(identifier=identifier, priority=1)(lambda context: _match(context, shell.user_ns)))
