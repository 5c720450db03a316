"""The builtins that make objects, and that read and set their attributes."""

import copyreg
import functools
import operator
import types
from collections.abc import Callable

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import attributes, calls, operators, scopes
from guardcache._executor.python.attribute_stores import (
    PLAIN_OWNERS,
    store_attribute,
    store_plainly,
)
from guardcache._executor.python.attributes import (
    load_attribute,
    optional_attribute,
    special_method,
)
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.folding import fold
from guardcache._executor.python.namespaces import namespace_of
from guardcache._executor.state.class_facts import class_entry, inherits, is_abstract, is_subclass
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Address,
    Cell,
    Class,
    Constant,
    Instance,
    Mapping,
    NewBuiltin,
    NewInstance,
    OuterCell,
    Super,
    Variable,
    new_tuple,
)
from guardcache._inspect.lookup import builtin_base, is_one_of, slots_of
from guardcache.core import ConstantExprNode

_Reader = Callable[[Trace, Variable, str], Variable | None]
_NEW_OBJECT = vars(copyreg)["__newobj__"]
_ALIAS_FIELDS = ("__origin__", "__args__", "__class__")
_UNDECIDED = Constant(NotImplemented)
_PLAIN_SIZE = type("Plain", (), {}).__basicsize__


@rule_for(object.__init__)
def _initialize_nothing(
    trace: Trace, instance: Variable, /, *args: Variable, **kwargs: Variable
) -> None:
    cls = trace.class_of(instance)
    if (args or kwargs) and (
        inherits(trace, cls, "__new__", object) or not inherits(trace, cls, "__init__", object)
    ):
        raise WouldRaise(f"{trace.describe(cls)} takes no arguments", TypeError)


def _name_of(trace: Trace, name: Variable) -> str:
    text = trace.known(name)
    if not isinstance(text, str):
        raise WouldRaise("the name of an attribute is not a string")
    return text


@rule_for(getattr)
def _getattr(
    trace: Trace, owner: Variable, name: Variable, default: Variable | None = None, /
) -> Variable:
    if default is None:
        return attributes.load_attribute(trace, owner, _name_of(trace, name))
    return optional_attribute(trace, owner, _name_of(trace, name)) or default


@rule_for(hasattr)
def _hasattr(trace: Trace, owner: Variable, name: Variable, /) -> Variable:
    return Constant(optional_attribute(trace, owner, _name_of(trace, name)) is not None)


def _reading_rule(cls: type, read: _Reader) -> Rule:
    def rule(trace: Trace, owner: Variable, name: Variable, /) -> Variable:
        owner, text = trace.examine(owner), _name_of(trace, name)
        if cls is not object and not is_subclass(trace, trace.class_of(owner), Constant(cls)):
            raise WouldRaise(f"{trace.describe(owner)} is not a {cls.__name__}", TypeError)
        return attributes.require_attribute(trace, owner, text, read(trace, owner, text))

    return rule


@rule_for(types.UnionType.__getattribute__, types.GenericAlias.__getattribute__)
def _read_from_alias(trace: Trace, alias: Variable, name: Variable, /) -> Variable:
    """They take some attributes from another class, but not these."""
    is_union = trace.class_of(alias).value is types.UnionType
    if not (
        _name_of(trace, name) in _ALIAS_FIELDS
        or (is_union and _name_of(trace, name) != "__module__")
    ):
        raise Unsupported(f"`{_name_of(trace, name)}` of {trace.describe(alias)} is read")
    return trace.call(Constant(object.__getattribute__), alias, name)


_READS: dict[type, _Reader] = dict.fromkeys(PLAIN_OWNERS, attributes.instance_attribute)
_READS |= {types.ModuleType: attributes.module_attribute, type: attributes.class_attribute}
for _cls, _read in _READS.items():
    if "__getattribute__" in vars(_cls):
        RULES[vars(_cls)["__getattribute__"]] = _reading_rule(_cls, _read)


@rule_for(setattr)
def _setattr(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> None:
    store_attribute(trace, owner, _name_of(trace, name), content)


@rule_for(object.__setattr__, BaseException.__setattr__)
def _set_plainly(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> None:
    owner = trace.examine(owner)
    real = object.__delattr__ if content is DELETED else object.__setattr__
    if not isinstance(owner, Instance | NewInstance):
        raise Unsupported(f"{real.__qualname__} is applied to {trace.describe(owner)}")
    store_plainly(trace, owner, _name_of(trace, name), content, real)


RULES[delattr] = lambda trace, owner, name, /: _setattr(trace, owner, name, DELETED)
RULES[object.__delattr__] = lambda trace, owner, name, /: _set_plainly(trace, owner, name, DELETED)


@rule_for(vars)
def _vars(trace: Trace, owner: Variable, /) -> Variable:
    return attributes.load_attribute(trace, owner, "__dict__")


@rule_for(object.__ne__)
def _differs(trace: Trace, left: Variable, right: Variable, /) -> Variable:
    equals = special_method(trace, left, "__eq__")
    answer = trace.call(equals or NONE, right)
    if operators.is_identical(trace, answer, _UNDECIDED):
        return answer
    return Constant(not operators.truth(trace, answer))


RULES[object.__eq__] = lambda trace, left, right, /: (
    Constant(True) if operators.is_identical(trace, left, right) else _UNDECIDED
)
for _order in ("__lt__", "__le__", "__gt__", "__ge__"):
    RULES[vars(object)[_order]] = lambda trace, left, right, /: _UNDECIDED


@rule_for(id)
def _id(trace: Trace, subject: Variable, /) -> Variable:
    is_class = issubclass(trace.class_of(subject).value, type)
    return Address(trace.examine(subject) if is_class else subject)


@rule_for(types.SimpleNamespace)
def _new_namespace(trace: Trace, /, **fields: Variable) -> Variable:
    return NewInstance(Constant(types.SimpleNamespace), fields, has_plain_setattr=True)


@rule_for(functools.partial)
def _new_partial(
    trace: Trace, function: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable:
    require_callable(trace, function)
    if any(calls.is_placeholder(trace, each) for each in (*args[-1:], *kwargs.values())):
        raise WouldRaise("a partial ends with a placeholder")
    cls = functools.partial
    return NewBuiltin(Constant(cls), maker=cls, args=[function, *args], keywords=kwargs)


RULES[operator.itemgetter] = lambda trace, first, /, *rest: NewBuiltin(
    Constant(operator.itemgetter), maker=operator.itemgetter, args=[first, *rest]
)


def _as_new_builtin(trace: Trace, variable: Variable, cls: type) -> NewBuiltin:
    if not isinstance(variable, NewBuiltin) or variable.cls.value is not cls:
        raise Unsupported(f"{trace.describe(variable)} is called, and there is no rule for it")
    return variable


@rule_for(functools.partial.__call__)
def _call_partial(
    trace: Trace, partial: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable:
    made = _as_new_builtin(trace, partial, functools.partial)
    return calls.call_partial(trace, made.args, Mapping(made.keywords), args, kwargs)


@rule_for(operator.itemgetter.__call__)
def _get_items(trace: Trace, getter: Variable, container: Variable, /) -> Variable:
    keys = _as_new_builtin(trace, getter, operator.itemgetter).args
    items = [operators.get_item(trace, container, key) for key in keys]
    return items[0] if len(items) == 1 else new_tuple(items)


@rule_for(callable)
def _callable(trace: Trace, candidate: Variable, /) -> Variable:
    entry = class_entry(trace, trace.class_of(candidate), "__call__")
    return Constant(entry is not None)


def require_callable(trace: Trace, candidate: Variable) -> None:
    if class_entry(trace, trace.class_of(candidate), "__call__") is None:
        raise WouldRaise(f"{trace.describe(candidate)} is not callable", TypeError)


def new_instance(trace: Trace, cls: Variable, *bases: type) -> NewInstance:
    """Do what the `__new__` of one of these built-in classes does for a subclass."""
    cls = trace.examine(cls)
    if not isinstance(cls, Class) or not is_one_of(base := builtin_base(cls.value), bases):
        raise Unsupported(f"{trace.describe(cls)} is not a plain class")
    if class_entry(trace, cls, "__del__"):
        raise Unsupported(f"{trace.describe(cls)} is not a plain class: it has a __del__")
    is_subclass(trace, cls, Constant(base))
    return NewInstance(cls)


@rule_for(object.__new__)
def _new_object(trace: Trace, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    made = new_instance(trace, cls, object)
    assert isinstance(made.cls, Class)
    if (args or kwargs) and (
        inherits(trace, made.cls, "__init__", object)
        or not inherits(trace, made.cls, "__new__", object)
    ):
        raise WouldRaise(f"{trace.describe(cls)} takes no arguments", TypeError)
    if is_abstract(trace, made.cls):
        raise WouldRaise(f"{trace.describe(cls)} is not a plain class: it is abstract", TypeError)
    return made


@rule_for(object.__reduce_ex__)
def _reduce(trace: Trace, original: Variable, protocol: Variable, /) -> Variable:
    """Say how `copy` is to make another such object."""
    original, cls = trace.examine(original), trace.class_of(original)
    if isinstance(original, Constant):  # such as a dtype, whose name stands for it
        return fold(trace, object.__reduce_ex__, original, protocol)
    if not inherits(trace, cls, "__reduce__", object):
        return trace.call(load_attribute(trace, original, "__reduce__"))
    hooks = ("__getnewargs__", "__getnewargs_ex__")
    if trace.known(protocol) not in range(2, 6) or any(class_entry(trace, cls, h) for h in hooks):
        raise Unsupported(f"there is no rule for how {trace.describe(original)} is copied")
    _require_plain_layout(trace, original)
    state = trace.call(load_attribute(trace, original, "__getstate__"))
    maker = trace.read(ConstantExprNode(_NEW_OBJECT))
    return new_tuple([maker, new_tuple([cls]), state, NONE, NONE])


@rule_for(object.__getstate__)
def _state_of(trace: Trace, original: Variable, /) -> Variable:
    state = namespace_of(trace, _require_plain_layout(trace, original))
    return state if operators.truth(trace, state) else NONE


def _require_plain_layout(trace: Trace, original: Variable) -> Instance | NewInstance:
    """Give up unless its `__dict__` is all that the object holds."""
    original = trace.examine(original)
    if isinstance(original, Instance | NewInstance):
        cls = original.cls.value
        if builtin_base(cls) is object and cls.__basicsize__ <= _PLAIN_SIZE and not slots_of(cls):
            return original
    raise Unsupported(f"there is no rule for how {trace.describe(original)} is copied")


RULES[object] = lambda trace: NewInstance(Constant(object))
RULES[type.__call__] = lambda trace, cls, /, *args, **kwargs: calls.instantiate(
    trace, trace.examine(cls), args, kwargs
)


@rule_for(super)
def _super(trace: Trace, /, *args: Variable) -> Variable:
    frame = trace.frames[-1]
    code = frame.function.code
    if not args and code.co_argcount and "__class__" in code.co_freevars:
        receiver = frame.locals.get(code.co_varnames[0], NONE)
        if isinstance(receiver, Cell | OuterCell):
            receiver = scopes.load_cell(trace, receiver)
        args = scopes.load_cell(trace, frame.locals["__class__"]), receiver
    if len(args) != 2 or not isinstance(cls := trace.examine(args[0]), Class):
        raise Unsupported("there is no rule for this call of super()")
    proxy = Super(cls, args[1])
    attributes.follow_super(trace, proxy)  # Python checks the receiver now, used or not
    return proxy
