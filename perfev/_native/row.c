#include <Python.h>
#include <structmember.h>

#include "exports.h"
#include "row.h"

typedef struct {
    PyObject_HEAD
    PyObject *samples;
    const struct pe_slot *slots;
    Py_ssize_t index;
} Row;

typedef struct {
    Row next;
    Py_ssize_t stop;
    PyObject *row_class;
} Rows;

typedef struct {
    PyObject_HEAD
    Py_ssize_t slot;
} Cell;

static PyTypeObject *row_type;

static void row_dealloc(PyObject *self) {
    Py_XDECREF(((Row *)self)->samples);
    free_instance(self);
}

static PyObject *cell_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Py_ssize_t slot;
    if (!PyArg_ParseTuple(args, "n", &slot)) return NULL;
    Cell *cell = (Cell *)PyType_GenericAlloc(type, 0);
    if (cell) cell->slot = slot;
    return (PyObject *)cell;
}

static PyObject *cell_get(PyObject *self, PyObject *object, PyObject *Py_UNUSED(owner)) {
    if (!object) {
        Py_INCREF(self);
        return self;
    }
    Row *row = (Row *)object;
    if (!PyObject_TypeCheck(object, row_type) || !row->slots)
        return PyErr_Format(PyExc_TypeError, "a Sample comes from indexing or iterating Samples");
    const struct pe_slot *slot = &row->slots[((Cell *)self)->slot];
    if (slot->valid && !slot->valid[row->index]) Py_RETURN_NONE;
    if (slot->kind == PE_SLOT_UINT64) {
        uint64_t value = ((const uint64_t *)slot->values)[row->index];
        if (value || !slot->zero_is_none) return PyLong_FromUnsignedLongLong(value);
    }
    if (slot->kind == PE_SLOT_INT32) return PyLong_FromLong(((const int32_t *)slot->values)[row->index]);
    if (slot->kind == PE_SLOT_BOOL) return PyBool_FromLong(((const uint8_t *)slot->values)[row->index]);
    Py_RETURN_NONE;
}

static PyObject *rows_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *row_class, *samples;
    unsigned long long slots;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(args, "O!OKnn", &PyType_Type, &row_class, &samples, &slots, &start, &stop)) return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)row_class, row_type))
        return PyErr_Format(PyExc_TypeError, "the class must derive from Row");
    Rows *rows = (Rows *)PyType_GenericAlloc(type, 0);
    if (!rows) return NULL;
    Py_INCREF(samples);
    Py_INCREF(row_class);
    rows->next.samples = samples;
    rows->next.slots = (const struct pe_slot *)(uintptr_t)slots;
    rows->next.index = start;
    rows->stop = stop;
    rows->row_class = row_class;
    return (PyObject *)rows;
}

static PyObject *rows_next(PyObject *self) {
    Rows *rows = (Rows *)self;
    if (rows->next.index >= rows->stop) return NULL;
    Row *row = (Row *)PyType_GenericAlloc((PyTypeObject *)rows->row_class, 0);
    if (!row) return NULL;
    Py_INCREF(rows->next.samples);
    row->samples = rows->next.samples;
    row->slots = rows->next.slots;
    row->index = rows->next.index++;
    return (PyObject *)row;
}

static void rows_dealloc(PyObject *self) {
    Py_XDECREF(((Rows *)self)->row_class);
    row_dealloc(self);
}

static PyMemberDef row_members[] = {
    {"_samples", T_OBJECT_EX, offsetof(Row, samples), READONLY, NULL},
    {"_index", T_PYSSIZET, offsetof(Row, index), READONLY, NULL},
    {0},
};

static PyType_Slot row_slots[] = {{Py_tp_dealloc, row_dealloc}, {Py_tp_members, row_members}, {0}};
static PyType_Slot cell_slots[] = {
    {Py_tp_new, cell_new}, {Py_tp_dealloc, free_instance}, {Py_tp_descr_get, cell_get}, {0}};
static PyType_Slot rows_slots[] = {{Py_tp_new, rows_new},
                                   {Py_tp_dealloc, rows_dealloc},
                                   {Py_tp_iter, PyObject_SelfIter},
                                   {Py_tp_iternext, rows_next},
                                   {0}};

static PyType_Spec row_spec = {"perfev._native.Row", sizeof(Row), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, row_slots};
static PyType_Spec cell_spec = {"perfev._native.Cell", sizeof(Cell), 0, Py_TPFLAGS_DEFAULT, cell_slots};
static PyType_Spec rows_spec = {"perfev._native.Rows", sizeof(Rows), 0, Py_TPFLAGS_DEFAULT, rows_slots};

int pe_export(void *dict) {
    PyGILState_STATE state = PyGILState_Ensure(); /* CFFI released it for this call */
    row_type = (PyTypeObject *)export_as(dict, "Row", PyType_FromSpec(&row_spec));
    int failed = !row_type || !export_as(dict, "Cell", PyType_FromSpec(&cell_spec)) ||
                 !export_as(dict, "Rows", PyType_FromSpec(&rows_spec)) || export_reader(dict);
    PyErr_Clear();
    PyGILState_Release(state);
    return failed;
}
