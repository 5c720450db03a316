"""A store that leaves a layer as it is, which Paddle's batch norms make on every call."""

from guardcache._executor.arrays import layers
from guardcache._executor.python.namespaces import own_attribute
from guardcache._executor.state.class_facts import class_entry
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NONE, Constant, Function, Instance, Variable
from guardcache.frameworks.capture import capture_of


@CALLS.register
def _store_again(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Skip the `__setattr__` of all layers if the attribute already has this text."""
    if not isinstance(callee, Function) or callee.code.co_name != "__setattr__" or len(args) != 3:
        return None
    capture = capture_of(callee.scope.function)
    if not capture or callee.code is not capture.layers.base.__setattr__.__code__ or kwargs:
        return None
    layer, name = trace.examine(args[0]), trace.known(args[1])
    if not isinstance(layer, Instance) or trace.class_of(args[2]).value is not str:
        return None
    old = own_attribute(trace, layer, name)
    if old is None or class_entry(trace, layer.cls, name) or layers.member(trace, layer, name):
        return None
    old = trace.examine(old)
    is_same = isinstance(old, Constant) and old.value is trace.known(args[2])
    return NONE if is_same else None
