"""The letters after an event: ``cycles:upp``."""

from perfev.abi.attr import Attr
from perfev.abi.enums import SampleType
from perfev.abi.event import Event
from perfev.errors import EventError
from perfev.events.syntax import EventText

_LETTERS = "ukhIGHpPSDe"
_PERF_ONLY = {"W": "weak groups", "b": "counting through BPF", "R": "retire latency"}
# Case matters only where both cases are modifiers.
_OTHER_CASE = str.maketrans("UKigsdE", "ukIGSDe")
_WITHOUT_LEADERS_LETTERS = str.maketrans("", "", "De")
_MOST_LETTERS = 8


def _normalized(letters: str) -> str:
    return letters.translate(_OTHER_CASE)


def split_off_modifiers(text: EventText) -> tuple[list[str], str]:
    """For a name that may have colons of its own: its parts, and the modifiers after them."""
    *name, last = text.parts
    if name and len(last) <= _MOST_LETTERS and set(_normalized(last)) <= {*_LETTERS, *_PERF_ONLY}:
        return name, last + text.modifiers
    return text.parts, text.modifiers


def for_group_member(letters: str) -> str:
    """A group's modifiers without pinned and exclusive, which the kernel takes only from the leader."""
    return _normalized(letters).translate(_WITHOUT_LEADERS_LETTERS)


def apply_modifiers(event: Event, letters: str) -> Event:
    if not letters:
        return event
    letters = _normalized(letters)
    for letter in letters:
        if letter in _PERF_ONLY:
            raise EventError(f"{event.name}: perf's modifier {letter!r}, for {_PERF_ONLY[letter]}, is not supported")
        if letter not in _LETTERS:
            raise EventError(f"{event.name}: unknown modifier {letter!r}; there are {' '.join(_LETTERS)}")
    if letters.count("p") > 3:
        raise EventError(f"{event.name}: precise_ip goes up to 3, which is 'ppp'")

    fields: dict[str, int] = {}
    for choices in {"u": "user", "k": "kernel", "h": "hv"}, {"G": "guest", "H": "host"}:
        if choices.keys() & set(letters):
            fields |= {f"exclude_{mode}": letter not in letters for letter, mode in choices.items()}
    for letter, field in ("I", "exclude_idle"), ("D", "pinned"), ("e", "exclusive"):
        if letter in letters:
            fields[field] = True
    if "p" in letters or "P" in letters:
        fields["precise_ip"] = 3 if "P" in letters else letters.count("p")

    def modified(attr: Attr) -> Attr:
        return attr.replace(**fields, sample_type=attr.sample_type | (SampleType.READ if "S" in letters else 0))

    max_precise = "P" in letters or (event.max_precise and "p" not in letters)
    return event.map_attrs(modified)._with(max_precise=max_precise)
