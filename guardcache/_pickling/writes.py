"""Which globals and cells a function changes, as far as its bytecode shows."""

import types
from typing import NamedTuple

from guardcache._inspect.bytecode import operations_of
from guardcache._inspect.per_code import once_per_code

_REBINDS = {"STORE_GLOBAL", "DELETE_GLOBAL"}
_REBINDS_CELL = {"STORE_DEREF", "DELETE_DEREF"}
_STORES_INTO = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR"}
_OPEN_BUILTINS = {"globals", "exec", "eval"}
_OPEN_ATTRIBUTES = {"__globals__", "f_globals"}
_CHANGING_METHODS = {
    *("append", "appendleft", "extend", "insert", "remove", "pop", "popleft", "popitem", "clear"),
    *("add", "discard", "update", "setdefault", "sort", "reverse", "fill", "put"),
}


class Effects(NamedTuple):
    names: frozenset[str]  # all that it mentions
    rebound: frozenset[str]
    altered: frozenset[str]  # as in `name[0] = 1`, `name.size = 1` or `name.append(1)`
    is_unbounded: bool  # it can reach globals that it does not name


@once_per_code
def effects_of(code: types.CodeType) -> Effects:
    names, rebound, altered = {*code.co_names, *code.co_freevars}, set(), set()
    roots: dict[object, str] = {}  # the outside variables, by where they start in the source
    operations = operations_of(code)
    in_class_body = {each.arg for each in operations if each.op == "STORE_NAME"}
    for op, name, start, _ in operations:
        is_global = op == "LOAD_GLOBAL" and name not in in_class_body
        if is_global or (op == "LOAD_DEREF" and name in code.co_freevars):
            roots[start] = name
        elif op in _REBINDS or (op in _REBINDS_CELL and name in code.co_freevars):
            rebound.add(name)
        elif start in roots and (
            op in _STORES_INTO or (op == "LOAD_ATTR" and name in _CHANGING_METHODS)
        ):
            altered.add(roots[start])
    is_unbounded = bool(_OPEN_ATTRIBUTES & names or _OPEN_BUILTINS & {*roots.values()})
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = effects_of(constant)
            names |= inner.names
            is_unbounded |= inner.is_unbounded
            rebound |= inner.rebound.difference(code.co_cellvars)
            altered |= inner.altered.difference(code.co_cellvars)
    return Effects(frozenset(names), frozenset(rebound), frozenset(altered), is_unbounded)


def changed_by(function: types.FunctionType) -> set[str]:
    effects, scope = effects_of(function.__code__), function.__globals__
    # `np.add` changes nothing, and a module is the same one for every copy of a function.
    altered = {name for name in effects.altered if type(scope.get(name)) is not types.ModuleType}
    return altered | effects.rebound
