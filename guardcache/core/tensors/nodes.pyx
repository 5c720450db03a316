"""Nodes and expressions about a framework's state, distributed tensors and shared memory."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from guardcache.core.arguments cimport require_bool, require_items, wrong_type
from guardcache.core.capi cimport mix
from guardcache.core.exprs cimport ExprNodeBase, require_expr
from guardcache.core.frame cimport MISSING, Frame
from guardcache.core.guard cimport GuardBase
from guardcache.core.nodes cimport CheckGuardNode, GuardNodeBase, require_one_expr
from guardcache.core.tensors.views cimport WITH_ADDRESS, Kind, View, read_array_or_tensor

from types import ModuleType

from guardcache.core.guards.values import ValueMatchGuard
from guardcache.core.tensors.adapters import DistInfo, adapter_for, adapter_named, imported_adapters
from guardcache.core.wording import Mismatch, type_mismatch


cdef object adapter_with_grad_mode(object framework):
    if framework is None:
        names = [each.name for each in imported_adapters() if each.is_grad_enabled() is not None]
        if len(names) != 1:
            found = " and ".join(names) + " are" if names else "none with a gradient mode is"
            raise ValueError(f"framework must be given, since {found} imported")
        framework = names[0]
    name = framework.__name__ if isinstance(framework, ModuleType) else framework
    if not isinstance(name, str):
        raise wrong_type("framework", "a name or a module", framework)
    adapter = adapter_named(name)
    if adapter.is_grad_enabled() is None:
        raise ValueError(f"framework {name!r} has no gradient mode")
    return adapter


@cython.final
cdef class GradModeExprNode(ExprNodeBase):
    """Whether a framework records gradients in this thread."""

    cdef object function

    def __cinit__(self, framework):
        adapter = adapter_with_grad_mode(framework)
        self.function = adapter.is_grad_enabled
        self.define(adapter.name)

    cdef object apply(self, Frame frame, object left, object right):
        return bool(self.function())

    cdef str spell(self):
        return f"{self.key}.is_grad_enabled()"


@cython.final
cdef class IsGradEnabledGuardNode(GuardNodeBase):
    """Passes while the gradient mode of `framework` is `is_grad_enabled`.

    `framework` can be left out if only one with such a mode is imported.
    """

    cdef bint is_grad_enabled

    def __cinit__(
        self,
        is_grad_enabled,
        framework=None,
        next_guard_nodes=None,
        return_cache_index=None,
        *,
        origin=None,
    ):
        self.is_grad_enabled = require_bool("is_grad_enabled", is_grad_enabled)
        self.expr = GradModeExprNode(framework)
        self.guard = ValueMatchGuard(is_grad_enabled)
        self.link(next_guard_nodes, return_cache_index, origin)

    cdef tuple arguments(self):
        return self.is_grad_enabled, self.expr.key


cdef extern from *:
    """
    typedef struct { const uint64_t *words; uint64_t seen[2]; PyObject *value; } gc_keys;
    #ifdef _MSC_VER
    static __declspec(thread) gc_keys gc_thread_keys;
    #else
    static _Thread_local gc_keys gc_thread_keys;
    #endif
    """
    ctypedef struct gc_keys:
        const uint64_t* words
        uint64_t seen[2]
        PyObject* value  # borrowed from `key_values`; NULL until the thread's first reading
    gc_keys gc_thread_keys


cdef dict key_values = {}


@cython.final
cdef class DispatchKeysExprNode(ExprNodeBase):
    """`describe()`, which must follow from torch's included and excluded dispatch keys alone.

    `locate()` gives the address of those two words in the calling thread. All nodes share what
    they have learnt, so they must all be given the same functions.
    """

    cdef object locate, describe

    def __cinit__(self, locate, describe):
        self.locate, self.describe = locate, describe
        self.define(())

    cdef PyObject* peek(self) noexcept:
        cdef gc_keys* keys = &gc_thread_keys
        if keys.value != NULL and keys.words[0] == keys.seen[0] and keys.words[1] == keys.seen[1]:
            return keys.value
        return NULL

    cdef object apply(self, Frame frame, object left, object right):
        cdef gc_keys* keys = &gc_thread_keys
        if self.peek() != NULL:
            return <object>keys.value
        if keys.words == NULL:
            keys.words = <const uint64_t*><size_t>self.locate()
        words = (<const char*>keys.words)[:sizeof(keys.seen)]
        value = key_values.get(words)
        if value is None:
            value = key_values.setdefault(words, self.describe())
        keys.seen[0], keys.seen[1], keys.value = keys.words[0], keys.words[1], <PyObject*>value
        return value

    cdef str spell(self):
        return "torch's dispatch keys"


cdef object frozen_dist_info(object dist_info):
    if dist_info is None:
        return None
    if not isinstance(dist_info, DistInfo):
        raise wrong_type("dist_info", "None or a DistInfo (see DistInfo.from_tensor)", dist_info)
    return DistInfo(*[
        None if items is None else require_items(f"dist_info.{field}", items, item_type)
        for field, items, item_type in zip(DistInfo._fields, dist_info, (int, int, str, str, int))
    ])


cdef object dist_info_of(object value):
    """MISSING for what is not a tensor."""
    adapter = adapter_for(type(value))
    return MISSING if adapter is None else adapter.dist_info(value)


@cython.final
cdef class TensorDistMetaMatchGuard(GuardBase):
    cdef object dist_info

    def __cinit__(self, dist_info):
        self.dist_info = frozen_dist_info(dist_info)
        self.key = (self.dist_info,)
        self.family, self.digest = (), mix(0, hash(self.dist_info))

    cdef bint test(self, object value) except -1:
        return dist_info_of(value) == self.dist_info

    cdef size_t digest_of(self, object value) except? 0:
        return mix(0, hash(dist_info_of(value)))

    cdef str expectation(self):
        return describe_distribution(self.dist_info)

    cdef object mismatch(self, object value, str name):
        actual = dist_info_of(value)
        if actual is MISSING:
            return type_mismatch(name, "a tensor", value)
        if actual is not None and self.dist_info is not None:
            for field, expected, found in zip(DistInfo._fields, self.dist_info, actual):
                if expected != found:
                    return Mismatch(f"{field} of {name}", "distribution", str(expected), str(found))
        return Mismatch(name, "distribution", self.expectation(), describe_distribution(actual))


cdef str describe_distribution(object info):
    if info is None:
        return "a tensor that is not distributed"
    return (
        f"a tensor placed as [{', '.join(info.placements)}] on a mesh of shape {info.mesh_shape}, "
        f"with local shape {info.local_shape}"
    )


@cython.final
cdef class TensorDistMetaMatchGuardNode(CheckGuardNode):
    """Passes tensors with the mesh, placements and local shape of `dist_info`.

    With None, it passes tensors that are not distributed.
    """

    def __cinit__(
        self, dist_info, exprs, next_guard_nodes=None, return_cache_index=None, *, origin=None
    ):
        self.expr = require_one_expr(exprs)
        self.guard = TensorDistMetaMatchGuard(dist_info)
        self.link(next_guard_nodes, return_cache_index, origin)

    cdef tuple arguments(self):
        return (<TensorDistMetaMatchGuard>self.guard).dist_info, [self.expr]


cdef struct Span:
    size_t start, end


cdef bint read_span(object value, Span* span) except -1:
    """Set `span` to the bytes from the lowest item to the highest, if they can be known."""
    cdef View view
    cdef Py_ssize_t reach, unit
    if not read_array_or_tensor(value, &view, WITH_ADDRESS):
        return False
    unit = (<Kind>view.kind).itemsize
    if not view.has_address or view.strides == NULL or unit == 0:
        return False
    span.start, span.end = view.address, view.address + view.item_stride * unit
    for axis in range(view.ndim):
        if view.shape[axis] == 0:
            span.start = span.end = 0
            break
        reach = (view.shape[axis] - 1) * view.strides[axis] * unit
        span.start += min(reach, 0)
        span.end += max(reach, 0)
    return True


@cython.final
cdef class MemoryOverlapExprNode(ExprNodeBase):
    """Whether the address ranges of two arrays or tensors overlap, as in `np.may_share_memory`.

    Where an address is unknown there is no value, so a guard on it fails either way.
    """

    def __cinit__(self, lhs, rhs):
        self.define((), require_expr("lhs", lhs), require_expr("rhs", rhs))

    cdef object apply(self, Frame frame, object left, object right):
        cdef Span a, b
        if not read_span(left, &a) or not read_span(right, &b):
            return MISSING
        return max(a.start, b.start) < min(a.end, b.end)

    cdef object missing_error(self, object left, object right):
        return TypeError(f"{self.spell()} needs two dense arrays or tensors with addresses")

    cdef str spell(self):
        return f"may_share_memory({self.left.spell()}, {self.right.spell()})"
