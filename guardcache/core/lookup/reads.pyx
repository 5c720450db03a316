"""For each expression that only reads memory, the words that decide its value.

Each function returns the `Certainty` that they give. Unless it is UNKNOWN, evaluating the
expression runs no user code.
"""

from cpython.module cimport PyModule_CheckExact
from cpython.object cimport PyObject

from guardcache.core.capi cimport (
    PyFunction_Check,
    address_of,
    gc_dict_get,
    gc_function_builtins,
    gc_function_cell,
    gc_function_code,
    gc_function_globals,
    gc_has_plain_getattribute,
    gc_instance_dict,
    gc_is_data_descriptor,
    gc_is_heap_type,
    gc_type_lookup,
)
from guardcache.core.exprs cimport (
    AttributeExprNode,
    ItemExprNode,
    MemberExprNode,
    VariableExprNode,
    gc_meets_own_eq,
)
from guardcache.core.frame cimport MISSING
from guardcache.core.lookup.stamps cimport (
    GC_HAS_DICT_TAGS,
    gc_dict_is_split,
    gc_dict_offset,
    gc_has_getter,
)
from guardcache.core.lookup.words cimport (
    gc_builtins_at,
    gc_class_name_at,
    gc_closure_at,
    gc_code_at,
    gc_content_at,
    gc_defaults_at,
    gc_dict_keys_at,
    gc_function_name_at,
    gc_globals_at,
    gc_kwdefaults_at,
    gc_member_at,
    gc_order_at,
    gc_value_at,
    is_atom,
)
from guardcache.core.reflection cimport (
    BaseClassExprNode,
    ClassEntryExprNode,
    FunctionGlobalExprNode,
    OwnAttributeExprNode,
    StoredAttributeExprNode,
)

from collections import OrderedDict
from types import CellType, MethodType

from guardcache.core.operators import CallExprNode, operator_of
from guardcache.core.reflection import CellExprNode, TypeExprNode, meets_own_eq


cdef object CLASS_NAME = vars(type)["__name__"]
cdef set READS = {
    AttributeExprNode, StoredAttributeExprNode, OwnAttributeExprNode, ItemExprNode, TypeExprNode,
    ClassEntryExprNode, BaseClassExprNode, FunctionGlobalExprNode, CellExprNode,
}
cdef set ENTRY_READS = {
    address_of(each) for each in (vars(dict)["get"], vars(dict)["__contains__"], meets_own_eq)
}
cdef object ORDERED_KEYS = OrderedDict.keys
cdef set KEY_READS = {address_of(vars(dict)["keys"]), address_of(ORDERED_KEYS)}


cdef bint counts_reorderings() except -1:
    if OrderedDict.__dictoffset__ <= dict.__basicsize__:
        return False
    mapping = OrderedDict(first=1, second=2)
    cdef size_t* count = <size_t*>gc_order_at(mapping)
    cdef size_t before = count[0]
    mapping.move_to_end("first")
    mapping.move_to_end("second")
    return count[0] > before


cdef bint COUNTS_REORDERINGS = counts_reorderings()


cdef bint is_read(ExprNodeBase expr) except -1:
    if type(expr) is CallExprNode:
        return address_of(operator_of(expr)) in (KEY_READS if expr.right is None else ENTRY_READS)
    return type(expr) in READS


cdef int pin_read(Words words, ExprNodeBase expr, object owner, object key) except -1:
    """`key` is an atom, if the expression has one."""
    kind = type(expr)
    if kind is ItemExprNode:
        return pin_item(words, owner, key)
    if kind is CallExprNode:
        if type(owner) is not dict and type(owner) is not OrderedDict:
            return UNKNOWN
        return pin_keys(words, expr, owner) if expr.right is None else pin_item(words, owner, key)
    if kind is FunctionGlobalExprNode or kind is CellExprNode:
        if not PyFunction_Check(owner):
            return UNKNOWN
        return pin_variable(words, <VariableExprNode>expr, owner)
    if not words.pin_type_of(owner):
        return UNKNOWN
    if kind is TypeExprNode:
        return SAME_OBJECT
    if kind is ClassEntryExprNode or kind is BaseClassExprNode:
        return SAME_OBJECT if isinstance(owner, type) and words.pin_class(owner) else UNKNOWN
    return pin_attribute(words, kind, owner, (<MemberExprNode>expr).attr_name)


cdef int pin_keys(Words words, ExprNodeBase expr, object mapping) except -1:
    words.pin_type_of(mapping)
    if operator_of(expr) is ORDERED_KEYS:
        if type(mapping) is not OrderedDict or not COUNTS_REORDERINGS:
            return UNKNOWN
        words.pin(gc_order_at(mapping))
    has_strings = all([type(key) is str for key in dict.keys(mapping)])
    return SAME_KEYS if has_strings and words.pin_dict(mapping) else UNKNOWN


cdef int pin_item(Words words, object owner, object key) except -1:
    cls = type(owner)
    if cls is dict or cls is OrderedDict:
        words.pin_type_of(owner)
        return pin_entry(words, owner, key, True)
    if type(key) is not int or not (cls is tuple or cls is list):
        return UNKNOWN
    if cls is tuple and words.is_same(owner):
        return SAME_OBJECT
    words.pin_length(owner)
    if -len(owner) <= key < len(owner):
        words.pin_item(owner, key % len(owner))
    return SAME_ADDRESS


cdef int pin_entry(Words words, object mapping, object key, bint may_be_instances) except -1:
    if type(mapping) is not dict and type(mapping) is not OrderedDict:
        return UNKNOWN
    if gc_meets_own_eq(mapping, key, hash(key)) or not words.pin_dict(mapping):
        return UNKNOWN
    if not (GC_HAS_DICT_TAGS and may_be_instances and type(key) is str):
        return SAME_OBJECT
    # A warm attribute store on 3.11 frees the old value before it changes the tag of a dict that
    # has its own keys. Freeing any but the simplest value can run code, which could call us.
    if gc_dict_is_split(mapping) or is_atom(gc_dict_get(mapping, key, None)):
        return SAME_OBJECT
    cdef void* at = gc_value_at(mapping, key, hash(key))
    if at == NULL:
        return UNKNOWN
    words.pin(gc_dict_keys_at(mapping))
    words.pin(at)
    return SAME_OBJECT


cdef int pin_global(Words words, object module_names, object builtin_names, str name) except -1:
    cdef int certainty = pin_entry(words, module_names, name, False)
    if certainty == UNKNOWN or name in <dict>module_names:
        return certainty
    return pin_entry(words, builtin_names, name, False)


cdef int pin_variable(Words words, VariableExprNode expr, object function) except -1:
    words.pin_type_of(function)
    name = expr.var_name
    if type(expr) is FunctionGlobalExprNode:
        module_names, builtin_names = gc_function_globals(function), gc_function_builtins(function)
        words.pin_fixed(function, gc_globals_at(function))
        words.pin_fixed(function, gc_builtins_at(function))
        if type(module_names) is not dict or type(builtin_names) is not dict:
            return UNKNOWN
        return pin_global(words, module_names, builtin_names, name)
    code, cell = <object>gc_function_code(function), gc_function_cell(function, name, None)
    words.kept.append(code)  # which says where the variable is among the cells
    words.pin(gc_code_at(function))
    if cell is not None:
        if not words.is_same(function):
            words.pin(gc_closure_at(function))
            pin_item(words, function.__closure__, code.co_freevars.index(name))
        words.pin(gc_content_at(cell))
    return SAME_ADDRESS


cdef int pin_attribute(Words words, object kind, object owner, str name) except -1:
    cls = type(owner)
    entry = gc_type_lookup(cls, name, MISSING)
    cdef void* field = field_of(entry, owner, name)
    if not (kind is OwnAttributeExprNode or gc_has_plain_getattribute(cls)):
        if not (cls is MethodType and field != NULL):
            return UNKNOWN
    if field != NULL:
        words.pin(field)
        is_empty = (<PyObject**>field)[0] == NULL
        asks_getattr = is_empty and kind is AttributeExprNode and gc_is_heap_type(cls)
        return UNKNOWN if asks_getattr else SAME_ADDRESS
    if gc_is_data_descriptor(entry):
        return UNKNOWN
    # The class of an entry could gain a `__get__` or `__set__` without the owner's class changing.
    if gc_is_heap_type(type(entry)) and not words.pin_type_of(entry):
        return UNKNOWN
    if isinstance(owner, type):
        is_stored = kind is StoredAttributeExprNode
        return SAME_OBJECT if is_stored and words.pin_class(owner) else UNKNOWN
    namespace = gc_instance_dict(owner, None)
    if namespace is not None:
        if gc_dict_offset(owner) == 0 or type(namespace) is not dict:
            return UNKNOWN
        words.pin(<char*><PyObject*>owner + gc_dict_offset(owner))
        if pin_entry(words, namespace, name, not PyModule_CheckExact(owner)) == UNKNOWN:
            return UNKNOWN
    if kind is AttributeExprNode and (namespace is None or name not in <dict>namespace):
        return UNKNOWN if entry is MISSING or gc_has_getter(entry) else SAME_OBJECT
    return SAME_OBJECT


cdef void* field_of(object descriptor, object owner, str name) except? NULL:
    """Where the owner holds the object that this descriptor of its class gives, or NULL."""
    if PyFunction_Check(owner):
        if name == "__code__":
            return gc_code_at(owner)
        if name == "__name__":
            return gc_function_name_at(owner)
        if name == "__defaults__":
            return gc_defaults_at(owner)
        if name == "__kwdefaults__":
            return gc_kwdefaults_at(owner)
    if type(owner) is CellType and name == "cell_contents":
        return gc_content_at(owner) if (<PyObject**>gc_content_at(owner))[0] != NULL else NULL
    if descriptor is CLASS_NAME and isinstance(owner, type) and gc_is_heap_type(owner):
        return gc_class_name_at(owner) if type(owner) is type else NULL
    return gc_member_at(descriptor, owner)
