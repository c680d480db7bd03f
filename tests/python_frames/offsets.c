/* Prints the fields of struct pe_python_layout as one interpreter's own headers give them. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <stddef.h>
#include <stdio.h>

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

#define VERSION PY_MINOR_VERSION
#if VERSION == 10
#include <frameobject.h>
#elif VERSION < 14
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe.h>
#endif

#define SHOW(name, value) printf(#name " %d\n", (int)(value))

static int lowest_bit_of_state(const PyASCIIObject *text) {
    unsigned state;
    memcpy(&state, &text->state, sizeof state);
    return __builtin_ctz(state);
}

int main(void) {
    SHOW(minor, VERSION);
#ifdef Py_GIL_DISABLED
    SHOW(is_free_threaded, 1);
#endif
    SHOW(object_type, offsetof(PyObject, ob_type));
    SHOW(bytes_size, offsetof(PyVarObject, ob_size));
    SHOW(bytes_data, offsetof(PyBytesObject, ob_sval));
    SHOW(text_length, offsetof(PyASCIIObject, length));
    SHOW(text_state, offsetof(PyASCIIObject, state));
    SHOW(text_kind_bit, lowest_bit_of_state(&(PyASCIIObject){.state.kind = 1}));
    SHOW(ascii_data, sizeof(PyASCIIObject));
    SHOW(compact_data, sizeof(PyCompactUnicodeObject));

    SHOW(thread_newer, offsetof(PyThreadState, prev));
    SHOW(code_first_line, offsetof(PyCodeObject, co_firstlineno));
    SHOW(code_file, offsetof(PyCodeObject, co_filename));
    SHOW(code_lines, offsetof(PyCodeObject, co_linetable));
#if VERSION == 10
    SHOW(thread_handle, offsetof(PyThreadState, thread_id));
    SHOW(thread_frame, offsetof(PyThreadState, frame));
    SHOW(thread_cframe, offsetof(PyThreadState, cframe));
    SHOW(cframe_previous, offsetof(CFrame, previous));
    SHOW(frame_previous, offsetof(PyFrameObject, f_back));
    SHOW(frame_code, offsetof(PyFrameObject, f_code));
    SHOW(frame_instruction, offsetof(PyFrameObject, f_lasti));
    SHOW(code_name, offsetof(PyCodeObject, co_name));
#else
    SHOW(thread_id, offsetof(PyThreadState, native_thread_id));
    SHOW(frame_previous, offsetof(_PyInterpreterFrame, previous));
    SHOW(frame_owner, offsetof(_PyInterpreterFrame, owner));
    SHOW(code_name, offsetof(PyCodeObject, co_qualname));
    SHOW(code_first_traceable, offsetof(PyCodeObject, _co_firsttraceable));
    SHOW(code_instructions, offsetof(PyCodeObject, co_code_adaptive));
#endif
#if VERSION == 11 || VERSION == 12
    SHOW(thread_cframe, offsetof(PyThreadState, cframe));
    SHOW(cframe_frame, offsetof(_PyCFrame, current_frame));
    SHOW(cframe_previous, offsetof(_PyCFrame, previous));
    SHOW(frame_code, offsetof(_PyInterpreterFrame, f_code));
    SHOW(frame_instruction, offsetof(_PyInterpreterFrame, prev_instr));
#endif
#if VERSION == 11
    SHOW(frame_is_entry, offsetof(_PyInterpreterFrame, is_entry));
#endif
#if VERSION >= 13
    SHOW(thread_frame, offsetof(PyThreadState, current_frame));
    SHOW(frame_code, offsetof(_PyInterpreterFrame, f_executable));
    SHOW(frame_instruction, offsetof(_PyInterpreterFrame, instr_ptr));
#endif
#if VERSION >= 14 && defined(Py_GIL_DISABLED)
    SHOW(frame_copy_number, offsetof(_PyInterpreterFrame, tlbc_index));
    SHOW(code_copies, offsetof(PyCodeObject, co_tlbc));
    SHOW(copies_entries, offsetof(_PyCodeArray, entries));
#endif

    SHOW(type_size, offsetof(PyTypeObject, tp_basicsize));
    SHOW(thread_older, offsetof(PyThreadState, next));
    SHOW(thread_interpreter, offsetof(PyThreadState, interp));
#if VERSION == 10
    SHOW(code_size, sizeof(PyCodeObject));
    SHOW(interpreter_threads, offsetof(PyInterpreterState, tstate_head));
#else
    SHOW(code_size, offsetof(PyCodeObject, co_code_adaptive));
#endif
#if VERSION == 11 || VERSION == 12
    SHOW(interpreter_threads, offsetof(PyInterpreterState, threads.head));
#endif
#if VERSION <= 12
    SHOW(runtime_interpreters, offsetof(_PyRuntimeState, interpreters.head));
    SHOW(interpreter_older, offsetof(PyInterpreterState, next));
#else
    SHOW(are_offsets_told, 1);
    SHOW(runtime_interpreters, offsetof(_PyRuntimeState, debug_offsets.runtime_state.interpreters_head));
    SHOW(interpreter_older, offsetof(_PyRuntimeState, debug_offsets.interpreter_state.next));
    SHOW(interpreter_threads, offsetof(_PyRuntimeState, debug_offsets.interpreter_state.threads_head));
#endif
    return 0;
}
