"""Witnesses: one stands for all the checks under one object or namespace while that is unchanged.

A witness runs no user code, and only ever confirms that checks pass.
"""

cimport cython
from cpython.dict cimport PyDict_CheckExact, PyDict_GetItem
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.module cimport PyModule_CheckExact
from cpython.object cimport Py_TYPE
from libc.stdint cimport uint64_t

from guardcache.core.capi cimport (
    PyFunction_Check,
    gc_function_builtins,
    gc_function_globals,
    gc_has_plain_getattribute,
    gc_instance_dict,
    gc_is_data_descriptor,
    gc_is_heap_type,
    gc_pause_collector,
    gc_resume_collector,
    gc_type_lookup,
)
from guardcache.core.exprs cimport (
    AttributeExprNode,
    GlobalVarExprNode,
    ItemExprNode,
    MemberExprNode,
)
from guardcache.core.frame cimport MISSING, OPAQUE, Frame
from guardcache.core.guard cimport passes
from guardcache.core.lookup.stamps cimport (
    GC_HAS_DICT_TAGS,
    gc_dict_offset,
    gc_has_getter,
    gc_type_version,
    is_unchanged,
    take_stamp,
)
from guardcache.core.lookup.terms cimport Registers, keep
from guardcache.core.reflection cimport (
    BaseClassExprNode,
    ClassEntryExprNode,
    FunctionGlobalExprNode,
    OwnAttributeExprNode,
    StoredAttributeExprNode,
    read_entry,
)

cdef Py_ssize_t total_renewals = 0


@cython.final
cdef class Witness:
    def __dealloc__(self):
        PyMem_Free(self.saved_values)


cdef Access access_of(Term term) noexcept:
    kind = type(term.expr)
    if kind is GlobalVarExprNode or kind is FunctionGlobalExprNode:
        return GLOBALS
    if kind is StoredAttributeExprNode or kind is AttributeExprNode or kind is OwnAttributeExprNode:
        return ATTRIBUTES
    if kind is ClassEntryExprNode or kind is BaseClassExprNode:
        return ATTRIBUTES
    return ITEMS if kind is ItemExprNode and type(term.right.constant) is str else OTHER


cdef inline tuple namespaces_of(object owner):
    if type(owner) is Frame:
        return (<Frame>owner)._globals, (<Frame>owner)._builtins
    return gc_function_globals(owner), gc_function_builtins(owner)


cdef object read_plainly(Term term, object owner, Scope* scope):
    """The term's value if only the owner's dicts and classes decide it, and otherwise OPAQUE."""
    cdef Access access = access_of(term)
    if owner is MISSING or owner is OPAQUE:
        return OPAQUE
    if access == ITEMS:
        return read_entry(owner, term.right.constant) if type(owner) is dict else OPAQUE
    if access == GLOBALS:
        if term.left is not None and not PyFunction_Check(owner):
            return OPAQUE
        if any([type(namespace) is not dict for namespace in namespaces_of(owner)]):
            return OPAQUE
        return term.expr.apply(<Frame>scope.frame, owner, None)
    kind = type(term.expr)
    if kind is ClassEntryExprNode or kind is BaseClassExprNode:
        return term.expr.apply(<Frame>scope.frame, owner, None)
    if kind is OwnAttributeExprNode and isinstance(owner, type):
        return OPAQUE
    name = (<MemberExprNode>term.expr).attr_name
    entry = gc_type_lookup(type(owner), name, MISSING)
    # The class of an entry could gain a `__get__` or `__set__` without the owner's class changing.
    if gc_is_data_descriptor(entry) or gc_is_heap_type(type(entry)):
        return OPAQUE
    if kind is StoredAttributeExprNode or kind is OwnAttributeExprNode:
        return term.expr.apply(<Frame>scope.frame, owner, None)
    if isinstance(owner, type) or not gc_has_plain_getattribute(type(owner)):
        return OPAQUE
    namespace = gc_instance_dict(owner, None)
    value = MISSING if namespace is None else read_entry(namespace, name)
    if value is not MISSING:
        return value
    return OPAQUE if entry is MISSING or gc_has_getter(entry) else entry


cdef bint confirm_or_renew(Witness witness, PyObject* owner, Scope* scope) except -1:
    if witness.is_valid and holds(witness, owner, scope):
        witness.renewals = 0
        return True
    # A finalizer that ran between reading a value and stamping its dict could change it unseen.
    cdef bint collects = gc_pause_collector()
    try:
        return renew(witness, <object>owner, scope)
    finally:
        gc_resume_collector(collects)


cdef inline bint holds(Witness witness, PyObject* owner, Scope* scope) noexcept:
    cdef PyObject* namespace = unchanged_namespace(witness, owner)
    return namespace != NULL and hand_over(witness, namespace, scope)


cdef bint still_holds(Witness witness, PyObject* frame, Handed* handed) noexcept:
    """`holds` for `quick_search`. It gives up where that would fetch or look up a value."""
    cdef PyObject* owner = frame
    cdef SavedValue* saved
    cdef Py_ssize_t i
    if witness.owner is not None:
        owner = handed_value(handed, witness.owner.register)
    if not witness.is_valid or owner == NULL or unchanged_namespace(witness, owner) == NULL:
        return False
    for i in range(witness.saved_count):
        saved = &witness.saved_values[i]
        if saved.name != NULL or saved.register >= 64:
            return False
        handed.values[saved.register] = saved.value
        handed.is_filled |= <uint64_t>1 << saved.register
    witness.renewals = 0
    return True


cdef inline PyObject* unchanged_namespace(Witness witness, PyObject* owner) noexcept:
    """The owner, or its `__dict__` if it is an instance; NULL if a stamp is out of date."""
    cdef bint is_same
    if witness.access == GLOBALS:
        is_same = globals_hold(witness, owner)
    elif witness.access == ITEMS:
        is_same = is_unchanged_dict(&witness.first, owner)
    elif witness.dict_offset:
        return unchanged_dict(witness, owner)
    else:
        is_same = (
            gc_type_version(<PyObject*>Py_TYPE(<object>owner)) == witness.type_version
            and gc_type_version(owner) == witness.class_version
        )
    return owner if is_same else NULL


cdef inline bint is_unchanged_dict(Stamp* stamp, PyObject* value) noexcept:
    return PyDict_CheckExact(<object>value) and is_unchanged(stamp, value)


cdef inline bint globals_hold(Witness witness, PyObject* owner) noexcept:
    if witness.owner is None:
        return (
            is_unchanged_dict(&witness.first, <PyObject*>(<Frame>owner)._globals)
            and is_unchanged_dict(&witness.second, <PyObject*>(<Frame>owner)._builtins)
        )
    if not PyFunction_Check(<object>owner):
        return False
    module_names = gc_function_globals(<object>owner)
    builtin_names = gc_function_builtins(<object>owner)
    return (
        is_unchanged_dict(&witness.first, <PyObject*>module_names)
        and is_unchanged_dict(&witness.second, <PyObject*>builtin_names)
    )


cdef inline bint hand_over(Witness witness, PyObject* namespace, Scope* scope) noexcept:
    cdef SavedValue* saved
    cdef Py_ssize_t i
    for i in range(witness.saved_count):
        saved = &witness.saved_values[i]
        if saved.name != NULL:
            if PyDict_GetItem(<object>namespace, <object>saved.name) != saved.value:
                return False
        if saved.register >= 0:
            offer(scope, saved.register, <object>saved.value)
    return True


cdef inline void offer(Scope* scope, Py_ssize_t register, object value) noexcept:
    if (<Registers>scope.registers).values[register] == NULL:
        keep(scope, register, value)


cdef bint renew(Witness witness, object owner, Scope* scope) except -1:
    """Run the checks after all, and remember the state in which they passed."""
    global total_renewals
    cdef Term term
    cdef SavedValue saved
    cdef Py_ssize_t count = 0
    total_renewals += 1
    witness.is_valid = False
    witness.renewals += 1
    if witness.saved_values == NULL:
        witness.saved_values = <SavedValue*>PyMem_Calloc(len(witness.guards), sizeof(SavedValue))
        if witness.saved_values == NULL:
            raise MemoryError()
    for term, guards in witness.guards.items():
        value = read_plainly(term, owner, scope)
        if value is OPAQUE:
            return False
        for guard in guards:
            if not passes(guard, value):
                return False
        saved = SavedValue(<PyObject*>value, NULL, term.register if term in witness.wanted else -1)
        if saved.register >= 0:
            offer(scope, saved.register, value)
        if needs_confirming(witness, owner, value):
            name = term.right.constant if witness.access == ITEMS else term.expr.attr_name
            saved.name = <PyObject*>name
        if saved.register >= 0 or saved.name != NULL:
            witness.saved_values[count] = saved
            count += 1
    witness.saved_count = count
    if witness.renewals <= EAGER_RENEWALS or witness.renewals % RENEWALS_PER_STAMP == 0:
        witness.is_valid = take_stamps(witness, owner)
    return True


cdef bint needs_confirming(Witness witness, object owner, object value) noexcept:
    """A warm attribute store on 3.11 frees the old value before it changes the dict's tag.

    Freeing any but the simplest value can run code, which could call us in between.
    """
    if not GC_HAS_DICT_TAGS or witness.access == GLOBALS:
        return False
    if isinstance(owner, type) or PyModule_CheckExact(owner) or value is MISSING or value is None:
        return False
    cls = type(value)
    return not (cls is int or cls is float or cls is bool or cls is str)


cdef bint take_stamps(Witness witness, object owner) except -1:
    first = second = True
    witness.dict_offset = 0
    if witness.access == GLOBALS:
        module_names, builtin_names = namespaces_of(owner)
        first = take_stamp(&witness.first, module_names)
        second = take_stamp(&witness.second, builtin_names)
    elif witness.access == ITEMS:
        first = take_stamp(&witness.first, owner)
    else:
        witness.type_version = gc_type_version(<PyObject*>Py_TYPE(owner))
        if isinstance(owner, type):
            witness.class_version = gc_type_version(<PyObject*>owner)
            return witness.type_version != 0 and witness.class_version != 0
        namespace = gc_instance_dict(owner, None)
        witness.dict_offset = gc_dict_offset(owner)
        if namespace is None or witness.type_version == 0 or witness.dict_offset == 0:
            return False
        first = take_stamp(&witness.first, namespace)
    witness.stamp_refs = (first, second)
    return first is not None and second is not None


def renewal_count():
    """How often any witness had to run its checks."""
    return total_renewals
