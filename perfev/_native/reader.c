/* Reader, the base of perfev.Counters. With a Python frame and CFFI, a read would cost half as much again.
 *
 * The subclass calls _connect once, and provides:
 *   _template               (a number of resets, the Counts that a read after that many copies with new cells)
 *   _new_template(resets)   such a pair for another number
 *   _failure(errno, call)   the exception for a negative errno
 *   _bind(array)            after checking the array: (the array, its address, what keeps its memory there) */
#include <Python.h>

#include "counters.h"
#include "counts.h"
#include "exports.h"

typedef struct {
    PyObject_HEAD
    struct pe_counters *counters;
    /* It keeps `counters` alive. The collector is not told of it, or it might free them before a __del__ reads. */
    PyObject *owner;
} Reader;

/* Set once, at import. */
static PyObject *template_name, *bound_name;

static PyObject *reader_connect(PyObject *self, PyObject *arguments) {
    Reader *reader = (Reader *)self;
    PyObject *owner;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "OK", &owner, &address)) return NULL;
    /* Another thread may be reading without the GIL, so the counters are never replaced. */
    struct pe_counters *none = NULL;
    if (!__atomic_compare_exchange_n(&reader->counters, &none, (void *)(uintptr_t)address, 0, __ATOMIC_SEQ_CST,
                                     __ATOMIC_SEQ_CST))
        return PyErr_Format(PyExc_ValueError, "a Counters can be opened only once");
    reader->owner = Py_NewRef(owner);
    Py_RETURN_NONE;
}

static PyObject *raise_failure(PyObject *self, int result) {
    PyObject *error = PyObject_CallMethod(self, "_failure", "is", result, "read");
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static struct pe_counters *counters_of(PyObject *self) {
    struct pe_counters *counters = __atomic_load_n(&((Reader *)self)->counters, __ATOMIC_ACQUIRE);
    if (!counters) PyErr_SetString(PyExc_ValueError, "this Counters was never opened");
    return counters;
}

/* The number of resets comes with the cells, so a reset in another thread cannot give them the wrong template. */
static PyObject *counts_after(PyObject *self, uint64_t resets, PyObject *cells) {
    PyObject *pair = PyObject_GetAttr(self, template_name);
    PyObject *number = pair ? PyTuple_GetItem(pair, 0) : NULL;
    if (!number || PyLong_AsUnsignedLongLong(number) != resets) {
        Py_CLEAR(pair);
        if (!PyErr_Occurred()) pair = PyObject_CallMethod(self, "_new_template", "K", (unsigned long long)resets);
    }
    PyObject *template = pair ? PyTuple_GetItem(pair, 1) : NULL;
    PyObject *counts = template ? counts_with_cells(template, cells) : NULL;
    Py_XDECREF(pair);
    return counts;
}

static PyObject *reader_read(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct pe_counters *counters = counters_of(self);
    if (!counters) return NULL;
    PyObject *cells = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)pe_counters_cells_size(counters));
    if (!cells) return NULL;
    char *out = PyBytes_AsString(cells);
    uint64_t resets;
    int result;
    Py_BEGIN_ALLOW_THREADS
    result = pe_counters_read_cells(counters, out, &resets);
    Py_END_ALLOW_THREADS

    PyObject *counts = result ? raise_failure(self, result) : counts_after(self, resets, cells);
    Py_DECREF(cells);
    return counts;
}

/* What _bind gives for that array. It is kept in the attribute _bound, so that the same array is checked only once. */
static PyObject *binding_of(PyObject *self, PyObject *array) {
    PyObject *bound = PyObject_GetAttr(self, bound_name);
    if (!bound) return NULL;
    if (PyTuple_Check(bound) && PyTuple_Size(bound) == 3 && PyTuple_GetItem(bound, 0) == array) return bound;
    Py_DECREF(bound);
    bound = PyObject_CallMethod(self, "_bind", "(O)", array);
    if (bound && PyObject_SetAttr(self, bound_name, bound)) Py_CLEAR(bound);
    return bound;
}

static PyObject *reader_read_into(PyObject *self, PyObject *array) {
    struct pe_counters *counters = counters_of(self);
    if (!counters) return NULL;
    /* This reference keeps the memory in place, even if another thread binds another array meanwhile. */
    PyObject *bound = binding_of(self, array);
    if (!bound) return NULL;
    PyObject *address = PyTuple_GetItem(bound, 1);
    uint64_t *rows = address ? PyLong_AsVoidPtr(address) : NULL;
    int result = 0;
    if (rows) {
        Py_BEGIN_ALLOW_THREADS
        result = pe_counters_read_rows(counters, rows);
        Py_END_ALLOW_THREADS
    }
    Py_DECREF(bound);
    if (!rows) return NULL;
    if (result) return raise_failure(self, result);
    Py_RETURN_NONE;
}

static void reader_dealloc(PyObject *self) {
    Py_XDECREF(((Reader *)self)->owner);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"_connect", reader_connect, METH_VARARGS, NULL},
    {"read", reader_read, METH_NOARGS,
     "read($self, /)\n--\n\n"
     "The counts so far, as a :class:`Counts`. Once closed, it gives the final ones.\n\n"
     "::\n\n    faults = counters.read()[\"minor-faults\"].value"},
    {"read_into", reader_read_into, METH_O,
     "read_into($self, array, /)\n--\n\n"
     "Write the unscaled counts into an array. Given the same array again, it allocates nothing.\n\n"
     ":param array: ``uint64[n_events, 3]``, for raw, enabled and running in the order of the events. The Counters\n"
     "    holds on to the last array, which must not be resized.\n\n"
     "::\n\n    rows = numpy.zeros((2, 3), numpy.uint64)\n    counters.read_into(rows)"},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_dealloc, reader_dealloc}, {Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"perfev._native.Reader", sizeof(Reader), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

int export_reader(PyObject *dict) {
    template_name = PyUnicode_InternFromString("_template");
    bound_name = PyUnicode_InternFromString("_bound");
    if (!template_name || !bound_name || export_counts(dict)) return -1;
    return export_as(dict, "Reader", PyType_FromSpec(&spec)) ? 0 : -1;
}
