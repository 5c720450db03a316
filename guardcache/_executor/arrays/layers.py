"""Calls of a framework's layers: `forward` is inlined, or the call is one statement."""

import functools
import types
from collections.abc import Callable, Hashable
from typing import Any

from guardcache._executor.arrays import tensors
from guardcache._executor.arrays.tensor_inputs import assume_equal, assume_modes, read_meta
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.budget import StartAgain
from guardcache._executor.state.class_facts import class_entry
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import SCALAR_TYPES, Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Function,
    Instance,
    Layer,
    TensorFunction,
    Variable,
)
from guardcache._inspect.lookup import class_dict, find_in_mro, is_one_of, mro_of
from guardcache._inspect.sourced import Sourced
from guardcache.core import (
    AbsenceGuard,
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    FunctionMatchGuard,
    ItemExprNode,
    LengthMatchGuard,
    PresenceGuard,
    StoredAttributeExprNode,
    ValueMatchGuard,
    expected_by,
)
from guardcache.frameworks.capture import CALL_LAYER, Capture, capture_of


def _capture_if_inherited(trace: Trace, owner: Instance, method: str) -> Capture | None:
    """The framework of a layer whose class leaves `method` as it is in the base of all layers."""
    capture = capture_of(owner.value)
    if capture is None or not issubclass(owner.cls.value, capture.layers.base):
        return None
    entry = class_entry(trace, owner.cls, method)
    if entry is None or entry.source is None or capture_of(entry.value) is not capture:
        return None
    if entry.value is not find_in_mro(capture.layers.base, method):
        return None
    trace.assume.identical(entry.source, entry.value)
    return capture


def member(trace: Trace, owner: Variable, name: str) -> Variable | None:
    """Find a parameter, a buffer or a sublayer as `__getattr__` would, with cheaper guards."""
    if not isinstance(owner, Instance) or trace.heap.was_stored(name):
        return None
    capture = _capture_if_inherited(trace, owner, "__getattr__")
    assert owner.source is not None
    for store in capture.layers.stores if capture else ():
        members = trace.fetch(StoredAttributeExprNode(owner.source, store))
        if members is None or trace.heap.was_stored(store):
            return None
        trace.class_of(members)
        if found := trace.item(StoredAttributeExprNode(owner.source, store), name):
            return found
    return None


@CALLS.register_for(Function, TensorFunction)
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    """Go from the `__call__` of all layers straight to `forward`, if nothing runs in between."""
    if isinstance(callee, TensorFunction):
        return _call_wrapper(trace, callee, args, kwargs)
    if not (isinstance(callee, Function) and args and (capture := _capture_if_call(callee))):
        return None
    layer, args = trace.examine(args[0]), args[1:]
    if not (isinstance(layer, Instance) and _runs_only_forward(trace, capture, layer)):
        return None

    def opened() -> Variable:
        forward = trace.call(Constant(getattr), layer, Constant("forward"))
        return trace.tail_call(forward, *args, **kwargs)

    def whole() -> Variable | None:
        assert layer.source is not None
        if (key := _key_of_layer(trace, capture, layer.source, layer.value)) is None:
            return None
        operand = Layer(layer.value, key, source=layer.source)
        try:
            return tensors.emit(trace, capture, CALL_LAYER, (operand, *args), kwargs)
        except Unsupported as error:
            if type(error) is not Unsupported or not _has_sublayers(capture, layer.value):
                raise
        return None  # after a break inside it, its sublayers are still captured

    cls = layer.cls.value
    return _open(trace, cls, opened, whole) if capture.is_own_layer(cls) else opened()


def _has_sublayers(capture: Capture, layer: Any) -> bool:
    stores = [vars(layer).get(name, {}) for name in capture.layers.stores]
    return any(issubclass(type(x), capture.layers.base) for each in stores for x in each.values())


@CALLS.register_for(Function)
def _skip_tracer_note(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Else a slice of a list of layers would be a break once the framework's tracer has run."""
    if isinstance(callee, Function) and (capture := capture_of(callee.scope.function)):
        return NONE if callee.code.co_qualname in capture.layers.tracer_notes else None
    return None


def _call_wrapper(
    trace: Trace, callee: TensorFunction, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Open an operator that is written in Python, so that its checks do not run on every call."""
    capture, function, source = callee.capture, callee.value, callee.source
    if not (trace.needs.opens_layers and source and capture.is_wrapper(function)):
        return None
    trace.assume.exactly(source, guard := FunctionMatchGuard(function))
    body = trace.function_at(source, function, expected_by(guard))
    whole = functools.partial(tensors.emit, trace, capture, callee.op, args, kwargs)
    return _open(trace, function, lambda: trace.tail_call(body, *args, **kwargs), whole)


def _open(
    trace: Trace, key: object, opened: Callable[[], Variable], whole: Callable[[], Variable | None]
) -> Variable:
    """Inline the framework's code. Where that would break, start again and emit one statement."""
    if not trace.needs.opens_layers or key in trace.budget.unopened:
        return whole() or opened()
    try:
        return opened()
    except Unsupported as error:
        if type(error) is not Unsupported:  # one statement would raise too, or cost too much
            raise
    trace.budget.unopened.add(key)
    raise StartAgain


def _capture_if_call(function: Function) -> Capture | None:
    """The framework whose base of all layers has this function as its `__call__`."""
    module = function.scope.function.__globals__.get("__name__")
    if type(module) is str and (capture := capture_of(function.scope.function)):
        base = capture.layers.base
        if module == base.__module__ and function.code is getattr(base.__call__, "__code__", None):
            return capture
    return None


def _runs_only_forward(trace: Trace, capture: Capture, layer: Instance) -> bool:
    """Whether the layer has no hooks and no steps of its own. If not, `__call__` is inlined."""
    if not issubclass(layer.cls.value, capture.layers.base):
        return False
    assume_modes(trace, capture)
    assert layer.source is not None
    if _may_have_added_hooks(trace, capture):
        return False
    for module, name in capture.layers.global_hooks:
        hooks = StoredAttributeExprNode(ConstantExprNode(module), name)
        if not _assume_empty(trace, hooks, vars(module)[name]):
            return False
    return _assume_no_hooks(trace, capture, layer.source, layer.value) and all(
        _capture_if_inherited(trace, layer, name)
        and _assume_absent(trace, layer.source, layer.value, name)
        for name in capture.layers.call_steps
    )


def _may_have_added_hooks(trace: Trace, capture: Capture) -> bool:
    """Hooks are kept in OrderedDicts. Proving that a store missed them all would cost too much."""
    names = *capture.layers.hooks, *(name for _, name in capture.layers.global_hooks)
    return any(map(trace.heap.was_stored, names)) or trace.heap.has_changed_a_dict_subclass()


def _assume_empty(trace: Trace, source: ExprNodeBase, hooks: Any) -> bool:
    if hooks is None:
        trace.assume.exactly(source, ValueMatchGuard(None))
    elif hasattr(type(hooks), "__len__"):
        trace.assume.also(source, LengthMatchGuard(len(hooks)))
        return not len(hooks)
    else:
        trace.assume.of_type(source, type(hooks))
    return hooks is None


def _assume_no_hooks(trace: Trace, capture: Capture, source: ExprNodeBase, layer: Any) -> bool:
    state = vars(layer)
    for name in capture.layers.hooks:
        hooks = StoredAttributeExprNode(source, name)
        if name not in state:
            trace.assume.also(hooks, AbsenceGuard())
        elif not _assume_empty(trace, hooks, state[name]):
            return False
    return True


def _assume_absent(trace: Trace, source: ExprNodeBase, layer: Any, name: str) -> bool:
    """Whether the layer's `__dict__` lacks `name`, which would hide a method or a member."""
    if trace.heap.was_stored(name):
        return False
    if name in vars(layer):
        trace.assume.present(StoredAttributeExprNode(source, name))
        return False
    trace.assume.also(StoredAttributeExprNode(source, name), AbsenceGuard())
    return True


@functools.cache
def _methods_used(cls: type) -> tuple[str, ...]:
    """`forward` of a framework's own class, and the methods that it can reach by their names."""
    found = ["forward"]
    for name in found:
        for base in mro_of(cls):
            if type(method := class_dict(base).get(name)) is types.FunctionType:
                names = [each for each in method.__code__.co_names if each not in found]
                found += [
                    each for each in names if type(find_in_mro(cls, each)) is types.FunctionType
                ]
    return tuple(found)


def _key_of_layer(
    trace: Trace, capture: Capture, source: ExprNodeBase, layer: Any
) -> Hashable | None:
    """Guard all that the metas of a layer's results depend on, and return that as a key."""
    scheme, state = capture.layers, vars(layer)
    cls = trace.class_of(trace.external(source, layer))
    is_container = is_one_of(cls.value, scheme.containers)
    if not (is_container or capture.is_own_layer(cls.value)):
        return None
    members = [name for store in scheme.stores for name in state.get(store, ())]
    for name in (*scheme.call_steps, *_methods_used(cls.value), *members):
        if not _assume_absent(trace, source, layer, name):
            return None
    forward = class_entry(trace, cls, "forward")
    if forward is None or forward.source is None or capture_of(forward.value) is not capture:
        return None
    trace.assume.identical(forward.source, forward.value)
    parts: list[tuple[str, ExprNodeBase, Any]] = []
    for name, value in state.items():
        if name in scheme.ignored or name in scheme.hooks:
            continue
        expr = StoredAttributeExprNode(source, name)
        if name not in scheme.stores:
            parts.append((name, expr, value))
        elif value or is_container:
            _assume_store(trace, expr, value, is_container)
            if is_container and trace.heap.has_changed_dict(Sourced(value, expr)):
                return None
            parts += [
                (k, ItemExprNode(expr, ConstantExprNode(k)), v)
                for k, v in value.items()
                if k not in scheme.ignored
            ]
    key: list[Hashable] = [cls.value, forward.value]
    for name, place, value in parts:
        part = None if trace.heap.was_stored(name) else _key_of_part(trace, capture, place, value)
        if part is None:
            return None
        key += name, part
    return tuple(key)


def _assume_store(trace: Trace, source: ExprNodeBase, store: Any, with_keys: bool) -> None:
    if with_keys and type(store) is not dict:
        trace.assume.of_type(source, type(store))
        trace.assume.exactly(CallExprNode(tuple, source), ValueMatchGuard(tuple(store)))
    else:
        trace.assume.also(source, DictKeysMatchGuard(store) if with_keys else PresenceGuard())


def _key_of_part(
    trace: Trace, capture: Capture, source: ExprNodeBase, value: Any
) -> Hashable | None:
    if _is_plain_data(value):
        trace.assume.exactly(source, ValueMatchGuard(value))
        return None if _was_changed(trace, source, value) else repr(value)
    if type(value) is list and not _was_changed(trace, source, value):
        trace.assume.of_type(source, list)
        trace.assume.also(source, LengthMatchGuard(len(value)))
        items = [(ItemExprNode(source, ConstantExprNode(at)), x) for at, x in enumerate(value)]
        keys = tuple([_key_of_part(trace, capture, *each) for each in items])
        return None if None in keys else keys
    if issubclass(type(value), capture.tensor_types):
        return read_meta(trace, capture, source, value)
    if issubclass(type(value), capture.layers.base):
        layer = trace.examine(trace.external(source, value))
        assert isinstance(layer, Instance)
        is_plain = _capture_if_inherited(trace, layer, "__call__") is capture
        if is_plain and _assume_no_hooks(trace, capture, source, value):
            return _key_of_layer(trace, capture, source, value)
    elif capture_of(value) is capture:
        if capture.function_name(value):
            trace.assume.identical(source, value)
            return (value,)
        if capture.is_constant(value):
            assume_equal(trace, source, value)
            return (value,)
    return None


def _was_changed(trace: Trace, source: ExprNodeBase, value: Any) -> bool:
    """Whether the function has changed a list in this plain data, which is yet to happen."""
    changes = trace.heap.list_changes
    if not changes or not is_one_of(type(value), (tuple, list)):
        return False
    if type(value) is list and changes.since(0, Sourced(value, source)):
        return True
    items = ((ItemExprNode(source, ConstantExprNode(at)), item) for at, item in enumerate(value))
    return any(_was_changed(trace, *each) for each in items)


def _is_plain_data(value: Any) -> bool:
    if type(value) is tuple or type(value) is list:
        return all(map(_is_plain_data, value))
    return is_one_of(type(value), SCALAR_TYPES)
