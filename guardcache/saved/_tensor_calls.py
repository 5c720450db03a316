"""The operators of statements on tensors: their names, and what a loaded program adds to them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from guardcache._errors import LoadError, SaveError
from guardcache._inspect.lookup import is_one_of
from guardcache.frameworks.capture import CALL_LAYER, SET_ATTRIBUTE
from guardcache.frameworks.extensions import RealCall
from guardcache.frameworks.modes import Modes, Setting
from guardcache.frameworks.saving import Saving, savings_in_use
from guardcache.saved._fields import quote
from guardcache.saved._operators import find_operator, name_of_operator
from guardcache.saved._tensors import TensorReader, is_of_framework, saving_named, saving_of
from guardcache.sir import Op, Statement, Symbol, ValueKind
from guardcache.sir.internal import all_statements, meta_of

_SET_FLAG = "guardcache.set_gradient_flag"
_LAYOUT_QUERIES = ("stride", "get_strides", "is_contiguous")  # the methods that a guard may call


def saving_for(value: object) -> Saving | None:
    """The framework of an argument of a statement, if that is a tensor."""
    meta = value.meta if type(value) is Symbol else None
    return saving_of(meta.python_type) if meta and meta.kind is ValueKind.TENSOR else None


def is_shape(statement: Statement) -> bool:
    """Whether it makes the sizes of a tensor into an object of the framework's, as `x.shape` is."""
    saving = saving_of(statement.op.function)
    return saving is not None and is_one_of(statement.op.function, saving.capture.shape_types)


def refuse_opaque(statement: Statement) -> None:
    """Refuse a statement that runs Python code which is not in the graph."""
    if statement.op is CALL_LAYER:
        raise SaveError(
            "it calls a layer that was not opened into its operators, as on a backend of your own "
            "or for a recurrent layer in training mode"
        )
    if type(statement.op.function) is RealCall:
        raise SaveError(f"it calls `{statement.op}`, which runs Python code that no file can hold")


def name_of_call(statement: Statement) -> str:
    op = statement.op
    if op is SET_ATTRIBUTE:
        return _SET_FLAG
    if saving := (op.method or op.attribute) and saving_for(statement.args[0]):
        name = f"{saving.capture.name}.Tensor.{op.method or op.attribute}"
        if saving.find_operator(name) is None:
            raise SaveError(f"the format has no name for the operator {name}")
        return name
    if is_of_framework(op.name):
        saving = saving_named(op.name)
        if saving.find_operator(op.name) is op.function:
            return op.name
    if (saving := saving_of(op.function)) and id(op.function) in _names(saving):
        return _names(saving)[id(op.function)]
    return name_of_operator(op)


@functools.cache
def _names(saving: Saving) -> dict[int, str]:
    return {id(function): name for name, function in reversed([*saving.operators().items()])}


def name_of_query(function: object) -> str | None:
    """The name of a method by which a guard asks a tensor about its layout."""
    names = (_names(saving).get(id(function), "") for saving in savings_in_use())
    return next((name for name in names if _is_query(name)), None)


def find_query(name: object) -> Callable[..., Any] | None:
    return saving_named(name).find_operator(name) if type(name) is str and _is_query(name) else None


def _is_query(name: str) -> bool:
    return name.partition(".Tensor.")[2] in _LAYOUT_QUERIES


def find_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Op:
    if name == _SET_FLAG:
        saving = saving_for(args[0]) if len(args) == 3 else None
        if saving is None or args[1] != saving.capture.grad_attribute:
            raise LoadError(f"{name} sets something other than the gradient flag of a tensor")
        return SET_ATTRIBUTE
    if not is_of_framework(name):
        return find_operator(name)
    saving = saving_named(name)
    function = saving.find_operator(name)
    if function is None or not saving.allows(function, args, kwargs):
        raise LoadError(
            f"the operator {quote(name)} is unknown to this guardcache with this "
            f"{saving.capture.name}, or must be defined before loading"
        )
    return Op(name, function)


def place(statement: Statement, tensors: TensorReader) -> None:
    """Have a statement that picks the device of its result pick the one that is asked for."""
    op = statement.op
    if is_of_framework(op.name) and statement.args:
        saving = saving_named(op.name)
        if saving.turns_on_autocast(op.name, statement.args[-1]):
            tensors.require_same_kind_of_device(saving)
    result = statement.outputs[0] if statement.outputs and not statement.unpacks else None
    target = None if any(map(saving_for, statement.inputs)) else saving_for(result)
    if target and result:
        device, make, move = target.device(meta_of(result).device), op.function, target.move
        statement.op = Op(op.name, lambda *args, **kwargs: move(make(*args, **kwargs), device))


def restoring_modes(
    payload: Callable[..., Any], statements: Sequence[Statement]
) -> Callable[..., Any]:
    """A file has no `with` blocks, so on an error this undoes what those would have."""
    touched: dict[Setting, None] = {}

    def note(setting: Setting) -> Any:
        touched[setting] = None
        return setting.value()

    for each in all_statements(statements):
        if is_of_framework(each.op.name) and not each.inputs:
            rule = saving_named(each.op.name).capture.mode_functions.get(each.op.function)
            if rule is not None:
                rule(Modes({}, note), *each.args, **each.kwargs)
    settings = [(each, each.write) for each in touched if each.write]

    def run(*inputs: Any) -> Any:
        before = [setting.value() for setting, _ in settings]
        try:
            return payload(*inputs)
        except BaseException:
            for (setting, write), value in zip(settings, before, strict=True):
                write(*setting.where, value)
            raise

    return run if settings else payload
