/* Nothing here relies on the GIL. The objects do not change once they are made, apart from a slot that is filled
 * and the position of an iterator, and both of those are atomic. */
#include <Python.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

#include "exports.h"
#include "row.h"

struct slot {
    int kind;
    Py_ssize_t rows;
    const void *values;
    const uint8_t *valid;  /* NULL if every row has a value */
    PyObject *description; /* from _describe_slot; it owns the memory of both */
};

/* It refers only to arrays of numbers, so it cannot be part of a cycle. */
typedef struct {
    PyObject_HEAD
    struct slot *_Atomic filled[PE_MAX_SLOTS];
} Slots;

/* Like a tuple, a Row has no tp_clear. Any cycle through it also runs through a dict, which the collector clears. */
typedef struct {
    PyObject_HEAD
    PyObject *samples;
    Slots *slots;
    Py_ssize_t index;
} Row;

typedef struct {
    PyObject_HEAD
    PyObject *samples;
    Slots *slots;
    PyTypeObject *row_class;
    _Atomic Py_ssize_t next;
    Py_ssize_t stop;
} Rows;

typedef struct {
    PyObject_HEAD
    PyTypeObject *row_class;
    Py_ssize_t slot;
} Cell;

static void free_slot(struct slot *slot) {
    if (slot) Py_XDECREF(slot->description);
    PyMem_Free(slot);
}

static void slots_dealloc(PyObject *self) {
    for (int number = 0; number < PE_MAX_SLOTS; number++) free_slot(((Slots *)self)->filled[number]);
    free_instance(self);
}

/* Asks the table for a column, which may decode it. Returns NULL with an exception set if that fails. */
static const struct slot *fill_slot(const Row *row, Py_ssize_t number) {
    struct slot *slot = PyMem_Malloc(sizeof *slot);
    if (!slot) {
        PyErr_NoMemory();
        return NULL;
    }
    unsigned long long values, valid;
    PyObject *owner;
    slot->description = PyObject_CallMethod(row->samples, "_describe_slot", "n", number);
    if (!slot->description ||
        !PyArg_ParseTuple(slot->description, "inKKO", &slot->kind, &slot->rows, &values, &valid, &owner)) {
        free_slot(slot);
        return NULL;
    }
    slot->values = (const void *)(uintptr_t)values;
    slot->valid = (const uint8_t *)(uintptr_t)valid;

    /* Another thread may have filled the slot meanwhile, and may be reading through it. The first one stays. */
    struct slot *earlier = NULL;
    if (atomic_compare_exchange_strong(&row->slots->filled[number], &earlier, slot)) return slot;
    free_slot(slot);
    return earlier;
}

static int row_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
    Py_VISIT(((Row *)self)->samples);
    return 0;
}

static void row_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Row *)self)->samples);
    Py_XDECREF((PyObject *)((Row *)self)->slots);
    free_instance(self);
}

/* The types here are known by their deallocators, so that no global variable has to hold them. */
static int has_deallocator(PyTypeObject *type, destructor deallocator) {
    return (destructor)PyType_GetSlot(type, Py_tp_dealloc) == deallocator;
}

/* Returns 0 with an exception set unless the instances of this class start with a Row. */
static int check_row_class(PyTypeObject *row_class) {
    for (PyTypeObject *type = row_class; type; type = PyType_GetSlot(type, Py_tp_base))
        if (has_deallocator(type, row_dealloc)) return 1;
    PyErr_SetString(PyExc_TypeError, "the class must derive from Row");
    return 0;
}

static PyObject *cell_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyTypeObject *row_class;
    Py_ssize_t slot;
    if (!PyArg_ParseTuple(args, "O!n", &PyType_Type, &row_class, &slot) || !check_row_class(row_class)) return NULL;
    if (slot < 0 || slot >= PE_MAX_SLOTS) return PyErr_Format(PyExc_ValueError, "there is no slot %zd", slot);
    Cell *cell = (Cell *)PyType_GenericAlloc(type, 0);
    if (!cell) return NULL;
    cell->row_class = (PyTypeObject *)Py_NewRef((PyObject *)row_class);
    cell->slot = slot;
    return (PyObject *)cell;
}

static void cell_dealloc(PyObject *self) {
    Py_XDECREF((PyObject *)((Cell *)self)->row_class);
    free_instance(self);
}

static PyObject *cell_get(PyObject *self, PyObject *object, PyObject *Py_UNUSED(owner)) {
    if (!object) return Py_NewRef(self);
    const Cell *cell = (Cell *)self;
    const Row *row = (Row *)object;
    if (!PyObject_TypeCheck(object, cell->row_class) || !row->slots)
        return PyErr_Format(PyExc_TypeError, "a Sample comes from indexing or iterating Samples");

    const struct slot *slot = atomic_load_explicit(&row->slots->filled[cell->slot], memory_order_acquire);
    if (!slot) slot = fill_slot(row, cell->slot);
    if (!slot) return NULL;
    if (slot->kind == PE_SLOT_ABSENT) Py_RETURN_NONE;
    if (row->index >= slot->rows) return PyErr_Format(PyExc_IndexError, "the column has no row %zd", row->index);
    if (slot->valid && !slot->valid[row->index]) Py_RETURN_NONE;

    if (slot->kind == PE_SLOT_INT32) return PyLong_FromLong(((const int32_t *)slot->values)[row->index]);
    if (slot->kind == PE_SLOT_BOOL) return PyBool_FromLong(((const uint8_t *)slot->values)[row->index]);
    uint64_t value = ((const uint64_t *)slot->values)[row->index];
    if (value == 0 && slot->kind == PE_SLOT_UINT64_OR_NONE) Py_RETURN_NONE;
    return PyLong_FromUnsignedLongLong(value);
}

static PyObject *rows_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyTypeObject *row_class;
    PyObject *samples, *slots;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(args, "O!OOnn", &PyType_Type, &row_class, &samples, &slots, &start, &stop)) return NULL;
    if (!check_row_class(row_class)) return NULL;
    if (!has_deallocator(Py_TYPE(slots), slots_dealloc)) return PyErr_Format(PyExc_TypeError, "expected Slots");
    if (start < 0) return PyErr_Format(PyExc_IndexError, "there is no row %zd", start);
    Rows *rows = (Rows *)PyType_GenericAlloc(type, 0);
    if (!rows) return NULL;
    rows->samples = Py_NewRef(samples);
    rows->slots = (Slots *)Py_NewRef(slots);
    rows->row_class = (PyTypeObject *)Py_NewRef((PyObject *)row_class);
    rows->next = start;
    rows->stop = stop;
    return (PyObject *)rows;
}

static PyObject *rows_next(PyObject *self) {
    Rows *rows = (Rows *)self;
    /* The index is taken first. Allocating can start the collector, whose finalizers could use this iterator. */
    Py_ssize_t index = atomic_load_explicit(&rows->next, memory_order_relaxed);
    do {
        if (index >= rows->stop) return NULL;
    } while (!atomic_compare_exchange_weak_explicit(&rows->next, &index, index + 1, memory_order_relaxed,
                                                    memory_order_relaxed));
    Row *row = (Row *)PyType_GenericAlloc(rows->row_class, 0);
    if (!row) return NULL;
    row->samples = Py_NewRef(rows->samples);
    row->slots = (Slots *)Py_NewRef((PyObject *)rows->slots);
    row->index = index;
    return (PyObject *)row;
}

static int rows_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT((PyObject *)Py_TYPE(self));
    Py_VISIT(((Rows *)self)->samples);
    Py_VISIT((PyObject *)((Rows *)self)->row_class);
    return 0;
}

static void rows_dealloc(PyObject *self) {
    Rows *rows = (Rows *)self;
    PyObject_GC_UnTrack(self);
    Py_XDECREF(rows->samples);
    Py_XDECREF((PyObject *)rows->slots);
    Py_XDECREF((PyObject *)rows->row_class);
    free_instance(self);
}

/* Python takes these tables without const, but only reads them. */
static PyMemberDef row_members[] = {
    {"_samples", T_OBJECT_EX, offsetof(Row, samples), READONLY, NULL},
    {"_index", T_PYSSIZET, offsetof(Row, index), READONLY, NULL},
    {0},
};
static PyType_Slot row_methods[] = {
    {Py_tp_dealloc, row_dealloc}, {Py_tp_traverse, row_traverse}, {Py_tp_members, row_members}, {0}};
static PyType_Slot cell_methods[] = {
    {Py_tp_new, cell_new}, {Py_tp_dealloc, cell_dealloc}, {Py_tp_descr_get, cell_get}, {0}};
static PyType_Slot slots_methods[] = {{Py_tp_dealloc, slots_dealloc}, {0}};
static PyType_Slot rows_methods[] = {
    {Py_tp_new, rows_new},           {Py_tp_dealloc, rows_dealloc}, {Py_tp_traverse, rows_traverse},
    {Py_tp_iter, PyObject_SelfIter}, {Py_tp_iternext, rows_next},   {0},
};

static int export_type(PyObject *dict, const char *full_name, int size, unsigned flags, PyType_Slot *methods) {
    PyType_Spec spec = {full_name, size, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | flags, methods};
    return export_as(dict, strrchr(full_name, '.') + 1, PyType_FromSpec(&spec)) != NULL;
}

int pe_export(void *dict) {
    /* CFFI releases the GIL around every call, this one included. */
    PyGILState_STATE state = PyGILState_Ensure();
    int succeeded =
        export_type(dict, "perfev._native.Row", sizeof(Row), Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, row_methods) &&
        export_type(dict, "perfev._native.Cell", sizeof(Cell), 0, cell_methods) &&
        export_type(dict, "perfev._native.Slots", sizeof(Slots), 0, slots_methods) &&
        export_type(dict, "perfev._native.Rows", sizeof(Rows), Py_TPFLAGS_HAVE_GC, rows_methods) &&
        export_reader(dict) == 0 && export_keeper(dict) == 0 && export_blocks(dict) == 0;
    PyErr_Clear();
    PyGILState_Release(state);
    return !succeeded;
}
