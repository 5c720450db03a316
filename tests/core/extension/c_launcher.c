/* A launcher in C, which finds the entry for `kernel(x, warps=warps)` and runs it on `x`. */
#include "guardcache/core/api.h"

static PyObject *keywords;

static PyObject *launch(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "launch takes kernel, x and warps");
    PyObject *built = guardcache_resolve(args[0], args + 1, 1, keywords);
    if (!built) return NULL;
    PyObject *result = PyObject_CallOneArg(built, args[1]);
    Py_DECREF(built);
    return result;
}

static PyMethodDef methods[] = {{"launch", (PyCFunction)(void (*)(void))launch, METH_FASTCALL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "c_launcher", NULL, -1, methods};

PyMODINIT_FUNC PyInit_c_launcher(void) {
    keywords = Py_BuildValue("(N)", PyUnicode_InternFromString("warps"));
    PyObject *module = keywords ? PyModule_Create(&definition) : NULL;
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
