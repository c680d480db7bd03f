"""The BPF program that reads a thread's Python frames. _native/python_bpf.h describes what it sends.

The methods here run once, to assemble the program for one interpreter. So a plain ``if`` chooses between versions of
Python, and ``code.when`` is a choice that the program makes at each sample. It walks the frames as python_stack.c does.
"""

from typing import Any, NamedTuple

from perfev._native import ffi, lib
from perfev.kernel.bpf_assembler import CONTEXT, Assembler, Helper, Memory, Struct, Value, map_of, value_of_map
from perfev.python_frames.running import Interpreter

PASS = 1
"""What a program returns for the kernel to go on with the event."""
_GO_ON, _STOP = 0, 1
_NO, _YES = 0, 1
_NO_WAKEUP = 1

_MAX_THREAD_STATES = 8192
# The program may run with interrupts off, so a stack is cut when its code objects have had so many bytes.
_MAX_BYTES_OF_STACK = 1 << 20
_FIRST_OWNER_ON_C_STACK = 3
_REFERENCE_TAGS = 3
_CHARACTER_SIZE, _IS_COMPACT, _IS_ASCII = 7, 8, 16
_HASHED_AT_ONCE = 64
_ODD_NUMBER = 0x9E3779B97F4A7C15

_HASHED_FROM = ffi.offsetof("struct pe_bpf_code", "minor")
_CODE_HEADER_SIZE = ffi.offsetof("struct pe_bpf_code", "data")
_MAX_CODE_DATA = 2 * lib.PE_BPF_MAX_TEXT + lib.PE_BPF_MAX_LINES


class Maps(NamedTuple):
    """The descriptors of the ring, and of the arrays of ``pe_bpf_shared`` and ``pe_bpf_work``."""

    ring: int
    shared: int
    work: int


class StackReader:
    """The part of a program that comes once the thread is known to be wanted."""

    def __init__(self, code: Assembler, interpreter: Interpreter, maps: Maps) -> None:
        self.code, self.interpreter, self.layout, self.maps = code, interpreter, interpreter.layout, maps
        self.shared = Struct(code, "struct pe_bpf_shared", value_of_map(maps.shared))
        self.work = Struct(code, "struct pe_bpf_work", CONTEXT)

    def send_reading(self, tid: Value, inner_tid: Value) -> None:
        """``tid`` is the id that samples have, and ``inner_tid`` the one that the thread knows."""
        code, work, reading = self.code, self.work, self.work.reading
        thread = self.shared.threads[tid]
        now = code.let(code.call(Helper.KTIME_GET_NS))
        cpu = code.let(code.call(Helper.GET_SMP_PROCESSOR_ID), size=4)
        code.set_context(code.call(Helper.MAP_LOOKUP_ELEM, map_of(self.maps.work), cpu.address))
        code.leave_if(CONTEXT == 0, PASS)
        # The program of a uprobe can be interrupted by another.
        with code.when(code.exchange(work.is_busy, _YES) == _YES):
            thread.last_drop_time = now
            code.leave(PASS)

        work.inner_tid = inner_tid
        work.size_so_far = 0
        reading.type, reading.tid, reading.time = lib.PE_BPF_READING, tid, now
        reading.outcome, reading.n_frames, reading.missed_size = lib.PE_BPF_WHOLE, 0, 0
        code.run(self._find_innermost_frame)
        code.repeat(self._add_frame, at_most=lib.PE_BPF_MAX_FRAMES)
        with code.when(work.frame != 0, reading.outcome == lib.PE_BPF_WHOLE):
            reading.outcome = lib.PE_BPF_CUT
        if not self.layout.thread_frame:
            # As read_python_stack() in python_stack.c: a whole stack ends with a run of the loop.
            with code.when(reading.outcome == lib.PE_BPF_WHOLE, reading.n_frames != 0, work.last_anchor == 0):
                reading.outcome = lib.PE_BPF_FAILED
        with code.when(reading.outcome == lib.PE_BPF_FAILED):
            thread.state = 0

        reading.last_drop_time = thread.last_drop_time
        frames_size = reading.n_frames.at_most(lib.PE_BPF_MAX_FRAMES) * ffi.sizeof("struct pe_bpf_frame")
        with code.when(self._send(reading, frames_size + ffi.offsetof("struct pe_bpf_reading", "frames")) != 0):
            thread.last_drop_time = now
        work.is_busy = _NO
        code.leave(PASS)

    # Finding the thread. The GIL says nothing, since the thread may have released it.

    def _find_innermost_frame(self) -> None:
        """Set ``work.frame``. It is 0 for a thread that runs no Python."""
        code, work = self.code, self.work
        thread = self.shared.threads[work.reading.tid]
        work.frame = 0
        self._read(work.interpreter, self.interpreter.newest_interpreter)
        code.leave_if(work.interpreter == 0, 0)

        # A thread has a state in each interpreter that it has entered, so the last one will do only if there is one.
        older = code.local()
        self._read(older, work.interpreter + self.interpreter.interpreter_older)
        work.thread = thread.state
        with code.when(older == 0):
            code.leave_if(code.run(self._is_running_here) == _YES, 0)

        work.thread = 0
        code.repeat(self._try_next_thread_state, at_most=_MAX_THREAD_STATES)
        thread.state = work.thread
        code.leave(0)

    def _try_next_thread_state(self) -> None:
        code, work = self.code, self.work
        with code.when(work.thread != 0):
            self._read(work.thread, work.thread + self.layout.thread_older)
        with code.when(work.thread == 0):
            code.leave_if(work.interpreter == 0, _STOP)
            self._read(work.thread, work.interpreter + self.interpreter.interpreter_threads)
            self._read(work.interpreter, work.interpreter + self.interpreter.interpreter_older)
        code.leave_if(code.run(self._is_running_here) == _YES, _STOP)
        code.leave(_GO_ON)

    def _is_running_here(self) -> None:
        """Whether ``work.thread`` is this thread's state and has frames.

        One that was freed has none. Nor has one that was made for a new thread, which starts with its creator's id.
        """
        code, work, layout = self.code, self.work, self.layout
        code.leave_if(work.thread == 0, _NO)
        tid = code.local(4)
        if layout.thread_id:
            self._read(tid, work.thread + layout.thread_id)
        else:
            handle = code.local()
            self._read(handle, work.thread + layout.thread_handle)
            self._read(tid, handle + self.interpreter.handle_tid)
        code.leave_if(tid != work.inner_tid, _NO)

        if layout.thread_cframe:
            self._read(work.cframe, work.thread + layout.thread_cframe)
        if layout.thread_frame:
            self._read(work.frame, work.thread + layout.thread_frame)
        else:
            self._read(work.frame, work.cframe + layout.cframe_frame)
        code.leave_if(work.frame == 0, _NO)
        code.leave(_YES)

    # Walking its frames.

    def _add_frame(self) -> None:
        """Add ``work.frame`` to the reading, and go on to its caller."""
        code, work, layout, reading = self.code, self.work, self.layout, self.work.reading
        code.leave_if(work.frame == 0, _STOP)
        code.leave_if(work.size_so_far > _MAX_BYTES_OF_STACK, _STOP)
        added = reading.frames[reading.n_frames]
        reading.outcome = lib.PE_BPF_FAILED  # until this frame is done
        size = max(layout.frame_previous + 8, layout.frame_instruction + 8, layout.frame_owner + 1)
        self._copy(work.frame_copy, work.frame, size, or_leave=_STOP)

        added.key, added.anchor = lib.PE_BPF_NO_CODE, work.frame
        added.owner = self._in_frame(layout.frame_owner, 1) if layout.frame_owner else 0
        with code.when(added.owner < _FIRST_OWNER_ON_C_STACK):
            work.object = self._in_frame(layout.frame_code) & ~_REFERENCE_TAGS
            code.leave_if(code.run(self._find_key) == _NO, _STOP)
            added.key, added.anchor, added.instruction = work.key, 0, self._instruction()

        if layout.minor <= 11:
            # As starts_run() in python_stack.c.
            outer, starts_run = code.local(), []
            self._read(outer, work.cframe + layout.cframe_previous)
            if layout.frame_is_entry:
                caller = code.local()
                self._read(caller, outer + layout.cframe_frame)
                is_entry = self._in_frame(layout.frame_is_entry, 1) != 0
                starts_run = [is_entry, caller == self._in_frame(layout.frame_previous)]
            with code.when(work.cframe != 0, *starts_run):
                added.anchor = work.cframe
                work.cframe = outer

        work.frame, work.last_anchor = self._in_frame(layout.frame_previous), added.anchor
        reading.n_frames += 1
        reading.outcome = lib.PE_BPF_WHOLE
        code.leave(_GO_ON)

    def _instruction(self) -> Value:
        """How many bytes into its code the frame is."""
        code, layout = self.code, self.layout
        if not layout.code_instructions:
            return self._in_frame(layout.frame_instruction, 4) * 2
        first = code.let(self.work.object + layout.code_instructions)
        if layout.code_copies:
            copy_number = self._in_frame(layout.frame_copy_number, 4)
            with code.when(copy_number != 0):
                self._read(first, self.work.object + layout.code_copies)
                self._read(first, first + layout.copies_entries + copy_number * 8)
        return self._in_frame(layout.frame_instruction) - first

    # Knowing a code object by its contents.

    def _find_key(self) -> None:
        """Set ``work.key`` for ``work.object``, and say whether that is a code object."""
        code, work, layout = self.code, self.work, self.layout
        met = work.met[(work.object >> 4) ^ (work.object >> 10)]
        with code.when(met.object == work.object, met.time == work.reading.time):
            work.key = met.key
            code.leave(_YES)

        size = max(layout.code_lines + 8, layout.code_first_traceable + 4)
        self._copy(work.object_copy, work.object, size, or_leave=_NO)
        code.leave_if(self._in_code(layout.object_type) != self.interpreter.code_type, _NO)
        work.key = lib.PE_BPF_UNREAD_CODE
        with code.when(code.run(self._describe_code) == _YES):
            code.run(self._hash_and_send_code)
        met.object, met.time, met.key = work.object, work.reading.time, work.key
        code.leave(_YES)

    def _describe_code(self) -> None:
        """Fill in ``work.code``, and say whether all of it could be read."""
        code, work, layout, described = self.code, self.work, self.layout, self.work.code
        described.type = lib.PE_BPF_CODE
        described.minor, described.is_free_threaded = layout.minor, layout.is_free_threaded
        described.first_line = self._in_code(layout.code_first_line, 4)
        described.first_traceable = self._in_code(layout.code_first_traceable, 4) if layout.code_instructions else 0
        described.n_instructions = self._in_code(layout.bytes_size) if layout.code_instructions else 0

        self._describe_text(described.name, self._in_code(layout.code_name), to=described.data.address)
        after_name = described.data.address + described.name.size.at_most(lib.PE_BPF_MAX_TEXT)
        self._describe_text(described.file, self._in_code(layout.code_file), to=after_name)

        lines = self._in_code(layout.code_lines)
        self._copy(described.whole_lines_size, lines + layout.bytes_size, 4, or_leave=_NO)
        described.lines_size = described.whole_lines_size.at_most(lib.PE_BPF_MAX_LINES)
        after_file = described.data.address + (described.name.size + described.file.size).at_most(
            2 * lib.PE_BPF_MAX_TEXT
        )
        size = described.lines_size.at_most(lib.PE_BPF_MAX_LINES)
        self._copy(Memory(after_file, 0), lines + layout.bytes_data, size, or_leave=_NO)
        work.size_so_far += described.lines_size
        code.leave(_YES)

    def _describe_text(self, described: Any, text: Value, *, to: Value) -> None:
        """Copy the characters of a str."""
        code, work, layout = self.code, self.work, self.layout
        self._copy(work.text_copy, text, layout.text_state + 4, or_leave=_NO)
        state = Memory(work.text_copy.address, layout.text_state, 4) >> layout.text_kind_bit
        length = Memory(work.text_copy.address, layout.text_length)
        described.character_size = state & _CHARACTER_SIZE
        described.size = (length * described.character_size).at_most(lib.PE_BPF_MAX_TEXT)

        work.text = text + layout.compact_data
        with code.when(state & (_IS_COMPACT | _IS_ASCII) == _IS_COMPACT | _IS_ASCII):
            work.text = text + layout.ascii_data
        with code.when(state & _IS_COMPACT == 0):
            self._copy(work.text, text + layout.compact_data, 8, or_leave=_NO)
        self._copy(Memory(to, 0), work.text, described.size.at_most(lib.PE_BPF_MAX_TEXT), or_leave=_NO)
        work.size_so_far += described.size

    def _hash_and_send_code(self) -> None:
        code, work, described = self.code, self.work, self.work.code
        data_size = (described.name.size + described.file.size + described.lines_size).at_most(_MAX_CODE_DATA)
        # The hash goes over whole blocks, and what an earlier code object has left in the last must not count.
        end = code.let(described.data.address + data_size)
        for offset in range(0, _HASHED_AT_ONCE, 8):
            code.store(Memory(end, offset), 0)
        work.hashed_size = 0
        blocks = (
            data_size + (_CODE_HEADER_SIZE - _HASHED_FROM + _HASHED_AT_ONCE - 1) >> _HASHED_AT_ONCE.bit_length() - 1
        )
        code.repeat(self._hash_block, at_most=blocks)
        work.key |= 1 << 63

        sent_key = self.shared.sent_keys[work.key]
        code.leave_if(sent_key == work.key, 0)
        described.key = work.key
        with code.when(self._send(described, data_size + _CODE_HEADER_SIZE) == 0):
            code.store(sent_key, work.key)
        code.leave(0)

    def _hash_block(self) -> None:
        code, work = self.code, self.work
        block = code.let(work.code.address + work.hashed_size.at_most(_CODE_HEADER_SIZE + _MAX_CODE_DATA))
        for offset in range(_HASHED_FROM, _HASHED_FROM + _HASHED_AT_ONCE, 8):
            work.key = (work.key ^ Memory(block, offset)) * _ODD_NUMBER
            work.key ^= work.key >> 29
        work.hashed_size += _HASHED_AT_ONCE
        code.leave(_GO_ON)

    # These add their instructions to the function that uses them.

    def _in_frame(self, offset: int, size: int = 8) -> Memory:
        return Memory(self.work.frame_copy.address, offset, size)

    def _in_code(self, offset: int, size: int = 8) -> Memory:
        return Memory(self.work.object_copy.address, offset, size)

    def _read(self, variable: Memory, address: Value | int) -> None:
        """What cannot be read is 0."""
        self.code.call(Helper.PROBE_READ_USER, variable.address, variable.size, address)

    def _copy(self, to: Memory | Struct, address: Value, size: Value | int, *, or_leave: int) -> None:
        reading = self.work.reading
        with self.code.when(self.code.call(Helper.PROBE_READ_USER, to.address, size, address) != 0):
            reading.missed_address, reading.missed_size = address, size
            self.code.leave(or_leave)

    def _send(self, record: Struct, size: Value) -> Value:
        """It gives 0 if the ring had room. Nobody is woken, since it is emptied with those of the samples."""
        return self.code.call(Helper.RINGBUF_OUTPUT, map_of(self.maps.ring), record.address, size, _NO_WAKEUP)
