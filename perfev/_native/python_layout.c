#include "python_layout.h"

#include <stddef.h>

#define OBJECTS_WITH_GIL \
    .object_type = 8, .bytes_size = 16, .bytes_data = 32, .text_length = 16, .text_state = 32, .type_size = 32
#define OBJECTS_WITHOUT_GIL \
    .object_type = 24, .bytes_size = 32, .bytes_data = 48, .text_length = 32, .text_state = 48, .type_size = 48
#define FRAMES_FROM_3_13 .thread_id = 160, .thread_frame = 72, .frame_previous = 8, .frame_instruction = 56
#define THREAD_LINKS .thread_older = 8, .thread_interpreter = 16
#define LISTS_FROM_3_13 \
    THREAD_LINKS, .are_offsets_told = 1, .runtime_interpreters = 40, .interpreter_older = 64, .interpreter_threads = 72

static const struct pe_python_layout layouts[] = {
    {.minor = 10, OBJECTS_WITH_GIL, .text_kind_bit = 2, .ascii_data = 48, .compact_data = 72,
     .thread_handle = 176, .thread_frame = 24, .thread_cframe = 48, .cframe_previous = 8,
     .frame_previous = 24, .frame_code = 32, .frame_instruction = 96,
     .code_name = 112, .code_file = 104, .code_first_line = 40, .code_lines = 120,
     .code_size = 176, THREAD_LINKS, .runtime_interpreters = 32, .interpreter_threads = 8},

    {.minor = 11, OBJECTS_WITH_GIL, .text_kind_bit = 2, .ascii_data = 48, .compact_data = 72,
     .thread_id = 160, .thread_cframe = 56, .cframe_frame = 8, .cframe_previous = 16,
     .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_owner = 69, .frame_is_entry = 68,
     .code_name = 128, .code_file = 112, .code_first_line = 72, .code_lines = 136,
     .code_first_traceable = 168, .code_instructions = 184,
     .code_size = 184, THREAD_LINKS, .runtime_interpreters = 40, .interpreter_threads = 16},

    {.minor = 12, OBJECTS_WITH_GIL, .text_kind_bit = 2, .ascii_data = 40, .compact_data = 56,
     .thread_id = 144, .thread_cframe = 56, .cframe_previous = 8,
     .frame_previous = 8, .frame_instruction = 56, .frame_owner = 70,
     .code_name = 128, .code_file = 112, .code_first_line = 68, .code_lines = 136,
     .code_first_traceable = 176, .code_instructions = 192,
     .code_size = 192, THREAD_LINKS, .runtime_interpreters = 40, .interpreter_threads = 72},

    {.minor = 13, OBJECTS_WITH_GIL, .text_kind_bit = 2, .ascii_data = 40, .compact_data = 56,
     FRAMES_FROM_3_13, .frame_owner = 70,
     .code_name = 128, .code_file = 112, .code_first_line = 68, .code_lines = 136,
     .code_first_traceable = 184, .code_instructions = 200, .code_size = 200, LISTS_FROM_3_13},

    {.minor = 13, .is_free_threaded = 1, OBJECTS_WITHOUT_GIL, .text_kind_bit = 2, .ascii_data = 56, .compact_data = 72,
     FRAMES_FROM_3_13, .frame_owner = 70,
     .code_name = 144, .code_file = 128, .code_first_line = 84, .code_lines = 152,
     .code_first_traceable = 200, .code_instructions = 216, .code_size = 216, LISTS_FROM_3_13},

    {.minor = 14, OBJECTS_WITH_GIL, .text_kind_bit = 2, .ascii_data = 40, .compact_data = 56,
     FRAMES_FROM_3_13, .frame_owner = 74,
     .code_name = 128, .code_file = 112, .code_first_line = 68, .code_lines = 136,
     .code_first_traceable = 192, .code_instructions = 208, .code_size = 208, LISTS_FROM_3_13},

    {.minor = 14, .is_free_threaded = 1, OBJECTS_WITHOUT_GIL, .text_kind_bit = 8, .ascii_data = 56, .compact_data = 72,
     FRAMES_FROM_3_13, .frame_owner = 78, .frame_copy_number = 72,
     .code_name = 144, .code_file = 128, .code_first_line = 84, .code_lines = 152,
     .code_first_traceable = 208, .code_instructions = 232, .code_copies = 224, .copies_entries = 8,
     .code_size = 232, LISTS_FROM_3_13},
};

const struct pe_python_layout *pe_python_layout_of(int minor, int is_free_threaded) {
    if (sizeof(void *) != 8 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) return NULL;
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++)
        if (layouts[i].minor == minor && layouts[i].is_free_threaded == is_free_threaded) return &layouts[i];
    return NULL;
}
