/* Whether the interpreter is exiting, and past its `atexit` handlers.
 *
 * From then on nothing can be imported, modules are emptied one by one, and daemon threads have
 * stopped for good with whatever locks they held. Finalizers can still call us. */
#ifndef GUARDCACHE_FINALIZING_H
#define GUARDCACHE_FINALIZING_H

#include <Python.h>

#if PY_VERSION_HEX >= 0x030D0000
#define gc_is_finalizing() Py_IsFinalizing()
#else
#define gc_is_finalizing() _Py_IsFinalizing()
#endif

#endif
