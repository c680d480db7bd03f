/* The bases of perfev.Counts and perfev.Count. In Python, counts[name].value would cost more than the system call.
 *
 * Only the plain case is here: an event that counted all the time, whose value is the sum of its cells. For anything
 * else, such as scaling, C calls the subclass's method. */
#include "counts.h"

#include <stdint.h>
#include <string.h>
#include <structmember.h>

#include "exports.h"

enum { NAME, RAW, ENABLED, RUNNING, UNIT, USER_ONLY, SCOPE, VALUE, N_FIELDS };

typedef struct {
    PyObject_HEAD
    PyObject *fields[N_FIELDS];
} Count;

/* Unlike those of a Count, its fields never change. */
typedef struct {
    PyObject_HEAD
    PyObject *layout;
    PyObject *plain_rows; /* a dict from a name to (an instance of Count to copy, its cells' numbers as uint32 bytes) */
    PyObject *cells;      /* bytes, with three words for each cell */
    PyObject *span;
} Counts;

/* Set once, at import. */
static PyTypeObject *count_type, *counts_type;

static PyObject *count_value(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *value;
    LOCK_MEMBERS(self);
    value = Py_XNewRef(((Count *)self)->fields[VALUE]);
    UNLOCK_MEMBERS();
    if (value && value != Py_None) return value;
    Py_XDECREF(value);
    return PyObject_CallMethod(self, "_raise_not_counted", NULL);
}

static void count_dealloc(PyObject *self) {
    for (int field = 0; field < N_FIELDS; field++) Py_XDECREF(((Count *)self)->fields[field]);
    free_instance(self);
}

/* Adds up those cells. Returns 0 if one of them is out of range, or did not count all the time. */
static int add_up(PyObject *cells, PyObject *numbers, uint64_t totals[3]) {
    char *words, *cell_numbers;
    Py_ssize_t words_size, numbers_size;
    if (!PyBytes_Check(numbers)) return 0;
    PyBytes_AsStringAndSize(cells, &words, &words_size);
    PyBytes_AsStringAndSize(numbers, &cell_numbers, &numbers_size);
    for (size_t i = 0; i < (size_t)numbers_size / sizeof(uint32_t); i++) {
        uint32_t number;
        uint64_t cell[3];
        memcpy(&number, cell_numbers + i * sizeof number, sizeof number);
        if (number >= (size_t)words_size / sizeof cell) return 0;
        memcpy(cell, words + number * sizeof cell, sizeof cell);
        if (cell[2] < cell[1]) return 0;
        for (int word = 0; word < 3; word++) totals[word] += cell[word];
    }
    return 1;
}

static PyObject *count_with_totals(PyObject *template, const uint64_t totals[3]) {
    Count *count = (Count *)PyType_GenericAlloc(Py_TYPE(template), 0);
    if (!count) return NULL;
    static const int copied[] = {NAME, UNIT, USER_ONLY, SCOPE};
    LOCK_MEMBERS(template);
    for (size_t i = 0; i < sizeof copied / sizeof *copied; i++)
        count->fields[copied[i]] = Py_XNewRef(((Count *)template)->fields[copied[i]]);
    UNLOCK_MEMBERS();
    count->fields[RAW] = PyLong_FromUnsignedLongLong(totals[0]);
    count->fields[ENABLED] = PyLong_FromUnsignedLongLong(totals[1]);
    int is_same_time = totals[2] == totals[1];
    count->fields[RUNNING] = is_same_time ? Py_XNewRef(count->fields[ENABLED]) : PyLong_FromUnsignedLongLong(totals[2]);
    count->fields[VALUE] = Py_XNewRef(count->fields[RAW]);
    if (!count->fields[RAW] || !count->fields[ENABLED] || !count->fields[RUNNING]) Py_CLEAR(count);
    return (PyObject *)count;
}

static PyObject *counts_subscript(PyObject *self, PyObject *name) {
    Counts *counts = (Counts *)self;
    PyObject *row = PyUnicode_CheckExact(name) ? dict_value(counts->plain_rows, name) : NULL;
    PyObject *count = NULL;
    if (row && PyTuple_CheckExact(row) && PyTuple_Size(row) == 2) {
        PyObject *template = PyTuple_GetItem(row, 0);
        uint64_t totals[3] = {0};
        if (PyObject_TypeCheck(template, count_type) && add_up(counts->cells, PyTuple_GetItem(row, 1), totals))
            count = count_with_totals(template, totals);
    }
    Py_XDECREF(row);
    if (count || PyErr_Occurred()) return count;
    return PyObject_CallMethod(self, "_count", "(O)", name);
}

static PyObject *make_counts(PyTypeObject *type, PyObject *layout, PyObject *plain_rows, PyObject *cells, PyObject *span) {
    Counts *counts = (Counts *)PyType_GenericAlloc(type, 0);
    if (!counts) return NULL;
    counts->layout = Py_NewRef(layout);
    counts->plain_rows = Py_NewRef(plain_rows);
    counts->cells = Py_NewRef(cells);
    counts->span = Py_NewRef(span);
    return (PyObject *)counts;
}

static PyObject *counts_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *layout, *plain_rows, *cells, *span;
    if (!PyArg_ParseTuple(arguments, "OO!SO", &layout, &PyDict_Type, &plain_rows, &cells, &span)) return NULL;
    return make_counts(type, layout, plain_rows, cells, span);
}

PyObject *counts_with_cells(PyObject *template, PyObject *cells) {
    if (!PyObject_TypeCheck(template, counts_type)) return PyErr_Format(PyExc_TypeError, "%R is no Counts", template);
    Counts *counts = (Counts *)template;
    return make_counts(Py_TYPE(template), counts->layout, counts->plain_rows, cells, Py_None);
}

static void counts_dealloc(PyObject *self) {
    Counts *counts = (Counts *)self;
    Py_XDECREF(counts->layout);
    Py_XDECREF(counts->plain_rows);
    Py_XDECREF(counts->cells);
    Py_XDECREF(counts->span);
    free_instance(self);
}

#define COUNT_FIELD(name, field) {name, T_OBJECT_EX, offsetof(Count, fields) + field * sizeof(PyObject *), 0, NULL}
static PyMemberDef count_members[] = {
    COUNT_FIELD("name", NAME),   COUNT_FIELD("raw", RAW),     COUNT_FIELD("enabled", ENABLED),
    COUNT_FIELD("running", RUNNING), COUNT_FIELD("unit", UNIT), COUNT_FIELD("user_only", USER_ONLY),
    COUNT_FIELD("scope", SCOPE), COUNT_FIELD("_value", VALUE), {0},
};
static PyGetSetDef count_properties[] = {
    {"value", count_value, NULL,
     "The count, scaled for multiplexing and by the PMU's scale. It is an ``int`` when neither applies.\n\n"
     "It raises :class:`NotCountedError` if the event never got a counter.",
     NULL},
    {0},
};
static PyType_Slot count_slots[] = {
    {Py_tp_dealloc, count_dealloc}, {Py_tp_members, count_members}, {Py_tp_getset, count_properties}, {0},
};
static PyMemberDef counts_members[] = {
    {"_layout", T_OBJECT_EX, offsetof(Counts, layout), READONLY, NULL},
    {"_cells", T_OBJECT_EX, offsetof(Counts, cells), READONLY, NULL},
    {"span", T_OBJECT_EX, offsetof(Counts, span), READONLY,
     "From :meth:`Counters.intervals`, the seconds from its beginning to this interval's start and end. Otherwise None."},
    {0},
};
static PyType_Slot counts_slots[] = {
    {Py_tp_new, counts_new}, {Py_tp_dealloc, counts_dealloc}, {Py_tp_members, counts_members},
    {Py_mp_subscript, counts_subscript}, {0},
};

enum { FLAGS = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE };
static PyType_Spec count_spec = {"perfev._native.CountBase", sizeof(Count), 0, FLAGS, count_slots};
static PyType_Spec counts_spec = {"perfev._native.CountsBase", sizeof(Counts), 0, FLAGS, counts_slots};

int export_counts(PyObject *dict) {
    count_type = (PyTypeObject *)export_as(dict, "CountBase", PyType_FromSpec(&count_spec));
    if (!count_type) return -1;
    counts_type = (PyTypeObject *)export_as(dict, "CountsBase", PyType_FromSpec(&counts_spec));
    return counts_type ? 0 : -1;
}
