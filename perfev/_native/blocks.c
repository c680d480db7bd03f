/* RegionsBase, the base of perfev.Regions, and Block, which `regions("name")` gives. In Python, the three calls of a
 * `with` would cost more than its two reads, and Ctrl-C could land between a read and its bookkeeping.
 *
 * The subclass provides:
 *   _local.meters            in each thread that has some, a dict from a name to its Meter
 *   _meter(name)             this thread's Meter, where that dict has none that is ready
 *   _decorate(function, name)   the name is None for `@regions` alone
 *   _left_elsewhere(name)    called when a block is left by another thread than the one that entered it */
#include "exports.h"
#include "meter.h"
#include "system.h"

typedef struct {
    PyObject_HEAD
    PyObject *regions, *name;
    /* The meter of each entry that has not been left. Only a block that is kept and used again has more than one. */
    PyObject **entered, *only_entry;
    size_t n_entered, capacity;
    unsigned generation; /* of the process in which those entries were made */
    int is_inherited;    /* it was open at a fork, so it may be left without an entry */
    int is_new_call;
} Block;

/* Set once, at import. */
static PyTypeObject *block_type;
static PyObject *local_name, *meters_name;

static PyObject *new_block(PyObject *regions, PyObject *name, int is_new_call) {
    Block *block = (Block *)PyType_GenericAlloc(block_type, 0);
    if (!block) return NULL;
    block->regions = Py_NewRef(regions);
    block->name = Py_NewRef(name);
    block->generation = pe_fork_generation();
    block->is_new_call = is_new_call;
    block->entered = &block->only_entry;
    block->capacity = 1;
    return (PyObject *)block;
}

static void block_dealloc(PyObject *self) {
    Block *block = (Block *)self;
    Py_DECREF(block->regions);
    Py_DECREF(block->name);
    while (block->n_entered) Py_DECREF(block->entered[--block->n_entered]);
    if (block->entered != &block->only_entry) free(block->entered);
    free_instance(self);
}

static PyObject *meter_of(Block *block) {
    PyObject *local = PyObject_GetAttr(block->regions, local_name);
    PyObject *meters = local ? PyObject_GetAttr(local, meters_name) : NULL;
    PyObject *meter = meters && PyDict_Check(meters) ? dict_value(meters, block->name) : NULL;
    Py_XDECREF(local);
    Py_XDECREF(meters);
    if (meter && meter_is_ready(meter)) return meter;
    Py_XDECREF(meter);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_AttributeError)) return NULL;
    PyErr_Clear();
    return PyObject_CallMethod(block->regions, "_meter", "(O)", block->name);
}

/* What the parent of a fork has entered is the parent's to count. */
static void forget_entries_of_parent(Block *block) {
    if (block->generation == pe_fork_generation()) return;
    block->generation = pe_fork_generation();
    block->is_inherited |= block->n_entered > 0;
    block->n_entered = 0; /* the meters are not released, which could run Python while the block is locked */
}

static int make_room(Block *block) {
    if (block->n_entered < block->capacity) return 0;
    PyObject **larger = malloc(2 * block->capacity * sizeof *larger);
    if (!larger) return -1;
    memcpy(larger, block->entered, block->n_entered * sizeof *larger);
    if (block->entered != &block->only_entry) free(block->entered);
    block->entered = larger;
    block->capacity *= 2;
    return 0;
}

static int add_entry(Block *block, PyObject *meter) {
    int failed;
    LOCK_MEMBERS((PyObject *)block);
    forget_entries_of_parent(block);
    failed = make_room(block);
    if (!failed) block->entered[block->n_entered++] = Py_NewRef(meter);
    UNLOCK_MEMBERS();
    if (failed) PyErr_NoMemory();
    return failed;
}

/* Takes an entry of this thread out of the block, or failing that one of another thread. NULL if there is none. */
static PyObject *take_entry(Block *block) {
    PyObject *meter = NULL;
    LOCK_MEMBERS((PyObject *)block);
    forget_entries_of_parent(block);
    if (block->n_entered) {
        size_t last = --block->n_entered, at = last;
        while (at && !meter_is_of_this_thread(block->entered[at])) at--;
        meter = block->entered[at];
        block->entered[at] = block->entered[last];
    }
    UNLOCK_MEMBERS();
    return meter;
}

static PyObject *block_enter(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    Block *block = (Block *)self;
    PyObject *meter = meter_of(block);
    if (!meter) return NULL;
    int failed = add_entry(block, meter);
    /* The read comes last, so that the region counts none of the above. */
    if (!failed && (failed = meter_enter(meter, block->is_new_call))) Py_XDECREF(take_entry(block));
    Py_DECREF(meter);
    if (failed) return NULL;
    Py_RETURN_NONE;
}

static PyObject *block_exit(PyObject *self, PyObject *const *Py_UNUSED(exception), Py_ssize_t Py_UNUSED(count)) {
    Block *block = (Block *)self;
    PyObject *meter = take_entry(block);
    if (!meter && block->is_inherited) Py_RETURN_NONE;
    if (!meter) return PyErr_Format(PyExc_RuntimeError, "this block of the region %R has not been entered", block->name);
    int failed = meter_leave(meter), has_moved = !meter_is_of_this_thread(meter);
    Py_DECREF(meter);
    if (failed) return NULL;
    if (has_moved) return PyObject_CallMethod(block->regions, "_left_elsewhere", "(O)", block->name);
    Py_RETURN_NONE;
}

static PyObject *block_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"function", NULL};
    Block *block = (Block *)self;
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:region", names, &function)) return NULL;
    return PyObject_CallMethod(block->regions, "_decorate", "OO", function, block->name);
}

static PyObject *block_repr(PyObject *self) { return PyUnicode_FromFormat("<region %R>", ((Block *)self)->name); }

static PyObject *regions_call(PyObject *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"name", NULL};
    PyObject *name = !keywords && PyTuple_Size(arguments) == 1 ? PyTuple_GetItem(arguments, 0) : NULL;
    if (!name && !PyArg_ParseTupleAndKeywords(arguments, keywords, "O:regions", names, &name)) return NULL;
    if (PyUnicode_Check(name)) return new_block(self, name, 1);
    return PyObject_CallMethod(self, "_decorate", "OO", name, Py_None);
}

static PyObject *regions_continued(PyObject *self, PyObject *name) { return new_block(self, name, 0); }

static PyMethodDef block_methods[] = {
    {"__enter__", block_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))block_exit, METH_FASTCALL, NULL},
    {0},
};
static PyType_Slot block_slots[] = {
    {Py_tp_dealloc, block_dealloc}, {Py_tp_methods, block_methods}, {Py_tp_call, block_call}, {Py_tp_repr, block_repr}, {0},
};
static PyMethodDef regions_methods[] = {
    {"_continued", regions_continued, METH_O, "A block that adds to the region's counts, but not to its calls."},
    {0},
};
static PyType_Slot regions_slots[] = {{Py_tp_call, regions_call}, {Py_tp_methods, regions_methods}, {0}};

static PyType_Spec block_spec = {
    "perfev._native.Block", sizeof(Block), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, block_slots,
};
static PyType_Spec regions_spec = {
    "perfev._native.RegionsBase", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, regions_slots,
};

int export_blocks(PyObject *dict) {
    local_name = PyUnicode_InternFromString("_local");
    meters_name = PyUnicode_InternFromString("meters");
    if (!local_name || !meters_name || export_meter(dict)) return -1;
    block_type = (PyTypeObject *)export_as(dict, "Block", PyType_FromSpec(&block_spec));
    return block_type && export_as(dict, "RegionsBase", PyType_FromSpec(&regions_spec)) ? 0 : -1;
}
