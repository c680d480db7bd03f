"""Just enough of the bpf system call to load a few instructions, on x86-64."""

import ctypes
import os
import struct

from support.system import libc

KPROBE, TRACEPOINT, PERF_EVENT, RAW_TRACEPOINT = 2, 5, 7, 17
_EXIT = (0x95, 0, 0, 0, 0)


def _call(command, request):
    return _call_in_place(command, ctypes.create_string_buffer(request, 144))


def _call_in_place(command, buffer):
    result = libc.syscall(321, command, buffer, len(buffer))
    if result < 0:
        raise OSError(ctypes.get_errno(), "bpf failed")
    return result


def _pointer(buffer):
    return ctypes.addressof(buffer)


def load(kind, instructions):
    """Each instruction is (opcode, destination, source, offset, immediate). Gives the program as a file."""
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("BBhi", op, dst | src << 4, *rest) for op, dst, src, *rest in instructions)
    )
    licence = ctypes.create_string_buffer(b"Dual MIT/GPL")
    return os.fdopen(
        _call(5, struct.pack("IIQQ", kind, len(instructions), _pointer(code), _pointer(licence))), "rb", buffering=0
    )


def returning(kind, value):
    return load(kind, [(0xB7, 0, 0, 0, value), _EXIT])


def perf_event_array(fds_by_cpu):
    table = os.fdopen(_call(0, struct.pack("IIII", 4, 4, 4, max(fds_by_cpu) + 1)), "rb", buffering=0)
    for cpu, fd in fds_by_cpu.items():
        key, value = ctypes.c_uint32(cpu), ctypes.c_uint32(fd)
        _call(2, struct.pack("IQQ", table.fileno(), _pointer(key), _pointer(value)))
    return table


def writing(table, value):
    """A tracepoint program that sends ``value`` to this CPU's entry of a perf-event array."""
    return load(
        TRACEPOINT,
        [
            (0x62, 10, 0, -4, value),  # the value, on the stack
            (0x18, 2, 1, 0, table.fileno()),
            (0, 0, 0, 0, 0),
            (0xB4, 3, 0, 0, -1),  # this CPU
            (0xBF, 4, 10, 0, 0),
            (0x07, 4, 0, 0, -4),
            (0xB7, 5, 0, 0, 4),
            (0x85, 0, 0, 0, 25),  # bpf_perf_event_output
            (0xB7, 0, 0, 0, 1),
            _EXIT,
        ],
    )


def reading(table, *, shift):
    """A program that reads this CPU's entry of a perf-event array. It gives ``count >> shift``, or minus an errno."""
    return load(
        RAW_TRACEPOINT,
        [
            (0x18, 1, 1, 0, table.fileno()),
            (0, 0, 0, 0, 0),
            (0xB4, 2, 0, 0, -1),  # this CPU
            (0xBF, 3, 10, 0, 0),
            (0x07, 3, 0, 0, -24),  # room on the stack for the count and the two times
            (0xB7, 4, 0, 0, 24),
            (0x85, 0, 0, 0, 55),  # bpf_perf_event_read_value
            (0x55, 0, 0, 2, 0),  # on an error, go to the end
            (0x79, 0, 10, -24, 0),
            (0x77, 0, 0, 0, shift),
            _EXIT,
        ],
    )


def run(program):
    """Run a raw tracepoint program once, on this CPU, and give its result."""
    request = ctypes.create_string_buffer(struct.pack("I", program.fileno()), 144)
    _call_in_place(10, request)
    return struct.unpack_from("i", request, 4)[0]


def id_of(program):
    with open(f"/proc/self/fdinfo/{program.fileno()}") as info:
        return next(int(line.split()[1]) for line in info if line.startswith("prog_id"))
