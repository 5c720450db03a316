"""The thousands of checks under a model, as one guard that goes through flat arrays.

Once they have passed, it keeps a stamp of each dict that they read. While the stamps hold, every
expression has the value that it had, so only checks on what changes unseen, such as tensors, run.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport Py_TYPE, PyObject

from guardcache.core.capi cimport (
    gc_dict_get,
    gc_instance_dict,
    gc_is_data_descriptor,
    gc_is_heap_type,
    gc_pause_collector,
    gc_resume_collector,
    gc_type_lookup,
)
from guardcache.core.exprs cimport ConstantExprNode, ExprNodeBase, ItemExprNode, MemberExprNode
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport GuardBase, explain_failure, identity_of, passes
from guardcache.core.lookup.stamps cimport (
    Stamp,
    gc_dict_at,
    gc_dict_offset,
    gc_type_version,
    is_unchanged,
    skipping_is_on,
    take_stamp,
)
from guardcache.core.nodes cimport GuardNodeBase

from collections import OrderedDict

from guardcache.core.guards.objects import TypeMatchGuard
from guardcache.core.guards.values import DictKeysMatchGuard, LengthMatchGuard
from guardcache.core.nodes import GuardNode
from guardcache.core.reflection import OwnAttributeExprNode, StoredAttributeExprNode


cdef extern from "Python.h":
    Py_ssize_t PyDict_GET_SIZE(PyObject* mapping)


cdef enum:
    MIN_CHECKS = 200  # fewer are quick enough one by one, and `explain` lists them


# Pointers are borrowed. Each is valid if the records before it hold.
cdef struct Namespace:
    PyObject* owner  # whose `__dict__` it is; NULL for a dict that is itself a value
    PyObject* mapping
    Stamp stamp
    unsigned int type_version
    int offset


cdef struct Length:
    PyObject* mapping
    Py_ssize_t length


@cython.final
@cython.internal
cdef class State:
    """The objects under a model at one time when all checks passed. It never changes."""

    cdef Namespace* namespaces
    cdef Length* lengths
    cdef PyObject** values  # of `guards`
    cdef Py_ssize_t namespace_count, length_count
    cdef list guards, stamp_refs

    def __cinit__(self, Py_ssize_t places, Py_ssize_t checks):
        self.namespaces = <Namespace*>PyMem_Calloc(places, sizeof(Namespace))
        self.lengths = <Length*>PyMem_Calloc(checks, sizeof(Length))
        self.values = <PyObject**>PyMem_Calloc(checks, sizeof(PyObject*))
        if self.namespaces == NULL or self.lengths == NULL or self.values == NULL:
            raise MemoryError()
        self.guards, self.stamp_refs = [], []

    def __dealloc__(self):
        PyMem_Free(self.namespaces)
        PyMem_Free(self.lengths)
        PyMem_Free(self.values)

    cdef bint stamp(self, object value) except -1:
        cdef Namespace* record = &self.namespaces[self.namespace_count]
        mapping = value if type(value) is dict else gc_instance_dict(value, None)
        if mapping is not value:
            record.owner, record.offset = <PyObject*>value, gc_dict_offset(value)
            record.type_version = gc_type_version(<PyObject*>Py_TYPE(value))
            if mapping is None or record.offset == 0 or record.type_version == 0:
                return False
        record.mapping = <PyObject*>mapping
        stamp_ref = take_stamp(&record.stamp, mapping)
        self.stamp_refs.append(stamp_ref)
        self.namespace_count += 1
        return stamp_ref is not None

    cdef bint holds(self, object model) noexcept:
        cdef Namespace* record
        cdef PyObject* owner
        cdef Py_ssize_t i
        for i in range(self.namespace_count):
            record = &self.namespaces[i]
            owner = record.owner if i else <PyObject*>model
            if owner != NULL and (
                gc_type_version(<PyObject*>Py_TYPE(<object>owner)) != record.type_version
                or gc_dict_at(owner, record.offset) != record.mapping
            ):
                return False
            if not is_unchanged(&record.stamp, record.mapping):
                return False
        for i in range(self.length_count):
            if PyDict_GET_SIZE(self.lengths[i].mapping) != self.lengths[i].length:
                return False
        return True

    cdef bint rest_passes(self, list values) except -1:
        """`values` is empty. It was made before `holds`, as making a list can run finalizers."""
        cdef Py_ssize_t i
        for i in range(len(self.guards)):  # a guard can run Python code, and free the later values
            values.append(<object>self.values[i])
        for i in range(len(values)):
            if not passes(<GuardBase>self.guards[i], values[i]):
                return False
        return True


cdef object read(ExprNodeBase expr, object owner):
    if owner is MISSING or owner is OPAQUE:
        return OPAQUE
    if type(expr) is not ItemExprNode:
        return expr.apply(None, owner, None)
    key = (<ConstantExprNode>expr.right).value
    return gc_dict_get(owner, key, MISSING) if type(owner) is dict else OPAQUE


cdef bint is_stamped_read(ExprNodeBase expr, object owner) except -1:
    """Whether a stamp and a type version are sure to show any change in what `expr` gives."""
    if type(expr) is ItemExprNode:
        if type(owner) is not dict or type(expr.right) is not ConstantExprNode:
            return False
        return type((<ConstantExprNode>expr.right).value) is str
    if type(expr) not in (StoredAttributeExprNode, OwnAttributeExprNode) or isinstance(owner, type):
        return False
    # The interpreter's own fast stores are not always stamped in time. Layers never get them.
    if not gc_is_heap_type(type(owner)) or not has_own_setattr(type(owner)):
        return False
    entry = gc_type_lookup(type(owner), (<MemberExprNode>expr).attr_name, MISSING)
    return not (gc_is_data_descriptor(entry) or gc_is_heap_type(type(entry)))


cdef bint has_own_setattr(object cls) except -1:
    return type(gc_type_lookup(cls, "__setattr__", None)) is not type(object.__setattr__)


@cython.final
@cython.internal
cdef class ModelGuard(GuardBase):
    """Passes a model under which each check passes. Place 0 is the model itself."""

    cdef list places  # (index of the owner's place, expression), owners first
    cdef list checks  # (index of a place, guard)
    cdef State state

    def __cinit__(self, list places, list checks):
        self.places, self.checks = places, checks
        self.key = tuple([(str(places[at][1]), identity_of(guard)) for at, guard in checks])
        self.refs = tuple([ref for _, guard in checks for ref in (<GuardBase>guard).refs or ()])

    cdef list values_under(self, object model):
        cdef list values = [model]
        for owner, expr in self.places[1:]:
            values.append(read(expr, values[owner]))
        return values

    cdef bint test(self, object value) except -1:
        cdef list values = []
        cdef State state = self.state if skipping_is_on() else None
        if state is not None and state.holds(value):
            return state.rest_passes(values)
        # Stamped before any guard or finalizer can run, so that no change goes unnoticed.
        cdef bint collects = gc_pause_collector()
        try:
            values = self.values_under(value)
            state = self.state_of(values) if skipping_is_on() else None
        finally:
            gc_resume_collector(collects)
        for at, guard in self.checks:
            if not passes(guard, values[at]):
                return False
        if state is not None:
            self.state = state
        return True

    cdef State state_of(self, list values):
        cdef State state = State(len(self.places), len(self.checks))
        cdef set stamped = set()
        for owner, expr in self.places[1:]:
            if not is_stamped_read(expr, values[owner]):
                return None
            if owner not in stamped and not state.stamp(values[owner]):
                return None
            stamped.add(owner)
        for at, guard in self.checks:
            value, kind = values[at], type(guard)
            if (<GuardBase>guard).is_stable or value is MISSING:
                continue
            implied = DictKeysMatchGuard if type(value) is dict else TypeMatchGuard
            if at in stamped and kind is implied:
                continue
            if kind is LengthMatchGuard and (type(value) is dict or type(value) is OrderedDict):
                state.lengths[state.length_count] = Length(<PyObject*>value, len(value))
                state.length_count += 1
            else:
                state.values[len(state.guards)] = <PyObject*>value
                state.guards.append(guard)
        return state if state.namespaces[0].owner != NULL else None

    cdef str expectation(self):
        return f"a model that passes {len(self.checks)} checks on its layers"

    cdef object mismatch(self, object value, str name):
        cdef list values = self.values_under(value)
        for at, guard in self.checks:
            if not passes(guard, values[at]):
                return explain_failure(guard, values[at], str(self.places[at][1]))
        return GuardBase.mismatch(self, value, name)


cdef Py_ssize_t place_of(ExprNodeBase expr, dict indices, list places, list values) except -2:
    """Add the places that lead from the model to `expr`, and return the last; -1 if none do."""
    if expr not in indices:
        indices[expr] = -1
        owner = -1 if expr.left is None else place_of(expr.left, indices, places, values)
        if owner >= 0 and is_stamped_read(expr, values[owner]):
            indices[expr] = len(places)
            places.append((owner, expr))
            values.append(read(expr, values[owner]))
    return indices[expr]


def group_checks(list nodes not None, ExprNodeBase source not None, model):
    """A chain that does what `nodes` do, with one node for those under `model`, if they are many.

    `source` is the expression that gives `model`. The new node stands where the first of them did.
    """
    cdef GuardNodeBase node
    cdef dict indices = {source: 0}
    cdef list places = [(-1, source)], values = [model], checks = [], kept = []
    first = None
    for node in nodes:
        at = place_of(node.expr, indices, places, values) if type(node) is GuardNode else -1
        if at <= 0:
            kept.append(node)
            continue
        checks.append((at, node.guard))
        first = first or (len(kept), node.origin)
    if len(checks) < MIN_CHECKS:
        return nodes
    kept.insert(first[0], GuardNode(ModelGuard(places, checks), [source], origin=first[1]))
    return kept
