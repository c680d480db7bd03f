/* Unwinding samples as they arrive.
 *
 * A drain thread empties the rings into one sink, the backlog. Another thread takes the records from there, puts them
 * in time order, follows the mappings, and passes each on to a second sink, with a call chain in the place of a copy
 * of the stack. That thread needs Python only to read a file: when a stack first leads into it, and perhaps once more. */
#pragma once
#include "drain.h"
#include "python_standby.h"
#include "unwind.h"
#include "wall.h"

/* A file that some process has mapped. */
struct pe_mapped_file {
    struct pe_module module;
    struct pe_mapped_file *next;
    unsigned char *record; /* the MMAP2 record that was the last to name it while it was unread */
    size_t record_size;
};

struct pe_live_settings {
    struct pe_unwinder *unwinder;
    const struct pe_decoder *events; /* as they were opened; its data is not used */
    const uint16_t *max_frames;      /* for each event; 0 if its samples pass as they are */
    struct pe_sink **backlog, **output;
    int is_for_file;
    struct pe_python *python; /* for call_graph="python", and otherwise NULL */
    struct pe_standby *standby; /* likewise */
    struct pe_wall *wall;     /* for wall=True, and otherwise NULL */
};

struct pe_live;
/* The settings, and both sinks, must stay as they are until pe_live_stop. */
struct pe_live *pe_live_new(const struct pe_live_settings *settings);
void pe_live_free(struct pe_live *live);

enum {
    PE_LIVE_DONE,       /* it was stopped, or with `is_once`, it has dealt with all that has arrived */
    PE_LIVE_NEEDS_FILE, /* the caller has to set the state of the module of `*needed`, or else its framed code */
    PE_LIVE_HAS_CALLER, /* the caller has to take the call of an agent */
};
/* Does the work, until it is done or needs Python. The caller then does its part, and calls again. */
int pe_live_work(struct pe_live *live, int is_once, struct pe_mapped_file **needed);
/* Gives a file that is mapped and unread, or NULL. It is for the thread that works. */
struct pe_mapped_file *pe_live_unread_file(struct pe_live *live);

/* Any thread may call the rest. */

/* Once this returns, neither sink is used again. */
void pe_live_stop(struct pe_live *live);
/* Asks for all that has arrived by now to be passed on, and returns a ticket. */
uint64_t pe_live_request(struct pe_live *live);
/* Returns whether that has been done, or the work was stopped, within so many milliseconds. */
int pe_live_wait(struct pe_live *live, uint64_t ticket, int milliseconds);
