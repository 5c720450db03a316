"""`functools.lru_cache` and `cache`. The real cache stays the one source of every result."""

import functools
import gc
import operator
from types import FunctionType
from typing import Any

from guardcache._executor.errors import TooLong, Unsupported
from guardcache._executor.python import containers
from guardcache._executor.python.keys import key_of
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Instance,
    ObjectKey,
    Variable,
    literal,
)
from guardcache._inspect.lookup import cells_of
from guardcache._inspect.sourced import Sourced
from guardcache.core import CallExprNode, ExternVarExprNode, IdMatchGuard

_SAMPLE = functools.lru_cache(len)
# What stands before the keywords in a key. The collector is shown the table and the function first.
_MARK = next(part for part in gc.get_referents(_SAMPLE) if type(part) is object)
_MISSES = object()  # under which the heap counts the entries that the call adds
_PLAINLY = " has to fill its cache as plain Python: "


def _parts_of(wrapper: Any) -> tuple[dict[Any, Any], object, bool]:
    """Return the table of a cache, its function, and whether its keys hold types."""
    parts = gc.get_referents(wrapper)
    at = next(at for at, part in enumerate(parts) if part is _MARK)
    table, function = sorted(parts[at - 2 : at], key=callable)
    parameters = vars(wrapper).get("cache_parameters")
    is_typed = cells_of(parameters).get("typed") if type(parameters) is FunctionType else None
    if type(table) is not dict or type(is_typed) is not bool:
        raise Unsupported("a cache of functools is not laid out as usual")
    return table, function, is_typed


def _pinned(trace: Trace, key: Any) -> Any:
    """Turn the result of `key_of` into the real argument."""
    if type(key) is tuple:
        return tuple(_pinned(trace, item) for item in key)
    if type(key) is not ObjectKey:
        return key
    if (source := key.variable.source) is None:
        raise Unsupported(f"{trace.describe(key.variable)} is passed to a cached function")
    trace.assume.also(source, IdMatchGuard(value := source.eval(trace.frame)))
    return value


def _key_for(args: list[Any], kwargs: dict[str, Any], is_typed: bool) -> Any:
    if len(args) == 1 and type(args[0]) in (int, str) and not kwargs and not is_typed:
        return args[0]
    keywords = [_MARK, *(part for pair in kwargs.items() for part in pair)] if kwargs else []
    return (*args, *keywords, *(map(type, [*args, *kwargs.values()]) if is_typed else ()))


@CALLS.register_for(Instance)
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    if not isinstance(callee, Instance) or callee.cls.value is not type(_SAMPLE):
        return None
    assert callee.source is not None
    trace.assume.also(callee.source, IdMatchGuard(callee.value))
    table, function, is_typed = _parts_of(callee.value)
    values = [_pinned(trace, key_of(trace, arg)) for arg in args]
    keywords = {name: _pinned(trace, key_of(trace, v)) for name, v in kwargs.items()}
    key, wrapper = _key_for(values, keywords, is_typed), Sourced(callee.value, callee.source)
    if result := trace.heap.load(wrapper, (_MARK, key)):
        return result
    entries = Sourced(table, ExternVarExprNode(f"<cache of {callee.source}>", table))
    if containers.has_key(trace, entries, key):
        # Only a call can read an entry, and it also marks that entry as used last.
        read = CallExprNode(operator.methodcaller("__call__", *values, **keywords), callee.source)
        trace.assume.present(read)
        result = trace.read(read)
    else:
        _require_room(trace, wrapper, entries)
        body = trace.read(ExternVarExprNode(f"{callee.source}.__wrapped__", function))
        result = _fill(trace, callee, body, args, kwargs)
    trace.heap.store(wrapper, (_MARK, key), result)
    return result


def _require_room(trace: Trace, wrapper: Sourced, entries: Sourced) -> None:
    """An eviction would take away an entry that guards have found."""
    misses = trace.known(trace.heap.load(wrapper, _MISSES) or Constant(0)) + 1
    trace.heap.store(wrapper, _MISSES, Constant(misses))
    limit = type(_SAMPLE).cache_info(wrapper.value).maxsize
    if limit is not None:
        if len(entries.value) + misses > limit:
            raise Unsupported(f"the cache of `{wrapper.source}` lacks an entry, and is full")
        trace.assume.bounded(CallExprNode(len, entries.source), "<=", limit - misses)


def _fill(
    trace: Trace, callee: Variable, body: Variable, args: Arguments, kwargs: Keywords
) -> Variable:
    """Make the real call at run time. The body is translated only to learn what that will do."""
    statements, depth = trace.graph.statements, len(trace.frames)
    symbol = trace.graph.run_later(operator.call, callee, *args, **kwargs)
    start = len(statements)
    try:
        result = trace.call(body, *args, **kwargs)
        if any(statement.outputs for statement in statements[start:]):
            raise Unsupported("it makes objects or arrays")
        if any(statement.mutates for statement in statements[start:]):
            raise Unsupported("it writes to an array")  # which the real call would not declare
        if result.source is None and result is not NONE:
            result = literal(trace.known(result))
            result.symbol = None if result is NONE else symbol
    except TooLong:
        raise
    except Unsupported as error:
        del trace.frames[depth:]
        cause = str(error).rpartition(_PLAINLY)[2]  # once, however deep the function recurses
        reason = f"{trace.describe(callee)}{_PLAINLY}{cause}"
        raise Unsupported(reason) from None
    del statements[start:]
    return result
