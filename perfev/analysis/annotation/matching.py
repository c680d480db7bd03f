"""Which function the user means by a name."""

import re
from collections.abc import Collection

from perfev._util.text import did_you_mean, shortened
from perfev.errors import EventError

_MOST_SHOWN = 10
_INNERMOST_ARGUMENTS = re.compile(r"(?<=[\w\])])(?<!operator)(::)?<[^<>]*>")
# A compiler marks its copies and pieces of a function so. The others are an ABI tag and a symbol's version.
_DECORATIONS = re.compile(r"\.(cold|constprop|isra|llvm|localalias|lto_priv|part)(\.\w+)*$|\[abi:\w+\]|@@?[A-Z][\w.]*$")


def matching_symbols(name: str, symbols: Collection[str]) -> list[str]:
    """The symbols that are the function with that name. Raises EventError if there is none, or more than one.

    A name may leave out namespaces, classes and template arguments. It covers the compiler's copies of the function.
    """
    found = [symbol for symbol in symbols if name in (symbol, _DECORATIONS.sub("", symbol))]
    if found:
        return found
    plain = {symbol: _plain_name(symbol) for symbol in symbols}
    functions = {each for each in plain.values() if each == name}
    if not functions:
        functions = {each for each in plain.values() if each.endswith((f"::{name}", f".{name}"))}
    if not functions:
        raise EventError(f"no sample is in a function {shortened(name)!r}.{_near(name, set(plain.values()))}")
    if len(functions) > 1:
        raise EventError(f"{name!r} could be any of {len(functions):,} functions: {_listed(functions)}")
    return [symbol for symbol in symbols if plain[symbol] in functions]


def _plain_name(symbol: str) -> str:
    name, count = _DECORATIONS.sub("", symbol), 1
    while count:
        name, count = _INNERMOST_ARGUMENTS.subn("", name)
    return name


def _near(name: str, functions: set[str]) -> str:
    if containing := {each for each in functions if name.lower() in each.lower()}:
        return f" These have it in their names: {_listed(containing)}"
    return did_you_mean(name, functions) or did_you_mean(name, {each.rpartition("::")[2] for each in functions})


def _listed(names: set[str]) -> str:
    shown = [shortened(name) for name in sorted(names)[:_MOST_SHOWN]]
    if len(names) > _MOST_SHOWN:
        shown.append("...")
    return ", ".join(shown)
