/* The two counter reads as plain Python functions: going through CFFI would add a quarter to a system call. */
#include <Python.h>

#include "counters.h"
#include "exports.h"

static int has_two_arguments(Py_ssize_t count) {
    if (count != 2) PyErr_SetString(PyExc_TypeError, "two arguments are needed");
    return count == 2;
}

/* read_cells(address of the counters, size): the bytes of the cells, or a negative errno. */
static PyObject *read_cells(PyObject *Py_UNUSED(self), PyObject *const *arguments, Py_ssize_t count) {
    if (!has_two_arguments(count)) return NULL;
    struct pe_counters *counters = PyLong_AsVoidPtr(arguments[0]);
    Py_ssize_t size = counters ? PyLong_AsSsize_t(arguments[1]) : -1;
    PyObject *cells = size < 0 ? NULL : PyBytes_FromStringAndSize(NULL, size);
    if (!cells) return NULL;
    char *out = PyBytes_AsString(cells);
    int result;
    Py_BEGIN_ALLOW_THREADS
    result = pe_counters_read_cells(counters, out);
    Py_END_ALLOW_THREADS
    if (!result) return cells;
    Py_DECREF(cells);
    return PyLong_FromLong(result);
}

/* read_rows(address of the counters, address of the rows): 0, or a negative errno. */
static PyObject *read_rows(PyObject *Py_UNUSED(self), PyObject *const *arguments, Py_ssize_t count) {
    if (!has_two_arguments(count)) return NULL;
    struct pe_counters *counters = PyLong_AsVoidPtr(arguments[0]);
    uint64_t *rows = counters ? PyLong_AsVoidPtr(arguments[1]) : NULL;
    if (!rows) return NULL;
    int result;
    Py_BEGIN_ALLOW_THREADS
    result = pe_counters_read_rows(counters, rows);
    Py_END_ALLOW_THREADS
    return PyLong_FromLong(result);
}

static PyMethodDef functions[] = {
    {"read_cells", (PyCFunction)(void (*)(void))read_cells, METH_FASTCALL, NULL},
    {"read_rows", (PyCFunction)(void (*)(void))read_rows, METH_FASTCALL, NULL},
};

int export_reads(PyObject *dict) {
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (!export_as(dict, functions[i].ml_name, PyCFunction_NewEx(&functions[i], NULL, NULL))) return -1;
    return 0;
}
