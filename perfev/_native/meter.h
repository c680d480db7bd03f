/* What blocks.c needs of meter.c. A meter adds up the counts of one region in one thread. */
#pragma once
#include <Python.h>

/* Whether the object is a meter whose counters are running. */
int meter_is_ready(PyObject *object);
/* Whether the meter counts the calling thread. */
int meter_is_of_this_thread(PyObject *meter);
/* Both return 0, or -1 with an exception. Only the outermost of nested entries reads the counters. */
int meter_enter(PyObject *meter, int is_new_call);
int meter_leave(PyObject *meter);
/* Puts the type into that dict. Returns 0 on success. */
int export_meter(PyObject *dict);
