/* What reader.c needs of counts.c. */
#pragma once
#include <Python.h>

/* A Counts like `template`, with other cells. Raises TypeError if `template` is no Counts. */
PyObject *counts_with_cells(PyObject *template, PyObject *cells);
/* Puts the two base types into that dict. Returns 0 on success. */
int export_counts(PyObject *dict);
