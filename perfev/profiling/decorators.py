"""Making a region of a function. A generator or coroutine is in its region only while it runs."""

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

from perfev._util.text import shortened

_Blocks = Callable[[str], AbstractContextManager[None]]


def decorated(function: Any, name: str, new_call: _Blocks, resumed: _Blocks) -> Any:
    """A function of the same kind. ``new_call`` gives the block for its start, and ``resumed`` for each later step."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorated(function.__func__, name, new_call, resumed))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"a region decorates a function, not {shortened(repr(function))}")

    def plain(*arguments: Any, **keywords: Any) -> Any:
        with new_call(name):
            return function(*arguments, **keywords)

    def generator(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        return (yield from _in_steps(function(*arguments, **keywords), name, new_call, resumed))

    async def coroutine(*arguments: Any, **keywords: Any) -> Any:
        return await _in_steps(function(*arguments, **keywords), name, new_call, resumed)

    async def async_generator(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*arguments, **keywords)
        step, first_block = inner.asend(None), new_call
        while True:
            try:
                item = await _in_steps(step, name, first_block, resumed)
            except StopAsyncIteration:
                return
            first_block = resumed
            try:
                step = inner.asend((yield item))
            except BaseException as thrown:
                step = inner.athrow(thrown)

    if inspect.isgeneratorfunction(function):
        return functools.wraps(function)(generator)
    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(coroutine)
    if inspect.isasyncgenfunction(function):
        return functools.wraps(function)(async_generator)
    return functools.wraps(function)(plain)


@types.coroutine
def _in_steps(inner: Any, name: str, block: _Blocks, resumed: _Blocks) -> Generator[Any, Any, Any]:
    """As ``yield from inner``, with each step in a block of its own."""
    step, value = inner.send, None
    while True:
        try:
            with block(name):
                item = step(value)
        except StopIteration as end:
            return end.value
        finally:
            value = None  # an exception that stayed here would make a cycle with this frame
        block = resumed
        try:
            step, value = inner.send, (yield item)
        except BaseException as thrown:
            step, value = inner.throw, thrown
