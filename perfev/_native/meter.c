/* Meter(owner, address, failure) adds up the counts of one region in one thread.
 *
 * `address` is that of the thread's pe_counters, which `owner` keeps alive. `failure(errno, call)` gives the exception
 * for a negative errno. The GIL is held during a read, which never waits: to give it up would invite a switch of
 * threads at each edge of a region, and the region would count that. */
#include "meter.h"

#include <string.h>

#include "counters.h"
#include "exports.h"
#include "system.h"

struct cell {
    uint64_t raw, enabled, running;
};

typedef struct {
    PyObject_HEAD
    PyObject *owner, *failure;
    struct pe_counters *counters;
    int tid;
    uint64_t calls, depth; /* the depth is the number of entries that have not been left */
    size_t n_cells;
    struct cell *total, *start, *now; /* one allocation */
} Meter;

/* Set once, at import. */
static PyTypeObject *meter_type;

static PyObject *meter_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *owner, *failure;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "OKO", &owner, &address, &failure)) return NULL;
    Meter *meter = (Meter *)PyType_GenericAlloc(type, 0);
    if (!meter) return NULL;
    meter->owner = Py_NewRef(owner);
    meter->failure = Py_NewRef(failure);
    meter->counters = (void *)(uintptr_t)address;
    meter->tid = pe_tid();
    size_t size = pe_counters_cells_size(meter->counters);
    meter->n_cells = size / sizeof(struct cell);
    meter->total = pe_allocate_and_touch(3 * size);
    if (!meter->total) {
        Py_DECREF(meter);
        return PyErr_NoMemory();
    }
    meter->start = meter->total + meter->n_cells;
    meter->now = meter->start + meter->n_cells;
    return (PyObject *)meter;
}

static void meter_dealloc(PyObject *self) {
    Meter *meter = (Meter *)self;
    free(meter->total);
    Py_DECREF(meter->owner);
    Py_DECREF(meter->failure);
    free_instance(self);
}

static int raise_if_failed(Meter *meter, int result) {
    if (!result) return 0;
    PyObject *error = PyObject_CallFunction(meter->failure, "is", result, "read");
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return -1;
}

/* The times that rdpmc extrapolates can be a little ahead of the kernel's next ones. */
static uint64_t time_between(uint64_t start, uint64_t end) { return end > start ? end - start : 0; }

/* Adds what was counted since `start` to the total, and moves `start` up to now. */
static int catch_up(Meter *meter) {
    static const struct cell failed = {.enabled = 1}; /* a pinned event has lost its counter, for good */
    int result = pe_counters_read_cells(meter->counters, (char *)meter->now, NULL);
    for (size_t i = 0; i < meter->n_cells; i++) {
        struct cell *total = &meter->total[i], *start = &meter->start[i], *now = &meter->now[i];
        if (result || !memcmp(now, &failed, sizeof failed) || !memcmp(total, &failed, sizeof failed)) {
            *total = failed; /* with a part missing, the rest must not pass for the whole */
        } else {
            total->raw += now->raw - start->raw;
            total->enabled += time_between(start->enabled, now->enabled);
            total->running += time_between(start->running, now->running);
        }
        *start = *now;
    }
    return result;
}

int meter_is_ready(PyObject *object) {
    return Py_TYPE(object) == meter_type && pe_counters_is_running(((Meter *)object)->counters);
}

int meter_is_of_this_thread(PyObject *meter) { return ((Meter *)meter)->tid == pe_tid(); }

int meter_enter(PyObject *self, int is_new_call) {
    Meter *meter = (Meter *)self;
    int result = 0;
    LOCK_MEMBERS(self);
    if (!meter->depth) result = pe_counters_read_first_cells(meter->counters, (char *)meter->start);
    if (!result) {
        meter->depth++;
        meter->calls += (uint64_t)is_new_call;
    }
    UNLOCK_MEMBERS();
    return raise_if_failed(meter, result);
}

int meter_leave(PyObject *self) {
    Meter *meter = (Meter *)self;
    int result = 0;
    LOCK_MEMBERS(self);
    if (!--meter->depth) result = catch_up(meter);
    UNLOCK_MEMBERS();
    return raise_if_failed(meter, result);
}

static PyObject *meter_read(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Meter *meter = (Meter *)self;
    size_t size = meter->n_cells * sizeof(struct cell);
    PyObject *cells = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!cells) return NULL;
    int result = 0;
    unsigned long long calls;
    LOCK_MEMBERS(self);
    if (meter->depth) result = catch_up(meter);
    memcpy(PyBytes_AsString(cells), meter->total, size);
    calls = meter->calls;
    UNLOCK_MEMBERS();
    PyObject *pair = raise_if_failed(meter, result) ? NULL : Py_BuildValue("KO", calls, cells);
    Py_DECREF(cells);
    return pair;
}

static PyObject *meter_reset(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Meter *meter = (Meter *)self;
    int result = 0;
    LOCK_MEMBERS(self);
    if (meter->depth) result = catch_up(meter);
    if (!result) memset(meter->total, 0, meter->n_cells * sizeof(struct cell));
    meter->calls = 0;
    UNLOCK_MEMBERS();
    if (raise_if_failed(meter, result)) return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"read", meter_read, METH_NOARGS, "The number of calls, and the cells so far, with those of a call under way."},
    {"reset", meter_reset, METH_NOARGS, NULL},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_new, meter_new}, {Py_tp_dealloc, meter_dealloc}, {Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"perfev._native.Meter", sizeof(Meter), 0, Py_TPFLAGS_DEFAULT, slots};

int export_meter(PyObject *dict) {
    meter_type = (PyTypeObject *)export_as(dict, "Meter", PyType_FromSpec(&spec));
    return meter_type ? 0 : -1;
}
