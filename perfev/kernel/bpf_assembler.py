"""Writing a BPF program as Python statements.

Running those statements does nothing but add instructions. Arithmetic on a :class:`Value` gives a larger expression,
and assigning to a member of a :class:`Struct` calculates one and stores it. All variables are in memory, so nobody has
to keep track of registers::

    with code.when(work.size > 0):
        work.end = work.start + work.size

All numbers are unsigned and have 64 bits. The encoding is that of a little-endian machine.
"""

import contextlib
import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from perfev._native import ffi

_INSTRUCTION = struct.Struct("<BBhi")
_MAX_OFFSET = 2**15 - 1
# The parts of an opcode.
_LOAD_WIDE, _LOAD, _STORE, _ATOMIC, _JUMP, _CALCULATE = 0x18, 0x61, 0x63, 0xC3, 0x05, 0x07
_WITH_REGISTER = 0x08
_SIZES = {4: 0x00, 2: 0x08, 1: 0x10, 8: 0x18}
_ADD, _SUBTRACT, _MULTIPLY, _OR, _AND, _SHIFT_LEFT, _SHIFT_RIGHT = 0x00, 0x10, 0x20, 0x40, 0x50, 0x60, 0x70
_XOR, _MOVE, _EXCHANGE = 0xA0, 0xB0, 0xE1
_EQUAL, _ABOVE, _AT_LEAST, _UNEQUAL, _BELOW, _AT_MOST, _CALL, _EXIT = 0x10, 0x20, 0x30, 0x50, 0xA0, 0xB0, 0x80, 0x90
# What the kernel is to put in the place of a number.
_MAP, _MAP_VALUE, _FUNCTION_ADDRESS, _OWN_FUNCTION = 1, 2, 4, 1
# Expressions are calculated in the registers from 1 up. Calls preserve those from 6 up.
_RESULT, _LAST_FOR_EXPRESSIONS, _CONTEXT, _FRAME = 0, 8, 9, 10
_SAVED_CONTEXT = -8


class Helper(IntEnum):
    """Functions of the kernel's, by its own names."""

    MAP_LOOKUP_ELEM = 1
    MAP_UPDATE_ELEM = 2
    MAP_DELETE_ELEM = 3
    KTIME_GET_NS = 5
    GET_SMP_PROCESSOR_ID = 8
    GET_CURRENT_PID_TGID = 14
    PROBE_READ_USER = 112
    GET_NS_CURRENT_PID_TGID = 120
    RINGBUF_OUTPUT = 130
    GET_ATTACH_COOKIE = 174
    LOOP = 181


class Condition(NamedTuple):
    """A comparison, with the jump that is taken if it does not hold."""

    opposite: int
    left: "Value"
    right: "Value | int"


def _calculation(operation: int) -> Callable[["Value", "Value | int"], "Value"]:
    return lambda left, right: Value(lambda code, register: code.apply(_CALCULATE | operation, left, right, register))


def _comparison(opposite: int) -> Any:
    return lambda left, right: Condition(opposite, left, right)


class Value:
    """An expression. ``put`` adds the instructions that leave it in a register, and may use all higher ones."""

    def __init__(self, put: Callable[["Assembler", int], object]) -> None:
        self.put = put

    __add__, __sub__, __mul__ = _calculation(_ADD), _calculation(_SUBTRACT), _calculation(_MULTIPLY)
    __and__, __or__, __xor__ = _calculation(_AND), _calculation(_OR), _calculation(_XOR)
    __lshift__, __rshift__ = _calculation(_SHIFT_LEFT), _calculation(_SHIFT_RIGHT)
    __eq__, __ne__ = _comparison(_UNEQUAL), _comparison(_EQUAL)
    __gt__, __ge__, __lt__ = _comparison(_AT_MOST), _comparison(_BELOW), _comparison(_AT_LEAST)

    def at_most(self, limit: int) -> "Value":
        """The smaller of the two. It also shows the verifier that a size or an offset is within bounds."""

        def put(code: Assembler, register: int) -> None:
            code.apply(_JUMP | _AT_MOST, self, limit, register, offset=1)
            code.put(limit, register)

        return Value(put)


class Memory(Value):
    """The number of ``size`` bytes at an address in the program's own memory."""

    def __init__(self, base: Value, offset: int, size: int = 8) -> None:
        self.address = base + offset
        if offset > _MAX_OFFSET:
            base, offset = self.address, 0
        self.base, self.offset, self.size = base, offset, size

        def put(code: Assembler, register: int) -> None:
            code.put(base, register)
            code.add(_LOAD | _SIZES[size], register, register, offset)

        super().__init__(put)


def _register(number: int) -> Value:
    return Value(lambda code, register: code.add(_CALCULATE | _MOVE | _WITH_REGISTER, register, number))


CONTEXT = _register(_CONTEXT)
"""A pointer that all functions share. It starts as the one that the kernel passes to the program."""


def map_of(fd: int) -> Value:
    return Value(lambda code, register: code.add_wide(register, _MAP, fd))


def value_of_map(fd: int) -> Value:
    """The address of the value of an array that has only one."""
    return Value(lambda code, register: code.add_wide(register, _MAP_VALUE, fd))


class Struct:
    """A C struct or array at an address. An index wraps around, so the length of an array must be a power of two."""

    address: Value

    def __init__(self, code: "Assembler", c_type: Any, base: Value, offset: int = 0) -> None:
        c_type = ffi.typeof(c_type) if isinstance(c_type, str) else c_type
        vars(self).update(_code=code, _type=c_type, _base=base, _offset=offset, address=base + offset)

    def __getattr__(self, name: str) -> Any:
        member = dict(self._type.fields)[name]
        return self._part(member.type, self._base, self._offset + member.offset)

    def __setattr__(self, name: str, value: Value | int) -> None:
        self._code.store(getattr(self, name), value)

    def __getitem__(self, index: Value) -> Any:
        assert self._type.length.bit_count() == 1
        distance = (index & self._type.length - 1) * ffi.sizeof(self._type.item)
        return self._part(self._type.item, self.address + distance, 0)

    def _part(self, c_type: Any, base: Value, offset: int) -> "Struct | Memory":
        if c_type.kind == "primitive":
            return Memory(base, offset, ffi.sizeof(c_type))
        return Struct(self._code, c_type, base, offset)


Function = Callable[[], None]
"""It adds the instructions of one function of the program, each path of which must end with ``leave``."""


class Assembler:
    """The instructions of one program. What a call gives lasts only until the next call."""

    def __init__(self) -> None:
        self._instructions: list[list[int]] = []
        self._references: list[tuple[int, Function]] = []
        self._stack_top = _SAVED_CONTEXT

    def assemble(self, main: Function) -> tuple[bytes, list[int]]:
        """The program, and the number of the first instruction of each of its functions."""
        starts = {main: 0}
        self.set_context(_register(1))
        main()
        for at, function in self._references:  # the list grows meanwhile
            if function not in starts:
                starts[function] = len(self._instructions)
                self._stack_top = _SAVED_CONTEXT
                self.set_context(Memory(_register(2), 0))
                function()
            self._instructions[at][3] = starts[function] - at - 1
        return b"".join(_INSTRUCTION.pack(*each) for each in self._instructions), list(starts.values())

    def local(self, size: int = 8) -> Memory:
        """A new variable on the stack of the present function."""
        self._stack_top -= 8
        return Memory(_register(_FRAME), self._stack_top, size)

    def let(self, value: Value | int, size: int = 8) -> Memory:
        """A new local variable with that value."""
        variable = self.local(size)
        self.store(variable, value)
        return variable

    def set_context(self, pointer: Value) -> None:
        self.put(pointer, 1)
        self.add(_CALCULATE | _MOVE | _WITH_REGISTER, _CONTEXT, 1)
        self.store(Memory(_register(_FRAME), _SAVED_CONTEXT), CONTEXT)

    def store(self, place: Memory, value: Value | int) -> None:
        self._put_all(value, place.base)
        self.add(_STORE | _SIZES[place.size], 2, 1, place.offset)

    def exchange(self, place: Memory, value: Value | int) -> Value:
        """Store it atomically, and give what was there."""
        self._put_all(value, place.base)
        self.add(_ATOMIC | _SIZES[place.size], 2, 1, place.offset, _EXCHANGE)
        self.put(_register(1), _RESULT)
        return _register(_RESULT)

    @contextlib.contextmanager
    def when(self, *conditions: Condition) -> Iterator[None]:
        """The block runs if all of them hold."""
        jumps = []
        for opposite, left, right in conditions:
            self.apply(_JUMP | opposite, left, right, 1)
            jumps.append(len(self._instructions) - 1)
        yield
        for at in jumps:
            self._instructions[at][2] = len(self._instructions) - at - 1

    def leave(self, result: int) -> None:
        """Return from the present function."""
        self.put(result, _RESULT)
        self.add(_JUMP | _EXIT)

    def leave_if(self, condition: Condition, result: int) -> None:
        with self.when(condition):
            self.leave(result)

    def call(self, helper: Helper, *arguments: Value | int) -> Value:
        self._put_all(*arguments)
        self.add(_JUMP | _CALL, number=helper)
        return _register(_RESULT)

    def run(self, function: Function) -> Value:
        """Call a function of the program's own."""
        self._put_all(0, _register(_FRAME) + _SAVED_CONTEXT)
        self._references.append((len(self._instructions), function))
        self.add(_JUMP | _CALL, source=_OWN_FUNCTION)
        return _register(_RESULT)

    def repeat(self, function: Function, *, at_most: Value | int) -> None:
        """Call it again and again, until it returns 1 and not 0. The verifier need not follow each round."""

        def put_address(code: Assembler, register: int) -> None:
            self._references.append((len(self._instructions), function))
            self.add_wide(register, _FUNCTION_ADDRESS, 0)

        self.call(Helper.LOOP, at_most, Value(put_address), _register(_FRAME) + _SAVED_CONTEXT, 0)

    def add(self, opcode: int, target: int = 0, source: int = 0, offset: int = 0, number: int = 0) -> None:
        self._instructions.append([opcode, target | source << 4, offset, number])

    def add_wide(self, register: int, meaning: int, number: int) -> None:
        low, high = struct.unpack("<ii", struct.pack("<Q", number))
        self.add(_LOAD_WIDE, register, meaning, number=low)
        self.add(0, number=high)

    def put(self, value: Value | int, register: int) -> None:
        assert register <= _LAST_FOR_EXPRESSIONS, "the expression is too deep"
        if isinstance(value, Value):
            value.put(self, register)
        elif _is_short(value):
            self.add(_CALCULATE | _MOVE, register, number=value)
        else:
            self.add_wide(register, 0, value)

    def apply(self, opcode: int, left: Value, right: Value | int, register: int, offset: int = 0) -> None:
        """Add an instruction that has two operands."""
        self.put(left, register)
        if isinstance(right, int) and _is_short(right):
            self.add(opcode, register, 0, offset, right)
        else:
            self.put(right, register + 1)
            self.add(opcode | _WITH_REGISTER, register, register + 1, offset)

    def _put_all(self, *values: Value | int) -> None:
        for register, value in enumerate(values, 1):
            self.put(value, register)


def _is_short(number: int) -> bool:
    return -(2**31) <= number < 2**31
