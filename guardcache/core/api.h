/* The public C interface of guardcache. Include it as "guardcache/core/api.h", with
 * guardcache.get_include() among the include directories. There is nothing to link against. */
#ifndef GUARDCACHE_API_H
#define GUARDCACHE_API_H

#include <Python.h>

/* The built callable that serves a call of `kernel`, a function decorated by `specialize`.
 *
 * The call is given as to PyObject_Vectorcall, options included. A hit runs no Python code of
 * guardcache's, and a miss builds. The thread must hold the GIL, or be attached on a free-threaded
 * build. The result is a new reference, or NULL with an exception set. */
static inline PyObject *guardcache_resolve(PyObject *kernel, PyObject *const *args, size_t nargsf,
                                           PyObject *kwnames) {
    static vectorcallfunc resolve; /* threads that race here store the same address */
    if (!resolve) {
        resolve = (vectorcallfunc)PyCapsule_Import("guardcache.core.launch._resolve", 0);
        if (!resolve) return NULL;
    }
    return resolve(kernel, args, nargsf, kwnames);
}

#endif
