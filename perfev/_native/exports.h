/* The few Python objects that are written in C, where a call through CFFI for each use would cost too much. */
#pragma once
#include <Python.h>

/* Adds a new object to the dict and returns it, or returns NULL if either it or that step failed. The caller's
 * reference is never given up, so the object lasts as long as the process. */
static inline PyObject *export_as(PyObject *dict, const char *name, PyObject *object) {
    return object && !PyDict_SetItemString(dict, name, object) ? object : NULL;
}

/* The last step of a deallocator. An instance of a type that was made at run time holds a reference to that type. */
static inline void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

/* Python locks an object while it sets one of its members. Where there is a GIL, that lock is not needed. */
#ifdef Py_GIL_DISABLED
#define LOCK_MEMBERS(object) Py_BEGIN_CRITICAL_SECTION(object)
#define UNLOCK_MEMBERS() Py_END_CRITICAL_SECTION()
#else
#define LOCK_MEMBERS(object) {
#define UNLOCK_MEMBERS() }
#endif

/* A new reference to the dict's value, or NULL. Without the GIL, a borrowed one could be freed at any moment. */
static inline PyObject *dict_value(PyObject *dict, PyObject *key) {
#ifdef Py_GIL_DISABLED
    PyObject *value;
    PyDict_GetItemRef(dict, key, &value);
    return value;
#else
    return Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
}

int export_blocks(PyObject *dict);
int export_keeper(PyObject *dict);
int export_reader(PyObject *dict);
