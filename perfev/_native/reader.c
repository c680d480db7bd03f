/* Reader, the base of perfev.Counters. With a Python frame and CFFI, a read would cost half as much again.
 *
 * The subclass sets the members, and has two methods: _failure(errno, call) gives the exception for a negative
 * errno, and _bind(array) checks an array and gives (array, its address, what keeps it there). */
#include <Python.h>
#include <structmember.h>

#include "counters.h"
#include "exports.h"

typedef struct {
    PyObject_HEAD
    unsigned long long address; /* of the struct pe_counters */
    Py_ssize_t size;            /* of its cells */
    PyObject *counts_class, *plan;
    PyObject *bound; /* from _bind, for the last array */
} Reader;

static PyObject *plan_name, *cells_name;

static PyObject *raise_failure(PyObject *self, int result) {
    PyObject *error = PyObject_CallMethod(self, "_failure", "is", result, "read");
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static struct pe_counters *counters_of(Reader *reader) {
    if (reader->address && reader->counts_class && reader->plan) return (void *)(uintptr_t)reader->address;
    PyErr_SetString(PyExc_ValueError, "this Counters was never opened");
    return NULL;
}

static PyObject *reader_read(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Reader *reader = (Reader *)self;
    struct pe_counters *counters = counters_of(reader);
    PyObject *cells = counters ? PyBytes_FromStringAndSize(NULL, reader->size) : NULL;
    if (!cells) return NULL;
    char *out = PyBytes_AsString(cells);
    int result;
    Py_BEGIN_ALLOW_THREADS
    result = pe_counters_read_cells(counters, out);
    Py_END_ALLOW_THREADS

    PyObject *counts = result ? raise_failure(self, result) : PyType_GenericAlloc((PyTypeObject *)reader->counts_class, 0);
    if (counts && (PyObject_GenericSetAttr(counts, plan_name, reader->plan) || PyObject_GenericSetAttr(counts, cells_name, cells)))
        Py_CLEAR(counts);
    Py_DECREF(cells);
    return counts;
}

static PyObject *reader_read_into(PyObject *self, PyObject *array) {
    Reader *reader = (Reader *)self;
    struct pe_counters *counters = counters_of(reader);
    if (!counters) return NULL;
    /* A reference of our own, since another thread may bind another array while this one reads. */
    PyObject *bound = reader->bound;
    if (bound && PyTuple_GetItem(bound, 0) == array) {
        Py_INCREF(bound);
    } else if ((bound = PyObject_CallMethod(self, "_bind", "(O)", array))) {
        PyObject *previous = reader->bound;
        Py_INCREF(bound);
        reader->bound = bound;
        Py_XDECREF(previous);
    } else {
        return NULL;
    }
    uint64_t *rows = PyLong_AsVoidPtr(PyTuple_GetItem(bound, 1));
    int result;
    Py_BEGIN_ALLOW_THREADS
    result = pe_counters_read_rows(counters, rows);
    Py_END_ALLOW_THREADS
    Py_DECREF(bound);
    if (result) return raise_failure(self, result);
    Py_RETURN_NONE;
}

static void reader_dealloc(PyObject *self) {
    Py_XDECREF(((Reader *)self)->counts_class);
    Py_XDECREF(((Reader *)self)->plan);
    Py_XDECREF(((Reader *)self)->bound);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"read", reader_read, METH_NOARGS, "read($self, /)\n--\n\nA :class:`Counts` snapshot, or once closed the final one."},
    {"read_into", reader_read_into, METH_O,
     "read_into($self, array, /)\n--\n\n"
     "Fill ``uint64[n_events, 3]`` with raw, enabled and running, unscaled and in the events' order.\n\n"
     "Given the same array again, it allocates nothing. It holds on to the last array, which cannot be resized."},
    {0},
};
static PyMemberDef members[] = {
    {"_address", T_ULONGLONG, offsetof(Reader, address), 0, NULL},
    {"_size", T_PYSSIZET, offsetof(Reader, size), 0, NULL},
    {"_counts_class", T_OBJECT_EX, offsetof(Reader, counts_class), 0, NULL},
    {"_plan", T_OBJECT_EX, offsetof(Reader, plan), 0, NULL},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_dealloc, reader_dealloc}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};
static PyType_Spec spec = {"perfev._native.Reader", sizeof(Reader), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

int export_reader(PyObject *dict) {
    plan_name = PyUnicode_InternFromString("_plan");
    cells_name = PyUnicode_InternFromString("_cells");
    return !plan_name || !cells_name || !export_as(dict, "Reader", PyType_FromSpec(&spec));
}
