/* Keeper(object) holds a reference of which the garbage collector is not told.
 *
 * The collector runs all the finalizers of a cycle before it frees any of it, in no useful order. So the memory of an
 * ffi.gc can be freed before a __del__ that reads it. What a Keeper holds is never taken for part of a cycle, and so
 * outlasts every __del__ that can reach the Keeper. It must not refer back to the Keeper, or neither is ever freed. */
#include "exports.h"

typedef struct {
    PyObject_HEAD
    PyObject *kept;
} Keeper;

static PyObject *keeper_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *object;
    if (!PyArg_ParseTuple(arguments, "O", &object)) return NULL;
    Keeper *keeper = (Keeper *)PyType_GenericAlloc(type, 0);
    if (keeper) keeper->kept = Py_NewRef(object);
    return (PyObject *)keeper;
}

static void keeper_dealloc(PyObject *self) {
    Py_XDECREF(((Keeper *)self)->kept);
    free_instance(self);
}

static PyType_Slot slots[] = {{Py_tp_new, keeper_new}, {Py_tp_dealloc, keeper_dealloc}, {0}};
static PyType_Spec spec = {"perfev._native.Keeper", sizeof(Keeper), 0, Py_TPFLAGS_DEFAULT, slots};

int export_keeper(PyObject *dict) { return export_as(dict, "Keeper", PyType_FromSpec(&spec)) ? 0 : -1; }
