/* Where CPython keeps what a stack is read from. The tests hold each row against that version's own headers. */
#pragma once
#include <stdint.h>

/* Apart from the flags, `minor`, `text_kind_bit` and `code_size`, these are offsets in bytes.
 * One that a version lacks is 0. */
struct pe_python_layout {
    uint16_t minor, is_free_threaded;
    uint16_t object_type, bytes_size, bytes_data;
    uint16_t text_length, text_state, text_kind_bit, ascii_data, compact_data;
    /* PyThreadState. 3.10 has no id of the kernel's, and only a pthread_t. */
    uint16_t thread_newer, thread_id, thread_handle, thread_frame, thread_cframe;
    /* Up to 3.12, each run of the interpreter's loop has a "cframe" on the C stack. */
    uint16_t cframe_frame, cframe_previous;
    uint16_t frame_previous, frame_code, frame_instruction, frame_owner, frame_is_entry;
    uint16_t code_name, code_file, code_first_line, code_lines, code_first_traceable, code_instructions;
    /* Without the GIL, 3.14 gives each thread its own copy of the instructions. */
    uint16_t frame_copy_number, code_copies, copies_entries;

    /* The rest is for a process that has no agent. Its PyCode_Type must have `code_size` at `type_size`. */
    uint16_t type_size, code_size, thread_older, thread_interpreter;
    /* The way from _PyRuntime to each thread. From 3.13 on, it tells these three itself, and they say where. */
    uint16_t are_offsets_told, runtime_interpreters, interpreter_older, interpreter_threads;
};

/* NULL for a version that is not known. All are for 64-bit, little-endian machines. */
const struct pe_python_layout *pe_python_layout_of(int minor, int is_free_threaded);

/* One running interpreter. The addresses are in its own process. */
struct pe_interpreter {
    uint32_t minor, is_free_threaded;
    uint64_t code_type;     /* PyCode_Type */
    uint64_t oldest_thread; /* the PyThreadState from which `thread_newer` leads to all others */
    uint64_t handle_tid;    /* for 3.10, where the thread's id is in what a pthread_t points to */
    uint64_t thread_list;   /* without an `oldest_thread`: where the pointer to the newest one is */
};
