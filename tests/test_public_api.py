"""A program written against one release works with every later one, so nothing leaves public_api.txt.

It has every name, parameter, default and flag, and the columns of every table with their types.
Run this file to add what is new to that list.
"""

import argparse
import contextlib
import dataclasses
import dis
import enum
import inspect
import io
import itertools
import re
import sys
import types
import typing
from pathlib import Path
from unittest import mock

import perfev
from perfev.frontends import cli, pytest_plugin
from perfev.frontends.ipython import magics
from perfev.frontends.parsing import Parser
from perfev.frontends.pytest_plugin import budget

from support import public_tables

LIST = Path(__file__).with_name("public_api.txt")
_PROTOCOLS = {
    "__call__",
    "__getitem__",
    "__iter__",
    "__aiter__",
    "__len__",
    "__sub__",
    "__enter__",
    "__bytes__",
    "__arrow_c_stream__",
}


def parameters(name, function):
    for position, parameter in enumerate(
        p for p in inspect.signature(function).parameters.values() if p.name != "self"
    ):
        if parameter.name.startswith("_"):
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}({'*' if parameter.kind == parameter.VAR_POSITIONAL else '**'})"
            continue
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{name}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name} at {position})"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name} optional)"
            yield f"{name}({parameter.name} = {parameter.default!r})"


def set_by_init(cls):
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    steps = itertools.pairwise(dis.get_instructions(code) if code else ())
    # Before a store to an attribute of an attribute, as in self._engine.kind, comes the load of that one.
    return [step.argval for before, step in steps if step.opname == "STORE_ATTR" and before.opname != "LOAD_ATTR"]


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("perfev")]
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{key} = {member.value!r}" for key, member in cls.__members__.items())
        return
    if issubclass(cls, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-3])
    if cls.__name__ in CONSTRUCTED and not name.startswith("perfev.records."):
        yield from parameters(name, cls.__init__ if not dataclasses.is_dataclass(cls) else cls)
    for key in {key for base in ours for key in (*vars(base), *inspect.get_annotations(base), *set_by_init(base))}:
        if not key.startswith("_") or key in _PROTOCOLS:
            yield f"{name}.{key}"
            has_parameters = not key.startswith("_") or key == "__call__"
            if has_parameters and inspect.isroutine(value := getattr(cls, key, None)) and callable(value):
                yield from parameters(f"{name}.{key}", value)


# The classes that users make themselves. The others come from perfev, which is free to change how it makes them.
CONSTRUCTED = {
    *("Counters", "Sampler", "Process", "Thread", "Command", "Cpus", "Cgroup", "Host", "Attr", "Event", "Group"),
    *("Encoding", "Columns", "Ragged", "Labels", "Symbolizer", "DataSource", "PerfFd", "Formula", "Metrics"),
    "Regions",
}


def library(module):
    for key in module.__all__:
        name, value = f"{module.__name__}.{key}", getattr(module, key)
        yield name
        if isinstance(value, types.ModuleType):
            yield from library(value)
        elif isinstance(value, type):
            yield from members(name, value)
        elif callable(value):
            yield from parameters(name, value)


def is_our_class(value):
    return isinstance(value, type) and value.__module__.startswith("perfev")


def classes_named_by(cls_or_function):
    """perfev's classes in the annotations of what a function returns, or of a class's public members."""
    namespace = vars(sys.modules[cls_or_function.__module__])
    if isinstance(cls_or_function, type):
        item_types = (item for base in getattr(cls_or_function, "__orig_bases__", ()) for item in typing.get_args(base))
        yield from filter(is_our_class, item_types)
        for key, member in vars(cls_or_function).items():
            function = getattr(member, "fget", getattr(member, "func", member))
            if not key.startswith("_") and inspect.isfunction(function):
                yield from classes_named_by(function)
    annotations = inspect.get_annotations(cls_or_function)
    for key, annotation in annotations.items():
        if key == "return" or (isinstance(cls_or_function, type) and not key.startswith("_")):
            yield from filter(is_our_class, map(namespace.get, re.findall(r"\w+", str(annotation))))


def exported(module):
    for value in (getattr(module, key) for key in module.__all__):
        yield from exported(value) if isinstance(value, types.ModuleType) else [value]


def returned():
    """The classes that users get without importing them. Their members are public, and their modules are not."""
    seen = list(exported(perfev))
    for each in seen:
        for cls in classes_named_by(each):
            if cls not in seen and not cls.__name__.startswith("_"):
                seen.append(cls)
                yield from members(f"<{cls.__name__}>", cls)


def flags():
    """Those of every parser that the commands and the magics make."""
    made, real = [each for each in vars(magics).values() if isinstance(each, Parser)], Parser.__init__
    with mock.patch.object(
        Parser, "__init__", lambda self, *args, **more: (real(self, *args, **more), made.append(self))[0]
    ):
        for command in [*cli._COMMANDS, "mem record", "mem report", "c2c record"]:
            with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
                cli.main([*command.split(), "--help"])
    for parser in made:
        yield f"$ {parser.prog}"
        for action in parser._actions:
            yield from (f"$ {parser.prog} {flag}" for flag in action.option_strings)
            yield from (f"$ {parser.prog} {action.dest}={choice}" for choice in action.choices or ())
            if action.option_strings and action.default not in (None, [], {}, argparse.SUPPRESS):
                yield f"$ {parser.prog} {action.option_strings[-1]} = {action.default!r}"


def plugin():
    parser = mock.Mock()
    pytest_plugin.pytest_addoption(parser)
    for call in [*parser.getgroup().addoption.call_args_list, *parser.addini.call_args_list]:
        yield f"$ pytest {call.args[0]}"
    yield from members("<PerfBudget>", budget.PerfBudget)
    yield from members("<Budget>", budget.Budget)


def public_api():
    return {*library(perfev), *returned(), *flags(), *plugin(), *public_tables.columns()}


def test_nothing_has_gone():
    assert sorted(set(LIST.read_text().splitlines()) - public_api()) == []


def test_nothing_is_public_unlisted():
    assert sorted(public_api() - set(LIST.read_text().splitlines())) == []


if __name__ == "__main__":
    listed = LIST.read_text().splitlines() if LIST.exists() else []
    LIST.write_text("".join(f"{line}\n" for line in sorted({*listed, *public_api()})))
